"""The plan's quadratic programme: the least corrections c with slack + G c >= 0.

Its rows are the limits at each checkpoint, each input's room below its max and above its min at
the knots and in the tail, and its room within its rate limit between knots. Only G is kept here.
Whatever changes while running, such as a set point, a limit or θ, is in the slack.
"""

from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from guardband.design.linearisation import Linearisation
from guardband.design.offline import Design
from guardband.design.qp import LeastDistance
from guardband.design.spread import opposed_pairs
from guardband.model import Array
from guardband.model.linear import powers, spectral_radius

# A checkpoint that the inputs reach this feebly, next to its signal's best, is reached by rounding.
_FEEBLE = 1e-7


class Programme:
    """The limits and the tail are soft, so there is always a solution. Input limits are hard."""

    def __init__(self, design: Design, linearisation: Linearisation, h: Array) -> None:
        """`h` is [checkpoint, limit, state], from the next step on."""
        grid, inputs, tuning, n = design.grid, design.task.inputs, design.tuning, design.model.n
        prediction, self._tuning = linearisation.prediction, tuning
        self.linearisation, self.h = linearisation, h
        self._knots, self._input_points = np.array(grid.knots), np.array(grid.input_points)
        self.rate_limited = bool(np.isfinite(inputs.max_step).any())
        self.free = prediction.free.reshape(-1, prediction.free.shape[2]).T.copy()
        self.forced = prediction.forced.reshape(-1, prediction.forced.shape[2]).T.copy()

        weight = np.minimum(np.diff(grid.times), max(grid.spans))
        weight = np.maximum(weight / weight.mean(), tuning.least_weight)[:, None]
        on_limits, on_inputs = h @ prediction.forced[1:, :n], prediction.forced[:, n:]
        limit_give, input_give = _give(on_limits) / weight, _give(on_inputs[1:]) / weight
        self.unavoidable = _unavoidable(on_limits, limit_give / tuning.stiffness)
        input_give = input_give[self._input_points - 1]
        input_give[: len(grid.spans)] = 0
        on_range, on_rate = on_inputs[self._input_points], np.diff(on_inputs[self._knots], axis=0)
        blocks = [
            (on_limits, limit_give),
            (-on_range, np.where(np.isfinite(inputs.high), input_give, np.inf)),
            (on_range, np.where(np.isfinite(inputs.low), input_give, np.inf)),
        ]
        if self.rate_limited:
            hard = np.where(np.isfinite(inputs.max_step), np.zeros(on_rate.shape[:2]), np.inf)
            blocks += [(-on_rate, hard), (on_rate, hard)]
        G = np.concatenate([rows.reshape(-1, len(self.forced)) for rows, _ in blocks])
        give = np.concatenate([each.ravel() for _, each in blocks])
        # Rows that do not exist, or that no input reaches, have an endless give.
        self._used = np.flatnonzero(np.isfinite(give))
        self._lengths = np.linalg.norm(G[self._used], axis=1)
        self._G, self._give = G[self._used] / self._lengths[:, None], give[self._used]
        self.strict = LeastDistance(self._G, self._give / tuning.stiffness)
        self._limit_rows = self._used[self._used < limit_give.size]
        # Only the last correction moves the steady state, which each block checks last.
        ends = np.cumsum([each.size for _, each in blocks[:3]])
        last = [
            np.arange(end - each.shape[1], end)
            for end, (_, each) in zip(ends, blocks[:3], strict=True)
        ]
        self._at_rest = np.flatnonzero(np.isin(self._used, np.concatenate(last)))
        self._resting = LeastDistance(
            self._G[self._at_rest, -design.model.m :], self.strict.softness[self._at_rest]
        )
        self._gentle = lru_cache(8)(self._build_gentle)

        self.same_band = np.eye(h.shape[1], dtype=bool)
        first, second = opposed_pairs(h[0])
        self.same_band[first, second] = self.same_band[second, first] = True
        self.coasts = _coasts(design, h[-1])

    def limited(self, path: Array) -> Array:
        """h x at each checkpoint from the next step on, for paths [run, checkpoint, held state]."""
        states = path[:, 1:, : self.h.shape[2]].swapaxes(0, 1)
        return np.asarray((states @ self.h.mT).swapaxes(0, 1))

    def moves(self, corrections: Array) -> Array:
        """What each run's corrections add to its path."""
        return np.asarray(corrections @ self.forced).reshape(len(corrections), len(self.h) + 1, -1)

    def solve_ranked(self, slacks: Array, lesser: Array) -> tuple[Array, NDArray[np.bool_]]:
        """As `strict.solve_each`, but this much of each limit's back-off gives way to the rest."""
        count, firm = len(self._limit_rows), slacks.copy()
        firm[:, :count] += (
            lesser.reshape(len(firm), -1)[:, self._limit_rows] / self._lengths[:count]
        )
        found, failed = self._ranked.solve_each(np.hstack([slacks[:, :count], firm]))
        found[:, count : 2 * count] += found[:, :count]
        return found[:, count:], failed

    @cached_property
    def _ranked(self) -> LeastDistance:
        count = len(self._limit_rows)
        softness = np.append(self._give[:count] / self._tuning.stiffness**0.5, self.strict.softness)
        return LeastDistance(np.vstack([self._G[:count], self._G]), softness)

    def slack(self, room: Array, u: Array, low: Array, high: Array, travel: Array | None) -> Array:
        """Each run's slacks with no correction, from its room in each limit and its inputs `u`."""
        at_points = u[:, self._input_points]
        blocks = [room, high - at_points, at_points - low]
        if travel is not None:
            change = u[:, self._knots[1:]] - u[:, self._knots[:-1]]
            blocks += [travel - change, travel + change]
        rows = np.concatenate([each.reshape(len(u), -1) for each in blocks], axis=1)
        return np.asarray(rows[:, self._used] / self._lengths)

    def prices(self, multipliers: Array) -> Array:
        """What a unit of back-off costs one run, for each checkpoint and limit."""
        prices, count = np.zeros(self.h.shape[:2]), len(self._limit_rows)
        prices.flat[self._limit_rows] = multipliers[:count] / self._lengths[:count]
        return prices

    def to_safe_rest(self, slack: Array) -> Array:
        """For one run, the corrections that head for the cheapest steady state within the limits."""
        multipliers = self._resting.solve_each(slack[None, self._at_rest])[0][0]
        return np.asarray(self.linearisation.prediction.to_rest @ (multipliers @ self._resting.G))

    def gentle(self, limits: NDArray[np.bool_]) -> LeastDistance:
        """The programme in which a shortfall in these limits costs little."""
        return self._gentle(limits.tobytes())

    def _build_gentle(self, limits: bytes) -> LeastDistance:
        stiffness, chosen = (
            np.full(len(self._G), self._tuning.stiffness),
            np.frombuffer(limits, bool),
        )
        stiffness[np.flatnonzero(chosen[self._limit_rows % len(chosen)])] = (
            self._tuning.gentle_stiffness
        )
        return LeastDistance(self._G, self._give / stiffness)


def _give(rows: Array) -> Array:
    """How much dearer each signal is to move at each checkpoint than at its easiest one."""
    reach = np.linalg.norm(rows, axis=2)
    best = reach.max(0)
    movable = reach > _FEEBLE * best
    return np.where(movable, (best / np.where(movable, reach, 1)) ** 2, np.inf)


def _unavoidable(rows: Array, softness: Array) -> Array:
    """[checkpoint, limit]: how much of a push there a plan on the limit passes on at once.

    That is next to none, unless the signal has an inverse response and must get worse to get better.
    """
    shares = np.zeros(softness.shape)
    for limit, (G, soft) in enumerate(zip(rows.swapaxes(0, 1), softness.T, strict=True)):
        if len(used := np.flatnonzero(np.isfinite(soft))):
            G = G[used]
            give = np.diag(soft[used] * (G**2).sum(1))
            shares[used, limit] = np.linalg.solve(G @ G.T + give, give[0])
    return shares


def _coasts(design: Design, h: Array) -> NDArray[np.bool_]:
    """The limits whose signal moves on after a push. On the others, full power is harmless."""
    model = design.model
    if np.isfinite(design.task.inputs.max_step).any():
        return np.ones(len(h), bool)
    later = powers(model.A / max(spectral_radius(model.A), 1), design.grid.times)
    pushes = (model.B + model.B_late) / np.sqrt(np.diag(design.task.cost.R))
    response = np.linalg.norm(h @ later @ pushes, axis=2)
    return np.asarray(response.max(0) > design.tuning.coasting * response[0])
