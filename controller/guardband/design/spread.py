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
        n = len(self.unseen)
        return np.sqrt(variances(h, self.covariance[:n, :n] + self.unseen))
