"""How far the plan looks, and its predictions as functions of a few numbers.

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
from itertools import accumulate

import numpy as np

from guardband.design.policy_iteration import Lqr, NoStableGainError, policy_iteration
from guardband.design.tuning import Tuning
from guardband.model import Array
from guardband.model.linear import lyapunov, powers, spectral_radius
from guardband.model.plant import Model
from guardband.model.problem import Cost, Task


def settling_steps(model: Model, gain: Array, tuning: Tuning) -> int:
    """For the states that the inputs drive. No plan can hasten the others."""
    driven = np.append(model.reached, np.ones(model.m, bool))
    closed = model.closed_loop(gain)[driven][:, driven]
    decay = max(-np.log(max(spectral_radius(closed), 1e-9)), 1 / tuning.horizon_range[1])
    return int(np.clip(tuning.horizon / decay + 1, *tuning.horizon_range))


def response_steps(model: Model, cost: Cost, gain: Array) -> float:
    """τ: twice the mean time at which a knock on the input is paid for. For a lag, that is its own.

    A slow mode that no input reaches has no say in it.
    """
    closed, knock = model.closed_loop(gain), model.B_held @ np.linalg.solve(cost.R, model.B_held.T)
    value = lyapunov(closed.T, model.held_weight(cost.Q) + gain.T @ cost.R @ gain)
    timed = (lyapunov(closed.T, value) * knock).sum()
    return float(max(2 * timed / max((value * knock).sum(), 1e-300), 2))


def horizon_steps(
    model: Model, task: Task, gain: Array, start: Array, rest: Array, tuning: Tuning
) -> int:
    """Time to settle from `start` under a gain gentle enough to keep within the input's limits."""
    n, inputs, R = model.n, task.inputs, task.cost.R
    at_rest = np.clip(rest[n:], inputs.low, inputs.high)
    room, max_step = np.maximum(inputs.high - at_rest, at_rest - inputs.low), inputs.max_step
    steps = settling_steps(model, gain, tuning)
    if np.isfinite([room, max_step]).any():
        steps *= tuning.limited_horizon  # a later disturbance may be larger than the start
    for _ in range(10):
        closed = model.closed_loop(gain)
        settled = settling_steps(model, gain, tuning)
        times = sorted({int(time) for time in np.geomspace(1, settled, 30)})
        path = powers(closed, [0, *times]) @ (start - rest)
        u = path @ gain.T
        if (np.abs(u) <= 2 * room).all() and (np.abs(u - path[:, n:])[1:] <= 2 * max_step).all():
            break
        try:
            R, Q = 10 * R, model.held_weight(task.cost.Q)
            gain = policy_iteration(model.A_held, model.B_held, Q, R, 1, gain).K
        except NoStableGainError:
            break
    slewing = 2 * tuning.limited_horizon * np.max(np.where(np.isfinite(room), room, 0) / max_step)
    return int(min(max(steps, settled, slewing), tuning.horizon_range[1]))


@dataclass(frozen=True)
class Grid:
    """The plan's checkpoints, in ticks from now. Time 0 comes first, and the steady state last."""

    spans: list[int]  # between knots
    times: list[int]
    knots: list[int]  # the checkpoints at which the planned input may bend, from 0 to the tail

    @property
    def input_points(self) -> list[int]:
        """The checkpoints at which the input's range is checked: the later knots, and the tail."""
        return self.knots[1:] + list(range(self.knots[-1] + 1, len(self.times)))

    def interpolation(self, times: Array) -> Array:
        """The matrix from values at the checkpoints to values at these times."""
        return np.transpose([np.interp(times, self.times, one) for one in np.eye(len(self.times))])

    @classmethod
    def of(cls, model: Model, gain: Array, horizon: int, tuning: Tuning) -> "Grid":
        """Spans are powers of two, so that one table of doublings serves them all."""
        most = int(np.clip(tuning.most_variables // model.m, *tuning.knot_range))
        growth = np.log(max(spectral_radius(model.A), 1 + 1e-9))
        longest = max(1, int(np.log(tuning.most_growth) / growth))
        ratio = max(tuning.knot_ratio, (horizon / 3) ** (1 / (most - 3)))
        spans = [1, 1, 1]
        while sum(spans) < horizon and len(spans) < most:
            wanted = round(np.log2(max(sum(spans) * (ratio - 1), 1)))
            spans.append(2 ** min(wanted, longest.bit_length() - 1))
        ends = list(accumulate(spans))
        # A checkpoint between knots catches the state bulging past a limit.
        times = sorted(
            {0, *ends, *(end - span // 2 for end, span in zip(ends, spans, strict=True))}
        )
        knots = [times.index(time) for time in (0, *ends)]
        settled, waits = settling_steps(model, gain, tuning), list[int]()
        while (wait := settled // tuning.tail_ratio ** len(waits)) and len(waits) < 6:
            waits.append(wait)
        return cls(spans, times + [ends[-1] + wait for wait in reversed(waits)], knots)


@dataclass(frozen=True)
class Prediction:
    """The held state at each checkpoint, measured from the reference.

    It is free @ (the held state now, the push in each interval up to the tail) + forced @ c.
    """

    free: Array
    forced: Array
    # The corrections that turn this plan into one for the steady state that a tail leads to.
    to_rest: Array


def predict(model: Model, cost: Cost, lqr: Lqr, grid: Grid, tuning: Tuning) -> Prediction:
    n, m, size, discount = model.n, model.m, model.n + model.m, cost.discount
    moves, costs = _ramps(model, cost, max(grid.spans))
    ramp = size + m

    def scale(curvature: Array, time: int) -> Array:
        weight = 2 * max(discount**time, tuning.least_weight)
        return np.asarray(np.linalg.inv(np.linalg.cholesky(weight * curvature)).T)

    # Riccati's recursion, backwards over the knots, with the ramp's slope as the input.
    value, policies = lqr.P, list[tuple[Array, Array]]()
    for span, knot in zip(grid.spans[::-1], grid.knots[-2::-1], strict=True):
        move = moves[span][:size, :ramp]
        total = costs[span][:ramp, :ramp] + discount**span * move.T @ value @ move
        slope = np.asarray(-np.linalg.solve(total[size:, size:], total[size:, :size]), float)
        value = total[:size, :size] + total[:size, size:] @ slope
        policies.insert(0, (slope, scale(total[size:, size:], grid.times[knot])))
    # With no limit active the command is exactly K x, not the ramps' approximation of it.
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
            coupling += 2 * discount**time * state[:, known:].T @ costs[span] @ state[:, :known]
            state = moves[span] @ state
            path.append(state[:size].copy())
    end, time = path[-1], grid.times[tail]
    coupling += 2 * discount**time * end[:, known:].T @ lqr.P @ end[:, :known]

    closed, curvature = model.closed_loop(lqr.K), cost.R + model.B_held.T @ lqr.P @ model.B_held
    rest = np.zeros_like(end)
    rest[:, -m:] = np.linalg.solve(np.eye(size) - closed, model.B_held)
    rest[:, -m:] = rest[:, -m:] @ scale((grid.times[-1] - time) * curvature, time)
    waits = [each - time for each in grid.times[tail + 1 : -1]]
    stacked = np.concatenate([path, rest + powers(closed, waits) @ (end - rest), rest[None]])
    free, forced = stacked[:, :, :known].copy(), stacked[:, :, known:].copy()
    # A push that is known beforehand is met by the corrections that cost least.
    free[:, :, size:] -= forced @ coupling[:, size:]

    knots = grid.knots[1:]
    drift = (np.eye(size) - free[knots][:, :, :size])[:, n:] @ rest[:, -m:]
    to_rest = np.linalg.solve(np.concatenate(forced[knots][:, n:, :-m]), np.concatenate(drift))
    return Prediction(free, forced, np.vstack([to_rest, np.eye(m)]))


def _ramps(model: Model, cost: Cost, longest: int) -> tuple[dict[int, Array], dict[int, Array]]:
    """For spans of 1, 2, 4... ticks: how (held state, slope, push) moves, and what that costs."""
    n, size = model.n, model.n + model.m
    move = np.eye(2 * size)
    move[:size] = np.hstack([model.closed_loop(np.eye(size)[n:]), model.B_held, np.eye(size, n)])
    x, u = np.eye(n, 2 * size), move[n:size]
    moves, costs, span = {1: move}, {1: x.T @ cost.Q @ x + u.T @ cost.R @ u}, 1
    while span < longest:
        move, total = moves[span], costs[span]
        moves[2 * span] = move @ move
        costs[2 * span] = total + cost.discount**span * move.T @ total @ move
        span *= 2
    return moves, costs
