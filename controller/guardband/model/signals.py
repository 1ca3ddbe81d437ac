"""Named values that vary with time: profiles, formulas, and schedules on the local clock."""

import ast
import bisect
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from guardband.expression import evaluate
from guardband.model import Array
from guardband.model.arithmetic import NUMPY

DAY_S = 86_400
# What is typical of a formula that never repeats is judged over this span.
_FORMULA_SPAN_S = 100.0
# Unix time begins on a Thursday, and a week on a Monday.
_SINCE_MONDAY_S = 3 * DAY_S


@dataclass(frozen=True, eq=False)
class Points:
    """Joined by straight lines. A repeated time is a jump, and the end values hold."""

    seconds: Array
    values: Array

    def at(self, t: Array) -> Array:
        return np.interp(t, self.seconds, self.values)

    @cached_property
    def spread(self) -> float:
        return float(self.values.std())

    @cached_property
    def without_jumps(self) -> "Points":
        jumps = np.where(np.diff(self.seconds) > 0, 0, np.diff(self.values))
        return Points(self.seconds, self.values - np.append(0, np.cumsum(jumps)))


@dataclass(frozen=True, eq=False)
class Formula:
    """An expression in t."""

    tree: ast.expr

    @np.errstate(all="ignore")
    def at(self, t: Array) -> Array:
        return np.asarray(evaluate(self.tree, {"t": t}, NUMPY) + np.zeros(t.shape))

    @property
    def without_jumps(self) -> "Formula":
        return self


@dataclass(frozen=True)
class ForecastError:
    """None now, and growing to `std` with this time constant: a Gauss-Markov process."""

    std: float
    time_s: float

    def variance(self, lead_s: Array) -> Array:
        return np.asarray(-np.expm1(-2 * np.maximum(lead_s, 0) / self.time_s) * self.std**2)


@dataclass(frozen=True, eq=False)
class Signal:
    """As the scenario states it. With a `zone`, its times count from Monday's local midnight."""

    name: str
    source: Points | Formula
    repeat_s: float | None = None
    error: ForecastError | None = None
    zone: str | None = None
    measured: bool = False
    in_recipe: bool = False
    low: float = -np.inf
    high: float = np.inf

    def at(self, t: Array, epoch_s: float = 0.0) -> Array:
        """`epoch_s` is the Unix time at which t is 0. With none, that is a Monday's midnight."""
        return self.source.at(self._own_time(t, epoch_s)[1])

    def without_jumps(self, t: Array, epoch_s: float) -> Array:
        """The part of it that a plant could follow exactly, up to a constant."""
        (repeats, t), source = self._own_time(t, epoch_s), self.source.without_jumps
        if self.repeat_s is None:
            return source.at(t)
        return np.asarray(source.at(t) + repeats * np.diff(source.at(np.array([0, self.repeat_s]))))

    def _own_time(self, t: Array, epoch_s: float) -> tuple[Array | int, Array]:
        if self.zone and epoch_s > 0:
            t = _local(self.zone, t + epoch_s) + _SINCE_MONDAY_S
        return (0, t) if self.repeat_s is None else np.divmod(t, self.repeat_s)

    @cached_property
    def samples(self) -> Array:
        """Values that stand for all of it, evenly spaced in time."""
        start, end = 0.0, self.repeat_s or _FORMULA_SPAN_S
        if isinstance(self.source, Points) and not self.repeat_s:
            start, end = self.source.seconds[[0, -1]]
        return self.source.at(start + (np.arange(997) + 0.5) / 997 * (end - start))

    @cached_property
    def typical(self) -> float:
        """What the offline design takes it to be."""
        return float(np.median(self.samples))


def _local(zone: str, unix_s: Array) -> Array:
    """What a wall clock in this zone reads, in seconds since its own 1970."""
    days, index = np.unique(unix_s // DAY_S, return_inverse=True)
    before, change_s, after = np.array([_offsets(zone, int(day)) for day in days]).T[:, index]
    return np.asarray(unix_s + np.where(unix_s < change_s, before, after))


@lru_cache(4096)
def _offsets(zone: str, day: int) -> tuple[float, float, float]:
    """The zone's offset as this UTC day begins, the time at which that changes, and the next."""

    def offset(unix_s: int) -> float:
        found = datetime.fromtimestamp(min(unix_s, 2**37), ZoneInfo(zone)).utcoffset()
        return found.total_seconds() if found else 0.0

    seconds = range(day * DAY_S, (day + 1) * DAY_S)
    first, last = offset(seconds[0]), offset(seconds[-1])
    change = bisect.bisect(seconds, False, key=lambda each: offset(each) != first)
    return first, seconds[0] + change, last
