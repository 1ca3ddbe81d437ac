"""Each signal's range, and whether it has settled by the end of a run."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from guardband.model import Array, Counts, Flags
from guardband.scenario import Scenario
from guardband.scenario.arrays import signal_row
from guardband.scenario.table import unknown
from guardband_sim.wiring import Wiring

# The second half of a run is cut into this many blocks. With fewer steps, nothing has settled.
BLOCKS = 16
# The usual settling band, as a share of the signal's whole range.
_BAND = 0.02
# A range that multiplies by this from the first half to the third quarter, and again to the fourth.
_GROWTH = 4.0


@dataclass(frozen=True)
class Watched:
    """The states. Outputs stand in for those of a fitted model that the plant does not have."""

    names: list[str]
    rows: Array  # [signal, state]
    must_settle: Flags

    @classmethod
    def of(cls, scenario: Scenario, wiring: Wiring, may_drift: Collection[str]) -> "Watched":
        states = scenario.model.states
        names = [name for name in states if wiring.determines(signal_row(scenario, {name: 1}))]
        if names != states:
            names = list(dict.fromkeys(names + scenario.outputs))
        for name in set(may_drift) - set(names):
            raise unknown("--may-drift", "state", name, names)
        rows = np.array([signal_row(scenario, {name: 1}) for name in names])
        return cls(names, rows, np.array([name not in may_drift for name in names]))


@dataclass(frozen=True)
class Ranges:
    """Over some runs. `low` and `high` are [whole run or second half, signal]."""

    low: Array
    high: Array
    unsettled: Counts  # [signal]: runs in which it had not settled
    unsettled_runs: int

    @classmethod
    def empty(cls, signals: int) -> "Ranges":
        low = np.full((2, signals), np.inf)
        return cls(low, -low, np.zeros(signals, np.int64), 0)

    def __add__(self, other: "Ranges") -> "Ranges":
        return Ranges(
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.unsettled + other.unsettled,
            self.unsettled_runs + other.unsettled_runs,
        )


class Extremes:
    """The least and greatest value of each signal in each run: in the first half, and by block.

    The mean of the runs is followed as one run more, since it shows a drift that noise hides.
    """

    def __init__(self, watched: Watched, start: Array, steps: int) -> None:
        self._watched = watched
        self.unfinished: Flags | bool = (
            False  # the runs that ended part of the way through a recipe
        )
        from_end = np.arange(steps)[::-1] // max(steps // (2 * BLOCKS), 1)
        self._block, self._too_short = (BLOCKS - from_end).clip(0), steps < BLOCKS
        self._low = np.full((1 + BLOCKS, len(watched.rows), start.shape[1] + 1), np.inf)
        self._high, self._values = -self._low, np.empty(self._low.shape[1:])
        self._take(0, start)

    def record(self, step: int, x: Array) -> None:
        """`x` is the state [state, run] after this step."""
        self._take(self._block[step], x)

    def _take(self, block: int, x: Array) -> None:
        values = np.dot(self._watched.rows, x)
        self._values[:, :-1], self._values[:, -1] = values, values.mean(axis=1)
        np.minimum(self._low[block], self._values, out=self._low[block])
        np.maximum(self._high[block], self._values, out=self._high[block])

    def ranges(self) -> Ranges:
        unsettled, parts = self.unsettled(), (slice(None), slice(1, None))
        return Ranges(
            np.array([self._low[part].min(axis=(0, 2)) for part in parts]),
            np.array([self._high[part].max(axis=(0, 2)) for part in parts]),
            unsettled.sum(axis=1),
            int(unsettled.any(axis=0).sum()),
        )

    @np.errstate(invalid="ignore", over="ignore")
    def unsettled(self) -> Flags:
        """[signal, run]: it overflows, reaches further in every block, or keeps multiplying."""
        whole = self._span(slice(None))
        reach = np.maximum.accumulate(self._high[1:]) - np.minimum.accumulate(self._low[1:])
        drifts = (np.diff(reach, axis=0) > 0).all(axis=0)
        # The mean is far quieter than a run, and a run may chance to lie still at first.
        drifts &= reach[-1] > _BAND * _at_least_usual(whole)
        first, middle = _at_least_usual(self._span(slice(1))), 1 + BLOCKS // 2
        third, fourth = self._span(slice(1, middle)), self._span(slice(middle, None))
        grows = (first > 0) & (third > _GROWTH * first) & (fourth > _GROWTH * third)
        found = drifts | grows | ~np.isfinite(whole) | self._too_short
        # Where single runs drift, they account for the mean. Otherwise it speaks for them all.
        hidden = drifts[:, -1:] & ~found[:, :-1].any(axis=1, keepdims=True)
        return np.asarray(
            (found[:, :-1] | hidden | self.unfinished) & self._watched.must_settle[:, None]
        )

    def _span(self, blocks: slice) -> Array:
        return np.asarray(self._high[blocks].max(axis=0) - self._low[blocks].min(axis=0))


def _at_least_usual(spans: Array) -> Array:
    return np.asarray(np.fmax(spans, np.median(spans, axis=1, keepdims=True)))
