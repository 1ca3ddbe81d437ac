"""The whole design, with what the limits cost on the way from the stated start to the rest."""

from dataclasses import replace

import numpy as np

from guardband.design.aim import aim
from guardband.design.feedback import best_weights
from guardband.design.linearisation import linearise
from guardband.design.offline import Design, design_at_rest
from guardband.design.programme import Programme
from guardband.design.propagation import propagate
from guardband.design.tuning import Tuning
from guardband.model import Array
from guardband.model.plant import Model
from guardband.model.problem import Task


def design(model: Model, task: Task, tuning: Tuning) -> Design:
    """A limit that is ridden on the way, such as a speed limit, gets a stiffer gain of its own.

    That acts only while the limit is active, and lets the plant ride closer to it. Such a limit
    also has a claim on a joint risk.
    """
    result = design_at_rest(model, task, tuning)
    # With signals or a price, the way from the start is but a small part of a run.
    moving = task.signals or task.cost.price or task.goal.limits.curved
    if task.law != "default" or moving or not task.goal.limits.names:
        return result
    approach, sigma = _Approach(result), result.sigma
    first = aim(result, task.goal, result.reference)
    if task.goal.limits.groups:
        a_step = approach.prices(first.z[-1]).sum(0) / (tuning.run_length * result.horizon)
        result = replace(result, approach_prices=a_step)
        first = aim(result, task.goal, result.reference)
    z, passing = first.z[-1], first.clearance > tuning.clear_of_rest * sigma
    prices = approach.prices(z)
    others = prices.sum(0)[~passing]
    for row in np.flatnonzero(passing & prices.any(0)):
        # A limit that holds back the braking for another must share that one's gain, or the two
        # would ask for different feedback at once.
        tighter = approach.prices(z + (np.arange(len(z)) == row))
        if not tighter.any() or (tighter.sum(0)[~passing] > 1.001 * others).any():
            prices[:, row] = 0
    prices[:, ~passing] = 0
    if not prices.any():
        return result
    a_step = prices.sum(0) / np.maximum(np.gradient(result.grid.times)[1:] @ (prices > 0), 1)
    weights = best_weights(model, task, result.noise, result.lqr, a_step, tuning)
    if weights is None:
        return result
    approached = tuple(np.flatnonzero(a_step).tolist())
    return replace(result, approach_weights=weights, approached=approached)


class _Approach:
    """The first plan, if the model is exact."""

    def __init__(self, design: Design) -> None:
        limits, points = design.task.goal.limits, len(design.grid.times) - 1
        h = np.repeat(limits.held[-1:], points, 0)
        linearisation = linearise(design)
        self._design, self._programme = design, Programme(design, linearisation, h)
        future = propagate(design, linearisation, h).future[: h[:, :, 0].size]
        self._sigma = np.sqrt(future).reshape(points, -1)
        departure = design.start - design.reference
        self._free = (
            design.reference + linearisation.prediction.free[..., : len(departure)] @ departure
        )

    def prices(self, z: Array) -> Array:
        """[checkpoint, limit]. Zero if the limits cannot be met, as prices then mean nothing."""
        design, programme, free = self._design, self._programme, self._free[None]
        inputs, bound = design.task.inputs, design.task.goal.limits.g[-1] + z * self._sigma
        travel = np.outer(design.grid.spans, inputs.max_step) if programme.rate_limited else None
        room, u = programme.limited(free) - bound, free[:, :, design.model.n :]
        slack = programme.slack(
            room, u, inputs.low, inputs.high, design.task.goal.caps.g[-1], travel
        )
        found = programme.strict.solve(slack[0])
        if found is None:
            return np.zeros(bound.shape)
        path = free + programme.moves(found[None] @ programme.strict.G)
        shortfall = bound - programme.limited(path)
        if (shortfall > design.tuning.tolerated_shortfall * design.sigma).any():
            return np.zeros(bound.shape)
        return programme.prices(found)
