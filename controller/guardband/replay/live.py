"""A running daemon, as its telemetry shows it."""

import math
import time
from collections import deque
from collections.abc import Callable

import msgspec

from guardband.control.decision import Branch
from guardband.errors import InputError
from guardband.replay.summary import Summary
from guardband.runlog.arrays import Block, same_signals
from guardband.runlog.records import Event, Header, Step
from guardband.scenario import scenario_from_dict
from guardband.wire.messages import VERSION
from guardband.wire.orders import Pulse, State

# The daemon sends a pulse twice a second.
SILENCE_S = 3.0
_MOST_PENDING = 2048
# An excursion is remembered for this long, so that it cannot fall between two scrapes.
EXCURSION_S = 60
# Lost ticks are judged over this many pulses.
_PULSES_KEPT = 11

_decode = msgspec.json.Decoder(Step | Event | Pulse).decode


class Live:
    """Totals count from when watching began, or the daemon last restarted."""

    def __init__(self, recent_s: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._recent_s, self._clock = recent_s, clock
        self.pulse: Pulse | None = None
        self.step: Step | None = None
        # The time of the step whose plan the last pulse carried, if that step was heard.
        self.planned_at_s: float | None = None
        # Why the last message could not be used, if it could not.
        self.trouble: str | None = None
        self._summary: Summary | None = None
        self._steps: list[Step] = []
        self._events: list[Event] = []
        self._heard_at = self._stepped_at = -math.inf
        # Whether the plant has been lost since the last step.
        self._away = False
        self._states: deque[State] = deque(maxlen=_PULSES_KEPT)
        self._newest_events: list[Event] = []
        # The deepest crossing of each limit, by its index, in each second that had one.
        self._depths: deque[tuple[int, dict[int, float]]] = deque(maxlen=EXCURSION_S + 1)

    @property
    def up(self) -> bool:
        return self.silence_s < SILENCE_S

    @property
    def silence_s(self) -> float:
        return self._clock() - self._heard_at

    @property
    def plant_lost(self) -> bool:
        """As of the last pulse. A plant side may keep its link and yet send no sample."""
        if not (self.pulse and self._summary and self.pulse.state.steps):
            return False
        overdue = self._heard_at - self._stepped_at > 2 * self._summary.scenario.period_s + 1
        return not self.pulse.state.connected or (self.step is not None and overdue)

    @property
    def lost_share(self) -> float:
        """Of the last few seconds' ticks, those missed or answered too late to be applied."""
        first, last = self._states[0], self._states[-1]
        missed = last.missed - first.missed
        return (missed + last.late - first.late) / max(missed + last.steps - first.steps, 1)

    def excursion(self, limit: int) -> float:
        """The deepest in the last `EXCURSION_S`, or the present one if that began earlier."""
        since = self._clock() - EXCURSION_S - 1
        recent = [depths.get(limit, 0.0) for second, depths in self._depths if second > since]
        return max(_depths(self.step).get(limit, 0.0) if self.step else 0.0, 0.0, *recent)

    @property
    def step_age_s(self) -> float:
        return self._clock() - self._stepped_at

    def hear(self, data: bytes) -> None:
        try:
            news = _decode(data)
            if isinstance(news, Pulse):
                self._take_pulse(news)
            elif isinstance(news, Event):
                self._take_event(news)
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

    def _forget_run(self) -> None:
        self.pulse = self.step = self._summary = None
        self._steps, self._events, self._newest_events = [], [], []
        self._states.clear()
        self._depths.clear()

    def _take_event(self, event: Event) -> None:
        """A viewer that connects again is told of past events again."""
        newest = self._newest_events
        if newest and event.time_s > newest[0].time_s:
            newest.clear()
        if not newest or (event.time_s == newest[0].time_s and event not in newest):
            newest.append(event)
            self._events.append(event)

    def _take_step(self, step: Step) -> None:
        if step == self.step:
            return
        # Time runs back only when a new daemon has taken over, whose pulse is yet to come.
        if self.step and step.time_s < self.step.time_s:
            self._forget_run()
        # Any other jump in the ticks is telemetry that this viewer lost.
        restarted = self.step and step.tick <= self.step.tick
        if (restarted or self._away) and (summary := self.summary()):
            summary.outages.rejoin()
        # The step that a new viewer is first told of may be an old one.
        age_s = max(self.pulse.time_s - step.time_s, 0) if self.pulse else 0
        self.step, self._stepped_at, self._away = step, self._clock() - age_s, False
        self._steps.append(step)
        if depths := _depths(step):
            self._note_depths(depths)

    def _note_depths(self, depths: dict[int, float]) -> None:
        second = math.floor(self._clock())
        if not self._depths or self._depths[-1][0] != second:
            self._depths.append((second, {}))
        deepest = self._depths[-1][1]
        deepest |= {limit: max(x, deepest.get(limit, 0.0)) for limit, x in depths.items()}

    def _take_pulse(self, pulse: Pulse) -> None:
        if pulse.version != VERSION:
            raise InputError(f"the daemon speaks protocol {pulse.version}, not {VERSION}")
        last = self.pulse
        if not (last and self._summary and last.run == pulse.run):
            if last:
                self._forget_run()
            header = Header(0.0, "", pulse.run, 0, 0, pulse.purpose, {}, pulse.limit_names, None)
            header.parameter_names = pulse.parameter_names
            self._summary = Summary(header, scenario_from_dict(pulse.scenario), self._recent_s)
        elif last.scenario != pulse.scenario:
            scenario = scenario_from_dict(pulse.scenario)
            if not same_signals(scenario, self._summary.scenario):
                raise InputError("the signals or limits changed within one run")
            self.summary()
            self._summary.scenario = scenario
        self.pulse, self._heard_at, self.trouble = pulse, self._clock(), None
        self._states.append(pulse.state)
        self.planned_at_s = self.step.time_s if self.step else None
        self._away |= self.plant_lost
        if self.plant_lost and (summary := self.summary()):
            summary.wait_until(pulse.time_s)


def _depths(step: Step) -> dict[int, float]:
    margins = step.margins if step.margins and step.branch != Branch.SAFE else []
    return {limit: -x for limit, x in enumerate(margins) if x is not None and x < 0}
