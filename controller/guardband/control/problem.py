"""The plan as a quadratic programme whose slacks are linear in the running state.

The limits bind the planned mean, which noise does not move. The input's limits bind the real
input, which is the mean's plus the feedback on the noise so far.
"""

from dataclasses import dataclass

import numpy as np

from guardband.control.goal import Goal
from guardband.design.linear import powers, variances
from guardband.design.qp import TOLERANCE, LeastDistance
from guardband.model import Array

# A shortfall costs this many times what removing it at the easiest checkpoint would.
_STIFFNESS = 1e8
_LEAST_WEIGHT = 1e-3
# A checkpoint that the inputs reach this feebly, next to the limit's best, is beyond help.
_FEEBLE = 1e-7
# The share of a step's noise by which runs in a batch may differ from the plan that they share.
_LEEWAY = 0.02
# The share of a limit's room at rest that the far plan leaves unused.
_FAR_RESERVE = 0.03


@dataclass(frozen=True)
class _Rows:
    """slack = F state + G corrections."""

    F: Array
    G: Array


class Problem:
    """Rows are the limits at each checkpoint, then the input's limits, the first step's first."""

    def __init__(self, goal: Goal, h: Array) -> None:
        """`h` is [checkpoint, limit, state], from the next step on."""
        self.h, self._goal, self.version = h, goal, 0
        self._one = self.pick(goal.layout.one)[0]
        limits, inputs, decay = self._predict()
        hard = self._input_rows(inputs, decay)

        reach = np.linalg.norm(limits.G, axis=2)
        self._authority = reach.max(0)
        movable = (reach > _FEEBLE * self._authority).ravel()
        self._order = np.concatenate([np.flatnonzero(movable), np.flatnonzero(~movable)])
        self.soft, self.fixed = int(movable.sum()), int((~movable).sum())
        self.rows = self.soft + len(hard.F)
        checkpoint, self.limit = np.divmod(self._order[: self.soft], max(h.shape[1], 1))
        F, G = (each.reshape(-1, each.shape[2])[self._order] for each in (limits.F, limits.G))
        G = np.vstack([G[: self.soft], hard.G])
        lengths = np.linalg.norm(G, axis=1)

        n, self._sigma = h.shape[2], goal.spread.sigma(h)
        self._at_reference, self._at_start = h @ goal.reference[:n], h @ goal.start[:n]
        typical = (self._sigma + self._distance(goal.limits.g[-1]))[checkpoint, self.limit]
        self.unit = _smallest(np.concatenate([typical, np.abs(hard.F[:, -1])]) / lengths)
        self.free_command, self.command = inputs.F[1], self.unit * inputs.G[1]

        # The rows of the programme, then the limits at checkpoints that no input reaches.
        self._scale = np.concatenate([1 / (lengths * self.unit), np.ones(self.fixed)])
        self.slack = np.vstack([F[: self.soft], hard.F, F[self.soft :]]) * self._scale[:, None]
        self.tolerated, self._base = np.zeros(len(self.slack)), F[:, -1]
        self._bounded = np.r_[: self.soft, self.rows : self.rows + self.fixed]

        # Far checkpoints weigh more, or a plan that must get worse at first would never start.
        weight = np.diff(goal.prediction.times) ** 2.0
        weight = np.maximum(weight / weight.mean(), _LEAST_WEIGHT)[checkpoint]
        self._give = (self._authority[self.limit] / lengths[: self.soft]) ** 2 / weight
        self.qp = LeastDistance(G / lengths[:, None], self.softness(_STIFFNESS))

        noise_cost = (goal.prediction.value * goal.design.noise.seen).sum()
        self.noise_effort = np.sqrt(2 * noise_cost) / self.unit
        self.leeway = np.full(self.rows, _LEEWAY * self.noise_effort)
        self.leeway[: self.soft][checkpoint == 0] /= 10
        self.leeway[self.soft : self.soft + len(self.first_rows)] = 0

    def _predict(self) -> tuple[_Rows, _Rows, Array]:
        """Each limit's h μ at the checkpoints; and at the knots, the real input and e's decay."""
        goal, h, pick = self._goal, self.h, self.pick
        layout, prediction, knots = goal.layout, goal.prediction, goal.prediction.knots
        n, held = goal.design.model.n, len(goal.reference)
        rest = np.outer(goal.reference, self._one) + goal.bias_response @ pick(layout.bias)
        error, decay = pick(layout.error), powers(goal.spread.closed, prediction.times)
        held_mean = np.vstack([pick(layout.mean), pick(layout.last_input) - error[n:held]])
        self.departure = held_mean - rest
        expected = prediction.free @ self.departure + rest + decay[:, :held] @ error
        means = h @ expected[1:, :n] - goal.spread.lift(h) @ decay[1:] @ error
        limits = _Rows(means - pick(layout.widening), h @ prediction.forced[1:, :n])
        return limits, _Rows(expected[knots][:, n:], prediction.forced[knots][:, n:]), decay[knots]

    def _distance(self, g: Array) -> Array:
        """The scale on which each limit's signal moves."""
        distance = np.maximum(np.abs(self._at_reference - g), np.abs(self._at_start - g))
        return np.asarray(distance + 1e-3 * (np.abs(self._at_reference) + np.abs(g)))

    def softness(self, stiffness: float) -> Array:
        return np.pad(self._give / stiffness, (0, self.rows - self.soft))

    def pick(self, part: slice) -> Array:
        """The matrix that picks this part out of the planned state."""
        return self._goal.layout.rows(part)[:, self._goal.layout.planned]

    def _input_rows(self, inputs: _Rows, decay: Array) -> _Rows:
        """Rows [knot, kind, input], less those with no limit; later knots keep a reserve."""
        goal, n = self._goal, self._goal.design.model.n
        times = np.array(goal.prediction.times)[goal.prediction.knots]
        m, lengths = len(goal.low), np.diff(times)[:, None]
        unrealised = goal.spread.covariance - decay @ goal.spread.covariance @ decay.swapaxes(1, 2)
        sigma = np.sqrt(variances(np.eye(m, decay.shape[1], n), unrealised[1:]))
        waited = times[1:, None] - 1
        grown = np.maximum(sigma / (goal.spread.input + 1e-300), np.minimum(waited / 8, 1))
        # The reserve must not come in faster than the rate limit lets the input make way for it.
        step = np.where(np.isfinite(goal.max_step), goal.max_step, 0)
        pace = 0.4 * waited * step / (goal.usual_reserve + 1e-300)
        grown = np.minimum(grown, np.where(step > 0, pace, 1))
        grown[0] = 0
        kept = np.clip(goal.input_sigmas * goal.spread.input_step, 0.04 * step, step / 2)
        travel = lengths * (goal.max_step - kept * (waited > 0) * goal.keeps_reserve)

        reserve = self.pick(goal.layout.reserve)
        u, change = inputs.F[1:], np.diff(inputs.F, axis=0)
        below, above = grown[:, :, None] * reserve[:m], grown[:, :, None] * reserve[m:]
        F = np.stack([-u - below, u - above, -change, change], axis=1)
        u, change = inputs.G[1:], np.diff(inputs.G, axis=0)
        G = np.stack([-u, u, -change, change], axis=1)
        bound = np.stack(np.broadcast_arrays(goal.high, -goal.low, travel, travel), axis=1)
        limited = np.isfinite(bound)
        F = F[limited] + np.outer(bound[limited], self._one)
        # For each first-step row: its input, and the command that lies exactly on it.
        last = self.pick(goal.layout.last_input)
        self.first_rows = [
            (
                int(each),
                (last[each] if kind > 1 else 0) + (-1) ** kind * bound[0, kind, each] * self._one,
            )
            for kind, each in np.argwhere(limited[0])
        ]
        return _Rows(F, G[limited])

    def set_limits(self, g: Array, excess: Array | float = 0.0) -> None:
        """g at each checkpoint, and how much of it is caution rather than the limit itself."""
        goal, self._g = self._goal, g
        # Covers rounding and the give of the soft rows, which matters when there is no noise.
        give = 1e-7 * self._distance(g) + 1e-4 * np.abs(self._at_reference - g)
        self.floor = 1e-3 * self._sigma + give + 10 * TOLERANCE * self.unit * self._authority
        # A limit may cap the braking for another. It then needs slack, as an input does.
        clear = np.maximum(self.h @ goal.rest.point[: self.h.shape[2]] - g - goal.backoff, 0)
        waited = np.clip((np.array(goal.prediction.times[1:])[:, None] - 3) / 8, 0, 1)
        self._reserve = _FAR_RESERVE * clear * waited * (self.h.shape[1] > 1)
        tolerated = 0.1 * self._sigma + 10 * self.floor + self._reserve + excess
        self.tolerated[self._bounded] = tolerated.ravel()[self._order] * self._scale[self._bounded]

    def set_backoffs(self, backoff: Array) -> None:
        self.bound = self._g + backoff + self.floor
        least = (self.bound + self._reserve).ravel()[self._order]
        self.slack[self._bounded, -1] = (self._base - least) * self._scale[self._bounded]
        self.version += 1

    def commands(self, planned: Array, corrections: Array, multipliers: Array) -> Array:
        """The first input of each run's plan, exactly on its limit where that is active."""
        u = self.free_command @ planned + self.command @ corrections.T
        active = multipliers[:, self.soft : self.soft + len(self.first_rows)] > 0
        for row in np.flatnonzero(active.any(0)):
            index, on_limit = self.first_rows[row]
            np.copyto(u[index], on_limit @ planned, where=active[:, row])
        return np.asarray(u)

    def prices(self, multipliers: Array) -> Array:
        """What a unit of back-off costs, for each checkpoint and limit."""
        prices = np.zeros(self.soft + self.fixed)
        each = multipliers * self._scale[: self.rows] * self.unit**2
        prices[self._order[: self.soft]] = each[: self.soft]
        return prices.reshape(self.h.shape[:2])


def _smallest(sizes: Array) -> float:
    """The solver's tolerance is absolute, so corrections are counted in the least telling size."""
    telling = sizes[sizes > 1e-12 * sizes.max(initial=0)]
    return float(telling.min()) if len(telling) else 1.0
