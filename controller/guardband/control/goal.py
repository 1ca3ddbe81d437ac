"""What the set points and limits ask of the plan. An operator's change makes a new one."""

from functools import cached_property

import numpy as np

from guardband.control.layout import Layout
from guardband.design.feedback import input_sigmas
from guardband.design.horizon import Prediction, predict
from guardband.design.offline import Design, first_state
from guardband.design.regulator import held_lqr
from guardband.design.shares import share_risk
from guardband.design.spread import quantile
from guardband.design.steady import RestingProblem, push_response
from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.arrays import cost_arrays, input_bounds
from guardband.scenario.limits import scenario_limits


class Goal:
    def __init__(self, scenario: Scenario, design: Design) -> None:
        self.scenario, self.design = scenario, design
        self.limits = limits = scenario_limits(scenario)
        self.spread = design.spread(len(limits.names))
        self.layout = Layout(design.model, len(limits.names), len(self.spread.closed))
        self.low, self.high, self.max_step = input_bounds(scenario)
        self.resting = RestingProblem(scenario, design.model, limits.h[-1], limits.g[-1])
        self.reference = self.resting.reference
        self.start = first_state(scenario, self.reference)
        self.input_sigmas = input_sigmas(limits)
        # Coarse far knots need slack even with no noise, and an unstable plant far more.
        share = 0.15 if design.model.unstable else 0.02
        floor = share * np.nan_to_num(self.high - self.low, posinf=0)
        self.keeps_reserve = bool(limits.names) or design.model.unstable
        self.usual_reserve = (
            np.maximum(self.input_sigmas * self.spread.input, floor) * self.keeps_reserve
        )
        self.sigma = self.spread.sigma(limits.h[-1])
        self.share(share_risk(limits, self.sigma, lambda each: self.resting.solve(each).prices))

    def share(self, ceiling: Array) -> None:
        """Give each row at most this much of its group's risk."""
        self.risk = np.minimum(self.limits.risk, ceiling)
        self.z = quantile(self.risk)
        self.backoff = self.z[-1] * self.sigma
        self.rest = self.resting.solve(self.backoff)

    @cached_property
    def bias_response(self) -> Array:
        """How the reference moves with each unit of bias."""
        binding = self.limits.h[-1][self.rest.prices > 0]
        return push_response(
            self.scenario, self.design.model, self.design.filter.bias_push, binding
        )

    @cached_property
    def prediction(self) -> Prediction:
        design, (Q, R, discount) = self.design, cost_arrays(self.scenario)
        if design.resting_gain is None or discount == 1:
            return predict(design.model, Q, R, discount, design.lqr, design.horizon)
        # Resting on a limit, a discount would favour a place that costs more for ever after.
        return predict(design.model, Q, R, 1.0, held_lqr(design.model, Q, R, 1.0), design.horizon)

    def reserve(self, bias: Array, wider: Array) -> Array:
        """The input that the far plan keeps back, below max and then above min, for each run.

        `wider` is each input's spread over the stated one. At most half the room at rest is kept.
        """
        n = self.design.model.n
        u = self.rest.point[n:, None] + self.bias_response[n:] @ bias
        room = np.concatenate([self.high[:, None] - u, u - self.low[:, None]])
        # A slew-limited input could not make way for a larger reserve in time.
        wanted = self.usual_reserve[:, None] * np.where(
            np.isfinite(self.max_step)[:, None], 1, wider
        )
        most = np.clip(room, 0, np.tile(self.high - self.low, 2)[:, None]) / 2
        return np.asarray(np.minimum(np.concatenate([wanted, wanted]), most))

    def notices(self) -> list[str]:
        """What a user should know about where the plant will rest."""
        n, names = self.design.model.n, self.limits.names
        point = self.rest.point
        if np.allclose(point, self.reference, rtol=1e-9, atol=1e-12):
            moved = []
        else:
            signals = self.scenario.model.states
            shown = [i for i in range(n) if signals[i] in self.scenario.setpoint] or [
                int(np.abs(point - self.reference)[:n].argmax())
            ]
            place = ", ".join(f"{signals[i]} = {point[i]:.6g}" for i in shown)
            cause = ", ".join(names[i] for i in np.flatnonzero(self.rest.prices > 0))
            why = (
                f"beyond the limit {cause} or its back-off" if cause else "out of the input's reach"
            )
            moved = [f"the set point is {why}: resting at the nearest safe place, {place}"]
        short = self.limits.h[-1] @ point[:n] - self.limits.g[-1] - self.backoff
        unmet = np.flatnonzero(
            short < -0.1 * self.sigma - 1e-6 * np.abs(self.resting.room(0 * short))
        )
        return moved + [f"no resting place holds the risk of {names[i]}" for i in unmet]
