"""Policies that also see the budget left.

The policy keeps that budget rounded down to a grid, so it is a finite Markov chain: its value is
exact, and its probability of staying within the rounded budget is a lower bound on the true one.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from guardband.errors import InputError
from guardband.model import Array
from guardband.policy.file import TIE, BudgetTable, budget_after, steps_until
from guardband.policy.problem import Indices, Problem
from guardband.policy.solution import Bracket, Progress, Solution, Stop, Watch
from guardband.policy.solver import kernels
from guardband.policy.solver.bounds import first_density, fits
from guardband.policy.solver.ceilings import Ceilings
from guardband.policy.solver.chain import Chain
from guardband.policy.solver.grid import Grid, Layout, Side
from guardband.policy.solver.guide import Guide
from guardband.policy.solver.search import OPTIMALITY_GAP
from guardband.policy.solver.stationary import solve

STATIONARY_NODES = 50
PRICES_TRIED = 12
# Multiplications in one sweep of the table, at most, unless the coarsest grid needs more.
SWEEP_WORK = 3e6


@dataclass(frozen=True, eq=False)
class _Table:
    actions: Indices  # [state, budget]
    V: Array
    F: Array


class _Tables:
    """The best table for value + price x probability, and what a table really achieves."""

    def __init__(self, layout: Layout, fallback: Indices, careful: bool) -> None:
        self._layout, self._chain, self._fallback = layout, layout.chain, fallback
        density = first_density(layout.chain)
        while self._chain.work(layout.mask) * density * 4 < SWEEP_WORK and density < 4096:
            density *= 2
        while density > 16 and not fits(layout, density):
            density //= 2
        self.grid = Grid(layout, density, Side.LOWER)
        # A running policy holds a budget above the last point at that point.
        np.minimum(self.grid.steps[1], len(self.grid.points) - 2, out=self.grid.steps[1])
        self._sweeps = layout.sweeps_needed(density)
        self._fresh = self.grid.origin[1] if careful else None
        self._reward = np.where(layout.mask, self._chain.problem.reward, -np.inf)[..., None]
        self._out = np.zeros((*layout.mask.shape, len(self.grid.points)))

    def _ahead(self, table: Array) -> Array:
        self._chain.pause()
        kernels.look_ahead(self._chain.rows, self.grid.steps, self._layout.mask, table, self._out)
        return self._out.copy()

    def _follow(self, actions: Indices, ahead: Array) -> Array:
        return np.take_along_axis(ahead, actions[:, None], axis=1)[:, 0]

    def _worth(self, V: Array) -> Array:
        return np.asarray(self._reward + self._chain.discount * self._ahead(V))

    def first(self) -> _Table:
        problem, size = self._chain.problem, len(self.grid.points)
        V = np.repeat(self._chain.values(self._fallback, problem.reward)[:, None], size, axis=1)
        F = self.grid.beyond(self._chain.values(self._fallback, self._layout.constraint.cost))
        return _Table(np.repeat(self._fallback[:, None], size, axis=1), V, F)

    def best(self, price: float, table: _Table) -> _Table:
        for _ in range(math.ceil(3 * self._chain.horizon)):
            worth, chance = self._worth(table.V), self._ahead(table.F)
            actions = (worth + price * chance).argmax(axis=1)
            if self._fresh is not None:
                actions[:, self._fresh :] = actions[:, self._fresh, None]
                hopeless = chance.max(axis=1) < 0.5
                actions = np.where(hopeless, self._fallback[:, None], actions)
            table = _Table(actions, self._follow(actions, worth), self._follow(actions, chance))
        return table

    def probability(self, table: _Table) -> float:
        """A lower bound on the chance of staying within the budget.

        A good table spends what it saves, so its runs need never become safe for certain. What
        is counted is the runs not yet lost, once all that is to come is below the budget's tie.
        """
        layout, F = self._layout, self.grid.first_bound()
        sweeps, tie = self._sweeps, TIE * abs(layout.constraint.budget)
        if tie:
            F[:, 1:] = 1
            to_come = max(layout.most - layout.least, tie)
            sweeps = steps_until(tie / to_come, self._chain.discount)
        for _ in range(sweeps):
            F = self._follow(table.actions, self._ahead(F))
        return self.grid.read(F)

    def value(self, table: _Table, share: float) -> float:
        """Iterated until the last estimate counts for `share` of the answer."""
        V = table.V
        for _ in range(steps_until(share, self._chain.discount)):
            V = self._follow(table.actions, self._worth(V))
        return float(V[self._chain.problem.initial_state, self.grid.origin[1]])


class _Aware:
    """Holds the best answer so far, so that a stop loses nothing."""

    def __init__(self, problem: Problem, stationary: Solution, watch: Watch, careful: bool) -> None:
        self._chain = chain = Chain(problem)
        self._constraint = problem.constraints[0]
        _, self._values = chain.best(problem.allowed, problem.reward)
        most = float(self._values[problem.initial_state])
        self.solution = replace(stationary, upper_bound=most, message="")
        self._price = float(np.ptp(problem.reward[problem.allowed])) * chain.horizon / 4 or 1.0
        self._fallback = stationary.policy
        if self._fallback is None:
            self._fallback, _ = chain.best(problem.allowed, -self._constraint.cost)
            self.solution = Solution("undecided", upper_bound=most, message="no policy certified")
        self._layout = Layout(chain, self._constraint, problem.allowed, self._fallback)
        self._careful, self._watch = careful, watch

    def run(self) -> None:
        self._chain.pause = lambda: self._watch(
            Progress(self.solution.value, self.solution.upper_bound or 0.0, self.solution.nodes)
        )
        assert self._fallback is not None
        ceilings, target = Ceilings(self._layout), self._constraint.target
        level = min(3, ceilings.top)
        most = min(1.0, ceilings.probability(self._layout.mask, level)) if level >= 0 else 1.0
        tables = _Tables(self._layout, self._fallback, self._careful)
        if most < target:
            self.solution = Solution("infeasible", best_probabilities=[Bracket(0.0, most)])
            least = tables.probability(tables.best(1e6 * self._price, tables.first()))
            self.solution = Solution("infeasible", best_probabilities=[Bracket(least, most)])
            return
        self._bisect(tables, most)
        if level >= 0:
            self._bound(ceilings, level)

    def _bisect(self, tables: _Tables, most: float) -> None:
        table, price, low, high = tables.first(), self._price, 0.0, math.inf
        for _ in range(PRICES_TRIED):
            table = tables.best(price, table)
            lower = tables.grid.read(table.F)  # an estimate, and enough to pass a table over
            if lower >= self._constraint.target:
                lower = tables.probability(table)
            if lower < self._constraint.target:
                low = price
            else:
                high = price
                self._offer(tables, table, Bracket(lower, max(lower, most)).rounded())
            price = 8 * low if high == math.inf else math.sqrt(max(low, high / 16) * high)

    def _offer(self, tables: _Tables, table: _Table, bracket: Bracket) -> None:
        so_far = -math.inf if self.solution.value is None else self.solution.value
        if tables.value(table, 1e-2) > so_far and (value := tables.value(table, 1e-9)) > so_far:
            assert self._fallback is not None
            live, points = self._layout.live[:, None], tables.grid.points
            actions = np.where(live, table.actions, self._fallback[:, None])
            self.solution = Solution(
                "feasible",
                actions[:, tables.grid.origin[1]],
                value,
                self.solution.upper_bound,
                [bracket],
                budget_table=BudgetTable.pack(points[1:-1], actions[:, :-1]),
            )

    def _bound(self, ceilings: Ceilings, level: int) -> None:
        """The Lagrangian bound, at the price that the coarse grid finds best."""
        guide, mask = Guide(self._layout), self._layout.mask
        if not guide.can_plan:
            return
        low, high = self._price / 1e3, self._price * 1e3
        for _ in range(PRICES_TRIED):
            price = math.sqrt(low * high)
            short = guide.plan(mask, self._values, price).probability < guide.target
            low, high = (price, high) if short else (low, price)
        bound = ceilings.reward(mask, self._values, high, level)
        assert self.solution.upper_bound is not None
        self.solution = replace(self.solution, upper_bound=min(bound, self.solution.upper_bound))


def solve_aware(
    problem: Problem, watch: Watch = lambda progress: None, *, careful: bool = False
) -> Solution:
    """With `careful`, a policy neither spends savings beyond a fresh budget nor gives up.

    That suits a budget that is renewed, since the next window starts where this one ends.
    """
    constraints = problem.constraints
    if len(constraints) != 1 or constraints[0].start_state != problem.initial_state:
        raise InputError(
            "a budget-aware policy needs exactly one constraint, which starts at initial_state"
        )
    stationary = solve(problem, watch, most_nodes=STATIONARY_NODES, explain=False)
    aware = _Aware(problem, stationary, watch, careful)

    def closed(solution: Solution) -> bool:
        return solution.gap is not None and solution.gap <= OPTIMALITY_GAP

    if not closed(aware.solution):
        with suppress(Stop):
            aware.run()
    if aware.solution.policy is None:
        return aware.solution
    return replace(aware.solution, status="optimal" if closed(aware.solution) else "feasible")


def table_probability(chain: Chain, table: BudgetTable) -> float:
    """An estimate of a table's probability under another kernel than it was made for."""
    constraint, (points, actions) = chain.problem.constraints[0], table.unpack()
    states = chain.states[:, None]
    after, slack = budget_after(points, constraint.cost[states, actions], chain.discount)
    places = np.searchsorted(points, after + slack, side="right") - 1
    start = int(np.searchsorted(points, constraint.budget, side="right")) - 1
    F = (points >= chain.values(actions[:, start], constraint.cost)[:, None]).astype(float)
    for _ in range(steps_until(0.01, chain.discount)):
        chain.pause()
        F = (chain.problem.transition @ F)[states, actions, places]
    return float(F[constraint.start_state, start])
