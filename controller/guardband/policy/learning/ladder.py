"""Solve at ever lower risks, until a policy passes a check that the solver's model cannot make."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from guardband.model import Array
from guardband.policy.problem import Problem
from guardband.policy.solution import Solution

RUNGS = 16
# Each rung lowers the risk of a failed constraint by a factor between these.
STEEPEST, GENTLEST = 0.5, 0.93


@dataclass(frozen=True, eq=False)
class Descent:
    """`passed` is the first policy to pass; its details hold the risks that the check gave it."""

    tried: list[Solution]
    passed: Solution | None = None


def descend(
    problem: Problem, solve: Callable[[Problem], Solution], check: Callable[[Solution], Array]
) -> Descent:
    stated = np.array([each.risk for each in problem.constraints])
    risks, tried = stated, []
    for _ in range(RUNGS):
        solution = solve(problem.with_risks(risks.tolist()))
        tried.append(solution)
        brackets = solution.probabilities
        if brackets is None:
            break
        checked = check(solution)
        if (checked <= stated + 1e-9).all():
            if len(tried) > 1:  # optimal at a lower risk says nothing of the stated one
                solution = replace(solution, status="feasible", upper_bound=tried[0].upper_bound)
            return Descent(tried, replace(solution, details={"checked_risks": checked.tolist()}))
        own = np.minimum([1 - bracket.lower for bracket in brackets], risks)
        if (own[checked > stated] < 1e-3 * stated[checked > stated]).any():
            break  # the model sees no risk left to give up
        factor = ((stated / np.maximum(checked, 1e-300)) ** 0.7).clip(STEEPEST, GENTLEST)
        risks = np.where(checked > stated, own * factor, risks)
    return Descent(tried)
