"""The plant's model, as stated and one step at a time."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import expm

from guardband.errors import InputError
from guardband.model import Array, Flags
from guardband.model.linear import spectral_radius
from guardband.model.stated import StatedModel


@dataclass(frozen=True)
class Model:
    """x[k+1] = A x[k] + B u[k - delay] + B_late u[k - delay - 1] + E d + offset + w;  y = C x + v.

    B_late is zero unless the dead time ends part of the way through a step: `late_share` of it.
    d is the measured disturbances, less their typical values.
    """

    stated: StatedModel
    A: Array
    B: Array
    B_late: Array
    E: Array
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
        """The next state from z = (x, older input, newer input, d, 1)."""
        return np.column_stack([self.A, self.B_late, self.B, self.E, self.offset])

    def with_transition(self, transition: Array) -> "Model":
        n, m = self.n, self.m
        A, late, B, E, offset = np.split(transition, [n, n + m, n + 2 * m, -1], axis=1)
        return replace(self, A=A, B_late=late, B=B, E=E, offset=offset[:, 0])

    @cached_property
    def operating_point(self) -> Array:
        """The z at which it was linearised."""
        x, u = np.split(self.stated.operating_point, [self.n])
        return np.concatenate([x, u, u, np.zeros(self.E.shape[1]), [1]])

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
    A, B, pushes = stated.A, stated.B, np.column_stack([stated.E, stated.offset])
    if stated.continuous:
        n, m = B.shape
        generator = np.pad(np.hstack([A, B, pushes]), ((0, m + pushes.shape[1]), (0, 0)))
        with np.errstate(all="ignore"):
            whole = expm(generator * stated.period_s)[:n]
            rest = expm(generator * stated.period_s * (1 - fraction))[:n] if fraction else whole
        if not (np.abs(whole) < 1e30).all():
            raise InputError(
                "model.A: the plant grows without bound within one step; check rate_hz"
            )
        (A, B, pushes), prompt = np.split(whole, [n, n + m], axis=1), rest[:, n : n + m]
    else:
        prompt = (1 - fraction) * B
    return Model(stated, A, prompt, B - prompt, pushes[:, :-1], pushes[:, -1], delay, fraction)
