"""How far noise carries the state from its planned mean, under a given feedback gain.

The state is mean + e + estimation error + the noise of the dead time. e is the part that feedback
sees: e' = closed e + (the filter's correction, carried through the dead time).
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import block_diag

from guardband.design.discrete import DiscreteModel
from guardband.design.kalman import Filter
from guardband.design.linear import lyapunov, power_and_sum, variances
from guardband.model import Array


def quantile(risk: ArrayLike) -> Array:
    """The paper's √2 erf⁻¹(1 - 2 risk): standard deviations of back-off."""
    distinct, index = np.unique(np.asarray(risk, float), return_inverse=True)
    return np.array([-NormalDist().inv_cdf(each) for each in distinct])[index]


@dataclass(frozen=True)
class Noise:
    """The sources of spread, which no gain changes."""

    carry: Array  # from the state now to the held state at the end of the dead time
    seen: Array  # the covariance added to e at each step
    in_transit: Array  # the covariance that the dead time adds
    unseen: Array  # that, with the steady estimation error

    @classmethod
    def of(cls, model: DiscreteModel, kalman: Filter) -> "Noise":
        ahead, in_transit = power_and_sum(model.A, model.W, model.delay)
        carry = np.pad(ahead, ((0, model.m), (0, 0)))
        unseen = ahead @ kalman.steady.P @ ahead.T + in_transit
        return cls(carry, carry @ kalman.added @ carry.T, in_transit, unseen)

    def times(self, width: float) -> "Noise":
        return Noise(
            self.carry, *(width**2 * each for each in (self.seen, self.in_transit, self.unseen))
        )


def opposed_pairs(h: Array) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The pairs of rows that are the two sides of a band."""
    unit = h / np.maximum(np.linalg.norm(h, axis=1, keepdims=True), 1e-300)
    first, second = np.nonzero(np.triu(unit @ unit.T < -1 + 1e-9))
    return first, second


@dataclass(frozen=True)
class Spread:
    """The steady spread of e. With several gains, e stacks one copy for each.

    Any copy is a valid account of the noise, so each limit may be judged by its own.
    """

    closed: Array
    carry: Array  # from the filter's correction to e
    covariance: Array
    unseen: Array
    owners: Array  # [limit, copy]: 1 for the copy that judges the limit
    input: Array  # under the first gain, each input's standard deviation,
    input_step: Array  # and that of its change over a step

    @classmethod
    def of(
        cls, model: DiscreteModel, noise: Noise, gains: list[Array], owner: ArrayLike = 0
    ) -> "Spread":
        size, copies = model.n + model.m, len(gains)
        closed = block_diag(*map(model.closed_loop, gains))
        covariance = lyapunov(closed, np.tile(noise.seen, (copies, copies)))
        first, change = covariance[:size, :size], gains[0] - np.eye(size)[model.n :]
        return cls(
            closed,
            np.tile(noise.carry, (copies, 1)),
            covariance,
            noise.unseen,
            np.eye(copies)[np.atleast_1d(owner)],
            np.sqrt(variances(gains[0], first)),
            np.sqrt(variances(change, first)),
        )

    def lift(self, h: Array) -> Array:
        """Rows [..., limit, state] as rows on e."""
        held = np.zeros((*h.shape[:-1], len(self.closed) // self.owners.shape[1]))
        held[..., : h.shape[-1]] = h
        lifted = self.owners[:, :, None] * held[..., None, :]
        return lifted.reshape(*h.shape[:-1], len(self.closed))

    def in_every_copy(self, held: Array) -> Array:
        return np.tile(held, (self.owners.shape[1], 1))

    def sigma(self, h: Array) -> Array:
        return np.sqrt(variances(self.lift(h), self.covariance) + variances(h, self.unseen))
