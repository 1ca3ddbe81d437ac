"""Policies from counted transitions, allowing for the error of the estimate."""

from dataclasses import dataclass

import numpy as np

from guardband.model import Array
from guardband.policy.file import BudgetTable
from guardband.policy.problem import Indices, Problem
from guardband.policy.solution import Solution
from guardband.policy.solver.aware import table_probability
from guardband.policy.solver.chain import Chain, Pause
from guardband.policy.solver.guide import make_guide

DRAWS = 100
# The share of posterior draws in which a policy must meet each constraint.
CONFIDENCE = 0.95
# A pair seen this often no longer leans on the prior.
WELL_SEEN = 30
PAIRS_NAMED = 10


@dataclass(frozen=True)
class Need:
    """A state and action whose next state is too uncertain."""

    state: int
    action: int
    samples: int


class Posterior:
    """Each row of the kernel is Dirichlet, with the counts plus 1/S."""

    def __init__(self, problem: Problem, counts: Array, seed: int, pause: Pause) -> None:
        self.problem, self._counts, self._seed = problem.estimated(counts), counts, seed
        self._allowed, self._seen = problem.allowed, counts.sum(axis=2)
        self._chain, self._pause = Chain(self.problem), pause

    def likely_worst(self, solution: Solution) -> Array:
        """For each constraint, the risk that the policy keeps below with `CONFIDENCE`."""
        assert solution.policy is not None
        risks = self._risks(solution.policy, solution.budget_table)
        return np.asarray(np.quantile(risks, CONFIDENCE, axis=0))

    def _risks(self, policy: Indices, table: BudgetTable | None) -> Array:
        """The policy's risk under each draw of the kernel, as [draw, constraint]."""
        problem, rng = self.problem, np.random.default_rng(self._seed)
        taken = problem.allowed if table else self._chain.mask_of(policy)
        kernel = np.zeros_like(self._counts)
        risks = np.empty((DRAWS, len(problem.constraints)))
        for risk in risks:
            weights = rng.gamma(self._counts[taken] + 1 / problem.states) + 1e-300
            weights[weights < 1e-6 * weights.max(axis=1, keepdims=True)] = 0
            kernel[taken] = weights / weights.sum(axis=1, keepdims=True)
            chain = Chain(problem.but(transition=kernel, allowed_actions=taken), self._pause)
            if table:
                risk[:] = 1 - table_probability(chain, table)
                continue
            for index, each in enumerate(problem.constraints):
                risk[index] = 1 - make_guide(chain, each, taken, policy).probability(policy)
        return risks

    def _cheapest(self) -> list[Indices]:
        """For each constraint, the policy of least expected cost."""
        problem = self.problem
        return [self._chain.best(problem.allowed, -each.cost)[0] for each in problem.constraints]

    def rules_out(self, solution: Solution) -> bool:
        """Whether a problem that is infeasible as estimated would be so with any amount of data."""
        if (self._seen[self._allowed] < WELL_SEEN).any():
            return False
        best = solution.best_probabilities or []
        for index, (policy, reached) in enumerate(zip(self._cheapest(), best, strict=False)):
            doubt = 3 * self._risks(policy, None)[:, index].std()
            if reached.upper + doubt < self.problem.constraints[index].target:
                return True
        return False

    def needs(self, policies: list[Indices]) -> list[Need]:
        """The pairs whose samples would help most: by their share of the cost's uncertainty."""
        problem, chain = self.problem, self._chain
        doubt = np.zeros(problem.allowed.shape)
        for policy in [*policies, *self._cheapest()]:
            for each in problem.constraints:
                to_come = chain.values(policy, each.cost)
                spread = problem.transition @ to_come**2 - (problem.transition @ to_come) ** 2
                unseen = np.ptp(to_come) ** 2 / (self._seen + 1)
                used = np.where(self._seen > 0, chain.mask_of(policy), self._allowed)
                visits = chain.occupancy(policy, each.start_state)[:, None]
                share = used * visits**2 * (spread + unseen + 1e-30) / (self._seen + 1)
                doubt += share / share.sum()
        order = np.argsort(-doubt, axis=None)[:PAIRS_NAMED]
        pairs = np.column_stack(np.unravel_index(order, doubt.shape)).tolist()
        most = doubt.max()
        return [Need(s, a, int(self._seen[s, a])) for s, a in pairs if doubt[s, a] > 0.02 * most]
