"""Keeping small surprises away from the plan.

The plan meets its limits at any price, which is right for a gust but would answer a millimetre
with full power. So what is no larger than noise is counted as noise, and left to the feedback.
"""

import numpy as np
from numpy.typing import NDArray

from guardband.control.goal import Goal
from guardband.design.linear import powers, variances
from guardband.model import Array

# How far e may carry a limit's signal, in standard deviations, and still pass for noise.
_NOISE_LIKE = 4.5


class Easing:
    def __init__(self, goal: Goal, h: Array) -> None:
        self._goal, self._layout, self._h = goal, goal.layout, h
        spread, n = goal.spread, h.shape[1]
        self._noise = noise = spread.lift(h)
        self._sigma = spread.sigma(h)[:, None]
        self._excursions = noise @ powers(spread.closed, goal.prediction.times)
        # Moving μ to a neighbouring steady state asks nothing new of the plan.
        moves = np.zeros((len(goal.reference), len(h)))
        binding = goal.rest.prices > 0
        for rows in (binding, *np.eye(len(h), dtype=bool)[~binding]):
            moves[:, rows] = goal.resting.easiest_moves(h[rows])
        # Where there is none, take the likeliest noise that moves the signal.
        likeliest = spread.covariance @ noise.T / (variances(noise, spread.covariance) + 1e-300)
        steady = np.abs(np.diag(h @ moves[:n]) - 1) < 1e-6
        self._moves = np.where(steady, spread.in_every_copy(moves), likeliest)

    def mean(self, state: Array) -> Array:
        """h μ for each limit, by its own copy of e."""
        layout, n = self._layout, self._h.shape[1]
        error = state[layout.error]
        return self._h @ (state[layout.mean] + error[:n]) - self._noise @ error

    def _noise_like(self, state: Array) -> Array:
        return _NOISE_LIKE * self._sigma + 2 * state[self._layout.widening]

    def too_large(self, state: Array) -> NDArray[np.bool_]:
        """The runs in which e, now or as it decays, is beyond what noise does."""
        reach = np.abs(self._excursions @ state[self._layout.error]).max(0)
        return np.asarray((reach > self._noise_like(state)).any(0))

    def hand_to_feedback(self, state: Array, shortfall: Array) -> Array:
        """Move μ in by this much for each limit, and e out, by the shift that is returned."""
        shift = self._moves @ shortfall
        state[self._layout.error] -= shift
        state[self._layout.mean] += shift[: self._h.shape[1]]
        return shift
