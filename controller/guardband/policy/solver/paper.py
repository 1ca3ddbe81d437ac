"""The three stages of Yi, Lu and Wu, as printed: estimate, simulate every policy, screen."""

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from guardband.errors import InputError
from guardband.policy.file import steps_until
from guardband.policy.problem import Constraint, Indices, Problem
from guardband.policy.solution import Bracket, Progress, Solution, Stop, Watch
from guardband.policy.solver.bounds import Refinement
from guardband.policy.solver.chain import Chain
from guardband.policy.solver.grid import Layout
from guardband.policy.solver.guide import Guide
from guardband.policy.solver.stationary import REPORT_WORK, REPORTED_WIDTH

# Simulated steps a second that any present-day core manages.
STEPS_A_SECOND = 5e7
MOST_STEPS_AT_ONCE = 1e8
# The δ of the paper's "with probability 1 - δ".
DOUBT = 0.05
REFERENCE_RUNS = 200_000
NEAREST_POLICIES = 5


@dataclass(frozen=True)
class Sizes:
    """The paper's N, M and T. By default T leaves out a ten-thousandth of the cost."""

    samples: int
    trajectories: int
    horizon: int | None

    def steps(self, problem: Problem) -> int:
        return (self.horizon or steps_until(1e-4, problem.discount)) + 1


def refuse_endless(problem: Problem, sizes: Sizes, seconds: float) -> None:
    policies = math.prod(problem.allowed.sum(axis=1).tolist())
    each = sizes.trajectories * sizes.steps(problem)
    if each > MOST_STEPS_AT_ONCE:
        raise InputError(
            f"trajectories x horizon: expected at most {MOST_STEPS_AT_ONCE:.0e} steps for a "
            f"policy, got {each:.1e}; the default method needs no trajectories"
        )
    # Evaluating a policy costs about as much as this many steps.
    each = each * len(problem.constraints) + 20_000
    needed = math.log10(policies) + math.log10(each / STEPS_A_SECOND)
    if needed > math.log10(max(min(seconds, 1e7), 1e-9)):
        raise InputError(
            f"the paper's method would simulate about 10^{math.log10(policies):.1f} policies, for "
            f"about 10^{needed:.1f} s, which is past the time limit; use the default method "
            "(--method bounds), which does not enumerate"
        )


def _policies(problem: Problem) -> Iterator[Indices]:
    return map(np.array, itertools.product(*map(np.flatnonzero, problem.allowed)))


def _frequency(
    chain: Chain, policy: Indices, each: Constraint, steps: int, runs: int, seed: int
) -> float:
    return float(np.mean(chain.simulate(policy, each, steps, runs, seed) <= each.budget))


def screen(
    estimate: Problem, sizes: Sizes, seed: int, watch: Watch
) -> tuple[Indices | None, list[float], int]:
    """Stages 2 and 3: the best policy kept, its estimated probabilities, and the number tried."""
    chain, steps, rng = Chain(estimate), sizes.steps(estimate), np.random.default_rng(seed)
    most = float(chain.best(estimate.allowed, estimate.reward)[1][estimate.initial_state])
    best, best_value, best_shares, tried = None, None, [], 0
    with suppress(Stop):
        for policy in _policies(estimate):
            watch(Progress(best_value, most, tried))
            shares = [
                _frequency(chain, policy, each, steps, sizes.trajectories, int(rng.integers(2**32)))
                for each in estimate.constraints
            ]
            tried += 1
            if all(p >= each.target for p, each in zip(shares, estimate.constraints, strict=True)):
                value = chain.value(policy)
                if best_value is None or value > best_value:
                    best, best_value, best_shares = policy, value, shares
    return best, best_shares, tried


def solve_paper(
    truth: Problem, estimate: Problem, sizes: Sizes, seed: int, watch: Watch
) -> Solution:
    """The paper's answer, judged on `truth` (which, with recorded data, is the estimate)."""
    policy, shares, tried = screen(estimate, sizes, seed, watch)
    chain = Chain(truth)
    most = float(chain.best(truth.allowed, truth.reward)[1][truth.initial_state])
    if policy is None:
        return Solution(
            "undecided", None, None, most, nodes=tried, message="screening kept no policy"
        )
    brackets = [_bracket(chain, each, policy) for each in truth.constraints]
    terms = [
        _measured_errors(Chain(estimate), each, policy, sizes, share, bracket)
        for each, share, bracket in zip(truth.constraints, shares, brackets, strict=True)
    ]
    details: dict[str, object] = {"errors": terms}
    value = chain.value(policy)
    chain.pause = lambda: watch(Progress(value, most, tried))
    with suppress(Stop):
        details["hardness"] = hardness(chain, sizes)
    holds = all(b.lower >= each.target for b, each in zip(brackets, truth.constraints, strict=True))
    return Solution(
        "feasible" if holds else "undecided",
        policy,
        value,
        most,
        brackets,
        nodes=tried,
        message="" if holds else "screening kept a policy that the bounds do not certify",
        details=details,
    )


def _bracket(chain: Chain, constraint: Constraint, policy: Indices) -> Bracket:
    refinement = Refinement(chain, constraint, policy)
    refinement.narrow(work=REPORT_WORK, decide=True)
    return refinement.narrow(REPORTED_WIDTH / 4, REPORT_WORK, decide=False).rounded()


def _measured_errors(
    estimate: Chain, each: Constraint, policy: Indices, sizes: Sizes, share: float, true: Bracket
) -> dict[str, float]:
    """The three parts of (estimated - true) probability for one policy, and its ambiguity Δ."""
    steps = sizes.steps(estimate.problem)
    runs = int(min(REFERENCE_RUNS, MOST_STEPS_AT_ONCE // steps))
    cut_short = _frequency(estimate, policy, each, steps, runs, 0)
    in_model = _bracket(estimate, each, policy).middle
    return {
        "estimate": share,
        "model": in_model - true.middle,
        "sampling": share - cut_short,
        "truncation": cut_short - in_model,
        "ambiguity": abs(true.middle - each.target),
    }


def hardness(chain: Chain, sizes: Sizes) -> dict[str, float]:
    """The paper's bounds on the three errors and on the samples needed, with constants of 1.

    They rest on the least ambiguity Δ and the greatest density of the cost over all policies.
    """
    problem, density, ambiguity = chain.problem, 0.0, 1.0
    for each in problem.constraints:
        typical, _ = chain.best(problem.allowed, -each.cost)
        guide, distances = Guide(Layout(chain, each, problem.allowed, typical)), []
        points = guide.grid.points[1:-1]
        # Over a narrower span, an atom or the grid's own steps would pass for a density.
        span = max(np.ptp(points) / 200, 1e-300)
        for policy in _policies(problem):
            F = guide.table(policy)
            cumulative = F[each.start_state, 1:-1]
            rise = np.interp(points + span, points, cumulative) - cumulative
            density = max(density, float(rise.max() / span))
            distances.append((abs(guide.grid.read(F) - each.target), policy.tolist()))
        for _, nearest in sorted(distances)[:NEAREST_POLICIES]:
            middle = _bracket(chain, each, np.array(nearest)).middle
            ambiguity = min(ambiguity, abs(middle - each.target))
    pairs, horizon = problem.states * problem.actions, chain.horizon
    logarithm = math.log(pairs * max(len(problem.constraints), 1) * horizon / DOUBT)
    per_sample = density**2 * problem.states * logarithm * horizon**4
    return {
        "least_ambiguity": ambiguity,
        "greatest_density": density,
        "model_bound": density * horizon * math.sqrt(logarithm / sizes.samples),
        "sampling_bound": math.sqrt(logarithm / sizes.trajectories),
        "truncation_bound": density * horizon * problem.discount ** sizes.steps(problem),
        "samples_needed": per_sample * pairs / max(ambiguity, 1e-12) ** 2,
    }
