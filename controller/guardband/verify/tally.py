"""What is kept of the runs. Its size does not depend on how many there were."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from guardband.model import Array, Counts, Flags
from guardband.model.problem import Limits
from guardband.verify.result import QUANTILES, Trace
from guardband.verify.settling import Ranges
from guardband_sim.population import Drawn

MAX_TRACE_POINTS = 1000


@dataclass(frozen=True)
class Runs:
    """A batch. Its number and the seed fix its plants and their noise, whoever runs it."""

    number: int
    count: int


@dataclass(frozen=True)
class Worst:
    """The run that went furthest past a limit."""

    margin: float
    runs: Runs
    index: int


@dataclass(frozen=True)
class Sample:
    """One batch, run by run, to show which plants fail."""

    runs: Runs
    drawn: dict[str, Drawn]
    outside: NDArray[np.uint8]  # [step, column, run], with the runs packed as bits
    unsettled: Flags


@dataclass
class Tally:
    """A column is a limit or a joint group. The settled steps are the second half of a run."""

    runs: int
    by_step: Array  # [sum or sum of squares, step, column]: of each run's chance of a violation
    by_settled_count: Counts  # [column, n]: runs with n violations in their settled steps
    any_in_run: Counts  # [column]
    events: Counts  # [event]
    cost: Array  # summed over the runs: in the first half, and in the settled steps
    infeasible: int
    ranges: Ranges
    squares: dict[str, float] = field(default_factory=dict)  # of each set point's error
    bill: float = 0.0
    worst: list[Worst] = field(default_factory=list)  # [column]
    samples: list[Sample] = field(default_factory=list)  # the first few batches
    # From the first batch alone: its own cost and plain LQR's, and its signals.
    paired_costs: tuple[Array, Array] | None = None
    trace: Trace | None = None

    @classmethod
    def empty(cls, steps: int, columns: int, events: int, signals: int) -> "Tally":
        shapes = ((columns, steps - steps // 2 + 1), (columns,), (events,))
        by_settled_count, any_in_run, happened = (np.zeros(s, np.int64) for s in shapes)
        by_step = np.zeros((2, steps, columns))
        ranges = Ranges.empty(signals)
        return cls(0, by_step, by_settled_count, any_in_run, happened, np.zeros(2), 0, ranges)

    def add(self, other: "Tally") -> None:
        self.paired_costs = self.paired_costs or other.paired_costs
        self.trace = self.trace or other.trace
        self.runs += other.runs
        self.by_step += other.by_step
        self.by_settled_count += other.by_settled_count
        self.any_in_run += other.any_in_run
        self.events += other.events
        self.cost = self.cost + other.cost
        self.infeasible += other.infeasible
        self.ranges += other.ranges
        self.squares = {k: self.squares.get(k, 0.0) + v for k, v in other.squares.items()}
        self.bill += other.bill
        pairs = zip(self.worst or other.worst, other.worst, strict=True)
        self.worst = [min(pair, key=lambda worst: worst.margin) for pair in pairs]
        self.samples += other.samples


class ViolationCounter:
    """Counts one batch's violations, step by step. A state that is not a number is one."""

    def __init__(self, limits: Limits, runs: Runs, judged: Flags, *, by_run: bool) -> None:
        self._limits, self._runs, self._judged = limits, runs, judged
        steps, columns = len(judged), len(limits.names) + len(limits.groups)
        self._stages = limits.stage(np.arange(1, steps + 1))
        self._margins, self._least = np.full((2, columns, runs.count), np.inf)
        self._ever = np.zeros((columns, runs.count), bool)
        self._settled = np.zeros((columns, runs.count), np.int32)
        # A risk over a span is broken at each step whose last span holds a violation.
        self._spans = np.append(limits.over_steps, np.zeros(len(limits.groups)))[:, None]
        self._last_broken = np.full((columns, runs.count), -np.inf)
        self._plain = (limits.over_steps == 0) & ~np.isin(range(len(limits.names)), limits.curved)
        self._by_step = np.zeros((2, steps, columns))
        self.outside = np.zeros((steps * by_run, columns, -(-runs.count // 8)), np.uint8)

    def count(
        self, step: int, x: Array, u: Array, signals: Array, noise: tuple[Array, Array] | None
    ) -> None:
        """x [run, state] is where this step's u led, and `noise` is the plant's `last_noise`."""
        limits, margins, stage = self._limits, self._margins, self._stages[step]
        h, rows = limits.h[stage], len(limits.names)
        np.fmax(limits.margins(stage, x, u, signals).T, -np.inf, out=margins[:rows])
        for column, group in enumerate(limits.groups, rows):
            margins[group.rows].min(axis=0, out=margins[column])
        outside = margins < 0
        if self._judged[step]:
            np.minimum(self._least, margins, out=self._least)
            self._last_broken[outside] = step
        outside |= step - self._last_broken < self._spans
        chances = outside.astype(float)
        if noise:
            # Rao–Blackwell: the chance given all but this step's noise has the same mean as the
            # violation itself, and less spread.
            sigma = np.linalg.norm(h @ noise[1], axis=1, keepdims=True)
            shaken = np.flatnonzero(self._plain & (sigma[:, 0] > 0))
            chances[shaken] = ndtr((h[shaken] @ noise[0] - margins[shaken]) / sigma[shaken])
        self._by_step[:, step] = chances.sum(axis=1), np.square(chances).sum(axis=1)
        self._ever |= outside
        if step >= len(self._stages) // 2:
            self._settled += outside
        if len(self.outside):
            self.outside[step] = np.packbits(outside, axis=1)

    def totals(self) -> tuple[Array, Counts, Counts]:
        """`by_step`, `by_settled_count` and `any_in_run`."""
        settled = len(self._stages) - len(self._stages) // 2
        histograms = np.zeros((len(self._settled), settled + 1), np.int64)
        for histogram, counts in zip(histograms, self._settled, strict=True):
            histogram += np.bincount(counts, minlength=settled + 1)
        return self._by_step, histograms, np.count_nonzero(self._ever, axis=1)

    def worst(self) -> list[Worst]:
        return [Worst(least.min(), self._runs, int(least.argmin())) for least in self._least]


class Tracer:
    """Keeps the mean and the bands of one batch's signals, at evenly spaced ticks."""

    def __init__(self, limits: Limits, runs: int, steps: int) -> None:
        self._limits, self._runs, self._every = limits, runs, -(-steps // MAX_TRACE_POINTS)
        self._ranks = np.rint(np.array(QUANTILES) * (runs - 1)).astype(int)
        self._points: list[tuple[int, Array, Array, Array]] = []

    def record(self, tick: int, x: Array, u: Array, signals: Array) -> None:
        if tick % self._every == 0:
            limits, stage = self._limits, self._limits.stage(tick)
            bounds = limits.signs * limits.bounds(stage, signals)
            sums = limits.signs * limits.margins(stage, x, u, signals) + bounds
            values = np.hstack([sums, x]).T
            self._points.append(
                (
                    tick,
                    values.mean(axis=1),
                    np.sort(values)[:, self._ranks],
                    np.atleast_2d(bounds).mean(axis=0),
                )
            )

    def trace(self) -> Trace:
        return Trace(self._runs, *map(np.array, zip(*self._points, strict=True)))
