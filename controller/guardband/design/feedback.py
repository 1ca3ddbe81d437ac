"""The gain on the noise that makes resting against a limit cheapest.

After Schildbach, Goulart and Morari, "The linear quadratic regulator with chance constraints".
The optimum is an LQR gain with extra weight on each binding limit (its price times its back-off,
over twice its variance) and on each input whose spread would not fit within its limits.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag

from guardband.design.discrete import DiscreteModel
from guardband.design.policy_iteration import Lqr, NoStableGainError, policy_iteration
from guardband.design.shares import share_risk
from guardband.design.spread import Noise, Spread, opposed_pairs, quantile
from guardband.design.steady import Rest, RestingProblem
from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.arrays import cost_arrays, input_bounds
from guardband.scenario.limits import Limits, scenario_limits

_ROUNDS = 60
_WIDER_NOISES = (1.3, 1.7, 2.3, 3.0, 4.0)
# The search runs over each extra weight's share of the plain LQR cost, within these bounds.
_LEAST, _MOST = np.log(1e-4), np.log(1e8)


def input_sigmas(limits: Limits) -> float:
    """How many standard deviations of each input are kept free for feedback."""
    return max(2.0, float(quantile(limits.risk.min(initial=0.5))) + 0.35)


@dataclass(frozen=True)
class _Trial:
    gain: Array
    spread: Spread
    wanted: Array  # the extra weight on each limit at which this gain would be the best
    crowding: Array  # each input's spread, then its step's, over the room for it
    excess: float  # by how much it breaks a limit or crowds an input
    cost: float


class _Search:
    def __init__(
        self, scenario: Scenario, model: DiscreteModel, noise: Noise, limits: Limits, prices: Array
    ) -> None:
        self.model, self.noise, self.limits, self.h = model, noise, limits, limits.h[-1]
        self.Q, self.R, _ = cost_arrays(scenario)
        self.resting = RestingProblem(scenario, model, self.h, limits.g[-1])
        self.low, self.high, self.max_step = input_bounds(scenario)
        self.prices = prices

    def assess(self, gain: Array) -> _Trial:
        n, spread = self.model.n, Spread.of(self.model, self.noise, [gain])
        sigma = spread.sigma(self.h) + 1e-150
        ceiling = share_risk(
            self.limits, sigma, lambda each: self.resting.solve(each).prices + self.prices
        )
        z = quantile(np.minimum(self.limits.risk[-1], ceiling))
        rest = self.resting.solve(z * sigma)
        weight, offset = block_diag(self.Q, self.R), rest.point - self.resting.reference
        shortfall = z * sigma + self.limits.g[-1] - self.h @ rest.point[:n]
        broken = np.maximum(shortfall / sigma - 1e-3, 0)
        wanted = np.where(broken > 0, np.inf, (rest.prices + self.prices) * z / (2 * sigma))
        crowding = input_sigmas(self.limits) * np.concatenate(
            [spread.input / self._room(rest, spread), spread.input_step / self.max_step]
        )
        cost = offset @ weight @ offset + (weight * spread.covariance).sum()
        cost += self.prices @ (z * sigma)
        excess = broken.sum() + np.maximum(crowding - 1.02, 0).sum()
        return _Trial(gain, spread, wanted, crowding, float(excess), float(cost))

    def _room(self, rest: Rest, spread: Spread) -> Array:
        """How far each input can move from rest; one resting on its limit still gets a little."""
        u, span = rest.point[self.model.n :], self.high - self.low
        least = np.where(np.isfinite(span), 0.02 * span, spread.input) + 1e-150
        return np.asarray(np.maximum(np.minimum(self.high - u, u - self.low), least))

    def gain(self, extra: Array, first_gain: Array) -> Array:
        """The undiscounted LQR gain with these extra weights on limits, inputs and input steps."""
        model, n = self.model, self.model.n
        on_limit, on_input, on_step = np.split(extra, [len(self.h), len(self.h) + model.m])
        R = self.R + np.diag(on_input + on_step)
        # The weight on u - (last u) has a cross term, which a change of input variable removes.
        carried = np.pad(np.linalg.solve(R, np.diag(on_step)), ((0, 0), (n, 0)))
        Q = block_diag(self.Q + self.h.T * on_limit @ self.h, np.diag(on_step))
        Q = Q - carried.T @ R @ carried
        A = model.closed_loop(carried)
        return policy_iteration(A, model.B_held, Q, R, 1.0, first_gain - carried).K + carried


def stiffer_gains(
    scenario: Scenario, model: DiscreteModel, noise: Noise, lqr: Lqr, gain: Array
) -> list[Array]:
    """The best gains for noise so wide that it would fill a band."""
    limits = scenario_limits(scenario)
    h, g = limits.h[-1], limits.g[-1]
    backoff = quantile(limits.risk[-1]) * Spread.of(model, noise, [gain]).sigma(h)
    size, (first, second) = np.linalg.norm(h, axis=1), opposed_pairs(h)
    gains = []
    for width in _WIDER_NOISES:
        needed = (g + width * backoff) / np.maximum(size, 1e-300)
        if (needed[first] + needed[second] > 0).any():
            gains.append(best_feedback(scenario, model, noise.times(width), lqr))
    return [each for each in gains if each is not None]


def best_feedback(
    scenario: Scenario,
    model: DiscreteModel,
    noise: Noise,
    lqr: Lqr,
    prices: Array | None = None,
) -> Array | None:
    """The best gain on the held state, or None if no limit binds and LQR's is best.

    `prices` adds a stage cost for each unit of each limit's back-off, on top of its price at rest.
    """
    limits = scenario_limits(scenario)
    if not limits.names:
        return None
    search = _Search(scenario, model, noise, limits, 0 * limits.g[-1] if prices is None else prices)
    trials = [trial := search.assess(lqr.K)]
    if not trial.wanted.any() and trial.crowding.max() <= 1:
        return None
    spread = trial.spread
    plain = float((block_diag(search.Q, search.R) * spread.covariance).sum())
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
            trial = search.assess(search.gain(extra, trial.gain))
        except NoStableGainError:
            break
        trials.append(trial)
        if np.abs(moved).max() < 0.01:
            break
    enough = 1.05 * min(each.excess for each in trials)
    best = min((each for each in trials if each.excess <= enough), key=lambda each: each.cost)
    # A gain that is only gentler than LQR's is of use only where a limit binds.
    return (
        best.gain
        if best.wanted.any() or (best is not trials[0] and trials[0].wanted.any())
        else None
    )
