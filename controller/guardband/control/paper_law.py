"""Algorithm 2 of Zhai, Vamvoudakis and Hugues, and their Algorithm 1's plain u = K x."""

from typing import Any

import numpy as np

from guardband.control.decision import Branch
from guardband.control.estimator import Estimator, Update
from guardband.control.goal import Goal
from guardband.control.law import Law
from guardband.design.linear import variances
from guardband.model import Array
from guardband.scenario.arrays import cost_arrays, model_arrays
from guardband.scenario.checks import MAX_MAGNITUDE


class LqrLaw(Law):
    """Blind to the limits. Its μ is the estimate, so ψ looks one step ahead of that."""

    def __init__(self, goal: Goal, estimator: Estimator) -> None:
        super().__init__(goal, estimator)
        self._model = goal.design.model
        self._rest = goal.reference[:, None]

    def reset(self, state: Array) -> None:
        self.infeasible = np.zeros(state.shape[1], bool)
        self._covariance = np.zeros_like(self._model.W)

    def prepare(self, state: Array, tick: int) -> None:
        """Nothing comes before the reading."""

    def absorb(self, state: Array, update: Update, anchor: bool) -> None:
        noise = self.goal.design.noise
        carry = noise.carry[: self._model.n]
        state[self.layout.mean] = self.estimator.ahead @ state
        self._covariance = carry @ self.estimator.P @ carry.T + noise.in_transit

    def _departure(self, state: Array) -> Array:
        held = np.concatenate([self.estimator.ahead @ state, state[self.layout.last_input]])
        return held - self._rest

    def decide(self, state: Array, update: Update, tick: int) -> Array:
        return self._rest[self._model.n :] + self.goal.design.lqr.K @ self._departure(state)

    def branch(self) -> Branch:
        return Branch.FREE

    def _next(self, state: Array, u: Array, last_input: Array) -> tuple[Array, Array]:
        """μ and Σ a step later: the paper's equations 10 and 11."""
        model = self._model
        mean = model.A @ state[self.layout.mean] + model.B @ u + model.B_late @ last_input
        return mean + model.offset[:, None], model.A @ self._covariance @ model.A.T + model.W

    def _stage(self, tick: int) -> int:
        return int(self.goal.limits.stage(tick + self._model.delay + 1))

    def margin(self, state: Array, u: Array, tick: int) -> tuple[Array, Array]:
        limits, stage = self.goal.limits, self._stage(tick)
        mean, covariance = self._next(state, u, state[self.layout.last_input])
        backoff = (self.goal.z[stage] * np.sqrt(variances(limits.h[stage], covariance)))[:, None]
        return limits.h[stage] @ mean - limits.g[stage, :, None] - backoff, backoff

    def snapshot(self) -> dict[str, Any]:
        return {"covariance": self._covariance}

    def restore(self, state: Array, saved: dict[str, Any]) -> None:
        self._covariance = np.array(saved["covariance"], float).reshape(self._covariance.shape)


class PaperLaw(LqrLaw):
    """μ and Σ run open loop from the initial distribution. Several limits add their penalties."""

    def __init__(self, goal: Goal, estimator: Estimator) -> None:
        super().__init__(goal, estimator)
        model, (_, R, discount) = self._model, cost_arrays(goal.scenario)
        self._curvature = R + discount * model.B_held.T @ goal.design.lqr.P @ model.B_held
        self._penalty = goal.scenario.control.penalty or 0.0
        stated = model_arrays(goal.scenario)
        self._initial = stated.initial_mean, stated.initial_covariance

    def reset(self, state: Array) -> None:
        super().reset(state)
        self._begun = self._penalised = False

    def absorb(self, state: Array, update: Update, anchor: bool) -> None:
        layout, (mean, covariance) = self.layout, self._initial
        last = layout.last_input
        # The paper assumes a stable A. With another, μ and Σ would overflow: start them again.
        finite = max(np.abs(state[layout.mean]).max(), self._covariance.max()) < MAX_MAGNITUDE
        if self._begun and finite:
            before = state[2 * last.start - last.stop : last.start]
            state[layout.mean], self._covariance = self._next(state, state[last], before)
            return
        super().absorb(state, update, anchor)
        if mean is not None and not self._begun:
            carry = self.goal.design.noise.carry[: self._model.n]
            state[layout.mean] += carry @ (mean[:, None] - state[layout.estimate])
            if covariance is not None:
                self._covariance += carry @ (covariance - self.estimator.P) @ carry.T
        self._begun = True

    def decide(self, state: Array, update: Update, tick: int) -> Array:
        free = super().decide(state, update, tick)
        psi, _ = self.margin(state, free, tick)
        broken = psi < 0
        self._penalised = bool(broken[:, 0].any())
        if not broken.any():
            return free
        # K_c x + u_c of equations 21 and 22, written as a step from K x.
        reach = self.goal.limits.h[self._stage(tick)] @ self._model.B
        weights = self._penalty * broken
        if len(reach) == 1:
            direction = np.linalg.solve(self._curvature, reach.T)
            return np.asarray(
                free - direction * (weights * psi / (1 + weights * (reach @ direction)))
            )
        curvature = self._curvature + np.einsum("ir,ia,ib->rab", weights, reach, reach)
        pull = (reach.T @ (weights * psi)).T[:, :, None]
        return np.asarray(free - np.linalg.solve(curvature, pull)[:, :, 0].T)

    def branch(self) -> Branch:
        return Branch.CONSTRAINED if self._penalised else Branch.FREE

    def snapshot(self) -> dict[str, Any]:
        return super().snapshot() | {"begun": self._begun}

    def restore(self, state: Array, saved: dict[str, Any]) -> None:
        super().restore(state, saved)
        self._begun = saved["begun"]
