"""A running daemon, as its telemetry shows it."""

import math
import time
from collections.abc import Callable

import msgspec

from guardband.errors import InputError
from guardband.replay.summary import Summary
from guardband.runlog.arrays import Block, same_signals
from guardband.runlog.records import Event, Header, Step
from guardband.scenario import scenario_from_dict
from guardband.wire.messages import VERSION
from guardband.wire.orders import Pulse

# The daemon sends a pulse twice a second.
SILENCE_S = 3.0
_MOST_PENDING = 2048

_decode = msgspec.json.Decoder(Step | Event | Pulse).decode


class Live:
    """Totals count from when watching began, or the daemon last restarted."""

    def __init__(self, recent_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._recent_s, self._clock = recent_s, clock
        self.pulse: Pulse | None = None
        self.step: Step | None = None
        # Why the last message could not be used, if it could not.
        self.trouble: str | None = None
        self._summary: Summary | None = None
        self._steps: list[Step] = []
        self._events: list[Event] = []
        self._heard_at = self._stepped_at = -math.inf

    @property
    def up(self) -> bool:
        return self._clock() - self._heard_at < SILENCE_S

    @property
    def step_age_s(self) -> float:
        return self._clock() - self._stepped_at

    def hear(self, data: bytes) -> None:
        try:
            news = _decode(data)
            if isinstance(news, Pulse):
                self._take_pulse(news)
            elif isinstance(news, Event):
                self._events.append(news)
            else:
                self._take_step(news)
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            self.trouble = str(error)[:200]
        if len(self._steps) + len(self._events) >= _MOST_PENDING:
            self.summary()

    def summary(self) -> Summary | None:
        """Brought up to date. There is none until the first pulse."""
        steps, events, self._steps, self._events = self._steps, self._events, [], []
        if self._summary:
            try:
                self._summary.add(Block([], self._summary.scenario, steps, events, None))
            except InputError as error:
                self.trouble = str(error)
        return self._summary

    def _take_step(self, step: Step) -> None:
        # Time runs back only when a new daemon has taken over, whose pulse is yet to come.
        if self.step and step.time_s < self.step.time_s:
            self.pulse = self._summary = None
            self._steps, self._events = [], []
        self.step, self._stepped_at = step, self._clock()
        self._steps.append(step)

    def _take_pulse(self, pulse: Pulse) -> None:
        if pulse.version != VERSION:
            raise InputError(f"the daemon speaks protocol {pulse.version}, not {VERSION}")
        last = self.pulse
        if not (last and self._summary and last.run == pulse.run):
            if last:
                self._steps, self._events, self.step = [], [], None
            header = Header(0.0, "", pulse.run, 0, 0, "run", {}, pulse.limit_names, None)
            self._summary = Summary(header, scenario_from_dict(pulse.scenario), self._recent_s)
        elif last.scenario != pulse.scenario:
            scenario = scenario_from_dict(pulse.scenario)
            if not same_signals(scenario, self._summary.scenario):
                raise InputError("the signals or limits changed within one run")
            self.summary()
            self._summary.scenario = scenario
        self.pulse, self._heard_at, self.trouble = pulse, self._clock(), None
