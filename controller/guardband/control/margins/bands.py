"""Two-sided limits whose back-offs would cross."""

import numpy as np

from guardband.control.margins.backoff import Uncertainty
from guardband.design.spread import opposed_pairs
from guardband.model import Array


class Bands:
    """Once the back-offs meet, widening them does nothing. Only stiffer feedback can help."""

    def __init__(self, h: Array) -> None:
        self._first, self._second = opposed_pairs(h)
        each = np.eye(len(h))
        # In the units of each band's first side.
        ratio = np.linalg.norm(h[self._first], axis=1) / (
            np.linalg.norm(h[self._second], axis=1) + 1e-300
        )
        self._sides = (each[self._first] + ratio[:, None] * each[self._second]).T

    def share_of_e(self, unknown: Uncertainty, z: Array, g: Array) -> Array:
        """The share of e with which every band fits at the next step. The plan removes the rest."""
        if not len(self._first):
            return np.ones(len(unknown.from_e))
        sigmas = (z[0] + unknown.widening[:, 0]) @ np.sign(self._sides)
        allowed = (g[:, 0] @ self._sides / (sigmas + 1e-100)) ** 2
        fits = (allowed - unknown.from_noise[:, self._first]) / (
            unknown.from_e[:, self._first] + 1e-100
        )
        return np.asarray(np.sqrt(np.where(fits > 0, np.minimum(fits, 1), 1).min(1)))

    def uncrossed(self, backoff: Array, g: Array) -> Array:
        """After the next step they may meet, but crossing would only make the plan fight itself."""
        if not len(self._first):
            return backoff
        share = np.maximum(-g @ self._sides, 0) / (backoff @ self._sides + 1e-300)
        share[:, 0] = 1
        if share.min() >= 1:
            return backoff
        least = np.where(self._sides > 0, np.minimum(share, 1)[:, :, None], 1).min(3)
        return np.asarray(backoff * least)
