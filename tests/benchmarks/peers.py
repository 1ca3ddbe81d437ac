"""Tube MPC as an engineer would wire it by hand. It shares only the scenario's matrices with us."""

import daqp
import numpy as np
from scipy.linalg import solve_discrete_are
from scipy.stats import norm

from guardband.design.steady import reference
from guardband.scenario.compile import compile_model, compile_task


class Tube:
    """The problem, for a state that is measured exactly, in deviations from the reference."""

    def __init__(self, scenario, horizon=20):
        model, task = compile_model(scenario), compile_task(scenario)
        limits = task.goal.limits
        self.A, self.B, self.horizon = model.A, model.B, horizon
        self.Q, self.R, self.discount = Q, R, discount = (
            task.cost.Q,
            task.cost.R,
            task.cost.discount,
        )
        A, B = np.sqrt(discount) * model.A, np.sqrt(discount) * model.B
        self.P = solve_discrete_are(A, B, Q, R)
        self.curvature = R + B.T @ self.P @ B
        self.K = -np.linalg.solve(self.curvature, B.T @ self.P @ A)
        self.x_ref, self.u_ref = np.split(reference(model, task), [model.n])
        self.h, self.g = limits.h[0], limits.g[0]
        self.low, self.high = task.inputs.low, task.inputs.high
        closed, spread, self.backoffs = model.A + model.B @ self.K, 0 * model.W, []
        for _ in range(horizon):
            spread = closed @ spread @ closed.T + model.W
            sigma = np.sqrt(np.diag(self.h @ spread @ self.h.T))
            self.backoffs.append(norm.isf(limits.risk[0]) * sigma)


class TubeMpc(Tube):
    """One reused `daqp.Model`, a check of the input, and the margins."""

    def __init__(self, scenario, horizon=20):
        super().__init__(scenario, horizon)
        n, m = self.B.shape
        state, rows, lower, upper = np.eye(n, n + m * horizon), [], [], []
        limited = np.isfinite(self.low) | np.isfinite(self.high)
        sense = []
        for step in range(horizon):
            u = self.K @ state + np.eye(m, n + m * horizon, n + m * step)
            state = self.A @ state + self.B @ u
            rows += [u[limited], self.h @ state]
            lower += [(self.low - self.u_ref)[limited]]
            lower += [self.g + self.backoffs[step] - self.h @ self.x_ref]
            upper += [(self.high - self.u_ref)[limited], np.full(len(self.g), np.inf)]
            sense += [0] * limited.sum() + [8] * len(self.g)
        rows = np.vstack(rows)
        self.free, self.forced = rows[:, :n].copy(), rows[:, n:].copy()
        self.lower = np.concatenate(lower).clip(-1e30) + self.free @ self.x_ref
        self.upper = np.concatenate(upper).clip(None, 1e30) + self.free @ self.x_ref
        self.H = np.kron(np.diag(self.discount ** np.arange(horizon)), 2 * self.curvature)
        self.f, self.sense, self.m = np.zeros(m * horizon), np.array(sense, np.intc), m
        self.offset = self.u_ref - self.K @ self.x_ref
        self.model = daqp.Model()
        self.model.setup(self.H, self.f, self.forced, self.upper, self.lower, self.sense)

    def step(self, x):
        if not np.isfinite(x).all():
            raise ValueError("the measurement is not finite")
        shift = self.free @ x
        self.model.update(bupper=self.upper - shift, blower=self.lower - shift)
        corrections, _, status, _ = self.model.solve()
        u = self.K @ x + self.offset
        if status > 0:
            u += corrections[: self.m]
        return np.minimum(np.maximum(u, self.low), self.high), self.h @ x - self.g
