"""Two-sided limits under noise that is wider than stated.

Once a band's two back-offs meet, widening them does nothing: only stiffer feedback narrows the
spread. So each run has a level, which picks one of the gains designed for wider noise.
"""

import numpy as np

from guardband.control.goal import Goal
from guardband.design.spread import Spread, opposed_pairs
from guardband.model import Array

# A softer level must fit with this much to spare, so that levels do not flicker.
_SPARE = 1.1


class Bands:
    def __init__(self, goal: Goal) -> None:
        self._goal, design = goal, goal.design
        self._spreads = [Spread.of(design.model, design.noise, [k]) for k in design.stiffer_gains]
        self._extra = np.array([design.feedback, *design.stiffer_gains]) - design.feedback

    def reset(self, runs: int) -> None:
        self.level = np.zeros(runs, np.intp)

    def watch(self, h: Array, g: Array, backoff: Array) -> None:
        """The limits now in force, with the stated model's back-offs."""
        self._backoff, sigma = backoff[:, None], self._goal.spread.sigma(h) + 1e-300
        narrowed = np.array([sigma, *(spread.sigma(h) for spread in self._spreads)]) / sigma
        # A limit judged by a copy of e of its own does not feel the level.
        self._narrowed = np.where(self._goal.spread.owners[:, 0] > 0, narrowed, 1)
        first, second = opposed_pairs(h)
        self._sides = (np.eye(len(h))[first] + np.eye(len(h))[second]) / (
            np.linalg.norm(h, axis=1) + 1e-300
        )
        self._room = np.maximum(-self._sides @ (g + backoff), 0)[:, None]

    @property
    def narrowed(self) -> Array:
        """Each limit's spread at each run's level, over that under the usual gain."""
        return np.asarray(self._narrowed[self.level].T)

    def fit(self, widening: Array) -> Array:
        """Choose each run's level for this widening, and give what is then left of it."""
        if not len(self._sides) or not (widening.any() or self.level.any()):
            return widening
        backoffs = (self._backoff + widening) * self._narrowed[:, :, None]
        left = np.maximum(backoffs - self._backoff, 0)
        spare = np.where(np.arange(len(left))[:, None] < self.level, _SPARE, 1)[:, None]
        # Half a percent over is not worth a stiffer gain.
        fits = (self._sides @ (backoffs * spare - 1.005 * self._backoff) <= self._room).all(1)
        fits[0] |= ~widening.any(0)
        self.level[:] = np.where(fits.any(0), fits.argmax(0), len(left) - 1)
        widening = left[self.level, :, np.arange(len(self.level))].T
        # Whatever the level, the back-offs may meet but never cross.
        share = np.minimum(self._room / (self._sides @ widening + 1e-300), 1)
        share = np.where(self._sides[:, :, None] > 0, share[:, None], 1).min(0)
        return np.asarray(widening * share)

    def extra_input(self, error: Array) -> Array:
        """What each run's level adds to the feedback on e."""
        return np.asarray(
            np.einsum("rij,jr->ir", self._extra[self.level], error[: self._extra.shape[2]])
        )
