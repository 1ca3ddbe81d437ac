"""The devices as the link's server sees them."""

import math
import threading
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager

from guardband.link.plant import Plant, Reading
from guardband.scenario import Scenario
from guardband_bridge.bus import Bus
from guardband_bridge.device import State
from guardband_bridge.safety.interlock import Interlock
from guardband_bridge.safety.trips import Trips

# The bridge must count as stalled a little before its guardian thinks so.
_STALL_MARGIN_S = 0.02


class DevicePlant(Plant):
    """Never touches a port: it leaves commands for the buses, and takes what they have read."""

    hardware = True

    def __init__(
        self, scenario: Scenario, buses: list[Bus], interlock: Interlock, now: Callable[[], float]
    ) -> None:
        self._scenario, self.buses, self.interlock, self._now = scenario, buses, interlock, now
        self.devices = [device for bus in buses for device in bus.devices]
        self.trips = Trips(scenario, self.devices)
        readers = {name: each for each in self.devices for name in each.driver.settings.read}
        actuators = {name: a for each in self.devices for name, a in each.actuators.items()}
        self._readers = [(name, readers[name]) for name in scenario.outputs]
        self._actuators = [actuators[name] for name in scenario.model.inputs]
        self._sent_at = dict.fromkeys(scenario.outputs, -math.inf)
        self._cleared_at = -math.inf

    @abstractmethod
    def running(self, stop: threading.Event) -> AbstractContextManager[None]:
        """The buses work within this block, and leave the devices safe after it."""

    def notes(self) -> list[str]:
        return [f"{each.label}: {note}" for each in self.devices for note in each.driver.notes()]

    def read(self, tick: int) -> Reading:
        now = self.interlock.tick_at = self._now()
        y: list[float | None] = []
        ages = []
        for name, device in self._readers:
            readings = device.readings
            # A filter must not count one reading twice.
            is_new = readings is not None and readings.at > self._sent_at[name]
            y.append(readings.values[name] if readings and is_new else None)
            self._sent_at[name] = readings.at if readings else -math.inf
            ages.append(now - self._sent_at[name])
        new_ages = [age for age, value in zip(ages, y, strict=True) if value is not None]
        self.interlock.read_at = now - max(new_ages) if new_ages else None
        return Reading(y, ages, [actuator.report(now) for actuator in self._actuators])

    def write(self, u: list[float], commanded: bool) -> None:
        # After a freeze the lapse can come first, and must not wipe out the signs of the stall.
        self.interlock.notice_stall(self._now())
        names = self._scenario.model.inputs
        self.interlock.command(dict(zip(names, u, strict=True)) if commanded else None)

    def check(self) -> str | None:
        now, interlock = self._now(), self.interlock
        interlock.notice_stall(now)
        interlock.alive_until = now + self._scenario.link.silence_s - _STALL_MARGIN_S
        if interlock.fault is None and (fault := self.trips.fault(now)):
            interlock.trip(fault)
        return interlock.fault

    def not_ready(self) -> str | None:
        for device in self.devices:
            readings = device.readings
            if readings is None or readings.at <= self._cleared_at:
                return f"no valid reading yet: {device.problem or device.label}"
            if device.state is not State.SAFE or device.clear_asked:
                return f"not yet seen to be safe: {device.problem or device.label}"
            if device.problem:
                return device.problem
        return None

    def clear(self) -> None:
        self._cleared_at = self._now()
        self.trips.reset()
        for device in self.devices:
            device.clear_asked = True
        self.interlock.fault = None
        self.interlock.wake()
