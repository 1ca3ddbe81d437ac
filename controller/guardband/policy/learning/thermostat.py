"""From a thermostat's table to a policy that holds its risk on the room itself."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from guardband.confidence import binomial_rate
from guardband.errors import InputError
from guardband.model import Array
from guardband.policy.file import Policy
from guardband.policy.learning.files import Learned, read_signals, to_policy
from guardband.policy.learning.learn import NOT_ENOUGH_DATA, STOPPED, Options, session
from guardband.policy.room import (
    SAMPLES_A_STEP,
    Rooms,
    TooLittleData,
    fit_rooms,
    physical_room,
    step_samples,
)
from guardband.policy.solution import Solution
from guardband.policy.thermostat import Model, build_model, check_thermostat, try_on_rooms
from guardband.scenario.thermostat import Thermostat

RUNS = 100_000
ROOM_DRAWS = 99
# The share of likely rooms in which the risk must hold.
CONFIDENCE = 0.98
# The bins are coarser than this, so a finer search would polish their error.
GAP = 1e-3


@dataclass(eq=False)
class _Job:
    spec: Thermostat
    rooms: Rooms
    model: Model
    seed: int
    # The discomfort of the policy last checked, indexed [window, room, run].
    discomfort: Array = field(init=False)

    def policy(self, solution: Solution) -> Policy:
        model = self.model
        policy = to_policy(model.problem, solution, model.signals)
        return msgspec.structs.replace(
            policy,
            window_steps=model.window_steps,
            constraints=[msgspec.structs.replace(policy.constraints[0], band=model.band)],
            thermostat=msgspec.json.decode(msgspec.json.encode(self.spec)),
        )

    def risk(self, solution: Solution) -> Array:
        """The risk in the worse window: with confidence for one room, or in most likely rooms."""
        policy = self.policy(solution)
        self.discomfort = try_on_rooms(policy, self.rooms, self.model.start, RUNS, self.seed)
        broken = self.discomfort > self.spec.budget
        if len(self.rooms) > 1:
            return np.array([np.quantile(broken.mean(axis=2), CONFIDENCE, axis=1).max()])
        return np.array([binomial_rate(broken.sum(axis=(1, 2)).max(), RUNS, 0.98).upper])


def rooms_from_recording(spec: Thermostat, path: Path, seed: int) -> Rooms:
    time_s, readings, commands = read_signals(path, spec.data)
    samples, span_s = step_samples(time_s, readings, commands, spec.step_s / SAMPLES_A_STEP)
    return fit_rooms(samples, span_s, spec.step_s, ROOM_DRAWS, seed)


def learn_thermostat(
    spec: Thermostat, name: str = "thermostat", data: Path | None = None, **options: Any
) -> Learned:
    """With `data`, a CSV file or a log, the room is fitted to it. The keywords are `Options`."""
    chosen = Options(**options)
    check_thermostat(spec)
    if chosen.method == "paper":
        raise InputError("the paper's method cannot enumerate a thermostat's policies")
    try:
        rooms = rooms_from_recording(spec, data, chosen.seed) if data else physical_room(spec)
    except TooLittleData as error:
        return Learned(name, Solution("undecided", message=f"{NOT_ENOUGH_DATA}: {error}"))
    if chosen.trust_estimate:
        rooms = rooms.best_only()
    job = _Job(spec, rooms, build_model(spec, rooms, name), chosen.seed)
    with session(replace(chosen, gap=chosen.gap or GAP)) as current:
        descent = current.descend(job.model.problem, job.risk, careful=True)
    solution, problem = descent.passed or descent.tried[0], job.model.problem
    if descent.passed:
        solution = replace(solution, details=solution.details | _summary(job))
        costs = [job.discomfort[-1].ravel()]
        return Learned(name, solution, problem, job.policy(solution), costs)
    if solution.status != "infeasible":
        solution = Solution("undecided", message=STOPPED if current.cut_short else _why_not(rooms))
    return Learned(name, solution, problem)


def _why_not(rooms: Rooms) -> str:
    if len(rooms) > 1:
        return (
            f"{NOT_ENOUGH_DATA}: no policy holds the risk in every room that fits the recording; "
            "record for longer, or raise the budget"
        )
    return (
        "no policy found holds the risk on the room itself in every window; "
        "raise the budget, the risk or thermostat.bins, or add levels"
    )


def _summary(job: _Job) -> dict[str, Any]:
    rooms = job.rooms
    fitted = {key: float(values[0]) for key, values in vars(rooms).items()}
    shares = (job.discomfort > job.spec.budget).mean(axis=(1, 2))
    return {"room": fitted, "window_risks": shares.tolist()}
