"""The closed loop itself: one batch of runs, wherever it is asked for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, cast
from uuid import uuid4

import numpy as np
from msgspec.structs import replace

from guardband.build import build_controller
from guardband.controller import Batch
from guardband.design.steady import reference
from guardband.errors import InputError
from guardband.interface import AnyController
from guardband.model import Array, Flags
from guardband.model.problem import Limits
from guardband.scenario import Scenario, scenario_from_dict, scenario_to_dict
from guardband.scenario.arrays import setpoint_arrays
from guardband.scenario.compile import compile_model, compile_task
from guardband.scenario.limits import scenario_limits
from guardband.scenario.schema import Control
from guardband.verify.events import RunEvents
from guardband.verify.missions import Recipes, Scores
from guardband.verify.options import VerifyOptions
from guardband.verify.own_plant import OwnPlants
from guardband.verify.proposals import Proposals
from guardband.verify.settling import Extremes, Watched
from guardband.verify.tally import Runs, Sample, Tally, Tracer, ViolationCounter
from guardband_sim import Plant, build_plant

# This many batches are also kept run by run.
_SAMPLED = 6


@dataclass(frozen=True, eq=False)
class Experiment:
    """All that a worker needs, as plain data. Copies are equal, so a worker prepares once."""

    scenario: Scenario
    gains: dict[str, Any]
    options: VerifyOptions
    mission: dict[int, Scenario]  # what the scenario becomes at each tick
    watched: Watched
    judged: Flags  # [step]
    identity: int = field(default_factory=lambda: uuid4().int)

    @property
    def steps(self) -> int:
        return len(self.judged)

    def __hash__(self) -> int:
        return self.identity

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Experiment) and self.identity == other.identity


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


def build_truth(scenario: Scenario, options: VerifyOptions, runs: Runs) -> Plant | OwnPlants:
    seed = options.seed, runs.number
    if options.plant:
        return OwnPlants(scenario, options.plant, runs.count, seed)
    return build_plant(scenario, runs.count, seed)


def proposals_for(experiment: Experiment, runs: Runs) -> Proposals | None:
    scenario, seed = experiment.scenario, (experiment.options.seed, runs.number)
    filtered = scenario.control.law == "filter"
    return Proposals(scenario, runs.count, experiment.steps, seed) if filtered else None


def run_batch(experiment: Experiment, runs: Runs, stop: Callable[[], bool]) -> Tally | None:
    """None if `stop` ends it early. The first batch also runs plain LQR, under the same noise."""
    loop, first = _prepare(experiment), runs.number == 0
    tally = _simulate(experiment, loop, runs, stop, first and experiment.options.trace)
    if tally and first and loop.cost:
        plain = build_controller(replace(experiment.scenario, control=Control(law="lqr")))
        baseline = _simulate(experiment, Loop(plain, loop.limits, loop.cost, None), runs, stop)
        tally.paired_costs = (tally.cost, baseline.cost) if baseline else None
    return tally


@lru_cache(maxsize=1)
def _prepare(experiment: Experiment) -> Loop:
    scenario, gains = experiment.scenario, experiment.gains
    controller, events = build_controller(scenario, gains), run_events(scenario, gains)
    return Loop(controller, scenario_limits(scenario), _stage_cost(experiment), events)


def _stage_cost(experiment: Experiment) -> StageCost | None:
    """None unless plain LQR has the same task, since the cost is given beside LQR's."""
    scenario = experiment.scenario
    if scenario.cost is None or experiment.mission or scenario.control.law in ("policy", "filter"):
        return None
    try:
        scenario_from_dict(scenario_to_dict(replace(scenario, control=Control(law="lqr"))))
    except InputError:
        return None
    task = compile_task(scenario)
    Q, R = task.cost.Q, task.cost.R
    if not build_truth(scenario, experiment.options, Runs(0, 1)).wiring.determines(Q):
        return None
    rest = reference(compile_model(scenario), task)[:, None]
    return StageCost(Q, R, rest[: len(Q)], rest[len(Q) :])


@np.errstate(all="ignore")  # a run that diverges is counted, not warned of
def _simulate(
    experiment: Experiment, loop: Loop, runs: Runs, stop: Callable[[], bool], trace: bool = False
) -> Tally | None:
    steps, count = experiment.steps, runs.count
    plant = build_truth(experiment.scenario, experiment.options, runs)
    controller = loop.controller.batch(count)
    sampled = runs.number < _SAMPLED
    violations = ViolationCounter(loop.limits, runs, experiment.judged, by_run=sampled)
    watcher = loop.events.watch(count) if loop.events else None
    tracer = Tracer(loop.limits, count, steps) if trace else None
    cost, infeasible, x = np.zeros(2), 0, plant.state.T
    extremes = Extremes(experiment.watched, x, steps)
    recipes, scores = Recipes(experiment.scenario, controller), Scores(experiment.scenario)
    proposals, signals = proposals_for(experiment, runs), recipes.over(plant.signals)
    u = np.tile(experiment.scenario.safe_input, (count, 1))
    for step in range(steps):
        if tracer:
            tracer.record(step, x.T, u, signals)
        if stop():
            return None
        if changed := experiment.mission.get(step):
            cast(Batch, controller).update(changed)
            scores.aim = setpoint_arrays(changed)
        y = plant.measure()
        u = cast(Batch, controller).step(y, proposals.next()) if proposals else controller.step(y)
        infeasible += int(np.count_nonzero(controller.infeasible))
        if loop.cost:
            cost[int(step >= steps // 2)] += loop.cost.total(x, u.T)
        else:
            scores.add(x.T, u, signals)
        if watcher:
            watcher.observe(step, x.T, u)
        plant.step(u)
        x, signals = plant.state.T, recipes.over(plant.signals)
        # A stated number of runs gets the exact bounds, which need plain counts.
        noise = None if experiment.options.runs else plant.last_noise()
        violations.count(step, x.T, u, signals, noise)
        extremes.record(step, x)
    extremes.unfinished = recipes.unfinished()
    events = watcher.happened().sum(axis=0) if watcher else np.zeros(0, np.int64)
    tally = Tally(count, *violations.totals(), events, cost, infeasible, extremes.ranges())
    tally.worst, tally.squares, tally.bill = violations.worst(), scores.squares, scores.bill
    if sampled:
        unsettled = np.asarray(extremes.unsettled().any(axis=0))
        tally.samples = [Sample(runs, plant.drawn, violations.outside, unsettled)]
    tally.trace = tracer.trace() if tracer else None
    return tally


def _quadratic(weight: Array, values: Array, centre: Array) -> float:
    distance = values - centre if centre.any() else values
    return float(np.vdot(np.dot(weight, distance), distance))
