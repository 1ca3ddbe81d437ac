"""The one step function, for any number of runs at once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from guardband.control.default_law import DefaultLaw
from guardband.control.estimator import Estimator, Update
from guardband.control.goal import Goal
from guardband.control.law import Law
from guardband.control.paper_law import LqrLaw, PaperLaw
from guardband.design.offline import Design
from guardband.errors import InputError
from guardband.model import Array
from guardband.scenario import Scenario

_LAWS: dict[str, type[Law]] = {"default": DefaultLaw, "paper": PaperLaw, "lqr": LqrLaw}


class Runs:
    def __init__(self, scenario: Scenario, design: Design, runs: int) -> None:
        self.goal = goal = Goal(scenario, design)
        self.layout, self._runs = goal.layout, runs
        self.estimator = Estimator(scenario, design, goal.layout)
        self.law = _LAWS[scenario.control.law](goal, self.estimator)
        self._safe = np.array(scenario.safe_input)[:, None]
        self._low, self._high = goal.low[:, None], goal.high[:, None]
        self._max_step = goal.max_step[:, None] if np.isfinite(goal.max_step).any() else None
        self.reset(0)

    def reset(self, tick: int) -> None:
        self.state = np.zeros((self.layout.size, self._runs))
        self.state[self.layout.one] = self.state[self.layout.noise_scale] = 1
        self._hold(self._safe)
        self.tick = tick  # of the next step
        self.blind = self._fresh = True
        self.estimator.reset(self._runs)
        self.law.reset(self.state)

    @property
    def infeasible(self) -> NDArray[np.bool_]:
        return self.law.infeasible

    def step(self, y: Array) -> Array:
        """Measurements [run, output] in, commands [run, input] out."""
        y, shape = np.asarray(y, float), (self._runs, len(self.goal.design.model.C))
        if y.shape != shape:
            raise InputError(f"y: expected the shape {shape}, as [run, output], got {y.shape}")
        u = self.decide(y.T)
        self.commit(u)
        return u.T

    def _hold(self, u: Array) -> None:
        """Take this input as having been in force for the whole dead time."""
        self.state[self.layout.inputs] = np.tile(u, (self.goal.design.model.delay + 2, 1))

    def take_applied(self, applied: Array) -> None:
        if self._fresh:
            self._hold(applied)
        self.state[self.layout.last_input] = applied

    def skip(self, ticks: int) -> None:
        """Pass ticks with no reading, under the last input."""
        u = self.state[self.layout.last_input].copy()
        predicted = self.estimator.skip(self.state, ticks)
        self.blind |= not predicted
        nothing = np.full((len(self.goal.design.model.C), self._runs), np.nan)
        for _ in range(predicted):
            self._sense(nothing, None)
            self.commit(u)
        for _ in range(min(ticks - predicted, self.goal.design.model.delay + 2)):
            self.layout.push_input(self.state, u)
        self.tick += ticks - predicted

    def _sense(self, y: Array, age: NDArray[np.intp] | None) -> Update:
        self.law.prepare(self.state, self.tick)
        update = self.estimator.update(self.state, y, age, self.tick)
        was_blind, lost = self.blind, self.estimator.lost
        self.blind = bool(lost)
        if self.blind and (self._fresh or not was_blind):
            self.law.events.append(f"no reading of {', '.join(lost)}: sending the safe input")
        elif was_blind and not self.blind and not self._fresh:
            self.law.events.append("every sensor is reading: control resumes")
        self._fresh = False
        self.law.absorb(self.state, update, anchor=was_blind or self.blind)
        return update

    def decide(self, y: Array, age: NDArray[np.intp] | None = None) -> Array:
        """Measurements [output, run] in, commands [input, run] out; `commit` ends the step."""
        self.update = self._sense(y, age)
        if self.blind:
            return np.repeat(self._safe, self._runs, axis=1)
        u = self.law.decide(self.state, self.update, self.tick)
        if not np.isfinite(u).all():
            u = np.where(np.isfinite(u).all(0), u, self._safe)
        low, high = self.bounds()
        return np.minimum(np.maximum(u, low), high)

    def bounds(self) -> tuple[Array, Array]:
        """The range of this step's command. Where they conflict, min and max overrule the rate."""
        low, high = self._low, self._high
        if self._max_step is None:
            return low, high
        last = self.state[self.layout.last_input]
        return np.clip(last - self._max_step, low, high), np.clip(last + self._max_step, low, high)

    def readout(self, state: Array, u: Array) -> list[Array]:
        """A decision's arrays, in the order of its fields."""
        layout, limits = self.layout, self.goal.limits
        stage = limits.stage(self.tick) if len(limits.starts) > 1 else 0
        estimate = state[layout.estimate]
        margins = limits.h[stage] @ estimate - limits.g[stage, :, None] * state[layout.one]
        return [u, margins, *self.law.margin(state, u, self.tick), estimate, state[layout.mean]]

    def commit(self, u: Array) -> None:
        self.layout.push_input(self.state, u)
        self.tick += 1
        if self._runs > 1:
            self.law.events.clear()

    def snapshot(self) -> dict[str, Any]:
        return {
            "state": self.state,
            "flags": [self.tick, self.blind, self._fresh],
            "estimator": self.estimator.snapshot(),
            "law": self.law.snapshot(),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self.reset(0)
        self.state[:] = np.reshape(saved["state"], self.state.shape)
        self.tick, self.blind, self._fresh = saved["flags"]
        self.estimator.restore(saved["estimator"])
        self.law.restore(self.state, saved["law"])
