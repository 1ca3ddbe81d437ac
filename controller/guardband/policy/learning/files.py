"""The files of `guardband learn`: problems and data in, policies out."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from guardband.errors import InputError
from guardband.model import Array
from guardband.policy.file import (
    FORMAT,
    FORMAT_VERSION,
    Account,
    Policy,
    Signals,
    steps_until,
)
from guardband.policy.problem import Budget, Indices, Problem
from guardband.policy.room import step_samples
from guardband.policy.solution import Solution
from guardband.runlog.disk import write_whole
from guardband.scenario.files import parse_toml, read_json, read_text, scenario_from_dict
from guardband.scenario.table import Table, convert, unknown
from guardband.scenario.thermostat import Recording, Thermostat

MAX_PROBLEM_BYTES = 250_000_000
# A plain policy's window ends when costs count for this share of themselves.
WINDOW_SHARE = 1e-6
_COLUMNS = ("state", "action", "next_state")


class _Constraint(Table, frozen=True):
    cost: Any
    budget: float
    risk: float
    start_state: int | None = None
    name: str = ""


class _ProblemFile(Table, frozen=True):
    reward: Any
    discount: float
    constraints: list[_Constraint]
    transition: Any = None
    initial_state: int = 0
    allowed_actions: Any = None
    name: str = ""
    description: str = ""
    state_names: list[str] | None = None
    action_names: list[str] | None = None
    signals: Signals | None = None


@dataclass(frozen=True, eq=False)
class Described:
    """A problem, with what ties it to data and to a plant."""

    problem: Problem
    signals: Signals
    state_names: list[str]
    action_names: list[str]


@dataclass(frozen=True, eq=False)
class Learned:
    """`policy` is there if it was certified, and `costs` may hold simulated totals to plot."""

    name: str
    solution: Solution
    problem: Problem | None = None
    policy: Policy | None = None
    costs: list[Array] = field(default_factory=list)


def read_problem(path: Path) -> Described:
    data = read_json(path, MAX_PROBLEM_BYTES)
    try:
        return _described(data, path.stem)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _described(data: Any, stem: str) -> Described:
    if isinstance(data, dict) and data.get("format") == FORMAT:
        raise InputError("expected a problem, got a policy")
    # The kernel may be millions of numbers, which numpy checks far sooner.
    transition = data.pop("transition", None) if isinstance(data, dict) else None
    file = convert(data, _ProblemFile)
    problem = Problem(
        transition,
        file.reward,
        file.discount,
        [Budget(**msgspec.structs.asdict(each)) for each in file.constraints],
        file.initial_state,
        file.allowed_actions,
        file.name or stem,
    )
    signals = file.signals or Signals.plain(problem.states, problem.actions)
    signals.check(problem.states, problem.actions)
    states = _names("state_names", file.state_names, problem.states)
    actions = _names("action_names", file.action_names, problem.actions)
    return Described(problem, signals, states, actions)


def _names(key: str, given: list[str] | None, count: int) -> list[str]:
    if given is not None and not len(given) == len(set(given)) == count:
        raise InputError(f"{key}: expected {count} different names")
    return given or [str(number) for number in range(count)]


def read_thermostat(path: Path) -> tuple[Thermostat, str, Path | None]:
    """The table, the scenario's name, and the policy file that the scenario runs, if any."""
    text = read_text(path)
    try:
        data = {"name": path.stem} | parse_toml(text)
        if "thermostat" not in data:
            raise InputError(
                "expected a [thermostat] table (see `guardband init thermostat`), "
                "or an MDP in a .json file"
            )
        if data.keys() == {"name", "thermostat"}:
            return convert(data["thermostat"], Thermostat, "thermostat"), str(data["name"]), None
        scenario = scenario_from_dict(data)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    assert scenario.thermostat is not None
    policy = scenario.control.policy
    return scenario.thermostat, scenario.name, path.parent / policy if policy else None


def read_signals(path: Path, names: Recording) -> tuple[Array, Array, Array]:
    """Times, readings and commands, from a log or a CSV file."""
    from guardband.identify.recording import Columns, read_recording
    from guardband.runlog.reader import is_log

    usual = (None,) * 3 if path.is_dir() or is_log(path) else ("time", "temperature", "power")
    given = names.time, names.temperature, names.command
    time, reading, command = (name or default for name, default in zip(given, usual, strict=True))
    inputs, outputs = ([name] if name else [] for name in (command, reading))
    recording = read_recording(path, Columns(time, inputs, outputs, names.time_unit, names.dates))
    if len(recording.inputs) != 1 or len(recording.outputs) != 1:
        raise InputError(
            f"{path}: expected one input and one output; name them in [thermostat.data]"
        )
    return recording.time_s, recording.y[:, 0], recording.u[:, 0]


def read_counts(path: Path, described: Described) -> Array:
    """How often each transition occurs, in a CSV file of transitions or in a log."""
    from guardband.runlog.reader import is_log

    problem = described.problem
    counts = np.zeros((problem.states, problem.actions, problem.states))
    read = _logged_transitions if path.is_dir() or is_log(path) else _listed_transitions
    transitions, times = read(path, described)
    np.add.at(counts, tuple(transitions), times)
    return counts


def _listed_transitions(path: Path, described: Described) -> tuple[list[Indices], Array]:
    from guardband.tables import read_table

    table = read_table(path, list(_COLUMNS))

    def places(column: str, names: list[str]) -> Indices:
        if names != [str(number) for number in range(len(names))]:
            known = {name: place for place, name in enumerate(names)}
            cells = table.text(column)
            found = np.array([known.get(cell, -1) for cell in cells])
            if found[row := int(found.argmin())] < 0:
                raise table.error(row, column, str(unknown("", "name", cells[row], names))[2:])
            return found
        return whole(column, len(names) - 1).astype(np.intp)

    def whole(column: str, most: float) -> Array:
        values = table.numbers(column)
        wrong = np.flatnonzero((values < 0) | (values > most) | (values % 1 > 0))
        if wrong.size:
            problem = f"expected a whole number from 0 to {most:g}, got {values[wrong[0]]:g}"
            raise table.error(int(wrong[0]), column, problem)
        return values

    kinds = described.state_names, described.action_names, described.state_names
    transitions = [places(*column) for column in zip(_COLUMNS, kinds, strict=True)]
    return transitions, whole("count", 1e15) if table.has("count") else np.ones(len(table))


def _logged_transitions(path: Path, described: Described) -> tuple[list[Indices], Array]:
    """The steps of a log through which one of the problem's commands was held."""
    signals = described.signals
    time_s, readings, commands = read_signals(path, Recording())
    step_s = signals.step_s or float(np.median(np.diff(time_s)))
    samples, span_s = step_samples(time_s, readings, commands, step_s)
    if abs(span_s - step_s) > 0.01 * step_s:
        raise InputError(f"{path}: signals.step_s is not a multiple of the time between readings")
    before, first, mean, after = samples.T
    actions, levels = signals.actions_of(first), np.array(signals.commands)
    near = 0.05 * np.diff(np.sort(levels)).min(initial=np.ptp(levels) or 1)
    held = (abs(first - levels[actions]) <= near) & (abs(mean - levels[actions]) <= near)
    return [signals.states_of(before), actions, signals.states_of(after)], held.astype(float)


def to_policy(problem: Problem, solution: Solution, signals: Signals | None = None) -> Policy:
    if solution.status not in ("optimal", "feasible"):
        raise InputError(f"there is no certified policy to keep: the status is {solution.status}")
    assert solution.policy is not None
    assert solution.probabilities is not None
    assert solution.value is not None
    accounts = [
        Account(c.name, c.budget, c.risk, c.start_state, c.cost.tolist(), p.lower, p.upper)
        for c, p in zip(problem.constraints, solution.probabilities, strict=True)
    ]
    return Policy(
        format=FORMAT,
        version=FORMAT_VERSION,
        name=problem.name,
        discount=problem.discount,
        window_steps=steps_until(WINDOW_SHARE, problem.discount),
        policy=solution.policy.tolist(),
        signals=signals or Signals.plain(problem.states, problem.actions),
        constraints=accounts,
        status=solution.status,
        value=solution.value,
        upper_bound=solution.upper_bound,
        budget_table=solution.budget_table,
    )


def check_destination(path: Path) -> None:
    """A policy may replace an earlier policy, and nothing else."""
    try:
        if not path.parent.is_dir():
            raise InputError(f"{path}: the folder {path.parent} does not exist")
        if not path.exists() or (path.is_file() and not path.stat().st_size):
            return
        if not path.is_file():
            raise InputError(f"{path}: expected the name of a file")
        with path.open("rb") as file:
            if f'"{FORMAT}"'.encode() not in file.read(100):
                raise InputError(f"{path}: exists and is not a policy; choose another name")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def write_policy(path: str | Path, policy: Policy) -> None:
    """The file is replaced in one step, so a daemon that starts meanwhile reads a whole one."""
    path = Path(path).resolve()
    check_destination(path)
    keys = msgspec.to_builtins(policy).items()
    lines = [b' "%s": %s' % (key.encode(), msgspec.json.encode(value)) for key, value in keys]
    try:
        write_whole(path, b"{\n" + b",\n".join(lines) + b"\n}\n")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
