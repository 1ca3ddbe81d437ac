"""What a set of set points and limits asks of a design: each limit's risk, and where to rest."""

from dataclasses import dataclass

import numpy as np

from guardband.design.offline import Design
from guardband.design.shares import share_risk
from guardband.design.spread import quantile, risk_of_a_step
from guardband.design.steady import Rest
from guardband.model import Array
from guardband.model.problem import Goal


@dataclass(frozen=True)
class Aim:
    """The rest is the stated model's, with the limits at the end of their schedule."""

    goal: Goal
    reference: Array
    risk: Array  # [stage, limit], for one step, with joint risks shared out
    z: Array  # the same, as standard deviations of back-off
    rest: Rest
    clearance: Array  # how far inside each limit and its back-off the rest lies


def aim(design: Design, goal: Goal, reference: Array) -> Aim:
    limits, sigma = goal.limits, design.sigma

    def rest(backoff: Array) -> Rest:
        return design.resting.solve(reference, limits.at_rest + backoff)

    def prices(backoff: Array) -> Array:
        return rest(backoff).prices + design.approach_prices

    risk = np.minimum(
        risk_of_a_step(limits.risk, limits.over_steps, design.roughness),
        share_risk(limits, sigma, prices, design.tuning.least_risk_share),
    )
    z = quantile(risk)
    found = rest(z[-1] * sigma)
    clearance = limits.held[-1] @ found.point - limits.at_rest - z[-1] * sigma
    return Aim(goal, reference, risk, z, found, clearance)


def notices(design: Design, aim: Aim) -> list[str]:
    """What a user should know about where the plant will rest, if that is known beforehand."""
    limits, states, point = aim.goal.limits, design.model.stated.states, aim.rest.point
    moved, n = [], design.model.n
    if design.task.signals or design.task.cost.price or design.parameters.curved:
        return []
    if design.task.law == "default" and not np.allclose(
        point, aim.reference, rtol=1e-9, atol=1e-12
    ):
        shown = [i for i in range(n) if states[i] in aim.goal.setpoints.names]
        shown = shown or [int(np.abs(point - aim.reference)[:n].argmax())]
        place = ", ".join(f"{states[i]} = {point[i]:.6g}" for i in shown)
        cause = ", ".join(limits.names[i] for i in np.flatnonzero(aim.rest.prices > 0))
        why = f"beyond the limit {cause} or its back-off" if cause else "out of the input's reach"
        moved = [f"the set point is {why}: resting at the nearest safe place, {place}"]
    rounding = 1e-6 * np.abs(limits.held[-1] @ aim.reference - limits.g[-1])
    unmet = aim.clearance < -design.tuning.tolerated_shortfall * design.sigma - rounding
    return moved + [
        f"no resting place holds the risk of {limits.names[i]}" for i in np.flatnonzero(unmet)
    ]
