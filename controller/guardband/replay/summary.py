"""What a run did, gathered block by block in bounded memory, for a report or a live page."""

import math
from collections import Counter, deque
from collections.abc import Iterable

import numpy as np

from guardband.control.decision import Branch
from guardband.model import Array
from guardband.replay.envelope import Envelope
from guardband.replay.run_limits import run_limits
from guardband.runlog.arrays import Block, Steps, as_arrays, blocks, window
from guardband.runlog.reader import Log
from guardband.runlog.records import AUTO, Event, Header
from guardband.scenario import Scenario

# What can be said of a step, as the timeline and the counts name it.
FLAGS = ("free", "constrained", "infeasible", "safe", "saturated", "fault", "missed", "undriven")
# About 3.5 MB of a page, beside the 4.7 MB of plotly.
PLOTTED_VALUES = 360_000
MAX_BUCKETS = 4000
KEPT_EVENTS = 250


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


class Summary:
    """With `recent_s`, the plotted signals cover only that much of the end of the run."""

    def __init__(self, header: Header, scenario: Scenario, recent_s: float | None = None) -> None:
        self.header, self.scenario = header, scenario
        self.limits = run_limits(scenario, header)
        self.steps = self.missed = self.dropped = 0
        self.start_s = self.end_s = 0.0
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
    def stride(self) -> int:
        """How many steps each plotted point stands for."""
        return self._envelope.stride

    @property
    def events(self) -> list[Event]:
        """The first and last of each kind, so that a flood of one kind hides no other."""
        kept = (event for ends in self._events.values() for end in ends for event in end)
        return sorted(kept, key=lambda event: event.time_s)

    def signal(self, name: str) -> tuple[Array, Array]:
        """A plotted signal's least and greatest values, [point, item]."""
        columns = self._columns[name]
        return self._envelope.low[:, columns], self._envelope.high[:, columns]

    # A sensor can report numbers so large that their sums overflow.
    @np.errstate(all="ignore")
    def add(self, block: Block) -> None:
        self._add_events(block.events)
        self.scenario = block.scenario
        if block.records:
            steps = as_arrays(block, self.header.limit_names)
            driven, flags = steps.mode == AUTO, _flags(steps)
            self._count(steps, flags)
            of_limits = self.limits.add(self.scenario, steps, driven)
            self._plot(self._signals(steps, flags) | of_limits)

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
        self.missed += int(steps.missed.sum())
        self.flags.update(dict(zip(FLAGS, flags.sum(axis=0).tolist(), strict=True)))
        self.modes.update(steps.mode.tolist())
        self.late.add(steps.late_s)
        self.compute.add(steps.compute_s)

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
            "setpoint": np.broadcast_to(targets, (len(steps), len(targets))),
            **{
                name: getattr(steps, name)
                for name in ("y", "estimate", "applied", "u", "margins", "psi")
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
        stride = math.ceil(steps / (buckets // 4))
        return Envelope(width, math.ceil(steps / stride), stride)


def _flags(steps: Steps) -> Array:
    branches = [steps.branch == branch for branch in Branch]
    others = [steps.saturated, steps.fault, steps.missed > 0, steps.mode != AUTO]
    return np.column_stack(branches + others)


def summarise(log: Log, start_s: float = 0.0, end_s: float = math.inf) -> Summary:
    """Of the whole log, or of the steps between two times."""
    summary = Summary(log.header, log.scenario)
    for block in blocks(log):
        summary.add(window(block, start_s, end_s))
    summary.problems, summary.dropped = log.problems, log.dropped
    return summary
