"""What the filter believes before its first reading, and when it has to start again."""

import numpy as np
from numpy.typing import NDArray

from guardband.control.suspicion import GATE, median
from guardband.design.kalman import correction
from guardband.design.offline import Design
from guardband.design.steady import reference, steady_directions
from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.arrays import model_arrays

# A variance that is not known is taken as this many times its steady value.
_VAGUE = 1e3
VAGUEST = 1e8


class FirstGuess:
    def __init__(self, scenario: Scenario, design: Design, steady_prior: Array) -> None:
        self._model, self._filter, self._steady_prior = design.model, design.filter, steady_prior
        model, stated = design.model, model_arrays(scenario)
        self._mean, self._covariance = stated.initial_mean, stated.initial_covariance
        self._rest = reference(scenario, model)[: model.n, None]
        # Unknown past inputs leave vague only the states that inputs reach.
        reached = (model.B + model.B_late).any(1)
        for _ in range(model.n):
            reached |= model.A[:, reached].any(1)
        width = np.where(reached, np.sqrt(_VAGUE), 1)
        self._vague = steady_prior * np.outer(width, width)

    def unread(self, as_stated: bool) -> tuple[Array, Array]:
        """The mean and covariance with no reading: those of `[initial]`, if that still applies."""
        if self._mean is None or not as_stated:
            return self._rest, self._vague
        if self._covariance is None:
            return self._mean[:, None], self._steady_prior
        # Any vaguer, and rounding would swamp the first corrections.
        excess = np.maximum(np.diag(self._covariance) / np.diag(self._steady_prior) / VAGUEST, 1)
        return self._mean[:, None], self._covariance / np.sqrt(
            np.outer(excess, excess)
        ) + 1e-6 * self._filter.W

    def prior(
        self, y: Array, seen: NDArray[np.bool_], as_stated: bool
    ) -> tuple[Array, Array, bool]:
        """The stated start if the reading bears it out, or else the rest that explains it.

        The flag says that it is the latter.
        """
        C, V, y = self._model.C[seen], self._filter.V[seen][:, seen], np.nan_to_num(y[seen])
        mean, P = self.unread(as_stated)
        mean = np.repeat(mean, y.shape[1], axis=1)
        if self._filter.exact:
            return mean, P, False
        misfit = np.abs(correction(P, C, V).whiten @ (y - C @ mean)).max(0)
        if as_stated and self._mean is not None and median(misfit) <= GATE:
            return mean, P, False
        whiten = correction(self._steady_prior, C, V).whiten
        resting = steady_directions(self._model)[: self._model.n]
        shown = C @ resting
        shown[np.abs(shown) < 1e-10 * np.abs(C).max(1, keepdims=True)] = 0
        fit = resting @ np.linalg.pinv(whiten @ shown, rcond=1e-9)
        mean = self._rest + fit @ whiten @ (y - C @ self._rest)
        return mean, self._vague + _VAGUE * fit @ fit.T, True
