import itertools

import numpy as np
import pytest

from guardband.policy.learning.learn import learn
from guardband.policy.problem import Budget, Problem
from guardband.policy.solution import Stop
from guardband.policy.solver.bounds import Refinement
from guardband.policy.solver.ceilings import Ceilings
from guardband.policy.solver.chain import Chain
from guardband.policy.solver.grid import Layout
from guardband.policy.solver.moments import ceiling
from guardband.policy.solver.stationary import solve
from tests.policy.problems import EXPECTED, awkward, case, garnet, policies, sample, tcl, value

RUNS = 4000


def judged(problem, policy):
    chain = Chain(problem)
    return [Refinement(chain, each, policy).narrow(decide=True) for each in problem.constraints]


def feasible(problem, policy):
    pairs = zip(judged(problem, policy), problem.constraints, strict=True)
    return all(bracket.lower >= each.target for bracket, each in pairs)


def assert_inside(bracket, totals, budget):
    share = np.mean(totals <= budget)
    noise = 4.5 * np.sqrt(bracket.middle * (1 - bracket.middle) / len(totals)) + 3 / len(totals)
    assert bracket.lower - noise <= share <= bracket.upper + noise


@pytest.mark.parametrize("name", [name for name in EXPECTED if name != "tcl-40x5"])
def test_known_cases(name):
    expected, found = EXPECTED[name], learn(case(name), time_limit=280)
    if expected["policy"] is None:
        assert (found.status, found.policy, found.value) == ("infeasible", None, None)
        return
    assert found.status == "optimal"
    assert found.policy.tolist() == expected["policy"]
    assert found.value == pytest.approx(expected["value"], rel=1e-9)
    assert found.value <= found.upper_bound <= found.value + 1.1e-6 * abs(found.value)
    for ours, theirs in zip(found.probabilities, expected["probabilities"], strict=True):
        assert ours.lower <= theirs["upper"]
        assert theirs["lower"] <= ours.upper
        assert ours.width < 3e-3


@pytest.mark.parametrize("seed", range(40))
def test_awkward_problems_agree_with_brute_force(seed):
    problem = awkward(seed)
    found = solve(problem, explain=False)
    best = next((policy for policy in policies(problem) if feasible(problem, policy)), None)
    if best is None:
        assert found.status == "infeasible"
        return
    assert found.status == "optimal"
    assert found.value == pytest.approx(value(problem, best), rel=1e-6, abs=1e-12)
    assert problem.allowed[np.arange(problem.states), found.policy].all()
    for each, bracket in zip(problem.constraints, found.probabilities, strict=True):
        assert_inside(bracket, sample(problem, found.policy, each, RUNS), each.budget)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("sign", [None, 1, -1])
def test_two_constraints_and_monotone_policies_agree_with_brute_force(seed, sign):
    problem = garnet(seed, 5, 3, constraints=2, share=0.8)
    found = solve(problem, monotone={1: "increasing", -1: "decreasing"}.get(sign), explain=False)
    ordered = (p for p in policies(problem) if (np.diff(p) * (sign or 0) >= 0).all())
    best = next((policy for policy in ordered if feasible(problem, policy)), None)
    assert found.status == ("infeasible" if best is None else "optimal")
    assert best is None or found.value == pytest.approx(value(problem, best))


@pytest.mark.parametrize("seed", range(4))
def test_a_masks_bounds_hold_for_each_of_its_policies(seed):
    problem = garnet(seed, 4, 2, share=0.3)
    chain, constraint, mask = Chain(problem), problem.constraints[0], problem.allowed
    greedy, values = chain.best(mask, problem.reward)
    ceilings = Ceilings(Layout(chain, constraint, mask, greedy))
    most = min(ceilings.probability(mask, 1), ceiling(chain, constraint, mask, greedy))
    reward = min(ceilings.reward(mask, values, price, 1) for price in (0.1, 1, 10))
    for policy in policies(problem):
        lower = Refinement(chain, constraint, policy).narrow(1e-3, decide=False).lower
        assert lower <= most
        assert lower < constraint.target or value(problem, policy) <= reward


@pytest.mark.parametrize("discount", [0.995, 0.999])
def test_bounds_near_a_discount_of_one_hold_the_exact_answer(discount):
    # Costs of +1 and -1 by the toss of a coin: the total is as likely below 0 as above.
    toss = np.array([[[0, 0.5, 0.5]]] * 3)
    problem = Problem(toss, [[0]] * 3, discount, [Budget([[0], [1], [-1]], 0, 0.5)])
    refinement = Refinement(Chain(problem), problem.constraints[0], np.zeros(3, int))
    bracket = refinement.narrow(0.3, decide=False)
    assert bracket.lower <= 0.5 <= bracket.upper
    assert bracket.width <= 0.3


@pytest.mark.parametrize("discount", [0.999, 0.999999])
def test_a_discount_near_one_is_solved(discount):
    toss, horizon = np.full((2, 2, 2), 0.5), 1 / (1 - discount)
    budget = Budget([[0, 1], [0, 1]], 0.6 * horizon, 0.05)
    found = learn(Problem(toss, [[0, 2], [0, 1]], discount, [budget]))
    assert (found.status, found.policy.tolist()) == ("optimal", [1, 0])


def fork(stay=0.0):
    """From state 0, action 0 ends in state 2 one time in ten, and action 1 half the time."""
    transition = np.zeros((3, 2, 3))
    transition[0] = np.array([[0, 0.9, 0.1], [0, 0.5, 0.5]]) * (1 - stay) + [stay, 0, 0]
    transition[1, :, 1] = transition[2, :, 2] = 1
    return transition


@pytest.mark.parametrize(
    ("stay", "discount", "costs", "budget", "risk", "probability"),
    [
        (0, 0.9, [0.1, 0.02, 1], 0.28, 0.1, 0.9),  # an atom on the budget, and a tie on the risk
        (0.5, 0.5, [0, 0, 1], 0, 0.1, 0.9),  # no cost at all, however late
        (0.5, 0.9, [1, 0, 1], 1 + 0.9 + 0.81, 0.25, 0.9 * 0.875),  # an atom three steps deep
        (0.5, 0.9, [-1, -1, 1e12], -10, 0.2, 0.9),
    ],
)
def test_atoms_on_the_budget_count_as_within_it(stay, discount, costs, budget, risk, probability):
    constraint = Budget(np.repeat(costs, 2).reshape(3, 2), budget, risk)
    found = learn(Problem(fork(stay), [[0, 1], [0, 0], [0, 0]], discount, [constraint]))
    assert (found.status, found.policy[0]) == ("optimal", 0)
    assert (
        found.probabilities[0].lower - 1e-12 <= probability <= found.probabilities[0].upper + 1e-12
    )


def test_the_best_probability_of_an_infeasible_problem():
    problem = case("infeasible-4x3")
    (best,) = learn(problem).best_probabilities
    chain, constraint = Chain(problem), problem.constraints[0]
    each = [Refinement(chain, constraint, p).narrow(2e-3, decide=False) for p in policies(problem)]
    assert best.lower <= max(bracket.upper for bracket in each)
    assert best.upper >= max(bracket.lower for bracket in each)
    assert best.width < 3e-3


@pytest.mark.parametrize("pauses", [0, 3, 30, 300, 1000])
def test_a_stop_at_any_time_leaves_true_bounds(pauses):
    problem, count = case("tcl-20x5"), itertools.count()

    def watch(_):
        if next(count) >= pauses:
            raise Stop

    found, optimum = solve(problem, watch), EXPECTED["tcl-20x5"]["value"]
    assert found.upper_bound >= optimum
    assert found.status == ("undecided" if found.policy is None else "feasible")
    assert found.policy is not None or pauses < 1000
    assert found.policy is None or feasible(problem, found.policy)


def test_a_small_thermostat_is_proved_in_few_nodes():
    found = learn(tcl(12))
    assert found.status == "optimal"
    assert found.nodes < 100
