"""Quick estimates on a coarse grid. They steer the search, and never decide anything."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from guardband.model import Array
from guardband.policy.problem import Constraint, Indices, Mask
from guardband.policy.solver import kernels
from guardband.policy.solver.bounds import tighten
from guardband.policy.solver.chain import Chain
from guardband.policy.solver.grid import Grid, Layout, Side
from guardband.policy.solver.moments import NormalGuide

MAX_CHOICES = 100_000_000
HORIZONS = 5
DENSITY = 80
# Past this score the grid cannot tell a probability from 0 or 1.
CERTAIN = 3.7
# From this discount on, even the coarse grid is too slow to steer by.
NORMAL_FROM_DISCOUNT = 0.995


@dataclass(frozen=True, eq=False)
class Plan:
    """The best policy for reward + price x probability that may see the time and the budget."""

    price: float
    reward: float
    probability: float
    usage: Array  # discounted uses of each state and action


def plan_backward(
    grid: Grid, mask: Mask, values: Array, ceiling: Array, choices: kernels.Choices
) -> Array:
    """The most of reward + `ceiling`'s worth, after len(choices) steps of free choice.

    Past those steps the reward and the probability each get their own best case.
    """
    chain = grid.layout.chain
    worth = chain.discount ** np.arange(len(choices) + 1.0)
    W: Array = worth[-1] * values[:, None] + ceiling
    worth, choices = worth[-2::-1], choices[::-1]
    for spell in chain.spells(len(choices), chain.work(mask) * W.shape[1]):
        kept = np.zeros((len(worth[spell]) if choices.size else 0, *W.shape), np.int8)
        backward = worth[spell][::-1].copy()
        kernels.plan(chain.rows, grid.steps, mask, chain.problem.reward, backward, W, kept)
        if choices.size:
            choices[spell] = kept[::-1]
    return W


class Guide(NormalGuide):
    def __init__(self, layout: Layout) -> None:
        super().__init__(layout.chain, layout.constraint)
        self.layout = layout
        density = round(DENSITY * math.sqrt(max(1, self.chain.horizon / 10)))
        self.grid = Grid(layout, density, Side.ESTIMATE)
        self._length = math.ceil(HORIZONS * self.chain.horizon)
        self._ceiling: Array | None = None

    @property
    def can_plan(self) -> bool:
        same_start = self.constraint.start_state == self.chain.problem.initial_state
        cells = self._length * len(self.chain.states) * len(self.grid.points)
        return same_start and cells <= MAX_CHOICES

    def _settle(self, mask: Mask, F: Array) -> float:
        still = 2e-3 / self.chain.horizon
        return tighten(self.grid, mask & self.layout.mask, F, self._length + 2, still)

    def table(self, policy: Indices) -> Array:
        F = self.grid.beyond(self.chain.values(policy, self.constraint.cost))
        self._settle(self.chain.mask_of(policy), F)
        return F

    def probability(self, policy: Indices) -> float:
        return self.grid.read(self.table(policy))

    def score(self, policy: Indices) -> float:
        score = float(ndtri(min(max(self.probability(policy), 0), 1)))
        if abs(score) < CERTAIN:
            return score
        normal = super().score(policy)
        return max(normal, CERTAIN) if score > 0 else min(normal, -CERTAIN)

    @property
    def ceiling(self) -> Array:
        """F for the safest policy that may see the budget."""
        if self._ceiling is None:
            _, costs = self.chain.best(self.chain.problem.allowed, -self.constraint.cost)
            F = self.grid.beyond(-costs)
            self._settle(self.layout.mask, F)
            self._ceiling = F
        return self._ceiling

    def best_probability(self, mask: Mask) -> float:
        return self._settle(mask, self.ceiling.copy())

    def _forward(self, choices: kernels.Choices) -> tuple[Array, Array, Array]:
        """Where the runs end, their visits to each state and budget, and their actions."""
        chain = self.chain
        mass, visits = np.zeros(choices.shape[1:]), np.zeros(choices.shape[1:])
        usage = np.zeros(self.layout.mask.shape)
        mass[self.grid.origin] = 1
        worth = chain.discount ** np.arange(float(self._length))
        work = chain.work(self.layout.mask) * len(self.grid.points)
        for spell in chain.spells(self._length, work):
            now = choices[spell] if len(choices) > 1 else choices
            kernels.spread(chain.rows, self.grid.steps, now, worth[spell], mass, visits, usage)
        return mass, visits, usage

    def effects(self, policy: Indices) -> Array:
        F = self.table(policy)
        score = float(ndtri(min(max(self.grid.read(F), 0), 1)))
        if abs(score) >= CERTAIN:
            return super().effects(policy)
        choices = np.repeat(policy.astype(np.int8)[None, :, None], F.shape[1], axis=2)
        _, visits, _ = self._forward(choices)
        ahead = np.zeros((*self.layout.mask.shape, F.shape[1]))
        kernels.look_ahead(self.chain.rows, self.grid.steps, self.layout.mask, F, ahead)
        chances = np.einsum("sag,sg->sa", ahead, visits)
        density = math.exp(-(score**2) / 2) / math.sqrt(2 * math.pi)
        return np.asarray((chances - chances[self.chain.states, policy, None]) / density)

    def plan(self, mask: Mask, values: Array, price: float) -> Plan:
        choices = np.empty((self._length, *self.ceiling.shape), np.int8)
        W = plan_backward(self.grid, mask & self.layout.mask, values, price * self.ceiling, choices)
        mass, _, usage = self._forward(choices)
        probability = float(np.vdot(mass, self.ceiling))
        return Plan(price, float(W[self.grid.origin]) - price * probability, probability, usage)


def make_guide(chain: Chain, constraint: Constraint, mask: Mask, typical: Indices) -> NormalGuide:
    if chain.discount >= NORMAL_FROM_DISCOUNT:
        return NormalGuide(chain, constraint)
    return Guide(Layout(chain, constraint, mask, typical))
