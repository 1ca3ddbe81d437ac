"""The closed loop itself: one batch of runs, wherever it is asked for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from uuid import uuid4

import numpy as np
from msgspec.structs import replace

from guardband.build import build_controller
from guardband.design.steady import reference
from guardband.interface import AnyController
from guardband.model import Array
from guardband.model.problem import Limits
from guardband.scenario import Scenario
from guardband.scenario.compile import compile_model, compile_task
from guardband.scenario.limits import scenario_limits
from guardband.scenario.schema import Control
from guardband.verify.events import RunEvents
from guardband.verify.settling import Extremes, Watched
from guardband.verify.tally import Tally, Tracer, ViolationCounter
from guardband_sim import build_plant


@dataclass(frozen=True)
class Experiment:
    """All that a worker needs, as plain data. Copies are equal, so a worker prepares once."""

    scenario: Scenario = field(compare=False)
    gains: dict[str, Any] = field(compare=False)
    watched: Watched = field(compare=False)
    steps: int = field(compare=False)
    seed: int = field(compare=False)
    trace: bool = field(compare=False)
    identity: str = field(default_factory=lambda: uuid4().hex)


@dataclass(frozen=True)
class Runs:
    """A batch. Its number and the seed fix its noise, whoever runs it."""

    number: int
    count: int


@dataclass(frozen=True)
class StageCost:
    Q: Array
    R: Array
    x_ref: Array
    u_ref: Array

    def total(self, x: Array, u: Array) -> float:
        """Summed over the runs of x [state, run] and u [input, run]."""
        return _quadratic(self.Q, x, self.x_ref) + _quadratic(self.R, u, self.u_ref)


@dataclass(frozen=True)
class Loop:
    """An experiment made ready to run."""

    controller: AnyController
    limits: Limits
    cost: StageCost | None
    events: RunEvents | None


def run_events(scenario: Scenario, gains: dict[str, Any]) -> RunEvents | None:
    if scenario.control.law != "policy":
        return None
    from guardband.verify.budget import run_events as broken_budgets

    return broken_budgets(scenario, gains)


def run_batch(experiment: Experiment, runs: Runs, stop: Callable[[], bool]) -> Tally | None:
    """None if `stop` ends it early. The first batch also runs plain LQR, under the same noise."""
    loop, first = _prepare(experiment), runs.number == 0
    tally = _simulate(experiment, loop, runs, stop, first and experiment.trace)
    if tally and first and loop.cost:
        plain = build_controller(replace(experiment.scenario, control=Control(law="lqr")))
        baseline = _simulate(experiment, Loop(plain, loop.limits, loop.cost, None), runs, stop)
        tally.paired_costs = (tally.cost, baseline.cost) if baseline else None
    return tally


@lru_cache(maxsize=1)
def _prepare(experiment: Experiment) -> Loop:
    scenario, gains = experiment.scenario, experiment.gains
    controller, events = build_controller(scenario, gains), run_events(scenario, gains)
    return Loop(controller, scenario_limits(scenario), _stage_cost(scenario), events)


def _stage_cost(scenario: Scenario) -> StageCost | None:
    if scenario.cost is None or scenario.control.law == "policy":
        return None
    task = compile_task(scenario)
    Q, R = task.cost.Q, task.cost.R
    if not build_plant(scenario).wiring.determines(Q):
        return None
    rest = reference(compile_model(scenario), task)[:, None]
    return StageCost(Q, R, rest[: len(Q)], rest[len(Q) :])


@np.errstate(all="ignore")  # a run that diverges is counted, not warned of
def _simulate(
    experiment: Experiment, loop: Loop, runs: Runs, stop: Callable[[], bool], trace: bool = False
) -> Tally | None:
    steps, count = experiment.steps, runs.count
    plant = build_plant(experiment.scenario, count, (experiment.seed, runs.number))
    controller = loop.controller.batch(count)
    violations = ViolationCounter(loop.limits, count, steps)
    watcher = loop.events.watch(count) if loop.events else None
    tracer = Tracer(loop.limits, count, steps) if trace else None
    cost, infeasible, x = np.zeros(2), 0, plant.state.T
    extremes = Extremes(experiment.watched, x, steps)
    for step in range(steps):
        if stop():
            return None
        u = controller.step(plant.measure())
        infeasible += int(np.count_nonzero(controller.infeasible))
        if loop.cost:
            cost[int(step >= steps // 2)] += loop.cost.total(x, u.T)
        if watcher:
            watcher.observe(step, x.T, u)
        if tracer:
            tracer.record(step, x)
        plant.step(u)
        x = plant.state.T
        violations.count(step, x)
        extremes.record(step, x)
    events = watcher.happened().sum(axis=0) if watcher else np.zeros(0, np.int64)
    tally = Tally(count, *violations.totals(), events, cost, infeasible, extremes.ranges())
    tally.trace = tracer.trace() if tracer else None
    return tally


def _quadratic(weight: Array, values: Array, centre: Array) -> float:
    distance = values - centre if centre.any() else values
    return float(np.vdot(np.dot(weight, distance), distance))
