"""The plant's model, as stated and one step at a time."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import expm

from guardband.errors import InputError
from guardband.model import Array, Flags
from guardband.model.linear import spectral_radius
from guardband.model.stated import StatedModel


@dataclass(frozen=True)
class Model:
    """x[k+1] = A x[k] + B u[k - delay] + B_late u[k - delay - 1] + offset + w;  y = C x + v.

    B_late is zero unless the dead time ends part of the way through a step: `late_share` of it.
    """

    stated: StatedModel
    A: Array
    B: Array
    B_late: Array
    offset: Array
    delay: int
    late_share: float

    @property
    def n(self) -> int:
        return len(self.A)

    @property
    def m(self) -> int:
        return int(self.B.shape[1])

    @property
    def C(self) -> Array:
        return self.stated.C

    @property
    def W(self) -> Array:
        return self.stated.W

    @property
    def V(self) -> Array:
        return self.stated.V

    @cached_property
    def unstable(self) -> bool:
        """It runs away, rather than drifts, when its input saturates."""
        return spectral_radius(self.A) > 1 + 1e-4

    @cached_property
    def reached(self) -> Flags:
        """The states that some input drives, directly or through others."""
        reached = np.asarray((self.B + self.B_late).any(1))
        for _ in range(self.n):
            reached |= self.A[:, reached].any(1)
        return reached

    @cached_property
    def transition(self) -> Array:
        """The next state from z = (x, older input, newer input, 1)."""
        return np.column_stack([self.A, self.B_late, self.B, self.offset])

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


def discretise(stated: StatedModel) -> Model:
    """Under a zero-order hold."""
    steps = stated.delay_s / stated.period_s
    delay = math.floor(steps + 1e-9)
    fraction = steps - delay if steps - delay > 1e-9 else 0.0
    A, B, offset = stated.A, stated.B, stated.offset
    if stated.continuous:
        n, m = B.shape
        generator = np.vstack([np.column_stack([A, B, offset]), np.zeros((m + 1, n + m + 1))])
        with np.errstate(all="ignore"):
            whole = expm(generator * stated.period_s)[:n]
            rest = expm(generator * stated.period_s * (1 - fraction))[:n] if fraction else whole
        if not (np.abs(whole) < 1e30).all():
            raise InputError(
                "model.A: the plant grows without bound within one step; check rate_hz"
            )
        A, B, offset, prompt = whole[:, :n], whole[:, n:-1], whole[:, -1], rest[:, n:-1]
    else:
        prompt = (1 - fraction) * B
    return Model(stated, A, prompt, B - prompt, offset, delay, fraction)
