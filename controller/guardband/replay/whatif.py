"""What another tuning would have done: on the logged readings, or re-simulated in closed loop."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.linalg import block_diag

from guardband.build import build_controller
from guardband.control.decision import Decision
from guardband.design.steady import reference
from guardband.errors import InputError
from guardband.model import Array
from guardband.replay.comparison import Comparison
from guardband.replay.recompute import Replay, decide, outcome
from guardband.runlog.arrays import Block, as_arrays, blocks, vectors
from guardband.runlog.reader import Log
from guardband.runlog.records import AUTO, Checkpoint, Reset
from guardband.runlog.writer import LogWriter, Rotation
from guardband.scenario import Scenario, with_limit, with_setpoint
from guardband.scenario.arrays import input_bounds
from guardband.scenario.compile import compile_model, compile_task

# The modes in which a re-simulation lets the other tuning drive. An operator's inputs are kept.
_DRIVEN = (AUTO, "shadow")

# The mean stage cost as logged and as re-simulated, both by the logged scenario's weights.
Costs = Sequence[float | None]


def compare_decisions(log: Log, other: Scenario) -> Replay:
    """The other tuning sees what the plant really did; its commands act on nothing."""
    rival, comparison = _Rival(log, other), Comparison({"u": other.model.inputs})
    for block in rival.blocks():
        comparison.add(block.records, decide(rival.controller, block.records))
    return outcome(log, comparison, rival.notes)


def resimulate(log: Log, other: Scenario, path: str | Path) -> tuple[Replay, Costs, Path]:
    """Close the loop round the other tuning, under the logged disturbances, and log that run.

    Whatever the logged model does not explain is taken as disturbance and sensor noise. By
    superposition, the new readings are then the logged ones plus the model's response to the
    change of input, so that no state has to be estimated.
    """
    rival, comparison = _Rival(log, other), Comparison({"u": other.model.inputs})
    meter = _CostMeter(log)
    whole = Rotation(every_s=math.inf, max_mb=math.inf)
    with LogWriter(path, other, rival.controller, rotation=whole, purpose="resimulation") as writer:
        writer.lockstep, rival.writer = True, writer
        loop = _Loop(log, rival, writer)
        for block in rival.blocks():
            decisions, shifts = loop.run(block)
            comparison.add(block.records, decisions)
            meter.add(block, shifts)
    if writer.dropped:
        raise InputError(f"{path}: the re-simulation could not be written: {writer.error}")
    return outcome(log, comparison, rival.notes), meter.costs(), writer.path


class _Rival:
    """The other scenario's controller, given the logged resets and the operator's changes."""

    def __init__(self, log: Log, other: Scenario) -> None:
        _check_signals(log.scenario, other)
        self.controller = build_controller(other)
        self.notes: list[str] = []
        self.writer: LogWriter | None = None
        # Whether the controller began anew just before the current block.
        self.restarted = False
        self._log, self._logged = log, log.scenario

    def blocks(self) -> Iterator[Block]:
        """Those with steps, each once the controller stands ready for it."""
        next_tick = None
        for block in blocks(self._log):
            if block.scenario != self._logged:
                self._follow_operator(block.scenario)
            if any(isinstance(record, Reset) for record in block.before):
                next_tick = None
            if not block.records:
                continue
            tick = block.records[0].tick - block.records[0].missed
            resumes = any(isinstance(record, Checkpoint) for record in block.before)
            self.restarted = next_tick is None or (resumes and tick != next_tick)
            if self.restarted:
                self.controller.reset(max(tick, 0))
                if self.writer:
                    self.writer.reset(max(tick, 0))
            next_tick = block.records[-1].tick + 1
            yield block

    def _follow_operator(self, after: Scenario) -> None:
        before, self._logged = self._logged, after
        try:
            changed = _with_changes(self.controller.scenario, before, after)
            self.controller.update(changed)
        except InputError as error:
            self.notes.append(f"An operator's change does not fit the other scenario: {error}")
        else:
            if self.writer:
                self.writer.changed(changed)


def _check_signals(logged: Scenario, other: Scenario) -> None:
    for key, ours, theirs in (
        ("inputs", logged.model.inputs, other.model.inputs),
        ("outputs", logged.outputs, other.outputs),
        ("rate_hz", f"{logged.rate_hz:.9g}", f"{other.rate_hz:.9g}"),
    ):
        if ours != theirs:
            raise InputError(f"--scenario: expected the log's {key}, {ours}, got {theirs}")


def _with_changes(other: Scenario, before: Scenario, after: Scenario) -> Scenario:
    moved = {name: x for name, x in after.setpoint.items() if before.setpoint.get(name) != x}
    other = with_setpoint(other, {name: x for name, x in moved.items() if not isinstance(x, str)})
    tables = zip(
        [*before.constraint, *before.joint], [*after.constraint, *after.joint], strict=False
    )
    for old, new in tables:
        keys = [k for k in ("min", "max", "risk") if getattr(old, k, None) != getattr(new, k, None)]
        if keys:
            other = with_limit(
                other, getattr(new, "name", ""), **{k: getattr(new, k) for k in keys}
            )
    return other


class _Loop:
    """Tracks how far the re-simulated plant has moved from the logged one."""

    def __init__(self, log: Log, rival: _Rival, writer: LogWriter) -> None:
        self._rival, self._writer = rival, writer
        self._model = compile_model(log.scenario)
        inputs = input_bounds(rival.controller.scenario)
        self._low, self._high = inputs.low, inputs.high
        self._restart()

    def _restart(self) -> None:
        model = self._model
        self._state = np.zeros(model.n)
        # The changes of input still in the dead time, newest first.
        self._inputs = deque([np.zeros(model.m)] * (model.delay + 2), model.delay + 2)
        self._command: Array | None = None
        self._logged_command: Array | None = None

    def run(self, block: Block) -> tuple[list[Decision], Array]:
        """The decisions, and at each step the change in the state and the applied input."""
        if self._rival.restarted:
            self._restart()
        model, records = self._model, block.records
        readings = vectors(records, "y", len(model.C))
        applied, sent = vectors(records, "applied", model.m), vectors(records, "sent", model.m)
        decisions, shifts = [], np.empty((len(records), model.n + model.m))
        for k, step in enumerate(records):
            u = self._applied(applied[k])
            change = np.nan_to_num(u - applied[k])
            self._advance(change, 1 + step.missed, step.time_s)
            y = readings[k] + model.C @ self._state
            age = None if step.age is None else np.array(step.age, float)
            decision = self._rival.controller.step(y, u, missed=step.missed, age=age)
            driven = step.mode in _DRIVEN
            self._command = decision.u if driven else None
            self._logged_command = None if step.sent is None else sent[k]
            self._writer.step(
                step.tick,
                y,
                u,
                decision,
                sent=self._command if driven else step.sent,
                mode=AUTO if driven else step.mode,
                missed=step.missed,
                age=step.age,
                time_s=step.time_s,
            )
            decisions.append(decision)
            shifts[k, : model.n], shifts[k, model.n :] = self._state, change
        return decisions, shifts

    def _applied(self, logged: Array) -> Array:
        if self._command is None:
            return logged
        if self._logged_command is None:
            return self._command
        # Where the link or a device did not apply just what was sent, that is a disturbance too.
        slip: Array = np.nan_to_num(logged - self._logged_command)
        return (self._command + slip).clip(self._low, self._high)

    def _advance(self, change: Array, ticks: int, time_s: float) -> None:
        model, inputs = self._model, self._inputs
        for _ in range(ticks):
            inputs.appendleft(change)
            self._state = model.A @ self._state + model.B @ inputs[-2] + model.B_late @ inputs[-1]
        if not np.abs(self._state).max() < 1e25:
            raise InputError(f"--resimulate: the other tuning loses the plant by {time_s:g} s")


class _CostMeter:
    def __init__(self, log: Log) -> None:
        self._limit_names, self._model = log.header.limit_names, compile_model(log.scenario)
        self._sums, self._steps = np.zeros(2), 0

    def add(self, block: Block, shifts: Array) -> None:
        if block.scenario.cost is None:
            return
        steps = as_arrays(block, self._limit_names)
        task = compile_task(block.scenario)
        error = np.hstack([steps.estimate, steps.applied]) - reference(self._model, task)
        known = np.isfinite(error).all(axis=1)
        both = np.array([error, error + shifts])[:, known]
        weight = block_diag(task.cost.Q, task.cost.R)
        self._sums += (both @ weight * both).sum(axis=(1, 2))
        self._steps += int(known.sum())

    def costs(self) -> Costs:
        return (self._sums / self._steps).tolist() if self._steps else [None, None]
