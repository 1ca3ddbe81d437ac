"""Bounds and estimates from the cost's mean and spread.

They take no longer as the discount nears 1, which is when grids slow down. There, too, the means
of two policies lie many deviations apart, so these rough tools settle most questions.
"""

import math

import numpy as np
from scipy.special import ndtr

from guardband.model import Array
from guardband.policy.problem import Constraint, Indices, Mask
from guardband.policy.solution import Bracket
from guardband.policy.solver.chain import Chain


def _rounding(chain: Chain, constraint: Constraint, means: Array) -> float:
    """More than a linear solve can be off by, and more than a tie."""
    return 1e-11 * chain.horizon * (float(abs(means).max()) + abs(constraint.budget))


def moments(chain: Chain, constraint: Constraint, policy: Indices) -> tuple[Array, float]:
    """The cost's mean from each state, and its standard deviation from the start state."""
    means = chain.values(policy, constraint.cost)
    kernel, square = chain.problem.transition[chain.states, policy], chain.discount**2
    surprise = (kernel * (means - (kernel @ means)[:, None]) ** 2).sum(axis=1)
    variances = np.linalg.solve(np.eye(len(means)) - square * kernel, square * surprise)
    return means, math.sqrt(max(variances[constraint.start_state], 0) + 1e-9 * variances.max())


def cantelli(chain: Chain, constraint: Constraint, policy: Indices) -> Bracket:
    means, deviation = moments(chain, constraint, policy)
    room, rounding = (
        constraint.budget - means[constraint.start_state],
        _rounding(chain, constraint, means),
    )
    if abs(room) <= 2 * rounding:
        return Bracket(0.0, 1.0)
    tail = float(1 / (1 + ((abs(room) - rounding) / (deviation + rounding + 1e-150)) ** 2))
    return Bracket(1 - tail, 1.0) if room > 0 else Bracket(0.0, tail)


def ceiling(chain: Chain, constraint: Constraint, mask: Mask, guess: Indices) -> float:
    """No policy of the mask has a higher probability.

    Whatever the policy, the cost is the least expected cost, plus regrets that are never
    negative, plus a martingale, whose steps vary no more than the mask allows.
    """
    _, values = chain.best(mask, -constraint.cost, guess)
    excess = (
        -values[constraint.start_state] - constraint.budget - _rounding(chain, constraint, values)
    )
    if excess <= 0:
        return 1.0
    kernel, centred = chain.problem.transition, values - values[constraint.start_state]
    surprise = kernel @ centred**2 * (1 + 1e-12) - (kernel @ centred) ** 2
    variance = float(surprise[mask].max()) * chain.discount**2 / (1 - chain.discount**2)
    return variance / (variance + float(excess) ** 2 + 1e-300)


class NormalGuide:
    """Estimates that take the cost as normal, as a long sum of small terms nearly is."""

    def __init__(self, chain: Chain, constraint: Constraint) -> None:
        self.chain, self.constraint = chain, constraint
        # What the estimates lack near the target, as the last certified policy showed.
        self.bias = 0.0

    @property
    def target(self) -> float:
        return self.constraint.target - self.bias

    def _moments(self, policy: Indices) -> tuple[float, float]:
        self.chain.pause()
        means, deviation = moments(self.chain, self.constraint, policy)
        room = float(self.constraint.budget - means[self.constraint.start_state])
        return room, deviation + _rounding(self.chain, self.constraint, means) + 1e-150

    def score(self, policy: Indices) -> float:
        """The probability as a number of standard deviations, which does not flatten near 1."""
        room, deviation = self._moments(policy)
        return room / deviation

    def probability(self, policy: Indices) -> float:
        return float(ndtr(self.score(policy)))

    def effects(self, policy: Indices) -> Array:
        """To first order, what taking action a in state s adds to the policy's score."""
        extra = self.chain.gains(policy, self.constraint.cost, self.constraint.start_state)
        return -extra / self._moments(policy)[1]
