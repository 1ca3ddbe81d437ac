"""The scenario's model, one step at a time."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import expm

from guardband.design.linear import spectral_radius
from guardband.errors import InputError
from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.arrays import model_arrays


@dataclass(frozen=True)
class DiscreteModel:
    """x[k+1] = A x[k] + B u[k - delay] + B_late u[k - delay - 1] + offset + w;  y = C x + v.

    B_late is zero unless the dead time ends part of the way through a step.
    """

    A: Array
    B: Array
    B_late: Array
    offset: Array
    delay: int
    W: Array
    C: Array
    V: Array

    @property
    def n(self) -> int:
        return len(self.A)

    @property
    def m(self) -> int:
        return int(self.B.shape[1])

    @cached_property
    def unstable(self) -> bool:
        """It runs away, rather than drifts, when its input saturates."""
        return spectral_radius(self.A) > 1 + 1e-4

    @cached_property
    def A_held(self) -> Array:
        """A for the held state (x, last input), on which gains and plans act.

        Its x is the state predicted for the end of the dead time, so whole steps of delay vanish.
        """
        return np.block([[self.A, self.B_late], [np.zeros((self.m, self.n + self.m))]])

    @cached_property
    def B_held(self) -> Array:
        return np.vstack([self.B, np.eye(self.m)])

    def held_weight(self, Q: Array) -> Array:
        """A weight on x as a weight on the held state."""
        return np.pad(Q, (0, self.m))

    def closed_loop(self, held_gain: Array) -> Array:
        return self.A_held + self.B_held @ held_gain


def discretise(scenario: Scenario) -> DiscreteModel:
    stated = model_arrays(scenario)
    steps = scenario.model.delay_s * scenario.rate_hz
    delay = math.floor(steps + 1e-9)
    fraction = steps - delay if steps - delay > 1e-9 else 0.0
    A, B, offset = stated.A, stated.B, stated.offset
    if stated.continuous:
        n, m = B.shape
        generator = np.vstack([np.column_stack([A, B, offset]), np.zeros((m + 1, n + m + 1))])
        with np.errstate(all="ignore"):
            whole = expm(generator * scenario.period_s)[:n]
            rest = expm(generator * scenario.period_s * (1 - fraction))[:n] if fraction else whole
        if not (np.abs(whole) < 1e30).all():
            raise InputError(
                "model.A: the plant grows without bound within one step; check rate_hz"
            )
        A, B, offset, prompt = whole[:, :n], whole[:, n:-1], whole[:, -1], rest[:, n:-1]
    else:
        prompt = (1 - fraction) * B
    return DiscreteModel(A, prompt, B - prompt, offset, delay, stated.W, stated.C, stated.V)
