"""`guardband learn` from file to answer."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from guardband.errors import InputError
from guardband.model import Array
from guardband.policy.file import Policy, steps_until
from guardband.policy.learning.files import (
    Described,
    Learned,
    read_counts,
    read_problem,
    read_thermostat,
    to_policy,
)
from guardband.policy.learning.learn import learn, learn_from_data
from guardband.policy.problem import Problem
from guardband.policy.runner import Runner
from guardband.scenario.thermostat import Thermostat

# Entries of the kernel to look at in all, while simulating costs to plot.
PLOT_WORK = 1e8
PLOT_RUNS = 20_000


@dataclass(frozen=True, eq=False)
class Job:
    """`policy_file` is where a scenario expects its policy."""

    source: Described | Thermostat
    name: str
    data: Path | None
    policy_file: Path | None = None

    def run(self, **options: Any) -> Learned:
        if isinstance(self.source, Thermostat):
            from guardband.policy.learning.thermostat import learn_thermostat

            return learn_thermostat(self.source, self.name, self.data, **options)
        source, problem = self.source, self.source.problem
        if self.data is None:
            solution = learn(problem, **options)
        else:
            counts = read_counts(self.data, source)
            solution = learn_from_data(problem, counts, **options)
            problem = problem.estimated(counts)
            for need in solution.details.get("needs_data", []):
                need["state_name"] = source.state_names[need["state"]]
                need["action_name"] = source.action_names[need["action"]]
        certified = solution.status in ("optimal", "feasible")
        policy = to_policy(problem, solution, source.signals) if certified else None
        return Learned(self.name, solution, problem, policy)


def read_job(path: Path, data: Path | None) -> Job:
    if path.suffix.lower() != ".toml":
        described = read_problem(path)
        return Job(described, described.problem.name, data)
    spec, name, policy_file = read_thermostat(path)
    if spec.room and spec.data.file:
        raise InputError(f"{path}: expected thermostat.room or thermostat.data.file, not both")
    stated = path.parent / spec.data.file if spec.data.file else None
    return Job(spec, name, data or stated, policy_file)


def simulated_costs(problem: Problem, policy: Policy) -> list[Array]:
    """For each constraint, the totals of some runs from its start state."""
    steps = steps_until(1e-4, problem.discount)
    runs = int(min(PLOT_RUNS, PLOT_WORK / steps / (problem.states + 20)))
    if runs < 50:
        return []
    rng, ladder = np.random.default_rng(0), problem.transition.cumsum(axis=2)[..., :-1]
    # A state's lower edge is a reading that falls in it.
    readings, totals = np.array([-np.inf, *policy.signals.edges]), []
    for index, constraint in enumerate(problem.constraints):
        runner, states = Runner(policy, runs), np.full(runs, constraint.start_state)
        for step in range(steps):
            actions = policy.signals.actions_of(runner.step(step, readings[states]))
            states = (rng.random((runs, 1)) >= ladder[states, actions]).sum(axis=1)
        totals.append(runner.ledger.spent[index])
    return totals
