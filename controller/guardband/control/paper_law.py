"""Algorithm 2 of Zhai, Vamvoudakis and Hugues, and their Algorithm 1's plain u = K x."""

import numpy as np

from guardband.control.estimate.dead_time import ahead
from guardband.control.estimate.estimator import Sensed
from guardband.control.law import Command, Now
from guardband.control.signals.timeline import Timeline
from guardband.control.state import OpenLoop, State
from guardband.design.aim import Aim
from guardband.design.offline import Design
from guardband.model import Array, Flags
from guardband.model.linear import variances


class LqrLaw:
    """Blind to the limits. Its μ is the estimate, so ψ looks one step ahead of that."""

    def __init__(self, design: Design, aim: Aim, timeline: Timeline) -> None:
        self._design, self._model, self._aim = design, design.model, aim
        self._carry = design.noise.carry[: design.model.n]

    def aim_at(self, aim: Aim) -> None:
        self._aim = aim

    def first(self, runs: int) -> OpenLoop:
        n = self._model.n
        return OpenLoop(np.zeros((runs, n)), np.zeros((1, n, n)), np.zeros(runs, bool))

    def replan(self, state: State) -> None:
        """It plans nothing."""

    def _ahead(self, state: State) -> Array:
        x, inputs = state.estimate.x, state.sensing.inputs[:, 1:]
        return ahead(self._design.parameters, state.learned.theta, x, inputs, np.zeros(0))

    def follow(self, state: State, sensed: Sensed) -> None:
        P = state.estimate.P[:1] if state.estimate.steady.all() else state.estimate.P
        covariance = self._carry @ P @ self._carry.T + self._design.noise.in_transit
        state.law = OpenLoop(self._ahead(state), covariance, state.law.begun)

    def _next(self, now: OpenLoop, u: Array, last_input: Array) -> tuple[Array, Array]:
        """μ and Σ a step later: the paper's equations 10 and 11."""
        model = self._model
        mean = now.mean @ model.A.T + u @ model.B.T + last_input @ model.B_late.T + model.offset
        return mean, model.A @ now.covariance @ model.A.T + model.W

    def _margin(self, state: State, u: Array) -> tuple[Array, Array, Array]:
        """h, ψ and the back-off, one step ahead under this command."""
        limits = self._aim.goal.limits
        stage = limits.stage(state.tick + self._model.delay + 1)
        mean, covariance = self._next(state.law, u, state.sensing.inputs[:, -1])
        backoff = self._aim.z[stage] * np.sqrt(variances(limits.h[stage], covariance))
        return limits.h[stage], mean @ limits.h[stage].T - limits.g[stage] - backoff, backoff

    def _command(self, state: State) -> tuple[Array, Flags]:
        held, rest = (
            np.hstack([self._ahead(state), state.sensing.inputs[:, -1]]),
            self._aim.reference,
        )
        return rest[self._model.n :] + (held - rest) @ self._design.lqr.K.T, np.zeros(
            len(held), bool
        )

    def decide(self, state: State, now: Now) -> Command:
        u, penalised = self._command(state)
        _, psi, backoff = self._margin(state, np.minimum(np.maximum(u, now.low), now.high))
        by_cause = np.zeros((len(u), 3, psi.shape[1]))
        by_cause[:, 0] = backoff
        return Command(
            u, state.law.mean, psi, by_cause, penalised.astype(np.intp), np.zeros(len(u), bool)
        )


class PaperLaw(LqrLaw):
    """μ and Σ run open loop from the initial distribution. Several limits add their penalties."""

    def follow(self, state: State, sensed: Sensed) -> None:
        was, stated, inputs = state.law, self._model.stated, state.sensing.inputs
        # The paper assumes a stable A. With another, μ and Σ would overflow: start them again.
        size = np.maximum(np.abs(was.mean).max(1), was.covariance.max((1, 2)))
        going = was.begun & (size < self._design.tuning.largest_number)
        mean, covariance = self._next(was, inputs[:, -1], inputs[:, -2])
        if not going.all():
            super().follow(state, sensed)
            fresh = state.law
            if stated.initial_mean is not None and not was.begun.any():
                fresh.mean = fresh.mean + (stated.initial_mean - state.estimate.x) @ self._carry.T
                if stated.initial_covariance is not None:
                    carried = self._carry @ stated.initial_covariance @ self._carry.T
                    fresh.covariance = (carried + self._design.noise.in_transit)[None]
            mean = np.where(going[:, None], mean, fresh.mean)
            covariance = (
                np.where(going[:, None, None], covariance, fresh.covariance)
                if going.any()
                else fresh.covariance
            )
        state.law = OpenLoop(mean, covariance, np.ones(len(mean), bool))

    def _command(self, state: State) -> tuple[Array, Flags]:
        free, _ = super()._command(state)
        h, psi, _ = self._margin(state, free)
        broken, model, task = psi < 0, self._model, self._design.task
        if not broken.any():
            return free, np.asarray(broken.any(1))
        # K_c x + u_c of equations 21 and 22, written as a step from K x.
        curvature = (
            task.cost.R + task.cost.discount * model.B_held.T @ self._design.lqr.P @ model.B_held
        )
        reach, weights = h @ model.B, np.where(broken, task.penalty, 0)
        if len(reach) == 1:
            direction = np.linalg.solve(curvature, reach[0])
            return free - direction * (weights * psi / (1 + weights * (reach @ direction))), broken[
                :, 0
            ]
        curvature = curvature + np.einsum("ri,ia,ib->rab", weights, reach, reach)
        pull = ((weights * psi) @ reach)[:, :, None]
        return free - np.linalg.solve(curvature, pull)[:, :, 0], np.asarray(broken.any(1))
