"""What another tuning would have done: on the logged readings, or re-simulated in closed loop."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.linalg import block_diag

from guardband.control.decision import Decision
from guardband.design.steady import reference
from guardband.errors import InputError
from guardband.model import Array
from guardband.replay.comparison import Comparison
from guardband.replay.offset import Offset
from guardband.replay.recompute import Replay, decide, outcome
from guardband.replay.rival import Rival
from guardband.runlog.arrays import Block, as_arrays, vectors
from guardband.runlog.reader import Log
from guardband.runlog.records import AUTO
from guardband.runlog.writer import LogWriter, Rotation
from guardband.scenario import Scenario
from guardband.scenario.arrays import input_bounds
from guardband.scenario.compile import compile_model, compile_task

# The modes in which a re-simulation lets the other tuning drive. An operator's inputs are kept.
_DRIVEN = (AUTO, "shadow")

# The mean stage cost as logged and as re-simulated, both by the logged scenario's weights.
Costs = Sequence[float | None]


def compare_decisions(log: Log, other: Scenario) -> Replay:
    """The other tuning sees what the plant really did; its commands act on nothing."""
    rival, comparison = Rival(log, other), Comparison({"u": other.model.inputs})
    for block in rival.blocks():
        comparison.add(block.records, decide(rival.controller, block.records))
    return outcome(log, comparison, rival.notes)


def resimulate(log: Log, other: Scenario, path: str | Path) -> tuple[Replay, Costs, Path]:
    """Close the loop round the other tuning, under the logged disturbances, and log that run.

    Whatever the logged model does not explain is taken as disturbance and sensor noise. The new
    readings are then the logged ones plus the model's response to the change of input.
    """
    rival, comparison = Rival(log, other), Comparison({"u": other.model.inputs})
    meter = _CostMeter(log)
    whole = Rotation(every_s=math.inf, max_mb=math.inf)
    other = rival.controller.scenario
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


class _Loop:
    """The other tuning, on the logged readings as its own commands have moved them."""

    def __init__(self, log: Log, rival: Rival, writer: LogWriter) -> None:
        self._rival, self._writer, self._offset = rival, writer, Offset(log.scenario)
        inputs = input_bounds(rival.controller.scenario)
        self._low, self._high = inputs.low, inputs.high
        self._command: Array | None = None
        self._logged_command: Array | None = None

    def run(self, block: Block) -> tuple[list[Decision], Array]:
        """The decisions, and at each step the change in the state and the applied input."""
        if self._rival.restarted:
            self._offset.restart()
            self._command = self._logged_command = None
        controller, records, m = self._rival.controller, block.records, len(self._low)
        readings = vectors(records, "y", len(block.scenario.outputs))
        applied, sent, proposed = (vectors(records, x, m) for x in ("applied", "sent", "proposed"))
        decisions, shifts = [], []
        for k, step in enumerate(records):
            u = self._applied(applied[k])
            change = np.nan_to_num(u - applied[k])
            self._offset.advance(step, change)
            y = readings[k] + self._offset.of_readings(step)
            age = None if step.age is None else np.array(step.age, float)
            asked = proposed[k] if controller.scenario.control.law == "filter" else None
            decision = controller.step(y, u, missed=step.missed, age=age, proposed=asked)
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
                proposed=asked,
                time_s=step.time_s,
            )
            decisions.append(decision)
            shifts.append(np.append(self._offset.state, change))
        return decisions, np.array(shifts)

    def _applied(self, logged: Array) -> Array:
        if self._command is None:
            return logged
        if self._logged_command is None:
            return self._command
        # Where the link or a device did not apply just what was sent, that is a disturbance too.
        slip: Array = np.nan_to_num(logged - self._logged_command)
        return (self._command + slip).clip(self._low, self._high)


class _CostMeter:
    def __init__(self, log: Log) -> None:
        self._limit_names, self._model = log.header.limit_names, compile_model(log.scenario)
        self._sums, self._steps = np.zeros(2), 0

    def add(self, block: Block, shifts: Array) -> None:
        # A set point that moves has no steady state from which to measure a cost.
        cost, moves = block.scenario.cost, str in map(type, block.scenario.setpoint.values())
        if cost is None or cost.Q is None or moves:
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
