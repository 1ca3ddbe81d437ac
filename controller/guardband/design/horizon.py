"""How far the plan looks, and its predictions as functions of a few numbers.

The planned input is piecewise linear between knots that lie further and further apart, so limits
on the input and its rate hold between knots too. Each knot's value is the best feedback on the
state there plus a correction. Planning in corrections keeps an unstable plant well conditioned,
and they are scaled so that the plan's extra cost is half their squared length.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from guardband.design.discrete import DiscreteModel
from guardband.design.linear import power_and_sum, powers, spectral_radius
from guardband.design.policy_iteration import Lqr, NoStableGainError, policy_iteration
from guardband.model import Array

MIN_HORIZON, MAX_HORIZON = 10, 100_000
_TIME_CONSTANTS = 5
_KNOT_RATIO = 1.4
_MOST_VARIABLES = 120
_FEWEST_KNOTS, _MOST_KNOTS = 12, 30
# An unstable mode may grow this much between knots.
_MOST_GROWTH = 20.0


def settling_steps(closed: Array) -> int:
    decay = max(-np.log(max(spectral_radius(closed), 1e-9)), 1 / MAX_HORIZON)
    return int(np.clip(_TIME_CONSTANTS / decay + 1, MIN_HORIZON, MAX_HORIZON))


def horizon_steps(
    model: DiscreteModel,
    Q: Array,
    R: Array,
    gain: Array,
    start: Array,
    room: Array,
    max_step: Array,
) -> int:
    """Time to settle from `start` under a gain gentle enough to keep within the input's limits."""
    steps, n = settling_steps(model.closed_loop(gain)), model.n
    if np.isfinite([room, max_step]).any():
        steps *= 3  # a later disturbance may be larger than the start
    for _ in range(10):
        closed = model.closed_loop(gain)
        settled = settling_steps(closed)
        times = sorted({int(time) for time in np.geomspace(1, settled, 30)})
        path = np.vstack([start, powers(closed, times) @ start])
        u = path @ gain.T
        if (np.abs(u) <= 2 * room).all() and (np.abs(u - path[:, n:])[1:] <= 2 * max_step).all():
            break
        try:
            R = 10 * R
            gain = policy_iteration(model.A_held, model.B_held, model.held_weight(Q), R, 1, gain).K
        except NoStableGainError:
            break
    slewing = np.max(np.where(np.isfinite(room), room, 0) / max_step)
    return int(min(max(steps, settled, 6 * slewing), MAX_HORIZON))


def knot_times(model: DiscreteModel, horizon: int) -> list[int]:
    most = int(np.clip(_MOST_VARIABLES // model.m, _FEWEST_KNOTS, _MOST_KNOTS))
    growth = np.log(max(spectral_radius(model.A), 1 + 1e-9))
    longest = max(1, int(np.log(_MOST_GROWTH) / growth))
    ratio = max(_KNOT_RATIO, (horizon / 3) ** (1 / (most - 3)))
    times = [1, 2, 3]
    while times[-1] < horizon and len(times) < most:
        times.append(times[-1] + int(np.clip(round(times[-1] * (ratio - 1)), 1, longest)))
    return times


@dataclass(frozen=True)
class Prediction:
    """The held state at `times[j]` is free[j] @ (held state now) + forced[j] @ corrections.

    Time 0 comes first. `knots` indexes the times at which the planned input may bend.
    """

    times: list[int]
    knots: list[int]
    free: Array
    forced: Array
    value: Array  # the cost of the plan with no corrections is x' value x


def predict(
    model: DiscreteModel, Q: Array, R: Array, discount: float, lqr: Lqr, horizon: int
) -> Prediction:
    n, m, size = model.n, model.m, model.n + model.m
    # The ramp's state is (held state, the input's slope).
    ramp = np.block(
        [[model.closed_loop(np.eye(size)[n:]), model.B_held], [np.zeros((m, size)), np.eye(m)]]
    )
    x, u = np.eye(size + m)[:n], ramp[n:size]
    stage_cost = x.T @ Q @ x + u.T @ R @ u
    spans = list(pairwise([0, *knot_times(model, horizon)]))

    value, policies = lqr.P, []
    for start, end in reversed(spans):
        move, cost = power_and_sum(np.sqrt(discount) * ramp.T, stage_cost, end - start)
        cost = cost + move[:, :size] @ value @ move[:, :size].T
        slope = -np.linalg.solve(cost[size:, size:], cost[size:, :size])
        value = cost[:size, :size] + cost[:size, size:] @ slope
        # The far future still weighs something, or limits there would be free to meet.
        curvature = 2 * max(discount**start, 1e-3) * cost[size:, size:]
        policies.append((slope, np.linalg.inv(np.linalg.cholesky(curvature)).T))
    # With no limit active the command is exactly K x, not the ramps' approximation of it.
    policies[-1] = (lqr.K - np.eye(size)[n:], policies[-1][1])

    state = np.eye(size, size + m * len(spans))
    times, knots, states = [0], [0], [state]
    for index, ((start, end), (slope, scale)) in enumerate(zip(spans, policies[::-1], strict=True)):
        begun = np.vstack([state, slope @ state])
        begun[size:, size + index * m : size + (index + 1) * m] += scale
        # A checkpoint between knots catches the state bulging past a limit.
        for time in sorted({(start + end + 1) // 2, end}):
            state = np.linalg.matrix_power(ramp, time - start)[:size] @ begun
            times.append(time)
            states.append(state)
        knots.append(len(times) - 1)
    stacked = np.array(states)
    return Prediction(times, knots, stacked[:, :, :size], stacked[:, :, size:], lqr.P)
