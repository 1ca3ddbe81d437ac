"""The default solver: the best stationary deterministic policy, with a certificate."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np

from guardband.errors import InputError
from guardband.policy.problem import Constraint, Mask, Monotone, Problem
from guardband.policy.solution import Bracket, Solution, Stop, Watch
from guardband.policy.solver.bounds import Refinement
from guardband.policy.solver.chain import Chain, Pause, carry_on
from guardband.policy.solver.incumbent import Certified
from guardband.policy.solver.monotone import Order
from guardband.policy.solver.search import Search

REPORTED_WIDTH = 1e-3
# Multiplications to spend on a bracket that is only reported.
REPORT_WORK = 1e9
NODES_FOR_A_PROBABILITY = 150


def solve(
    problem: Problem,
    watch: Watch = lambda progress: None,
    *,
    monotone: Monotone | None = None,
    gap: float = 0.0,
    most_nodes: float = math.inf,
    explain: bool = True,
) -> Solution:
    """`gap` is a relative gap to stop at. `explain` asks how near an infeasible problem comes."""
    order = Order(monotone)
    mask = order.narrow(problem.allowed)
    if mask is None:
        raise InputError(f"allowed_actions: no {monotone} policy takes only allowed actions")
    chain = Chain(problem)
    search = Search(chain, mask, order)
    chain.pause = lambda: watch(search.progress)
    stopped = True
    with suppress(Stop):
        search.run(most_nodes, gap)
        stopped = False
    best, pause, chain.pause = search.incumbent.best, chain.pause, carry_on
    if best:
        return Solution(
            "optimal" if search.proved else "feasible",
            best.policy,
            best.value,
            search.upper_bound,
            _reported_brackets(best, hurry=stopped),
            nodes=search.nodes,
            message=_UNJUDGED if search.stuck else "",
        )
    if not search.proved:
        note = "stopped before any policy was certified" if stopped else _UNJUDGED
        return Solution(
            "undecided", None, None, search.upper_bound, nodes=search.nodes, message=note
        )
    reachable = [
        _best_probability(problem, each, mask, order, pause)
        for each in problem.constraints * explain
    ]
    return Solution("infeasible", best_probabilities=reachable, nodes=search.nodes)


_UNJUDGED = (
    "a policy lies too near the stated risk for the finest grid to judge; "
    "moving the budget or the risk a little may settle it"
)


def _reported_brackets(certified: Certified, *, hurry: bool) -> list[Bracket]:
    for refinement in certified.refinements:
        if not hurry:
            refinement.narrow(10 * REPORTED_WIDTH, 3 * REPORT_WORK, decide=False)
        refinement.narrow(REPORTED_WIDTH, REPORT_WORK, decide=False)
    return [refinement.bracket.rounded() for refinement in certified.refinements]


def _best_probability(
    problem: Problem, constraint: Constraint, mask: Mask, order: Order, pause: Pause
) -> Bracket:
    """The most that any policy reaches for one constraint: bisection on whether any is feasible."""
    lower, upper = 0.0, constraint.target if len(problem.constraints) == 1 else 1.0
    indifferent = problem.but(reward=np.zeros(mask.shape), initial_state=constraint.start_state)
    doubtful = 0.0  # the highest target that could be neither met nor ruled out
    with suppress(Stop):
        while upper - max(lower, doubtful) > 2 * REPORTED_WIDTH:
            target = (max(lower, doubtful) + upper) / 2
            asked = replace(constraint, risk=1 - target)
            chain = Chain(indifferent.but(constraints=[asked]), pause)
            search = Search(chain, mask, order)
            search.run(NODES_FOR_A_PROBABILITY)
            if search.incumbent.best:
                refinement = Refinement(chain, constraint, search.incumbent.best.policy)
                found = refinement.narrow(REPORTED_WIDTH, REPORT_WORK, decide=False)
                lower = max(asked.target, found.lower)
            elif search.proved:
                upper = target
            else:
                doubtful = target
    return Bracket(lower, max(lower, upper)).rounded()
