"""Recompute a log's decisions from the log alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from guardband.build import build_controller, law_version
from guardband.control.decision import Decision
from guardband.controller import Controller
from guardband.errors import InputError
from guardband.interface import AnyController
from guardband.replay.comparison import FLAG_FIELDS, Comparison, Difference
from guardband.runlog.arrays import Block, blocks, vector_names, vectors
from guardband.runlog.reader import Log, logged_scenario
from guardband.runlog.records import Checkpoint, Reset, Step, Told

DECIDED = ("u", "estimate", "mean", "margins", "psi", "backoff", "parameters")
# What a controller may raise on gains or a state that it did not make.
_MISFITS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True)
class Replay:
    """`problems` is what the log lacks; `notes` is what else bears on the result."""

    steps: int
    mismatches: int
    complete: bool
    first: Difference | None
    # For each input, how far the commands differ at most, and as a root mean square.
    largest: dict[str, float]
    rms: dict[str, float]
    dropped: int
    files: int
    version: str
    problems: list[str]
    notes: list[str]
    # False for a log that another version of the law wrote, whose decisions are not recomputed.
    compared: bool = True


def replay(log: Log) -> Replay:
    """The estimator is fed the inputs that were logged, so rounding cannot build up."""
    require_decisions(log)
    header = log.header
    names = vector_names(log.scenario, header.limit_names, header.parameter_names)
    if header.law_version != (current := law_version(log.scenario)):
        unread = Comparison({"u": names["u"]}, sum(len(block.records) for block in blocks(log)))
        note = (
            f"guardband {header.version} wrote this log with version {header.law_version} of the "
            f"law, and this is version {current}. That release replays it exactly, and --scenario "
            "shows what this law would have commanded."
        )
        return replace(outcome(log, unread, [note]), compared=False)
    follower = _Follower(log)
    comparison = Comparison(
        {key: names[key] for key in DECIDED if key in names} | {key: [""] for key in FLAG_FIELDS}
    )
    for block in blocks(log):
        follower.catch_up(block)
        if block.records:
            comparison.add(block.records, decide(follower.controller, block.records))
    return outcome(log, comparison, follower.notes)


def require_decisions(log: Log) -> None:
    if log.header.purpose == "record" or log.header.gains is None:
        raise InputError(
            f"{log.files[0]}: a recording holds no decisions to recompute; "
            "`guardband identify`, `report` and `export` read it"
        )


@np.errstate(all="ignore")
def decide(controller: AnyController, records: list[Step]) -> list[Decision]:
    """Give the controller just what the daemon gave its own."""
    scenario, step = controller.scenario, controller.step
    y = vectors(records, "y", len(scenario.outputs))
    applied = vectors(records, "applied", len(scenario.model.inputs))
    age = vectors(records, "age", len(scenario.outputs))
    proposed = vectors(records, "proposed", len(scenario.model.inputs))
    filtering = scenario.control.law == "filter"
    try:
        return [
            step(
                y[k],
                None if record.applied is None else applied[k],
                missed=record.missed,
                age=None if record.age is None else age[k],
                proposed=proposed[k] if filtering else None,
            )
            for k, record in enumerate(records)
        ]
    except _MISFITS as error:
        raise InputError(
            f"the controller cannot go on from the state logged by {records[0].time_s:g} s: {error}"
        ) from None


def outcome(log: Log, comparison: Comparison, notes: list[str]) -> Replay:
    inputs = comparison.names["u"]
    rms = np.sqrt(comparison.squares / max(comparison.steps, 1))
    return Replay(
        steps=comparison.steps,
        mismatches=comparison.mismatches,
        complete=log.complete,
        first=comparison.first,
        largest=dict(zip(inputs, comparison.largest.tolist(), strict=True)),
        rms=dict(zip(inputs, rms.tolist(), strict=True)),
        dropped=log.dropped,
        files=len(log.files),
        version=log.header.version,
        problems=log.problems,
        notes=notes,
    )


class _Follower:
    """A controller kept where the log says that the daemon's was.

    Gains and snapshots are private to the law that wrote them. Where this version cannot take
    them, it does the next best thing and says so, since an old log must still be read whole.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self.notes: list[str] = []
        controller = None
        with self._tolerating("The logged gains do not fit this version, so it designed its own."):
            controller = build_controller(log.scenario, log.header.gains)
        self.controller = controller or build_controller(log.scenario)

    def catch_up(self, block: Block) -> None:
        for record in block.before:
            if isinstance(record, Reset):
                self.controller.reset(record.tick)
                continue
            if isinstance(record, Told):
                if isinstance(self.controller, Controller):
                    self.controller.tell(record)
                continue
            scenario = logged_scenario(record.scenario, self._log.files[0])
            if scenario != self.controller.scenario:
                self.controller.update(scenario)
            if isinstance(record, Checkpoint):
                self._restore(record, block.records[0].tick if block.records else 0)

    def _restore(self, checkpoint: Checkpoint, tick: int) -> None:
        with self._tolerating("A logged state does not fit this version, which started afresh."):
            self.controller.restore(checkpoint.snapshot or {})
            return
        self.controller.reset(tick)

    @contextmanager
    def _tolerating(self, note: str) -> Iterator[None]:
        try:
            yield
        except _MISFITS:
            if note not in self.notes:
                self.notes.append(note)
