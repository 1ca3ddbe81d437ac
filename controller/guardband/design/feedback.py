"""The gain on the noise that makes resting against a limit cheapest.

After Schildbach, Goulart and Morari, "The linear quadratic regulator with chance constraints".
The optimum is an LQR gain with extra weight on each binding limit (its price times its back-off,
over twice its variance) and on each input whose spread would not fit within its limits.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from guardband.design.policy_iteration import Lqr, NoStableGainError
from guardband.design.regulator import lqr_with_change
from guardband.design.shares import share_risk
from guardband.design.spread import Noise, Spread, quantile, risk_of_a_step
from guardband.design.steady import Rest, RestingProblem, reference
from guardband.design.tuning import Tuning
from guardband.model import Array
from guardband.model.plant import Model
from guardband.model.problem import Cost, Limits, Task

_ROUNDS = 60
# The search runs over each extra weight's share of the plain LQR cost, within these bounds.
_LEAST, _MOST = np.log(1e-4), np.log(1e8)


def input_sigmas(limits: Limits, tuning: Tuning) -> float:
    """How many standard deviations of each input are kept free for feedback."""
    least, more = tuning.reserve_sigmas
    return max(least, float(quantile(limits.step_risk.min(initial=0.5))) + more)


@dataclass(frozen=True)
class _Trial:
    extra: Array
    gain: Array
    spread: Spread
    wanted: Array  # the extra weight on each limit at which this gain would be the best
    crowding: Array  # each input's spread, then its step's, over the room for it
    excess: float  # by how much it breaks a limit or crowds an input
    cost: float


class _Search:
    def __init__(
        self, model: Model, task: Task, noise: Noise, prices: Array, tuning: Tuning
    ) -> None:
        self.model, self.noise, self.prices, self.tuning = model, noise, prices, tuning
        self.limits, self.inputs = task.goal.limits, task.inputs
        self.h, self.g = self.limits.held[-1], self.limits.at_rest
        self.weight, self.reference = block_diag(task.cost.Q, task.cost.R), reference(model, task)
        self.resting = RestingProblem(model, task)

    def rest(self, backoff: Array) -> Rest:
        return self.resting.solve(self.reference, self.g + backoff)

    def assess(self, extra: Array, gain: Array) -> _Trial:
        spread = Spread.of(self.model, self.noise, gain)
        sigma, kept = spread.sigma(self.h) + 1e-150, self.tuning.least_risk_share
        ceiling = share_risk(
            self.limits, sigma, lambda each: self.rest(each).prices + self.prices, kept
        )
        roughness = spread.roughness(self.model, self.h)
        risk = risk_of_a_step(self.limits.risk[-1], self.limits.over_steps, roughness)
        z = quantile(np.minimum(risk, ceiling))
        rest = self.rest(z * sigma)
        shortfall = z * sigma + self.g - self.h @ rest.point
        broken = np.maximum(shortfall / sigma - 1e-3, 0)
        wanted = np.where(broken > 0, np.inf, (rest.prices + self.prices) * z / (2 * sigma))
        crowding = input_sigmas(self.limits, self.tuning) * np.concatenate(
            [spread.input / self._room(rest, spread), spread.input_step / self.inputs.max_step]
        )
        offset = rest.point - self.reference
        cost = offset @ self.weight @ offset + (self.weight * spread.covariance).sum()
        cost += self.prices @ (z * sigma)
        excess = broken.sum() + np.maximum(crowding - 1.02, 0).sum()
        return _Trial(extra, gain, spread, wanted, crowding, float(excess), float(cost))

    def _room(self, rest: Rest, spread: Spread) -> Array:
        """How far each input can move from rest; one resting on its limit still gets a little."""
        u, low, high = rest.point[self.model.n :], self.inputs.low, self.inputs.high
        least = self.tuning.least_reserve * (high - low)
        least = np.where(np.isfinite(least), least, spread.input) + 1e-150
        return np.asarray(np.maximum(np.minimum(high - u, u - low), least))


def weighted_gain(model: Model, cost: Cost, h: Array, extra: Array, first_gain: Array) -> Array:
    """The undiscounted LQR gain with these extra weights on limits, inputs and input steps."""
    on_limit, on_input, on_step = np.split(extra, [len(h), len(h) + model.m])
    Q = model.held_weight(cost.Q) + h.T * on_limit @ h
    R, S = cost.R + np.diag(on_input), cost.S + np.diag(on_step)
    return lqr_with_change(model, Q, R, S, 1.0, first_gain).K


def best_weights(
    model: Model, task: Task, noise: Noise, lqr: Lqr, prices: Array, tuning: Tuning
) -> Array | None:
    """The extra weights of the best gain, or None if no limit binds and LQR's is best.

    `prices` adds a stage cost for each unit of each limit's back-off, on top of its price at rest.
    """
    if not len(prices):
        return None
    search = _Search(model, task, noise, prices, tuning)
    trials = [trial := search.assess(np.zeros(len(prices) + 2 * model.m), lqr.K)]
    if not trial.wanted.any() and trial.crowding.max() <= 1:
        return None
    spread = trial.spread
    plain = float((search.weight * spread.covariance).sum())
    watched = [spread.sigma(search.h) ** 2, spread.input**2, spread.input_step**2]
    unit = (plain + 1e-150) / (np.concatenate(watched) + 1e-150)
    # Steps grow while their sign holds and halve when it flips, which survives prices that jump.
    level, stride, last_sign = np.full(len(unit), _LEAST), np.full(len(unit), 2.0), 0 * unit
    for _ in range(_ROUNDS):
        too_low = trial.wanted > (unit * np.exp(level))[: len(trial.wanted)]
        sign = np.where(np.concatenate([too_low, trial.crowding > 1]), 1.0, -1.0)
        stride = np.minimum(stride * np.where(sign * last_sign < 0, 0.5, 1.2), 2.0)
        moved = np.clip(level + sign * stride, _LEAST, _MOST) - level
        level, last_sign = level + moved, sign
        try:
            extra = np.where(level > _LEAST, unit * np.exp(level), 0)
            trial = search.assess(
                extra, weighted_gain(model, task.cost, search.h, extra, trial.gain)
            )
        except NoStableGainError:
            break
        trials.append(trial)
        if np.abs(moved).max() < 0.01:
            break
    enough = 1.05 * min(each.excess for each in trials)
    best = min((each for each in trials if each.excess <= enough), key=lambda each: each.cost)
    # A gain that is only gentler than LQR's is of use only where a limit binds.
    return (
        best.extra
        if best.wanted.any() or (best is not trials[0] and trials[0].wanted.any())
        else None
    )
