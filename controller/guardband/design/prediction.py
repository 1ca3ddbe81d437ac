"""The plan's path as a function of a few numbers.

The planned input is piecewise linear between knots that lie further and further apart, so limits
on the input and its rate hold between knots too. Each knot's value is the best feedback on the
state there plus a correction. Planning in corrections keeps an unstable plant well conditioned,
and they are scaled so that the plan's extra cost is half their squared length.

After the last knot comes a tail, in which the input is K x plus one last correction. That leads to
a steady state of the plan's own choosing, and the limits hold on the way there and at it. This is
the terminal set of Limón, Alvarado, Alamo and Camacho, "MPC for tracking piecewise constant
references for constrained linear systems".
"""

from dataclasses import dataclass

import numpy as np

from guardband.design.horizon import Grid
from guardband.design.policy_iteration import Lqr
from guardband.design.tuning import Tuning
from guardband.model import Array
from guardband.model.linear import powers
from guardband.model.plant import Model
from guardband.model.problem import Cost


@dataclass(frozen=True)
class Prediction:
    """The held state at each checkpoint, measured from the reference.

    It is free @ (the held state now, the push in each interval up to the tail) + forced @ c.
    """

    free: Array
    forced: Array
    # The corrections that turn this plan into one for the steady state that a tail leads to.
    to_rest: Array


def predict(
    model: Model, cost: Cost, lqr: Lqr, grid: Grid, tuning: Tuning, varying: Array | None = None
) -> Prediction:
    """`varying` is [A, B_late, B] between each pair of knots, if not the model's own."""
    n, m, size, discount = model.n, model.m, model.n + model.m, cost.discount
    driven = model.transition[None, :, : size + m] if varying is None else varying
    moves, costs = _ramps(driven, cost, max(grid.spans))
    own = np.arange(len(grid.spans)) % len(driven)
    ramp = size + m

    def scale(curvature: Array, time: int) -> Array:
        weight = 2 * max(discount**time, tuning.least_weight)
        return np.asarray(np.linalg.inv(np.linalg.cholesky(weight * curvature)).T)

    # Riccati's recursion, backwards over the knots, with the ramp's slope as the input.
    value, policies = lqr.P, list[tuple[Array, Array]]()
    for span, knot, each in zip(grid.spans[::-1], grid.knots[-2::-1], own[::-1], strict=True):
        move = moves[span][each, :size, :ramp]
        total = costs[span][each, :ramp, :ramp] + discount**span * move.T @ value @ move
        slope = np.asarray(-np.linalg.solve(total[size:, size:], total[size:, :size]), float)
        value = total[:size, :size] + total[:size, size:] @ slope
        policies.insert(0, (slope, scale(total[size:, size:], grid.times[knot])))
    # With no limit active the command is exactly K x, not the ramps' approximation of it.
    if varying is None:
        policies[0] = (lqr.K - np.eye(size)[n:], policies[0][1])

    # Forwards. Columns: the held state now, the pushes, the corrections.
    tail, count = grid.knots[-1], m * len(grid.knots)
    known = size + n * tail
    state = np.eye(ramp + n, known + count) * (np.arange(ramp + n) < size)[:, None]
    path, coupling = [state[:size].copy()], np.zeros((count, known))
    for index, (slope, scaled) in enumerate(policies):
        state[size:ramp] = slope @ state[:size]
        state[size:ramp, known + index * m : known + (index + 1) * m] += scaled
        for interval in range(*grid.knots[index : index + 2]):
            time, span = grid.times[interval], grid.times[interval + 1] - grid.times[interval]
            state[ramp:] = np.eye(n, known + count, size + n * interval)
            coupling += (
                2 * discount**time * state[:, known:].T @ costs[span][own[index]] @ state[:, :known]
            )
            state = moves[span][own[index]] @ state
            path.append(state[:size].copy())
    end, time = path[-1], grid.times[tail]
    coupling += 2 * discount**time * end[:, known:].T @ lqr.P @ end[:, :known]

    closed, curvature = (
        model.closed_loop(lqr.K),
        cost.R + cost.S + model.B_held.T @ lqr.P @ model.B_held,
    )
    rest = np.zeros_like(end)
    rest[:, -m:] = np.linalg.solve(np.eye(size) - closed, model.B_held)
    rest[:, -m:] = rest[:, -m:] @ scale((grid.times[-1] - time) * curvature, time)
    waits = [each - time for each in grid.times[tail + 1 : -1]]
    stacked = np.concatenate([path, rest + powers(closed, waits) @ (end - rest), rest[None]])
    free, forced = stacked[:, :, :known].copy(), stacked[:, :, known:].copy()
    # A push that is known beforehand is met by the corrections that cost least.
    free[:, :, size:] -= forced @ coupling[:, size:]

    # The same feedback, on the distance from that steady state.
    to_rest = [-np.linalg.solve(scaled, slope @ rest[:, -m:]) for slope, scaled in policies]
    return Prediction(free, forced, np.vstack([*to_rest, np.eye(m)]))


def _ramps(driven: Array, cost: Cost, longest: int) -> tuple[dict[int, Array], dict[int, Array]]:
    """For spans of 1, 2, 4... ticks: how (held state, slope, push) moves, and what that costs."""
    n, m = len(cost.Q), len(cost.R)
    x, last, slope, push = np.split(np.eye(2 * (n + m)), [n, n + m, n + 2 * m])
    u, move = last + slope, np.tile(np.vstack([x, last + slope, slope, push]), (len(driven), 1, 1))
    move[:, :n] = driven @ np.vstack([x, last, u]) + push
    stage = x.T @ cost.Q @ x + u.T @ cost.R @ u + slope.T @ cost.S @ slope
    moves, costs, span = {1: move}, {1: np.broadcast_to(stage, move.shape)}, 1
    while span < longest:
        move, total = moves[span], costs[span]
        moves[2 * span] = move @ move
        costs[2 * span] = total + cost.discount**span * move.mT @ total @ move
        span *= 2
    return moves, costs
