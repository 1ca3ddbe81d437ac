"""The one step, for any number of runs at once:

    Observation -> classify -> filter -> learn θ -> margins -> plan -> command

No run's numbers depend on another's, so a run in a batch decides what it would decide alone.
"""

from dataclasses import dataclass

import numpy as np

from guardband.control.decision import Branch
from guardband.control.default_law import DefaultLaw
from guardband.control.estimate.estimator import Estimator, Sensed
from guardband.control.law import Command, Law
from guardband.control.observation import Observation
from guardband.control.paper_law import LqrLaw, PaperLaw
from guardband.control.state import State
from guardband.design.aim import Aim
from guardband.design.offline import Design
from guardband.model import Array, Flags

_LAWS: dict[str, type[DefaultLaw | LqrLaw]] = {
    "default": DefaultLaw,
    "paper": PaperLaw,
    "lqr": LqrLaw,
}
# A command within this share of its size, or of its range, of a limit lies on that limit.
_ROUNDING = 2e-5


@dataclass(frozen=True, slots=True)
class Outcome:
    """One step of each run."""

    command: Command
    margins: Array
    saturated: Flags
    sensed: Sensed


class Stepper:
    """It keeps what was designed and what is asked. What runs remember is in their `State`."""

    def __init__(self, design: Design, aim: Aim) -> None:
        self.design, self.aim, self.estimator = design, aim, Estimator(design)
        self.law: Law = _LAWS[design.task.law](design, aim)
        self._inputs = inputs = design.task.inputs
        self._range = np.nan_to_num(np.minimum(inputs.high - inputs.low, inputs.max_step), posinf=0)

    def first(self, runs: int, tick: int = 0) -> State:
        estimate, learned = self.estimator.filter.first(runs)
        sensing, fingerprint = self.estimator.first(runs), self.design.model.stated.fingerprint
        return State(fingerprint, tick, True, learned, estimate, sensing, [], self.law.first(runs))

    def aim_at(self, aim: Aim) -> None:
        self.aim = aim
        self.law.aim_at(aim)

    def step(self, state: State, observation: Observation) -> Outcome:
        if observation.applied is not None:
            self._take_applied(state, observation.applied)
        if observation.missed:
            self.skip(state, observation.missed, state.sensing.inputs[:, -1])
        sensed = self.estimator.update(state, observation.readings, observation.ages)
        self.law.follow(state, sensed)

        limits, inputs, last = self.aim.goal.limits, self._inputs, state.sensing.inputs[:, -1]
        stage = limits.stage(state.tick) if len(limits.starts) > 1 else 0
        margins = state.estimate.x @ limits.h[stage].T - limits.g[stage]
        # Where they conflict, min and max overrule the rate.
        low = np.minimum(np.maximum(last - inputs.max_step, inputs.low), inputs.high)
        high = np.minimum(np.maximum(last + inputs.max_step, inputs.low), inputs.high)
        command = self.law.decide(state, margins, low, high)

        near = _ROUNDING * (np.abs(command.u) + self._range)
        on_low, on_high = command.u <= low + near, command.u >= high - near
        command.u = np.where(on_low, low, np.where(on_high, high, command.u))
        saturated = (on_low | on_high).any(1)
        unsafe = state.sensing.blind | ~np.isfinite(command.u).all(1)
        if unsafe.any():
            command.u[unsafe], command.branch[unsafe], saturated[unsafe] = (
                inputs.safe,
                Branch.SAFE,
                False,
            )
        self._send(state, command.u)
        return Outcome(command, margins, saturated, sensed)

    def skip(self, state: State, ticks: int, u: Array) -> None:
        """Pass ticks with no reading, under this input. After many, the filter starts afresh."""
        nothing = np.full(state.sensing.silent.shape, np.nan)
        if ticks < self.estimator.timeout:
            for _ in range(ticks):
                self.law.follow(state, self.estimator.update(state, nothing, None))
                self._send(state, u)
            return
        self.estimator.forget(state, state.estimate.started)
        state.learned = self.estimator.filter.drifted(state.learned, ticks)
        end = state.tick + ticks
        for _ in range(min(ticks, state.sensing.inputs.shape[1])):
            self._send(state, u)
        state.tick = end

    def _take_applied(self, state: State, applied: Array) -> None:
        """At the first step, it is taken to have been in force for the whole dead time."""
        inputs = state.sensing.inputs = state.sensing.inputs.copy()
        applied = np.where(
            np.abs(applied) <= self.design.tuning.largest_number, applied, inputs[:, -1]
        )
        inputs[:, 0 if state.fresh else -1 :] = applied[:, None]

    def _send(self, state: State, u: Array) -> None:
        state.sensing.inputs = np.concatenate([state.sensing.inputs[:, 1:], u[:, None]], axis=1)
        state.tick, state.fresh = state.tick + 1, False
