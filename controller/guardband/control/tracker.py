"""Estimates that stay at the stated model until the data plainly disagree with it."""

import numpy as np
from numpy.typing import NDArray

from guardband.model import Array

BLOCK = 20
# The evidence is averaged over 1, 5, 25 and 125 blocks, so that large changes show at once.
_WEIGHTS = (0.2 ** np.arange(4))[:, None, None]
_WINDOWS = BLOCK * (2 - _WEIGHTS) / _WEIGHTS  # the steps that each average is worth
_LONGEST_MEMORY = 20_000.0
# Standard deviations of evidence that show a bias, a wider noise, and that it has passed.
_BIASED, _WIDER, _NARROWER = 5.0, 4.5, 3.0
# A bias that turns round is slow noise, so the next needs this much more evidence, for a while.
_WARINESS_A_TURN, _WARINESS_KEPT = 1.4, 0.997
_LEAST_VARIANCE, _MOST_VARIANCE = 0.5, 1e24
_FEWEST_SAMPLES, _MOST_RATIO = 10, 16.0


class _Tracker:
    """For each channel and run: jump when a change is detected, then average all since."""

    def __init__(self, channels: int, runs: int) -> None:
        self._evidence = np.zeros((len(_WEIGHTS), channels, runs))
        self._weight = np.zeros((channels, runs))  # of the next block; 0 until the first change

    def _move(
        self, residual: Array, low: Array, high: Array, shortest: Array
    ) -> tuple[Array, NDArray[np.bool_]]:
        """The move for a block's mean residual, and where an average left [low, high].

        An average over fewer steps than `shortest` could be one passing event, and is not used.
        """
        evidence, weight = self._evidence, self._weight
        evidence += _WEIGHTS * (residual - evidence)
        outside = ((evidence < low) | (evidence > high)) & (
            np.minimum(shortest, _WINDOWS[-1]) <= _WINDOWS
        )
        changed = outside.any(0)
        weight /= 1 + weight * (weight > BLOCK / _LONGEST_MEMORY)
        move = residual * weight
        if changed.any():
            channel, run = np.nonzero(changed)
            window = outside[:, channel, run].argmax(0)
            move[changed] = evidence[window, channel, run]
            weight[changed] = np.minimum(4 * BLOCK / _WINDOWS[window, 0, 0], 1)
            evidence[:, changed] = move[changed]
        evidence -= move
        return move, changed

    def memory(self) -> list[Array]:
        return [self._evidence, self._weight]


class MeanTracker(_Tracker):
    def __init__(self, channels: int, runs: int) -> None:
        super().__init__(channels, runs)
        self._wariness, self._last_jump = np.zeros((2, channels, runs))

    def update(
        self, residual: Array, sigma: Array, shortest: Array
    ) -> tuple[Array, NDArray[np.bool_]]:
        """The change in the mean, and where it jumped. `sigma` is that of one step's residual."""
        band = _BIASED / np.sqrt(_WINDOWS) * (sigma * (1 + self._wariness))
        move, changed = self._move(residual, -band, band, shortest)
        self._wariness *= _WARINESS_KEPT
        if changed.any():
            turned = changed & (move * self._last_jump < 0)
            self._wariness[turned] = (1 + self._wariness[turned]) * _WARINESS_A_TURN - 1
            self._last_jump[changed] = np.sign(move[changed])
        return move, changed

    def memory(self) -> list[Array]:
        return [*super().memory(), self._wariness, self._last_jump]


class VarianceTracker(_Tracker):
    def __init__(self, channels: int, runs: int) -> None:
        super().__init__(channels, runs)
        self.variance = np.ones((channels, runs))

    @property
    def following(self) -> NDArray[np.bool_]:
        """The runs whose model has been in doubt."""
        return np.asarray(self._weight[0] > 0)

    def update(
        self, mean_square: Array, present: Array, steps_a_sample: Array, doubted: NDArray[np.bool_]
    ) -> None:
        """Once a run's model is in doubt for any reason, all its channels follow the data.

        `present` is the share of the block that had a reading; `steps_a_sample` is how many steps
        of a channel are worth one independent sample.
        """
        # The bounds on a mean square are Wilson and Hilferty's.
        spread = 2 / (9 * np.maximum(_WINDOWS / steps_a_sample, 1))
        low, high = ((1 - spread + z * np.sqrt(spread)) ** 3 - 1 for z in (-_NARROWER, _WIDER))
        # A block that is less than a few samples has a bounded say, as one gust could fill it.
        most = np.where(steps_a_sample > 1, _MOST_RATIO, np.inf)
        residual = (np.minimum(mean_square / self.variance, most) - 1) * present
        shortest = _FEWEST_SAMPLES / 2 * steps_a_sample
        growth, changed = self._move(residual, low - 1e30 * (self.variance <= 1), high, shortest)
        self.variance *= 1 + growth
        self.variance.clip(_LEAST_VARIANCE, _MOST_VARIANCE, out=self.variance)
        if (doubted := doubted | changed.any(0)).any():
            self._weight[(self._weight == 0) & doubted] = 1
            most = BLOCK / (_FEWEST_SAMPLES * steps_a_sample)
            np.minimum(self._weight, most, out=self._weight)

    def memory(self) -> list[Array]:
        return [*super().memory(), self.variance]
