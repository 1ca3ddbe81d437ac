"""The plan's quadratic programme: the least corrections c with slack + G c >= 0.

Its rows are the limits at each checkpoint, each input's room below its max and above its min at
the knots and in the tail, the caps on the inputs there, and each input's room within its rate limit
between knots. Only G is kept here. Whatever changes while running, such as a set point, a limit or
θ, is in the slack.
"""

from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from guardband.design.linearisation import Linearisation
from guardband.design.offline import Design
from guardband.design.qp import LeastDistance
from guardband.design.spread import opposed_pairs
from guardband.model import Array, Counts
from guardband.model.linear import powers, spectral_radius

# A checkpoint that the inputs reach this feebly, next to its signal's best, is reached by rounding.
_FEEBLE = 1e-7


class Programme:
    """The limits and the tail are soft, so there is always a solution. Input limits are hard."""

    def __init__(self, design: Design, linearisation: Linearisation, h: Array) -> None:
        """`h` is [checkpoint, limit, held state], from the next step on."""
        grid, inputs, tuning, n = design.grid, design.task.inputs, design.tuning, design.model.n
        prediction, self._tuning = linearisation.prediction, tuning
        self._design, self.linearisation, self.h = design, linearisation, h
        self._knots, self._input_points = np.array(grid.knots), np.array(grid.input_points)
        self.rate_limited = bool(np.isfinite(inputs.max_step).any())
        # A filter's first correction is in smaller units, which makes it the dearest to use.
        self.units, stiffness = np.ones(prediction.forced.shape[2]), tuning.stiffness
        if design.task.law == "filter":
            self.units[: design.model.m] = tuning.proposal_weight**-0.5
            stiffness *= tuning.proposal_weight
        elif design.task.cost.price:
            stiffness *= tuning.price_over_effort
        forced, self._stiffness = prediction.forced * self.units, stiffness
        self.forced, self._caps = (
            forced.reshape(-1, len(self.units)).T.copy(),
            design.task.goal.caps.on_inputs,
        )

        weight = np.minimum(np.diff(grid.times), max(grid.spans))
        weight = np.maximum(weight / weight.mean(), tuning.least_weight)[:, None]
        on_limits, on_inputs = h @ forced[1:], forced[:, n:]
        # Under slight weights the far future is all but free to move, and is no yardstick.
        near = np.array(grid.times[1:]) <= (
            2 * design.response_steps if design.task.cost.slight else np.inf
        )
        limit_give, input_give = (_give(each, near) / weight for each in (on_limits, on_inputs[1:]))
        self._on_limits, self._limit_softness = on_limits, limit_give / stiffness
        input_give = input_give[self._input_points - 1]
        input_give[: len(grid.spans)] = 0
        on_range, on_rate = on_inputs[self._input_points], np.diff(on_inputs[self._knots], axis=0)
        # A cap that falls faster than the inputs can must not leave the plan with no solution.
        on_caps = self._caps @ on_range
        cap_give = np.full(on_caps.shape[:2], self.rate_limited / tuning.stiffness**0.5)
        cap_give[len(grid.spans) :] = 1
        blocks = [
            (on_limits, limit_give),
            (-on_range, np.where(np.isfinite(inputs.high), input_give, np.inf)),
            (on_range, np.where(np.isfinite(inputs.low), input_give, np.inf)),
            (on_caps, cap_give),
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
        self.strict = LeastDistance(self._G, self._give / stiffness)
        self._limit_rows = self._used[self._used < limit_give.size]
        # Only the last correction moves the steady state, which each block checks last.
        ends = np.cumsum([each.size for _, each in blocks[:4]])
        last = [
            np.arange(end - each.shape[1], end)
            for end, (_, each) in zip(ends, blocks[:4], strict=True)
        ]
        self._at_rest = np.flatnonzero(np.isin(self._used, np.concatenate(last)))
        self._softened = lru_cache(8)(self._soften)

        self.same_band = np.eye(h.shape[1], dtype=bool)
        first, second = opposed_pairs(h[0])
        self.same_band[first, second] = self.same_band[second, first] = True

    @cached_property
    def unavoidable(self) -> Array:
        return _unavoidable(self._on_limits, self._limit_softness)

    @cached_property
    def coasts(self) -> NDArray[np.bool_]:
        return _coasts(self._design, self.h[-1])

    @cached_property
    def _resting(self) -> LeastDistance:
        rows = self._at_rest
        return LeastDistance(self._G[rows, -self._design.model.m :], self.strict.softness[rows])

    def limited(self, path: Array) -> Array:
        """h x at each checkpoint from the next step on, for paths [run, checkpoint, held state]."""
        return np.asarray((path[:, 1:].swapaxes(0, 1) @ self.h.mT).swapaxes(0, 1))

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
        lesser = self.strict.softness[:count] * self._tuning.stiffness**0.5
        softness = np.append(lesser, self.strict.softness)
        return LeastDistance(np.vstack([self._G[:count], self._G]), softness)

    def slack(
        self, room: Array, u: Array, low: Array, high: Array, caps: Array, travel: Array | None
    ) -> Array:
        """Each run's slacks with no correction, from its room in each limit and its inputs `u`."""
        at_points = u[:, self._input_points]
        blocks = [room, high - at_points, at_points - low, at_points @ self._caps.T - caps]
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
        """For one run, the corrections that head for the cheapest rest within the limits."""
        multipliers = self._resting.solve_each(slack[None, self._at_rest])[0][0]
        to_rest = self.linearisation.prediction.to_rest / self.units[:, None]
        return np.asarray(to_rest @ (multipliers @ self._resting.G))

    def gentle(self, limits: NDArray[np.bool_]) -> LeastDistance:
        """The programme in which a shortfall in these limits costs little."""
        gentle = np.where(limits, self._tuning.gentle_stiffness, self._stiffness)
        return self._softened(gentle.tobytes())

    def outranked(self, by: Counts) -> LeastDistance:
        """The programme in which each limit that is outranked by so many levels gives way."""
        lesser = self._stiffness / self._tuning.stiffness**0.5 / 10.0 ** np.clip(by - 1, 0, 2)
        return self._softened(np.where(by > 0, lesser, self._stiffness).tobytes())

    def _soften(self, of_limits: bytes) -> LeastDistance:
        stiffness, chosen = np.full(len(self._G), self._stiffness), np.frombuffer(of_limits)
        stiffness[: len(self._limit_rows)] = chosen[self._limit_rows % max(len(chosen), 1)]
        return LeastDistance(self._G, self._give / stiffness)


def _give(rows: Array, near: NDArray[np.bool_]) -> Array:
    """How much dearer each signal is to move at each checkpoint than at the easiest `near` one."""
    reach = np.linalg.norm(rows, axis=2)
    best = reach[near].max(0)
    best = np.where(best > 0, best, reach.max(0))
    movable = reach > _FEEBLE * best
    return np.where(movable, np.maximum(best / np.where(movable, reach, 1), 1) ** 2, np.inf)


def _unavoidable(rows: Array, softness: Array) -> Array:
    """[checkpoint, limit]: how much of a push there a plan on the limit passes on at once.

    That is next to none, unless the signal has an inverse response and must first get worse.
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
    response = np.linalg.norm(h[:, : model.n] @ later @ pushes, axis=2)
    return np.asarray(response.max(0) > design.tuning.coasting * response[0])
