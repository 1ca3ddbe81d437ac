"""The one step, for any number of runs at once:

    Observation -> classify -> filter -> learn θ -> margins -> plan -> command

No run's numbers depend on another's, so a run in a batch decides what it would decide alone.
"""

from dataclasses import dataclass

import numpy as np

from guardband.control.caps import Caps
from guardband.control.decision import Branch
from guardband.control.default_law import DefaultLaw
from guardband.control.estimate.estimator import Estimator, Sensed
from guardband.control.law import Command, Law, Now
from guardband.control.observation import Observation
from guardband.control.paper_law import LqrLaw, PaperLaw
from guardband.control.signals.timeline import Timeline
from guardband.control.state import State
from guardband.design.aim import Aim
from guardband.design.offline import Design
from guardband.model import Array, Flags

_LAWS: dict[str, type[DefaultLaw | LqrLaw]] = {
    "default": DefaultLaw,
    "filter": DefaultLaw,
    "paper": PaperLaw,
    "lqr": LqrLaw,
}
# A command within this share of its size, or of its range, of a limit lies on that limit.
_ROUNDING = 2e-5
_NOW = np.zeros(1)


@dataclass(frozen=True, slots=True)
class Outcome:
    """One step of each run."""

    command: Command
    margins: Array
    saturated: Flags
    sensed: Sensed
    signals: Array


class Stepper:
    """It keeps what was designed and what is asked. What runs remember is in their `State`."""

    def __init__(self, design: Design, aim: Aim) -> None:
        self.design, self.aim, self.estimator = design, aim, Estimator(design)
        self.timeline = Timeline(design)
        self.law: Law = _LAWS[design.task.law](design, aim, self.timeline)
        self._inputs = inputs = design.task.inputs
        self._range = np.nan_to_num(np.minimum(inputs.high - inputs.low, inputs.max_step), posinf=0)
        self._caps = Caps(aim.goal.caps.on_inputs, inputs, design.input_units)

    def first(self, runs: int, tick: int = 0) -> State:
        estimate, learned = self.estimator.filter.first(runs)
        sensing, fingerprint = self.estimator.first(runs), self.design.model.stated.fingerprint
        future, memory = self.timeline.first(runs), self.law.first(runs)
        return State(fingerprint, tick, True, learned, estimate, sensing, [], future, memory)

    def aim_at(self, aim: Aim) -> None:
        self.aim = aim
        self.law.aim_at(aim)

    @np.errstate(all="ignore")
    def step(self, state: State, observation: Observation) -> Outcome:
        if observation.applied is not None:
            self._take_applied(state, observation.applied)
        if observation.missed:
            self.skip(state, observation.missed, state.sensing.inputs[:, -1])
        y, ages, outputs = observation.readings, observation.ages, len(self.design.model.C)
        if self.timeline.measured:
            self.timeline.take_readings(state.future, y[:, outputs:])
            y, ages = y[:, :outputs], None if ages is None else ages[:outputs]
        sensed = self.estimator.update(state, y, ages)
        self.law.follow(state, sensed)

        goal, inputs, last = self.aim.goal, self._inputs, state.sensing.inputs[:, -1]
        signals, x = self.timeline.values(state.future, _NOW)[:, 0], state.estimate.x
        self.timeline.check_recipe(state.future, goal, x, signals, state.sensing.blind)
        stage = goal.limits.stage(state.tick) if len(goal.limits.starts) > 1 else 0
        margins = goal.limits.margins(stage, x, last, signals)
        # Where they conflict, min and max overrule the rate.
        low = np.minimum(np.maximum(last - inputs.max_step, inputs.low), inputs.high)
        high = np.minimum(np.maximum(last + inputs.max_step, inputs.low), inputs.high)
        proposed = inputs.safe[None]
        if observation.proposed is not None:
            sound = np.isfinite(observation.proposed).all(1, keepdims=True)
            proposed = np.where(sound, observation.proposed, proposed)
        if self.design.task.law == "filter":
            proposed = np.minimum(np.maximum(proposed, low), high)
        command = self.law.decide(state, Now(margins, low, high, proposed))

        near = _ROUNDING * (np.abs(command.u) + self._range) * (command.u != proposed)
        on_low, on_high = command.u <= low + near, command.u >= high - near
        command.u = np.where(on_low, low, np.where(on_high, high, command.u))
        saturated = (on_low | on_high).any(1)
        command.u = self.capped(command.u, state.tick, signals, low, high)
        unsafe = state.sensing.blind | ~np.isfinite(command.u).all(1)
        if unsafe.any():
            command.u[unsafe], command.branch[unsafe] = inputs.safe, Branch.SAFE
            saturated[unsafe] = False
        self._send(state, command.u, signals)
        return Outcome(command, margins, saturated, sensed, signals)

    def capped(self, u: Array, tick: int, signals: Array, low: Array, high: Array) -> Array:
        caps = self.aim.goal.caps
        if not caps.names:
            return u
        return self._caps.nearest(u, caps.bounds(caps.stage(tick), signals), low, high)

    def skip(self, state: State, ticks: int, u: Array) -> None:
        """Pass ticks with no reading, under this input. After many, the filter starts afresh."""
        nothing = np.full(state.sensing.silent.shape, np.nan)
        if ticks < self.estimator.timeout:
            for _ in range(ticks):
                self.law.follow(state, self.estimator.update(state, nothing, None))
                self._send(state, u, self.timeline.values(state.future, _NOW)[:, 0])
            return
        self.estimator.forget(state, state.estimate.started)
        state.learned = self.estimator.filter.drifted(state.learned, ticks)
        in_transit = min(ticks, state.sensing.inputs.shape[1])
        state.tick += ticks - in_transit
        self.timeline.advance(state.future, ticks - in_transit)
        for _ in range(in_transit):
            self._send(state, u, self.timeline.values(state.future, _NOW)[:, 0])

    def _take_applied(self, state: State, applied: Array) -> None:
        """At the first step, it is taken to have been in force for the whole dead time."""
        inputs = state.sensing.inputs = state.sensing.inputs.copy()
        applied = np.where(
            np.abs(applied) <= self.design.tuning.largest_number, applied, inputs[:, -1]
        )
        inputs[:, 0 if state.fresh else -1 :] = applied[:, None]

    def _send(self, state: State, u: Array, signals: Array) -> None:
        if self.timeline.disturbances:
            pushes = np.nan_to_num(self.timeline.pushes(signals), posinf=0, neginf=0)
            state.sensing.disturbances = pushes + np.zeros((len(u), 1))
        self.timeline.advance(state.future, 1)
        state.sensing.inputs = np.concatenate([state.sensing.inputs[:, 1:], u[:, None]], axis=1)
        state.tick, state.fresh = state.tick + 1, False
