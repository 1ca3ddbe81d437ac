"""How far the plan looks, and where its knots and checkpoints lie."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from guardband.design.policy_iteration import NoStableGainError, policy_iteration
from guardband.design.tuning import Tuning
from guardband.model import Array
from guardband.model.linear import lyapunov, powers, spectral_radius
from guardband.model.plant import Model
from guardband.model.problem import Cost, Task

MOST_STEPS = 2**26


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


def priced_steps(model: Model, task: Task, tuning: Tuning) -> int:
    """Far enough to see the next cheap hours, unless the plant forgets its input sooner."""
    assert task.cost.price
    least_s, repeats = tuning.priced_horizon
    cycles = [task.signals[index].repeat_s or 0 for index in task.cost.price.signals]
    ticks = max([least_s, *(repeats * each for each in cycles)]) / model.stated.period_s
    driven = model.A[model.reached][:, model.reached]
    decay = max(-np.log(max(spectral_radius(driven), 1e-9)), 1e-12)
    return int(np.clip(min(ticks, tuning.horizon / decay), tuning.horizon_range[0], MOST_STEPS))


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

    @cached_property
    def middles(self) -> Array:
        """The step that stands for each interval before the tail, which keeps the last push."""
        times = np.array(self.times[: self.knots[-1] + 1])
        return np.asarray((times[:-1] + times[1:] - 1) / 2)

    @cached_property
    def at_middles(self) -> Array:
        return self.interpolation(self.middles)

    @cached_property
    def after_middles(self) -> Array:
        return self.interpolation(self.middles + 1)

    @cached_property
    def between_knots(self) -> Array:
        """From values at the knots to values at the checkpoints."""
        knots = np.array(self.times)[self.knots]
        return np.transpose([np.interp(self.times, knots, one) for one in np.eye(len(knots))])

    def moves(self, path: Array, n: int) -> Array:
        """(x, older input, newer input) in each interval, for paths [..., checkpoint, state]."""
        return np.concatenate([self.at_middles @ path, self.after_middles @ path[..., n:]], axis=-1)

    @classmethod
    def of(cls, model: Model, gain: Array, horizon: int, priced: bool, tuning: Tuning) -> "Grid":
        """Spans are powers of two, so that one table of doublings serves them all."""
        most = int(np.clip(tuning.most_variables // model.m, *tuning.knot_range))
        growth = np.log(max(spectral_radius(model.A), 1 + 1e-9))
        longest = max(1, int(np.log(tuning.most_growth) / growth))
        ratio = max(tuning.knot_ratio, (horizon / 3) ** (1 / (most - 3)))
        if priced:
            even = min(tuning.priced_spans, most)
            most, longest = most + even, min(longest, max(horizon // even, 1) * 2 - 1)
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
