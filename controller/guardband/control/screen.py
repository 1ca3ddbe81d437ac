"""Sparing a large plant the checks that cannot fail.

While (last input, μ, e) stays within an ellipsoid round where it now is, a check with enough slack
holds by Cauchy and Schwarz. So only the few near ones are computed, along with one distance.
"""

import numpy as np
from scipy.linalg.blas import idamax

from guardband.control.goal import Goal
from guardband.control.suspicion import GATE
from guardband.control.tracker import BLOCK
from guardband.model import Array


class Screen:
    def __init__(self, goal: Goal, checks: Array, moving: Array, innovations: int) -> None:
        """`checks` act on the planned state, whose first entries move within a block.

        `moving` gives those from the shortcut's vector. They lead its output, in which the
        innovations start at `innovations`.
        """
        self._checks, self._squares, self._moving = checks, checks[:, : len(moving)] ** 2, moving
        self._layout, self._n, self._m = goal.layout, goal.design.model.n, goal.design.model.m
        self._moved = slice(len(moving))
        self._innovations = slice(innovations, innovations + len(goal.design.model.C))
        self._sigma = np.sqrt(np.diag(goal.spread.covariance)) + 1e-150
        self._near = np.zeros(0, np.intp)
        self._base: Array | None = None

    def add_near_checks(self, matrix: Array, state: Array, drift: Array) -> Array:
        """Centre on this state, whose μ moves by `drift` a step, and append the checks in reach."""
        n, m, size = self._n, self._m, len(self._moving)
        planned = state[self._layout.planned]
        self._per_gate = 1 / (GATE * state[self._layout.noise_scale])
        centre = self._centre = planned[:size].copy()
        last_input, _, error = np.split(centre, [m, m + n])
        last_input -= error[n : n + m]
        error[:] = 0
        # In standard deviations, each part gets room for several times its usual travel.
        travel = 3 * BLOCK * np.linalg.norm(drift / self._sigma[:n]) + 1e-3
        noise = 1.3 * np.sqrt(len(error)) + 5
        sigma = self._sigma
        radii = np.concatenate(
            [(travel + noise) * sigma[n : n + m], travel * sigma[:n], noise * sigma]
        )
        self._scale = 1 / radii
        slack = self._checks[:, :size] @ self._centre + self._checks[:, size:] @ planned[size:]
        near = np.flatnonzero(~(slack > np.sqrt(self._squares @ radii**2)))
        rows = len(matrix)
        if self._base is None or not np.array_equal(near, self._near):
            self._near = near
            self._base = np.asfortranarray(
                np.vstack([matrix, self._checks[near, :size] @ self._moving])
            )
        self._base[:rows, -1] = matrix[:, -1]
        self._base[rows:, -1] = self._checks[near, :size] @ matrix[:size, -1]
        self._base[rows:, -1] += self._checks[near, size:] @ planned[size:]
        return self._base

    def covers(self, out: Array) -> bool:
        """Whether the step stayed within the ellipsoid, and its innovations within their gates."""
        away = out[self._moved] - self._centre
        away *= self._scale
        if not away.dot(away) <= 1:
            return False
        surprise = out[self._innovations] * self._per_gate
        return bool(abs(surprise[idamax(surprise)]) <= 1)
