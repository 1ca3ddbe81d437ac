"""The paper's method, learning from data, and budget-aware policies."""

import numpy as np
import pytest

from guardband.errors import InputError
from guardband.policy.learning.files import to_policy
from guardband.policy.learning.learn import learn, learn_from_data, learn_from_simulator
from guardband.policy.problem import Budget, Problem
from guardband.policy.runner import Runner
from guardband.policy.solver.bounds import Refinement
from guardband.policy.solver.chain import Chain
from tests.policy.problems import EXPECTED, case, garnet, policies


def counts_of(problem, samples, seed=0):
    return np.random.default_rng(seed).multinomial(samples, problem.transition)


def test_the_papers_method_finds_the_optimum_and_accounts_for_its_error():
    problem = case("tiny-3x2")
    found = learn(problem, method="paper", samples=100_000, trajectories=5000, horizon=6)
    (terms,), hardness = found.details["errors"], found.details["hardness"]
    parts = terms["model"] + terms["sampling"] + terms["truncation"]
    assert parts == pytest.approx(terms["estimate"] - found.probabilities[0].middle)
    assert terms["truncation"] > 0.1  # so short a horizon hides cost
    assert found.status == "undecided"
    chain, constraint = Chain(problem), problem.constraints[0]
    each = [Refinement(chain, constraint, p).narrow(1e-3, decide=False) for p in policies(problem)]
    assert hardness["least_ambiguity"] == pytest.approx(
        min(abs(b.middle - 0.9) for b in each), abs=1e-3
    )
    found = learn(problem, method="paper", samples=100_000, trajectories=5000)
    assert (found.status, found.policy.tolist()) == ("feasible", EXPECTED["tiny-3x2"]["policy"])


def test_an_endless_enumeration_is_refused():
    with pytest.raises(InputError, match=r"10\^14.0 policies.*default method"):
        learn(case("tcl-20x5"), method="paper")


def test_plenty_of_data_gives_the_optimum():
    problem = case("garnet-5x3")
    found = learn_from_data(problem.but(transition=None), counts_of(problem, 100_000))
    assert found.policy.tolist() == EXPECTED["garnet-5x3"]["policy"]


@pytest.mark.parametrize(
    ("samples", "trust", "action"), [(200, True, 1), (200, False, 0), (20_000, False, 1)]
)
def test_a_risk_that_only_looks_low_enough_is_not_taken(samples, trust, action):
    # From state 0, action 1 pays, and was seen to end in the costly state 9% of the time.
    shares = np.array([[[0, 0.99, 0.01], [0, 0.91, 0.09]], [[0, 1, 0]] * 2, [[0, 0, 1]] * 2])
    budget = Budget([[0, 0], [0, 0], [1, 1]], 2, 0.1)
    problem = Problem(None, [[0, 1], [0, 0], [0, 0]], 0.9, [budget])
    found = learn_from_data(problem, (samples * shares).round(), trust_estimate=trust)
    assert found.policy[0] == action
    assert found.status == ("optimal" if action else "feasible")


def test_too_little_data_names_what_is_missing():
    problem = case("garnet-5x3")
    counts = counts_of(problem, 5000)
    counts[[2, 3]] = 0
    found = learn_from_data(problem.with_risks([0.01]), counts)
    assert (found.status, found.message, found.policy) == ("undecided", "not enough data", None)
    assert {need["state"] for need in found.details["needs_data"]} <= {2, 3}
    assert found.details["needs_data"][0]["samples"] == 0


def test_infeasible_needs_enough_data_too():
    problem = case("infeasible-4x3")
    assert learn_from_data(problem, counts_of(problem, 50_000)).status == "infeasible"
    assert learn_from_data(problem, counts_of(problem, 2)).status != "infeasible"


def test_a_simulator():
    problem = case("tiny-3x2")

    def simulator(state, action, rng):
        return rng.choice(3, p=problem.transition[state, action])

    found = learn_from_simulator(problem.but(transition=None), simulator, samples=500)
    assert found.policy.tolist() == EXPECTED["tiny-3x2"]["policy"]
    with pytest.raises(InputError, match=r"simulator\(0, 0\): expected a state from 0 to 2"):
        learn_from_simulator(problem, lambda *_: 3)


def test_a_budget_aware_policy_earns_more_and_what_it_claims():
    problem, runs = garnet(0, 8, 3), 20_000
    found, constraint = learn(problem, budget_aware=True), problem.constraints[0]
    assert 1.02 * learn(problem).value < found.value <= found.upper_bound
    runner, rng = Runner(to_policy(problem, found), runs), np.random.default_rng(0)
    states, reward, cost = np.zeros(runs, int), np.zeros(runs), np.zeros(runs)
    for step in range(120):
        actions = runner.step(step, states).astype(int)
        reward += 0.9**step * problem.reward[states, actions]
        cost += 0.9**step * constraint.cost[states, actions]
        ladder = problem.transition[states, actions].cumsum(axis=1)[:, :-1]
        states = (rng.random((runs, 1)) > ladder).sum(axis=1)
    assert reward.mean() == pytest.approx(found.value, abs=5 * reward.std() / runs**0.5)
    assert found.probabilities[0].lower >= 0.9
    assert np.mean(cost <= constraint.budget) > found.probabilities[0].lower - 0.008


def test_a_budget_aware_policy_from_data():
    problem = case("tiny-3x2")
    found = learn_from_data(problem, counts_of(problem, 2000), budget_aware=True, time_limit=280)
    assert found.status == "feasible"
    assert found.details["checked_risks"][0] <= 0.1
