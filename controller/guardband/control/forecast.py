"""What each checkpoint of the plan must clear: the limit then in force, and the spread by then."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from guardband.control.estimator import Estimator, Update
from guardband.control.goal import Goal
from guardband.design.linear import powers
from guardband.model import Array

# Variances this near their steady value count as steady: first below it, then above.
_BELOW, _ABOVE = 0.04, 0.005
_GROPING = 10.0


class Schedule:
    """The limits at each checkpoint, as h, g and z [checkpoint, row]. Checkpoint 0 is now."""

    def __init__(self, goal: Goal) -> None:
        self._goal, self._limits = goal, goal.limits
        at = np.array(goal.prediction.times) + goal.design.model.delay
        # A checkpoint answers for the steps up to its neighbours, so none slips between two.
        self._offsets = np.array([np.r_[at[0], at[:-1] + 1], np.r_[at[1:] - 1, at[-1]], at])
        self._turning = (goal.limits.h != goal.limits.h[0]).any((0, 2))
        self._stages: NDArray[np.intp] | None = None
        self._fixed_from = self._fixed_until = self.version = 0

    def quiet_until(self) -> int:
        """The first tick at which `move_to` may find a change."""
        return self._fixed_until

    def move_to(self, tick: int) -> bool:
        """Whether anything differs from the tick before."""
        if self._fixed_from <= tick < self._fixed_until:
            return False
        limits = self._limits
        ticks = np.append(self._offsets, 0) + tick
        stages = limits.stage(ticks)
        ends = np.append(limits.starts, 2**62)[stages + 1]
        self._fixed_from, self._fixed_until = tick, tick + int((ends - ticks).min())
        if self._stages is not None and np.array_equal(stages, self._stages):
            return False
        self._stages, self.now, self.version = stages, int(stages[-1]), self.version + 1
        first, last, own = stages[:-1].reshape(3, -1)
        self.h = limits.h[last]
        self.g, self.z = (self._tightest(each, first, last) for each in (limits.g, self._goal.z))
        # By how much that overstates the limit at the checkpoint itself.
        self.excess = np.where(self._turning, 0, self.g - limits.g[own])
        return True

    def _tightest(self, values: Array, first: NDArray[np.intp], last: NDArray[np.intp]) -> Array:
        padded = np.vstack([values, values[-1:]])
        most = np.maximum.reduceat(padded, np.column_stack([first, last + 1]).ravel())[::2]
        return np.where(self._turning, values[last], most)


class Uncertainty:
    """The paper's Σ, in closed loop. It grows from the first reading, and with missing ones."""

    def __init__(self, goal: Goal) -> None:
        design, self._spread = goal.design, goal.spread
        model, steady, self._carry = design.model, design.filter.steady, goal.spread.carry
        n, size = model.n, len(self._carry)
        seen = steady.gain @ model.C @ model.A
        joint = np.block(
            [[goal.spread.closed, self._carry @ seen], [np.zeros((n, size)), model.A - seen]]
        )
        # How (e, estimation error) now carries on to each checkpoint.
        self._decay = powers(joint, goal.prediction.times)
        self._steady_P = steady.P
        self._surplus = np.zeros((size + n, size + n))

    def watch(self, h: Array) -> None:
        rows = np.concatenate([self._spread.lift(h), h @ self._carry[: h.shape[2]]], axis=2)
        self._rows = rows @ self._decay
        self.steady_sigma = self._spread.sigma(h)

    def reset(self) -> None:
        self.covariance, self.steady = np.zeros_like(self._spread.covariance), False
        self.bounded = False

    def advance(self, update: Update, estimator: Estimator) -> None:
        if self.steady and estimator.steady:
            return
        closed, carry = self._spread.closed, self._carry
        self.covariance = closed @ self.covariance @ closed.T + carry @ update.added @ carry.T
        self.steady = False

    def settle(self) -> None:
        """Use the steady spread from now on. That is safe once `bounded` says it is no smaller."""
        self.covariance, self.steady = self._spread.covariance, True

    def sigma(self, estimator: Estimator) -> Array:
        """Each row's standard deviation at each checkpoint."""
        variance = self.steady_sigma**2
        if self.steady:
            return np.sqrt(variance)
        size = len(self.covariance)
        self._surplus[:size, :size] = self.covariance - self._spread.covariance
        self._surplus[size:, size:] = estimator.P - self._steady_P
        if estimator.suspicion.groping:
            # Its covariance is then a blank to be filled in, not a forecast worth fleeing from.
            self._surplus[size:, size:] *= min(1, _GROPING / estimator.vagueness)
        surplus = ((self._rows @ self._surplus) * self._rows).sum(-1)
        # A shortfall fades out rather than being cut off, so the plan sees its end coming.
        shortfall = np.minimum(surplus + _BELOW * variance, 0)
        self.bounded = estimator.steady and bool((surplus <= _ABOVE * variance).all())
        if self.bounded and not shortfall.any():
            self.settle()
            return np.sqrt(variance)
        return np.asarray(np.sqrt(np.maximum(variance + shortfall + np.maximum(surplus, 0), 0)))

    def snapshot(self) -> dict[str, Any]:
        return {"covariance": self.covariance, "steady": self.steady}

    def restore(self, saved: dict[str, Any]) -> None:
        self.covariance = np.array(saved["covariance"], float).reshape(self.covariance.shape)
        self.steady = saved["steady"]
