"""Expected values, occupancies and reachable states: all that needs no budget."""

from collections.abc import Callable, Iterator

import numpy as np

from guardband.model import Array
from guardband.policy.problem import Constraint, Indices, Mask, Problem
from guardband.policy.solver import kernels

# Called between short spells of work. It stops the work by raising `Stop`.
Pause = Callable[[], None]
# Multiplications in one spell: a few hundredths of a second.
SPELL = 5e7


def carry_on() -> None:
    """The `Pause` of work that always runs to its end."""


def sparse_rows(transition: Array) -> kernels.Rows:
    flat = transition.reshape(-1, transition.shape[-1])
    rows, targets = np.nonzero(flat)
    starts = np.searchsorted(rows, np.arange(len(flat) + 1))
    return starts, np.ascontiguousarray(targets), flat[rows, targets]


class Chain:
    def __init__(self, problem: Problem, pause: Pause = carry_on) -> None:
        self.problem, self.pause = problem, pause
        self.discount = problem.discount
        self.horizon = 1 / (1 - problem.discount)
        self.rows = sparse_rows(problem.transition)
        self.states = np.arange(problem.states)
        self._identity = np.eye(problem.states)
        self._links = problem.transition > 0
        # A look-ahead costs its row's entries, and about as much as eight more.
        self._row_work = self._links.sum(axis=2) + 8

    def mask_of(self, policy: Indices) -> Mask:
        mask: Mask = policy[:, None] == np.arange(self.problem.actions)
        return mask

    def work(self, mask: Mask) -> int:
        """Multiplications in one sweep, for each point of a grid."""
        return int(self._row_work[mask].sum())

    def spells(self, count: int, work_each: float, most: float = np.inf) -> Iterator[slice]:
        """Split `count` sweeps into spells of at most `most`, pausing before each."""
        size = max(1, int(min(most, SPELL / work_each)))
        for first in range(0, count, size):
            self.pause()
            yield slice(first, min(count, first + size))

    def _system(self, policy: Indices) -> Array:
        return self._identity - self.discount * self.problem.transition[self.states, policy]

    def values(self, policy: Indices, reward: Array) -> Array:
        return np.asarray(np.linalg.solve(self._system(policy), reward[self.states, policy]))

    def value(self, policy: Indices) -> float:
        return float(self.values(policy, self.problem.reward)[self.problem.initial_state])

    def action_values(self, values: Array, reward: Array) -> Array:
        return reward + self.discount * (self.problem.transition @ values)

    def occupancy(self, policy: Indices, start: int) -> Array:
        """The discounted number of visits to each state."""
        return np.maximum(np.linalg.solve(self._system(policy).T, self._identity[start]), 0)

    def gains(self, policy: Indices, reward: Array, start: int) -> Array:
        """To first order, what taking action a in state s adds to the policy's expected reward."""
        worth = self.action_values(self.values(policy, reward), reward)
        advantage = worth - worth[self.states, policy, None]
        return np.asarray(advantage * self.occupancy(policy, start)[:, None])

    def best(
        self, mask: Mask, reward: Array, guess: Indices | None = None
    ) -> tuple[Indices, Array]:
        """The policy of the mask with the most expected reward, and its values."""
        policy = np.where(mask, reward, -np.inf).argmax(axis=1)
        if guess is not None:
            policy = np.where(mask[self.states, guess], guess, policy)
        tried = set()  # rounding must not make two equal policies take turns
        while True:
            tried.add(policy.tobytes())
            values = self.values(policy, reward)
            gains = np.where(mask, self.action_values(values, reward), -np.inf)
            better = gains.max(axis=1) > gains[self.states, policy] + 1e-14 * abs(values)
            improved = np.where(better, gains.argmax(axis=1), policy)
            if improved.tobytes() in tried:
                return policy, values
            policy = improved

    def reachable(self, mask: Mask, start: int) -> Mask:
        """The states whose actions can matter from `start`."""
        seen: Mask = self.states == start
        fresh = seen
        while fresh.any() and self.discount:
            fresh = self._links[fresh][mask[fresh]].any(axis=0) & ~seen
            seen = seen | fresh
        return seen

    def cost_range(self, mask: Mask, cost: Array) -> tuple[Array, Array]:
        """The best and worst case of the discounted cost from each state."""
        best = kernels.cheapest_paths(self.rows, mask, cost, self.discount)
        return best, -kernels.cheapest_paths(self.rows, mask, -cost, self.discount)

    def simulate(
        self, policy: Indices, constraint: Constraint, length: int, runs: int, seed: int = 0
    ) -> Array:
        cost, start = constraint.cost, constraint.start_state
        return kernels.simulate(self.rows, policy, cost, self.discount, start, length, runs, seed)
