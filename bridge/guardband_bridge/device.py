"""One device: its driver, the state that it is known to be in, and its newest readings."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from guardband_bridge.actuator import Actuator
from guardband_bridge.drivers.base import Driver


class State(Enum):
    UNKNOWN = auto()
    STOPPED = auto()  # told to stop, and not yet seen to have
    SAFE = auto()
    DRIVEN = auto()


@dataclass(frozen=True, slots=True)
class Readings:
    values: Mapping[str, float]
    at: float
    asked_at: float


class Device:
    """Its bus calls the methods, which raise a DeviceError. Other threads only look."""

    def __init__(self, label: str, driver: Driver[Any], actuators: Mapping[str, Actuator]) -> None:
        self.label, self.driver, self.actuators = label, driver, actuators
        self.identity: str | None = None
        self.state = State.UNKNOWN
        # Driven at some time, and not since seen to be safe.
        self.exposed = False
        self.readings: Readings | None = None
        self.problem: str | None = "not connected yet"
        self.failures = 0
        # Stops in a row that the device took and did not keep to.
        self.stops_ignored = 0
        self.retry_at = -math.inf
        self.verify_at = -math.inf
        self.refused_since = math.inf
        self.clear_asked = False
        self.vetted = False
        # Why it cannot serve the scenario.
        self.refusal: str | None = None

    @property
    def obeys(self) -> bool:
        return self.state in (State.SAFE, State.DRIVEN) and self.refused_since == math.inf

    def identify(self) -> None:
        self.identity, self.vetted = self.driver.identify(), False

    def vet(self) -> None:
        self.driver.vet()
        self.vetted = True

    def read(self) -> None:
        asked_at, sources = self.driver.port.now(), self.driver.settings.read
        values = {name: sources[name].value(raw) for name, raw in self.driver.read().items()}
        at = self.driver.measured_at
        self.readings = Readings(values, asked_at if at is None else at, asked_at)

    def drive(self, newest: Callable[[], Mapping[str, float]]) -> None:
        """The inputs are fetched last, since getting the device ready can outlast a command."""
        now = self.driver.port.now
        self.exposed, self.refused_since = True, min(self.refused_since, now())
        if self.state is not State.DRIVEN:
            self._start()
        self.driver.recover()
        inputs = newest()
        levels = {name: each.level(inputs[name], now()) for name, each in self.actuators.items()}
        for name, raw in self.driver.write(levels).items():
            self.actuators[name].record(raw, now())
        self.refused_since = math.inf

    def _start(self) -> None:
        """Only from a whole stop: after part of one, it would run with an old command."""
        was_safe, self.state = self.state is State.SAFE, State.UNKNOWN
        if not was_safe:
            self._write_safe()
            self.driver.verify()
        self.driver.start()
        self.state = State.DRIVEN

    def stop(self) -> None:
        self.state, self.refused_since = State.UNKNOWN, math.inf
        self._write_safe()
        self.state = State.STOPPED

    def _write_safe(self) -> None:
        if self.actuators:  # a device that is only read belongs to someone else
            self.driver.stop()
        for actuator in self.actuators.values():
            actuator.rest(self.driver.port.now())

    def verify(self) -> None:
        self.driver.verify()
        if self.state is State.STOPPED:
            self.state, self.exposed, self.stops_ignored = State.SAFE, False, 0

    def clear(self) -> None:
        self.driver.clear()
        if wait_s := self.driver.clear_wait_s:
            self.readings, self.retry_at = None, self.driver.port.now() + wait_s
        self.clear_asked = self.vetted = False

    def forget(self, problem: str, *, may_differ: bool) -> None:
        """What comes back on a port that went away may be something else, and is asked first."""
        self.state, self.problem, self.refused_since = State.UNKNOWN, problem, math.inf
        if may_differ:
            self.identity = None
