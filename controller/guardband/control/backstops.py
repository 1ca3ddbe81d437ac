"""Two signs of a wrong model that the innovations do not show."""

import numpy as np
from numpy.typing import NDArray

from guardband.control.tracker import BLOCK
from guardband.model import Array

# Violations come in bursts. A surplus of so many bursts is put down to chance, and each further one
# widens the margin by so many standard deviations, until the rate is this share of the risk.
_TRUSTING, _DOUBTING = (6.0, 0.05, 1.0), (1.0, 0.12, 0.9)
_DOUBTFUL_SURPLUS, _MOST_SURPLUS = 12.0, 50.0
_LONGEST_STREAK = 10
_FROZEN_READINGS = 15
_STICKING, _UNSTICKING = 0.1, 0.002


class Surplus:
    """Violations beyond those that the risk allows, of any cause. Arrays are [limit, run]."""

    def __init__(self, limits: int, runs: int) -> None:
        self._bursts, self._stuck = np.zeros((2, limits, runs))

    @property
    def doubtful(self) -> NDArray[np.bool_]:
        return np.asarray((self._bursts > _DOUBTFUL_SURPLUS).any(0))

    def update(
        self,
        count: Array,
        risk: Array,
        burst: Array,
        helpless: NDArray[np.bool_],
        doubted: NDArray[np.bool_],
    ) -> Array:
        """Standard deviations of extra back-off, after a block with this many violations."""
        # While the plan is already doing all it can, a wider margin would only wind up.
        self._stuck[:] = (self._stuck + count) * ((count == BLOCK) & helpless)
        count = count * (self._stuck <= BLOCK + _LONGEST_STREAK * burst)
        forgiven, gain, aim = np.array([_TRUSTING, _DOUBTING]).T[:, doubted * 1]
        self._bursts += (count - BLOCK * risk * aim) / burst
        self._bursts.clip(0, _MOST_SURPLUS, out=self._bursts)
        return np.asarray(gain * np.maximum(self._bursts - forgiven, 0))

    def memory(self) -> list[Array]:
        return [self._bursts, self._stuck]


class Stickiness:
    """A noisy sensor that repeats itself exactly is quantised. Arrays are [output, run].

    Its error is then an offset, which no averaging removes and no innovation reveals.
    """

    def __init__(self, outputs: int, runs: int) -> None:
        self._last, self._repeats, self._level = np.zeros((3, outputs, runs))

    def update(self, readings: Array, count: Array) -> Array:
        """How much of a quantum's offset to allow for, from 0 to 1. Missing readings are NaN."""
        low, high = np.fmin.reduce(readings), np.fmax.reduce(readings)
        moved = (low < self._last) | (high > self._last)
        self._repeats[:] = (self._repeats + count) * ~moved
        np.copyto(self._last, high, where=moved)
        frozen = self._repeats >= _FROZEN_READINGS
        self._level += np.where(frozen, _STICKING * (1 - self._level), -_UNSTICKING * self._level)
        return self._level

    def memory(self) -> list[Array]:
        return [self._last, self._repeats, self._level]
