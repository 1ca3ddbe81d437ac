"""Inputs and outputs over time, from a CSV file or a log."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from guardband.errors import InputError
from guardband.model import Array
from guardband.runlog.arrays import load_log
from guardband.runlog.reader import is_log
from guardband.scenario import Scenario
from guardband.scenario.names import disturbances as acting_signals
from guardband.scenario.names import parse_scenario
from guardband.scenario.table import unknown
from guardband.tables import DataTable, read_table
from guardband.tables.column import Column, shown
from guardband.tables.entities import entity_column, entity_rows, value_column
from guardband.tables.names import matching
from guardband.tables.numbers import parse_numbers, shared_mark

MAX_INPUTS = 10
MAX_OUTPUTS = 20
MAX_MAGNITUDE = 1e15


@dataclass(frozen=True)
class Columns:
    """Which signals to take, and how to read a file that leaves it in doubt."""

    time: str | None = None
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    time_unit: str | None = None
    dates: str | None = None
    decimal: str | None = None
    period_s: float | None = None
    value: str | None = None
    states: Mapping[str, float] = field(default_factory=dict)
    disturbances: Sequence[str] = ()


@dataclass(frozen=True)
class Recording:
    """`u[row, drive]` holds from that row's time on. NaN in `u` or `y` is a missing value.

    `before` is the input in force until the first row, and `rig` the scenario that ran the
    plant, where these are known. With `by_change`, the rows are events and keep no beat.
    """

    source: str
    inputs: list[str]
    outputs: list[str]
    time_s: Array
    u: Array
    y: Array
    before: Array | None = None
    rig: Scenario | None = None
    notes: tuple[str, ...] = ()
    by_change: bool = False
    disturbances: list[str] = field(default_factory=list)

    @property
    def drives(self) -> list[str]:
        """All that acts on the plant: the inputs, and then the disturbances."""
        return self.inputs + self.disturbances

    def between(self, start_s: float, end_s: float) -> "Recording":
        """The rows within these times, counted from the first row."""
        elapsed = self.time_s - self.time_s[0]
        kept = np.flatnonzero((elapsed >= start_s) & (elapsed <= end_s))
        if not len(kept):
            raise InputError(
                f"--from and --to leave no rows; the recording lasts {elapsed[-1]:g} s"
            )
        before = self.u[kept[0] - 1] if kept[0] else self.before
        return replace(
            self, time_s=self.time_s[kept], u=self.u[kept], y=self.y[kept], before=before
        )


def position(flag: str, kind: str, name: str, names: Sequence[str]) -> int:
    """Where a name that the user typed stands among these."""
    found = matching(name, names)
    if len(found) != 1:
        raise unknown(flag, kind, name, names)
    return found[0]


def read_recording(path: Path, columns: Columns) -> Recording:
    recording = (
        _from_log(path, columns) if path.is_dir() or is_log(path) else _from_csv(path, columns)
    )
    for kind, names, values, most in (
        ("input", recording.drives, recording.u, MAX_INPUTS),
        ("output", recording.outputs, recording.y, MAX_OUTPUTS),
    ):
        if len(names) > most:
            raise InputError(f"--{kind}: expected at most {most}, got {len(names)}")
        for name, column in zip(names, values.T, strict=True):
            if np.isnan(column).all():
                raise InputError(f'{path}: the {kind} "{name}" has no values')
            if np.nanmax(abs(column)) > MAX_MAGNITUDE:
                raise InputError(
                    f'{path}: the {kind} "{name}" reaches {np.nanmax(abs(column)):g}; expected '
                    f"at most {MAX_MAGNITUDE:g}, and an empty cell for a failed reading"
                )
    return recording


def _from_csv(path: Path, columns: Columns) -> Recording:
    time, period_s = columns.time, columns.period_s
    if not (columns.inputs and columns.outputs) or (time is None) == (period_s is None):
        raise InputError(
            f"{path}: a CSV file needs --input, --output and either --time or --period; its "
            "columns are " + ", ".join(ascii(name) for name in read_table(path).names[:50])
        )
    if period_s is not None and not 0 < period_s < math.inf:
        raise InputError(f"--period: expected seconds above 0, got {period_s:g}")
    groups = columns.inputs, columns.disturbances, columns.outputs
    clock, names = [] if time is None else [time], [name for group in groups for name in group]
    table = read_table(path, clock, maybe=names, decimal=columns.decimal)
    entities = entity_column(table, names)
    if entities:
        time_s, values = _by_entity(table, entities, names, columns)
    else:
        _refuse_repeats([*clock, *names], [id(table.column(name)) for name in [*clock, *names]])
        values = np.column_stack(
            [table.numbers(n, gaps=True, states=columns.states) for n in names]
        )
        if time is None:
            time_s = np.arange(len(table)) * np.float64(period_s)
        else:
            time_s = table.seconds(time, unit=columns.time_unit, dates=columns.dates)
            order = _time_order(table, time, time_s)
            time_s, values = time_s[order], values[order]
    notes = []
    if time is not None and not columns.time_unit and (unit := table.assumed_unit(time)):
        notes.append(
            f"The column {shown(time)} states no unit, so it was taken to be in {unit}. "
            "If it is not, pass --time-unit ms, s, min or h."
        )
    inputs, disturbances, outputs = ([name.strip() for name in group] for group in groups)
    u, y = np.hsplit(values, [-len(outputs)])
    plain = Recording(str(path), inputs, outputs, time_s, u, y, notes=tuple(notes))
    return replace(plain, by_change=bool(entities), disturbances=disturbances)


def _by_entity(
    table: DataTable, entities: Column, names: list[str], columns: Columns
) -> tuple[Array, Array]:
    """Each time at which a signal changes, from when all inputs are known, and [row, signal]."""
    if columns.time is None:
        raise InputError(f"{table.source}: a file with a row for each change needs --time")
    _refuse_repeats(names, [name.strip() for name in names])
    value = columns.value
    cells = table.column(value) if value else value_column(table, entities, columns.time)
    rows = [entity_rows(entities, name) for name in names]
    mark = shared_mark([cells.at(own) for own in rows])
    stamps = table.seconds(columns.time, unit=columns.time_unit, dates=columns.dates)
    time_s, drives = np.unique(stamps[np.concatenate(rows)]), len(names) - len(columns.outputs)
    time_s = time_s[time_s >= max(stamps[own].min() for own in rows[:drives])]
    values = np.empty((len(time_s), len(names)))
    for index, own in enumerate(rows):
        own = own[np.argsort(stamps[own], kind="stable")]
        latest = np.searchsorted(stamps[own], time_s, "right") - 1
        numbers = parse_numbers(cells.at(own), table.decimal, mark, True, columns.states)
        holds = index < drives
        values[:, index] = np.where(
            holds | (stamps[own][latest] == time_s), numbers[latest], np.nan
        )
    return time_s, values


def _refuse_repeats(names: Sequence[str], meanings: Sequence[object]) -> None:
    for index, name in enumerate(names):
        if meanings[index] in meanings[:index]:
            flags = "--time, --input, --disturbance and --output"
            raise InputError(f"{name!r} is given twice among {flags}")


def _time_order(table: DataTable, name: str, time_s: Array) -> slice:
    steps = np.diff(time_s)
    if (steps <= 0).all():
        return slice(None, None, -1)
    if (steps < 0).any():
        row = int((steps < 0).argmax()) + 1
        raise table.error(
            row,
            name,
            f"time goes back by {-steps[row - 1]:g} s; sort the rows, or keep one run to a file",
        )
    return slice(None)


def _from_log(path: Path, columns: Columns) -> Recording:
    log = load_log(path)
    rig, steps = log.scenario, log.steps
    if len(steps) < 2:
        raise InputError(f"{path}: the log holds {len(steps)} steps, too few to fit")
    # After a restart of the plant side its ticks count afresh, and only the log's clock is left.
    by_clock = np.maximum(np.diff(steps.time_s) * rig.rate_hz, 2).round()
    counted = steps.follows[1:] | (steps.missed[1:] > 0)
    ticks = np.r_[0, np.cumsum(np.where(counted, np.diff(steps.tick), by_clock))]
    # A step reports the input that was in force up to it.
    applied = np.r_[steps.applied[1:], steps.applied[-1:]]
    logged = dict(zip(rig.signal, steps.signals.T, strict=True))
    logged |= zip(rig.outputs, _when_taken(steps.y, steps.age).T, strict=True)
    logged |= zip(rig.model.inputs, applied.T, strict=True)
    acting = {*rig.outputs, *acting_signals(rig, parse_scenario(rig))}
    moving = [n for n in rig.signal if n in acting and len(np.unique(logged[n])) > 1]
    disturbances = _chosen("disturbance", columns.disturbances, list(logged)) or moving
    inputs, outputs = (
        _chosen(kind, wanted, names) or [name for name in names if name not in disturbances]
        for kind, wanted, names in (
            ("input", columns.inputs, rig.model.inputs),
            ("output", columns.outputs, rig.sensed),
        )
    )
    _refuse_repeats(*[[*inputs, *disturbances, *outputs]] * 2)
    if not (inputs and outputs):
        raise InputError("--disturbance: expected an input and an output to be left")
    u, y = (np.column_stack([logged[n] for n in g]) for g in (inputs + disturbances, outputs))
    earlier = dict(zip(rig.model.inputs, steps.applied[0], strict=True))
    before = np.array([earlier.get(name, logged[name][0]) for name in inputs + disturbances])
    return Recording(
        str(path),
        inputs,
        outputs,
        ticks * rig.period_s,
        u,
        y,
        before if np.isfinite(before).all() else None,
        rig,
        tuple(log.problems),
        disturbances=disturbances,
    )


def _chosen(kind: str, wanted: Sequence[str], names: list[str]) -> list[str]:
    return [names[position(f"--{kind}", kind, name, names)] for name in wanted]


def _when_taken(y: Array, age: Array) -> Array:
    """The controller allows for a late reading itself, so lateness must not become dead time."""
    rows, outputs = np.nonzero(np.isfinite(y))
    taken = rows - np.nan_to_num(age[rows, outputs]).round().astype(int)
    moved = np.full_like(y, np.nan)
    moved[taken[taken >= 0], outputs[taken >= 0]] = y[rows, outputs][taken >= 0]
    return moved
