"""Problems for the tests and benchmarks, and references that share no code with the solver."""

import itertools
import json
from pathlib import Path

import numpy as np
from scipy.stats import norm

from guardband.policy.problem import Budget, Problem

CASES = Path(__file__).parents[1] / "data" / "mdp"
EXPECTED = json.loads((CASES / "expected.json").read_text())


def case(name):
    data = json.loads((CASES / f"{name}.json").read_text())
    return Problem(**data | {"constraints": [Budget(**each) for each in data["constraints"]]})


def garnet(seed, states, actions, discount=0.9, constraints=1, risk=0.1, branches=3, share=0.5):
    """A random MDP whose budgets lie `share` of the way from the safest policy to the greediest."""
    rng = np.random.default_rng(seed)
    transition = np.zeros((states, actions, states))
    for row in transition.reshape(-1, states):
        targets = rng.choice(states, min(branches, states), replace=False)
        row[targets] = rng.dirichlet(np.ones(len(targets)))
    problem = Problem(transition, rng.random((states, actions)), discount)
    budgets = []
    for index in range(constraints):
        free = Budget(rng.random((states, actions)), 0, risk, index % states)
        ends = [greedy(problem, -free.cost), greedy(problem, problem.reward)]
        low, high = (np.quantile(sample(problem, end, free, 400), 1 - risk) for end in ends)
        budgets.append(Budget(free.cost, low + share * (high - low), risk, free.start_state))
    return problem.but(constraints=budgets)


def tcl(states, budget=0.5, risk=0.05, noise=0.3):
    """A room at 32 °C ambient, in bins on 20-26 °C, with five levels of heating and cooling."""
    edges = np.linspace(20, 26, states + 1)
    centres, thermal = (edges[1:] + edges[:-1]) / 2, np.linspace(-14, 14, 5)
    alpha = np.exp(-0.25 / 4)
    means = alpha * centres[:, None] + (1 - alpha) * (32 - 2 * thermal)
    below = norm.cdf(edges[1:-1], means[..., None], noise)
    transition = np.diff(below, prepend=0, append=1)
    transition[transition < 1e-4] = 0
    transition /= transition.sum(axis=2, keepdims=True)
    cost = np.tile(0.25 * np.maximum(0, abs(centres - 22.5) - 0.5)[:, None], 5)
    reward = np.tile(-abs(thermal) * 0.02, (states, 1))
    start = int(np.searchsorted(edges, 22.5)) - 1
    return Problem(transition, reward, 0.95, [Budget(cost, budget, risk)], start)


def greedy(problem, reward):
    values = np.zeros(problem.states)
    for _ in range(300):
        worth = reward + problem.discount * problem.transition @ values
        values = worth.max(axis=1)
    return worth.argmax(axis=1)


def value(problem, policy):
    states = np.arange(problem.states)
    system = np.eye(problem.states) - problem.discount * problem.transition[states, policy]
    return np.linalg.solve(system, problem.reward[states, policy])[problem.initial_state]


def sample(problem, policy, constraint, runs, seed=0):
    """Discounted costs by plain Monte Carlo."""
    rng = np.random.default_rng(seed)
    states = np.arange(problem.states)
    ladder = problem.transition[states, policy].cumsum(axis=1)[:, :-1]
    cost = np.asarray(constraint.cost)[states, policy]
    state, total, worth = np.full(runs, constraint.start_state), np.zeros(runs), 1.0
    while worth > 1e-8:
        total += worth * cost[state]
        state = (rng.random((runs, 1)) > ladder[state]).sum(axis=1)
        worth *= problem.discount
    return total


def policies(problem):
    """Every allowed policy, the most rewarding first."""
    every = itertools.product(*(np.flatnonzero(row) for row in problem.allowed))
    return sorted(map(np.array, every), key=lambda policy: -value(problem, policy))


def awkward(seed):
    """A small problem of some unkind sort: signs, zeros, ties, masks, dead ends, odd discounts."""
    rng = np.random.default_rng(seed)
    states, actions = int(rng.integers(1, 6)), int(rng.integers(1, 4))
    discount = float(rng.choice([0, 0.05, 0.5, 0.8, 0.9, 0.95]))
    transition = garnet(seed, states, actions, 0, 0, branches=rng.integers(1, 4)).transition.copy()
    if rng.random() < 0.3:
        transition[-1] = np.arange(states) == states - 1

    def table():
        kind = rng.integers(5)
        values = [rng.random, rng.standard_normal, rng.random, rng.random, rng.random][kind]
        values = values((states, actions))
        sparse = values * (rng.random(values.shape) < 0.4)
        return [values, values, np.floor(3 * values), sparse, 100 * values**8 - 50][kind]

    allowed = rng.random((states, actions)) < rng.choice([0.7, 1])
    allowed[np.arange(states), rng.integers(actions, size=states)] = True
    problem = Problem(transition, table(), discount, [], int(rng.integers(states)), allowed)
    budgets, typical = [], [rng.choice(np.flatnonzero(row)) for row in allowed]
    for _ in range(rng.integers(1, 3)):
        start = problem.initial_state if rng.random() < 0.6 else int(rng.integers(states))
        free = Budget(table(), 0, float(rng.choice([0.02, 0.1, 0.3, 0.6])), start)
        totals = sample(problem, typical, free, 200)
        budget = np.quantile(totals, 1 - free.risk) + rng.uniform(-0.3, 0.5) * (totals.std() + 0.01)
        budgets.append(Budget(free.cost, budget, free.risk, start))
    return problem.but(constraints=budgets)
