"""What a run did, gathered block by block in bounded memory, for a report or a live page."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from guardband.control.decision import Branch
from guardband.model import Array
from guardband.replay.envelope import Envelope
from guardband.replay.outages import Outages
from guardband.replay.parameters import DEVIATIONS, Parameter, parameters_at
from guardband.replay.run_limits import run_limits
from guardband.runlog.arrays import Block, Steps, as_arrays, blocks, vectors, window
from guardband.runlog.reader import Log
from guardband.runlog.records import AUTO, Event, Header, Reset, Step
from guardband.scenario import Scenario
from guardband.scenario.arrays import signal_row

# What can be said of a step, as the timeline and the counts name it.
FLAGS = ("free", "constrained", "infeasible", "safe", "saturated", "fault", "missed", "undriven")
# About 3.5 MB of a page, beside the 4.7 MB of plotly.
PLOTTED_VALUES = 360_000
MAX_BUCKETS = 4000
KEPT_EVENTS = 250
BACKOFF_CAUSES = ("backoff_noise", "backoff_parameters", "backoff_adaptive")


class Durations:
    """A histogram with bins 2% wide, from 0.1 µs up."""

    def __init__(self) -> None:
        self._counts = np.zeros(1200, np.int64)
        self.longest = 0.0

    def add(self, seconds: Array) -> None:
        bins = np.log(np.maximum(seconds, 1e-7) / 1e-7) / math.log(1.02)
        self._counts += np.bincount(np.ceil(bins.clip(max=1199)).astype(int), minlength=1200)
        self.longest = max(self.longest, float(seconds.max()))

    def quantile(self, share: float) -> float:
        index = np.searchsorted(self._counts.cumsum(), share * self._counts.sum())
        return min(1e-7 * 1.02 ** int(index), self.longest)


@dataclass(frozen=True)
class Omitted:
    """The steps that were read but left out of an excerpt, and those of them outside a limit."""

    steps: int
    outside: int


class Summary:
    """With `recent_s`, the plotted signals cover only that much of the end of the run."""

    def __init__(self, header: Header, scenario: Scenario, recent_s: float | None = None) -> None:
        self.header, self.scenario = header, scenario
        self.limits = run_limits(scenario, header)
        self.outages = Outages(scenario.period_s)
        self.steps = self.driven = self.blind = self.dropped = 0
        # The first and last step, and how long after that a sample was waited for.
        self.start_s = self.end_s = self.waited_until_s = 0.0
        self.last: Step | None = None
        none = as_arrays(Block([], scenario, [], [], None), header.limit_names)
        self._latest: dict[str, Array] = vars(none) | {"value": none.margins}
        # Each output's last reading, and its time.
        self.readings, self.read_at_s = np.full((2, len(scenario.outputs)), np.nan)
        # None unless the inputs have a price.
        self.bill: float | None = None
        # For each set point: the sum of the squared errors, and how many there are.
        self._errors: dict[str, Array] = defaultdict(lambda: np.zeros(2))
        self._prices = np.zeros(len(scenario.model.inputs))
        # None unless this is an excerpt of the run.
        self.omitted: Omitted | None = None
        self.flags: Counter[str] = Counter()
        self.modes: Counter[str] = Counter()
        self.late, self.compute = Durations(), Durations()
        self.problems: list[str] = []
        self.event_counts: Counter[str] = Counter()
        self._events: dict[str, tuple[list[Event], deque[Event]]] = {}
        self._recent_s = recent_s
        self._columns: dict[str, slice] = {}
        self._envelope = Envelope(0, 0)

    @property
    def missed(self) -> int:
        return self.outages.missed

    @property
    def stride(self) -> int:
        """How many steps each plotted point stands for."""
        return self._envelope.stride

    @property
    def events(self) -> list[Event]:
        """The first and last of each kind, so that a flood of one kind hides no other."""
        kept = (event for ends in self._events.values() for end in ends for event in end)
        return sorted(kept, key=lambda event: event.time_s)

    @property
    def parameters(self) -> list[Parameter]:
        """At the last step."""
        names = self.header.parameter_names
        return parameters_at(self.last, names, self.scenario) if self.last else []

    @property
    def rms_errors(self) -> dict[str, float]:
        """Of the estimate from each set point."""
        return {name: math.sqrt(total / n) for name, (total, n) in self._errors.items() if n}

    def latest(self, field: str) -> Array:
        """One of the last step's lists, with NaN for what it lacks."""
        values = self._latest[field]
        return values[-1] if len(values) else np.full(values.shape[1], np.nan)

    def signal(self, name: str) -> tuple[Array, Array]:
        """A plotted signal's least and greatest values, [point, item]."""
        columns = self._columns[name]
        return self._envelope.low[:, columns], self._envelope.high[:, columns]

    # A sensor can report numbers so large that their sums overflow.
    @np.errstate(all="ignore")
    def add(self, block: Block) -> None:
        self._add_events(block.events)
        self.scenario = block.scenario
        if any(isinstance(record, Reset) for record in block.before):
            self.outages.rejoin()
        if block.records:
            steps = as_arrays(block, self.header.limit_names, self.header.parameter_names)
            # With no reading the law's estimate is a guess. A policy's budget is still counted.
            blind = (steps.branch == Branch.SAFE) & steps.fault
            self.blind += int(blind.sum())
            blind &= self.scenario.control.law != "policy"
            for name in ("estimate", "margins", "psi", "backoff", *BACKOFF_CAUSES):
                getattr(steps, name)[blind] = np.nan
            self.last = block.records[-1]
            driven, flags = (steps.mode == AUTO) & ~blind, _flags(steps)
            self.driven += int(driven.sum())
            self._count(steps, flags)
            of_limits = self.limits.add(self.scenario, steps, driven)
            self._latest = vars(steps) | of_limits
            self._plot(self._signals(steps, flags) | of_limits | self._meter(steps))

    def wait_until(self, time_s: float) -> None:
        """The plant had sent no further sample by this time."""
        self.waited_until_s = time_s
        self.outages.wait_until(time_s)

    def _add_events(self, events: Iterable[Event]) -> None:
        for event in events:
            self.event_counts[event.kind] += 1
            first, last = self._events.setdefault(event.kind, ([], deque(maxlen=KEPT_EVENTS)))
            (first if len(first) < KEPT_EVENTS else last).append(event)

    def _count(self, steps: Steps, flags: Array) -> None:
        if not self.steps:
            self.start_s = float(steps.time_s[0])
        self.end_s = float(steps.time_s[-1])
        self.steps += len(steps)
        self.outages.add(steps.time_s, steps.missed)
        for output, seen in enumerate(np.isfinite(steps.y).T):
            if seen.any():
                self.readings[output] = steps.y[seen, output][-1]
                self.read_at_s[output] = steps.time_s[seen][-1]
        for name, target in self.scenario.setpoint.items():
            value = steps.estimate @ signal_row(self.scenario, {name: 1})
            errors = value - self._values([target], steps)[:, 0]
            self._errors[name] += np.nansum(errors**2), np.isfinite(errors).sum()
        self.flags.update(dict(zip(FLAGS, flags.sum(axis=0).tolist(), strict=True)))
        self.modes.update(steps.mode.tolist())
        self.late.add(steps.late_s)
        self.compute.add(steps.compute_s)

    def _meter(self, steps: Steps) -> dict[str, Array]:
        """The running bill. An input that a sample reports was bought at the last step's price."""
        scenario, applied = self.scenario, steps.applied
        if thermostat := scenario.thermostat:
            rate = thermostat.tariff * thermostat.kw_per_unit * np.abs(applied[:, 0])
        elif scenario.cost and scenario.cost.price:
            prices = self._values(
                [scenario.cost.price.get(x, 0) for x in scenario.model.inputs], steps
            )
            before = np.vstack([self._prices, prices[:-1]])
            rate, self._prices = (before * applied).sum(axis=1), prices[-1]
        else:
            return {}
        bill = (self.bill or 0) + np.nancumsum(rate * (1 + steps.missed)) * scenario.period_s / 3600
        self.bill = float(bill[-1])
        return {"bill": bill[:, None]}

    def _values(self, stated: list[float | str], steps: Steps) -> Array:
        """[step, item], for numbers and the names of signals."""
        signals = dict(zip(self.scenario.signal, steps.signals.T, strict=True))
        columns = (signals[x] if isinstance(x, str) else np.full(len(steps), x) for x in stated)
        return np.column_stack(list(columns))

    def _signals(self, steps: Steps, flags: Array) -> dict[str, Array]:
        scenario = self.scenario
        targets = [
            scenario.setpoint.get(name, np.nan)
            for name in (*scenario.outputs, *scenario.model.states)
        ]
        return {
            "time_s": steps.time_s[:, None],
            "timing": np.column_stack([steps.compute_s, steps.late_s, steps.latency_s]),
            "flags": flags,
            "setpoint": self._values(targets, steps),
            "signals": steps.signals,
            "parameters_low": steps.parameters - DEVIATIONS * steps.deviations,
            "parameters_high": steps.parameters + DEVIATIONS * steps.deviations,
            **{
                name: getattr(steps, name)
                for name in (
                    "y",
                    "estimate",
                    "applied",
                    "u",
                    "proposed",
                    "margins",
                    "psi",
                    *BACKOFF_CAUSES,
                )
            },
        }

    def _plot(self, signals: dict[str, Array]) -> None:
        rows = np.hstack(list(signals.values()))
        if not self._columns:
            ends = np.cumsum([signal.shape[1] for signal in signals.values()]).tolist()
            self._columns = dict(zip(signals, map(slice, [0, *ends], ends), strict=False))
            self._envelope = self._new_envelope(rows.shape[1])
        self._envelope.add(rows)

    def _new_envelope(self, width: int) -> Envelope:
        buckets = min(PLOTTED_VALUES // (2 * width), MAX_BUCKETS)
        if self._recent_s is None:
            return Envelope(width, buckets)
        # A live page is sent again every second, so it gets fewer points.
        steps = max(self._recent_s * self.scenario.rate_hz, 100)
        stride = math.ceil(steps / max(buckets // 4, 1))
        return Envelope(width, math.ceil(steps / stride), stride)


def _flags(steps: Steps) -> Array:
    branches = [steps.branch == branch for branch in Branch]
    others = [steps.saturated, steps.fault, steps.missed > 0, steps.mode != AUTO]
    return np.column_stack(branches + others)


def summarise(log: Log, start_s: float = 0.0, end_s: float = math.inf) -> Summary:
    """Of the whole log, or of the steps between two times."""
    summary, steps, outside = Summary(log.header, log.scenario), 0, 0
    for block in blocks(log):
        part = window(block, start_s, end_s)
        summary.add(part)
        if len(part.records) < len(block.records):
            steps += len(block.records) - len(part.records)
            outside += _outside(block, log) - _outside(part, log)
    if steps or log.partial:
        summary.omitted = Omitted(steps, outside)
    # Closing a log takes time too, so only the daemon's word shows that it was waiting.
    overdue_s = summary.end_s + 1.5 * log.scenario.period_s
    if any(e.kind == "missed" and e.time_s > overdue_s for e in summary.events):
        summary.wait_until(min(end_s, log.end_s))
    summary.problems, summary.dropped = log.problems, log.dropped
    return summary


def _outside(block: Block, log: Log) -> int:
    margins = vectors(block.records, "margins", len(log.header.limit_names))
    return int((margins < 0).any(axis=1).sum())
