"""A log's steps as arrays: block by block in bounded memory, or all at once."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from guardband.errors import InputError
from guardband.model import Array, Counts, Flags
from guardband.runlog.reader import Log, LogPaths, logged_scenario, open_log
from guardband.runlog.records import Change, Checkpoint, Event, Reset, Step, Told
from guardband.scenario import Scenario

Timed = TypeVar("Timed", Step, Event)

# Small enough to stay in the processor's cache, large enough to hide numpy's overhead.
BLOCK_STEPS = 2048


@dataclass(frozen=True)
class Steps:
    """Each field of `Step`, indexed [step] or [step, signal]. What was not logged is NaN."""

    time_s: Array
    tick: Counts
    y: Array
    applied: Array
    missed: Counts
    age: Array
    mode: NDArray[np.object_]
    sent: Array
    late_s: Array
    compute_s: Array
    latency_s: Array
    u: Array
    estimate: Array
    mean: Array
    psi: Array
    margins: Array
    backoff: Array
    branch: Counts
    saturated: Flags
    fault: Flags
    backoff_noise: Array
    backoff_parameters: Array
    backoff_adaptive: Array
    parameters: Array
    deviations: Array
    signals: Array
    proposed: Array
    # This step came one tick after the one before, with no reset or loss between them.
    follows: Flags

    def __len__(self) -> int:
        return len(self.tick)


@dataclass(frozen=True)
class Block:
    """Steps that one scenario governs, with no reset or checkpoint among them."""

    # What came since the last block: resets, changes and checkpoints, in order.
    before: list[Reset | Change | Told | Checkpoint]
    scenario: Scenario
    records: list[Step]
    events: list[Event]
    # The tick of the step before, unless the plant's history was broken since.
    last_tick: int | None


@dataclass(frozen=True)
class LogArrays:
    scenario: Scenario
    limit_names: list[str]
    parameter_names: list[str]
    steps: Steps
    events: list[Event]
    complete: bool
    problems: list[str]


def load_log(paths: LogPaths, *, alone: bool = False) -> LogArrays:
    """A whole log in memory. `scenario` is the one that the run began with."""
    log = open_log(paths, alone=alone)
    parts, events = [], []
    for block in blocks(log):
        parts.append(as_arrays(block, log.header.limit_names, log.header.parameter_names))
        events += block.events
    steps = Steps(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(Steps)))
    return LogArrays(
        log.scenario,
        log.header.limit_names,
        log.header.parameter_names,
        steps,
        events,
        log.complete,
        log.problems,
    )


def blocks(log: Log) -> Iterator[Block]:
    """At least one block; the last may have no steps."""
    block = Block([], log.scenario, [], [], None)
    for kind, group in itertools.groupby(log.records(), type):
        records: Iterator[Any] = group
        if kind is Step or kind is Event:
            held: list[Any] = block.records if kind is Step else block.events
            for first in records:
                held.append(first)
                held.extend(itertools.islice(records, BLOCK_STEPS - len(held)))
                if len(held) >= BLOCK_STEPS:
                    yield block
                    block = _following(block)
                    held = block.records if kind is Step else block.events
        elif kind in (Reset, Change, Told, Checkpoint):
            for record in records:
                if block.records:
                    yield block
                    block = _following(block)
                block = _after(block, record, log)
    yield block


def _following(block: Block) -> Block:
    last_tick = block.records[-1].tick if block.records else block.last_tick
    return Block([], block.scenario, [], [], last_tick)


def _after(block: Block, record: Reset | Change | Told | Checkpoint, log: Log) -> Block:
    block.before.append(record)
    if isinstance(record, Told):
        return block
    if isinstance(record, Reset):
        return Block(block.before, block.scenario, [], block.events, None)
    scenario = logged_scenario(record.scenario, log.files[0])
    if not same_signals(scenario, log.scenario):
        raise InputError(f"{log.files[0]}: the signals or limits change at {record.time_s:g} s")
    return Block(block.before, scenario, [], block.events, block.last_tick)


def same_signals(one: Scenario, other: Scenario) -> bool:
    """Whether a step has the same columns under both, as it does after any operator's change."""

    def columns(scenario: Scenario) -> object:
        sides = [(each.name, each.min is None, each.max is None) for each in scenario.constraint]
        groups = [(each.name, each.constraints) for each in scenario.joint]
        return vector_names(scenario, [], []), sides, groups

    return columns(one) == columns(other)


def vector_names(
    scenario: Scenario, limit_names: list[str], parameter_names: list[str]
) -> dict[str, list[str]]:
    """For each field of a step that is a list, the names of its items."""
    outputs, inputs, states = scenario.outputs, scenario.model.inputs, scenario.model.states
    return {
        **dict.fromkeys(("y", "age"), outputs),
        **dict.fromkeys(("applied", "sent", "u"), inputs),
        **dict.fromkeys(("estimate", "mean"), states),
        **dict.fromkeys(("margins", "psi", "backoff"), limit_names),
        **dict.fromkeys(("backoff_noise", "backoff_parameters", "backoff_adaptive"), limit_names),
        **dict.fromkeys(("parameters", "deviations"), parameter_names),
        "signals": list(scenario.signal),
        "proposed": inputs * (scenario.control.law == "filter"),
    }


_SCALARS = {
    **dict.fromkeys(("time_s", "late_s", "compute_s", "latency_s"), float),
    **dict.fromkeys(("tick", "missed", "branch"), np.int64),
    **dict.fromkeys(("saturated", "fault"), bool),
    "mode": object,
}


def as_arrays(
    block: Block, limit_names: list[str], parameter_names: list[str] | None = None
) -> Steps:
    """The parameters are left out unless they are named."""
    columns: dict[str, Any] = {name: scalars(block.records, name) for name in _SCALARS}
    for name, items in vector_names(block.scenario, limit_names, parameter_names or []).items():
        columns[name] = vectors(block.records, name, len(items))
    first = -2 if block.last_tick is None else block.last_tick
    return Steps(**columns, follows=np.diff(columns["tick"], prepend=first) == 1)


def scalars(records: Sequence[Step], name: str) -> NDArray[Any]:
    return np.fromiter(map(attrgetter(name), records), _SCALARS[name], len(records))


def vectors(records: Sequence[Step], name: str, width: int) -> Array:
    rows = list(map(attrgetter(name), records))
    absent = rows.count(None)
    if absent == len(rows) or not width:
        return np.full((len(rows), width), np.nan)
    if absent:
        rows = [[None] * width if row is None else row for row in rows]
    if set(map(len, rows)) != {width}:
        raise InputError(
            f"the log is malformed: expected {width} numbers in `{name}` "
            f"of each step from {records[0].time_s:g} s"
        )
    flat = np.fromiter(itertools.chain.from_iterable(rows), float, len(rows) * width)
    return flat.reshape(len(rows), width)


def window(block: Block, start_s: float, end_s: float) -> Block:
    """The block's steps and events between two times."""

    def within(records: list[Timed]) -> list[Timed]:
        if not records or start_s <= records[0].time_s <= records[-1].time_s <= end_s:
            return records
        return [record for record in records if start_s <= record.time_s <= end_s]

    return replace(block, records=within(block.records), events=within(block.events))
