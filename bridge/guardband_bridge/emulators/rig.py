"""The physics behind the emulated devices, and the wires to it."""

import json
import math
from collections.abc import Hashable
from typing import Any, Protocol, TextIO

from guardband.scenario import Scenario
from guardband_bridge.drivers.base import Driver
from guardband_bridge.emulators.faults import Script

# Steps of the physics in a period, since a request can come at any time.
SUBSTEPS = 10
_DETACHED_LAG_S = 10.0


class Physics(Protocol):
    """A plant of guardband_sim: arrays have a row for each run, and we use the first."""

    @property
    def state(self) -> Any: ...
    @property
    def outputs(self) -> Any: ...
    def measure(self) -> Any: ...
    def step(self, u: Any) -> None: ...


class Rig:
    def __init__(
        self,
        scenario: Scenario,
        physics: Physics,
        script: Script,
        start: float = 0.0,
        truth: TextIO | None = None,
    ) -> None:
        """`physics` steps a period in SUBSTEPS. `truth` gets a line of JSON each period."""
        self.scenario, self.script, self.now = scenario, script, start
        self._physics, self._start, self._truth = physics, start, truth
        self.safe = dict(zip(scenario.model.inputs, scenario.safe_input, strict=True))
        self.inputs = dict(self.safe)
        self._step_s, self._steps = scenario.period_s / SUBSTEPS, 0
        self._integrals = [0.0] * len(self.inputs)
        self._at_rest: list[float] = physics.outputs[0].tolist()
        self._last_sensed: dict[str, float] = {}

    def advance(self, now: float) -> None:
        """Each step takes the mean input over its length, so that a short pulse is not lost."""
        while (step_at := self._start + (self._steps + 1) * self._step_s) <= now + 1e-9:
            self._integrate(step_at)
            self._physics.step([integral / self._step_s for integral in self._integrals])
            self._integrals, self._steps = [0.0] * len(self.inputs), self._steps + 1
            if self._steps % SUBSTEPS == 0:
                self.record(tick=self._steps // SUBSTEPS)
        self._integrate(now)

    def _integrate(self, until: float) -> None:
        if until > self.now:
            for index, value in enumerate(self.inputs.values()):
                self._integrals[index] += value * (until - self.now)
            self.now = until

    def apply(self, name: str, value: float) -> None:
        if value != self.inputs[name]:
            self.inputs[name] = value
            self.record()

    def sense(self, name: str) -> float:
        if name not in self.scenario.outputs:
            return self._within_trip(name)
        if name in self._last_sensed and self.script.active("freeze", self.now):
            return self._last_sensed[name]
        index = self.scenario.outputs.index(name)
        value = float(self._physics.measure()[0, index])
        if detached := self.script.active("detach", self.now):
            contact = math.exp((detached.start - self.now) / (detached.value or _DETACHED_LAG_S))
            value += (1 - contact) * (self._at_rest[index] - self._physics.outputs[0, index])
        self._last_sensed[name] = float(value)
        return float(value)

    def _within_trip(self, name: str) -> float:
        """The model knows nothing of a signal that is read only to trip on."""
        trip = self.scenario.trip[name]
        if trip.min is not None and trip.max is not None:
            return (trip.min + trip.max) / 2
        if trip.max is not None:
            return trip.max - max(abs(trip.max) / 2, 1)
        return 0.0 if trip.min is None else trip.min + max(abs(trip.min) / 2, 1)

    def record(self, **tick: int) -> None:
        if self._truth:
            x, y = self._physics.state[0].tolist(), self._physics.outputs[0].tolist()
            line = {"t": self.now, **tick, "u": list(self.inputs.values()), "x": x, "y": y}
            self._truth.write(json.dumps(line) + "\n")


class Wiring:
    """One device's terminals, in its own units, joined to the rig as the scenario says."""

    def __init__(self, rig: Rig, driver: Driver[Any]) -> None:
        self._rig, settings = rig, driver.settings
        self.sources = {driver.terminal(each): (name, each) for name, each in settings.read.items()}
        self.targets = {
            driver.terminal(each): (name, each) for name, each in settings.write.items()
        }

    @property
    def sensor_broken(self) -> bool:
        return self._rig.script.active("sensor", self._rig.now) is not None

    @property
    def sensor_frozen(self) -> bool:
        return self._rig.script.active("freeze", self._rig.now) is not None

    def sense(self, terminal: Hashable, unwired: float = 0.0) -> float:
        if terminal not in self.sources:
            return unwired
        name, signal = self.sources[terminal]
        return float(signal.raw(self._rig.sense(name)))

    def drive(self, terminal: Hashable, raw: float | None) -> None:
        """None is an output that is switched off."""
        if terminal in self.targets:
            name, signal = self.targets[terminal]
            self._rig.apply(name, self._rig.safe[name] if raw is None else signal.value(raw))
