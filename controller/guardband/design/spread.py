"""How far noise carries the state from its planned mean, under a given feedback gain.

The state is mean + e + estimation error + the noise of the dead time. e is the part that feedback
sees: e' = closed e + (the filter's correction, carried through the dead time).
"""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

from guardband.design.kalman import Filter
from guardband.model import Array
from guardband.model.linear import lyapunov, power_and_sum, variances
from guardband.model.plant import Model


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
    def of(cls, model: Model, kalman: Filter) -> "Noise":
        ahead, in_transit = power_and_sum(model.A, model.W, model.delay)
        carry = np.pad(ahead, ((0, model.m), (0, 0)))
        unseen = ahead @ kalman.steady.P @ ahead.T + in_transit
        kick = carry @ kalman.steady.kick
        return cls(carry, kick @ kick.T, in_transit, unseen)


def opposed_pairs(h: Array) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The pairs of rows that are the two sides of a band."""
    unit = h / np.maximum(np.linalg.norm(h, axis=1, keepdims=True), 1e-300)
    first, second = np.nonzero(np.triu(unit @ unit.T < -1 + 1e-9))
    return first, second


@dataclass(frozen=True)
class Spread:
    """The steady spread of e under one gain."""

    closed: Array
    covariance: Array
    unseen: Array
    input: Array  # each input's standard deviation,
    input_step: Array  # and that of its change over a step

    @classmethod
    def of(cls, model: Model, noise: Noise, gain: Array) -> "Spread":
        closed = model.closed_loop(gain)
        covariance = lyapunov(closed, noise.seen)
        change = gain - np.eye(len(closed))[model.n :]
        inputs, steps = (np.sqrt(variances(rows, covariance)) for rows in (gain, change))
        return cls(closed, covariance, noise.unseen, inputs, steps)

    def sigma(self, h: Array) -> Array:
        """For rows on the held state."""
        unseen = variances(h[..., : len(self.unseen)], self.unseen)
        return np.sqrt(variances(h, self.covariance) + unseen)

    def roughness(self, model: Model, h: Array) -> Array:
        """The σ of each row's change over a step, over its own."""
        n, moved = model.n, h @ (self.closed - np.eye(len(self.closed)))
        variance = variances(moved, self.covariance) + variances(h[:, :n], model.W)
        variance += variances(h[:, :n] @ (model.A - np.eye(n)), self.unseen)
        return np.asarray(np.sqrt(variance) / (self.sigma(h) + 1e-150))


def risk_of_a_step(risk: Array, steps: Array, roughness: Array) -> Array:
    """That which keeps the chance of any violation in so many steps within `risk`.

    A violation is there at the start, or begins with a crossing. For a Gaussian signal at rest, a
    step crosses z with the chance 2 T(z, a), where T is Owen's function: Rice's formula, sampled.
    """
    if not steps.any():
        return risk
    from scipy.special import ndtr, owens_t

    a = roughness / np.sqrt(np.maximum(4 - roughness**2, 1e-12))
    low, high = np.zeros(risk.shape), np.full(risk.shape, 38.0)
    for _ in range(40):
        z = (low + high) / 2
        enough = ndtr(-z) + 2 * np.maximum(steps - 1, 0) * owens_t(z, a) <= risk
        low, high = np.where(enough, low, z), np.where(enough, z, high)
    return np.where(steps > 0, ndtr(-high), risk)
