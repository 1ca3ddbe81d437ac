"""What is kept of the runs. Its size does not depend on how many there were."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from guardband.model import Array
from guardband.model.problem import Limits
from guardband.verify.result import QUANTILES, Trace
from guardband.verify.settling import Ranges

Counts = NDArray[np.int64]
MAX_TRACE_POINTS = 1000


@dataclass
class Tally:
    """A column is a limit or a joint group. The settled steps are the second half of a run."""

    runs: int
    by_step: Counts  # [step, column]: runs in violation after that step
    by_settled_count: Counts  # [column, n]: runs with n violations in their settled steps
    any_in_run: Counts  # [column]
    events: Counts  # [event]
    cost: Array  # summed over the runs: in the first half, and in the settled steps
    infeasible: int
    ranges: Ranges
    # From the first batch alone: its own cost and plain LQR's, and its signals.
    paired_costs: tuple[Array, Array] | None = None
    trace: Trace | None = None

    @classmethod
    def empty(cls, steps: int, columns: int, events: int, signals: int) -> "Tally":
        shapes = ((steps, columns), (columns, steps - steps // 2 + 1), (columns,), (events,))
        by_step, by_settled_count, any_in_run, happened = (np.zeros(s, np.int64) for s in shapes)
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


class ViolationCounter:
    """Counts one batch's violations, step by step. A state that is not a number is one."""

    def __init__(self, limits: Limits, runs: int, steps: int) -> None:
        self._limits, self._runs, self._first_settled = limits, runs, steps // 2
        self._stages = limits.stage(np.arange(1, steps + 1))
        columns = len(limits.names) + len(limits.groups)
        self._inside = np.empty((columns, runs), bool)
        self._always_inside = np.ones((columns, runs), bool)
        self._settled_inside = np.zeros((columns, runs), np.int32)
        self._inside_by_step = np.zeros((steps, columns), np.int64)

    def count(self, step: int, x: Array) -> None:
        """`x` is the state [state, run] after this step."""
        limits, inside, stage = self._limits, self._inside, self._stages[step]
        rows = len(limits.names)
        np.greater_equal(np.dot(limits.h[stage], x), limits.g[stage, :, None], out=inside[:rows])
        for column, group in enumerate(limits.groups, rows):
            inside[group.rows].all(axis=0, out=inside[column])
        # Row by row, numpy counts bytes directly; with an axis it would widen them first.
        self._inside_by_step[step] = [np.count_nonzero(row) for row in inside]
        self._always_inside &= inside
        if step >= self._first_settled:
            self._settled_inside += inside

    def totals(self) -> tuple[Counts, Counts, Counts]:
        """`by_step`, `by_settled_count` and `any_in_run`."""
        settled = len(self._stages) - self._first_settled
        histograms = np.zeros((len(self._inside), settled + 1), np.int64)
        for histogram, inside in zip(histograms, self._settled_inside, strict=True):
            histogram += np.bincount(settled - inside, minlength=settled + 1)
        clean = np.count_nonzero(self._always_inside, axis=1)
        return self._runs - self._inside_by_step, histograms, self._runs - clean


class Tracer:
    """Keeps the mean and the bands of one batch's signals, at evenly spaced ticks."""

    def __init__(self, limits: Limits, runs: int, steps: int) -> None:
        self._limits, self._runs, self._every = limits, runs, -(-steps // MAX_TRACE_POINTS)
        self._ranks = np.rint(np.array(QUANTILES) * (runs - 1)).astype(int)
        self._points: list[tuple[int, Array, Array]] = []

    def record(self, tick: int, x: Array) -> None:
        if tick % self._every == 0:
            limits = self._limits
            signals = np.vstack([limits.signs[:, None] * limits.h[limits.stage(tick)] @ x, x])
            self._points.append((tick, signals.mean(axis=1), np.sort(signals)[:, self._ranks]))

    def trace(self) -> Trace:
        ticks, means, quantiles = zip(*self._points, strict=True)
        return Trace(self._runs, np.array(ticks), np.array(means), np.array(quantiles))
