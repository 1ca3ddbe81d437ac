"""The devices as the link's server sees them."""

import math
import threading
from abc import abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager

from guardband.errors import InputError
from guardband.link.plant import Plant, Reading
from guardband.link.trips import Trips
from guardband.scenario import Scenario
from guardband_bridge.bus import Bus
from guardband_bridge.device import State
from guardband_bridge.safety.interlock import Command, Interlock
from guardband_bridge.safety.timing import require_speed

# The bridge must count as stalled a little before its guardian thinks so.
_STALL_MARGIN_S = 0.02


class DevicePlant(Plant):
    """Never touches a port: it leaves commands for the buses, and takes what they have read."""

    hardware = keeps_trips = True

    def __init__(
        self, scenario: Scenario, buses: list[Bus], interlock: Interlock, now: Callable[[], float]
    ) -> None:
        self._scenario, self.buses, self.interlock, self._now = scenario, buses, interlock, now
        self.devices = [device for bus in buses for device in bus.devices]
        self.trips = Trips(scenario, hardware=True)
        readers = {name: each for each in self.devices for name in each.driver.settings.read}
        actuators = {name: a for each in self.devices for name, a in each.actuators.items()}
        self._readers = {name: readers[name] for name in (*scenario.outputs, *scenario.trip)}
        self._actuators = [actuators[name] for name in scenario.model.inputs]
        self._sent_at = dict.fromkeys(readers, -math.inf)
        self._cleared_at, self._commanded = -math.inf, False
        self._identities: list[str | None] = [None] * len(self.devices)

    @abstractmethod
    def running(self, stop: threading.Event) -> AbstractContextManager[None]:
        """The buses work within this block, and leave the devices safe after it."""

    def notes(self) -> list[str]:
        return [f"{each.label}: {note}" for each in self.devices for note in each.driver.notes()]

    def read(self, tick: int) -> Reading:
        now = self.interlock.tick_at = self._now()
        fresh, asked_at = {}, {}
        for name, device in self._readers.items():
            readings = device.readings
            # A filter must not count one reading twice.
            if readings and readings.at > self._sent_at[name]:
                fresh[name], asked_at[name] = readings.values[name], readings.asked_at
            self._sent_at[name] = readings.at if readings else -math.inf
        outputs = self._scenario.outputs
        times = [asked_at[name] for name in outputs if name in fresh]
        self.interlock.read_at = min(times, default=None)
        applied = [actuator.report(now) for actuator in self._actuators]
        self.trips.compare(tick, fresh, applied, commanded=self._commanded)
        ages = [now - self._sent_at[name] for name in outputs]
        return Reading([fresh.get(name) for name in outputs], ages, applied)

    def write(self, u: list[float], commanded: bool) -> None:
        # After a freeze the lapse can come first, and must not wipe out the signs of the stall.
        self.interlock.notice_stall(self._now())
        names, self._commanded = self._scenario.model.inputs, commanded
        inputs = dict(zip(names, u, strict=True))
        self.interlock.command(Command(inputs, self._now()) if commanded else None)

    def check(self) -> str | None:
        self._require_suitable()
        now, interlock = self._now(), self.interlock
        interlock.notice_stall(now)
        interlock.alive_until = now + self._scenario.link.silence_s - _STALL_MARGIN_S
        if interlock.fault is None and (fault := self._trip(now)):
            interlock.trip(fault)
        return interlock.fault

    def _require_suitable(self) -> None:
        """Some things are known only once a device has said what it is."""
        for device in self.devices:
            if device.refusal:
                raise InputError(device.refusal)
        if (identities := [device.identity for device in self.devices]) != self._identities:
            self._identities = identities
            require_speed(self.buses, self._scenario)

    def _trip(self, now: float) -> str | None:
        """Each poll is judged, since at a slow rate there are many between two ticks."""
        trips = self.trips
        for device in self.devices:
            if (readings := device.readings) is None:
                continue
            if stale := trips.stale(now - readings.at):
                why = device.problem or f"{device.label}: {device.driver.why_silent}"
                return f"{stale}: {why}"
            if now - device.refused_since > trips.stale_s:
                return f"no command has got through for {trips.stale_s:g} s to {device.label}"
            for name, value in readings.values.items():
                if beyond := trips.beyond(name, value):
                    return beyond
        return trips.unanswered

    def not_ready(self) -> str | None:
        for device in self.devices:
            readings = device.readings
            if readings is None or readings.at <= self._cleared_at:
                return f"no valid reading yet: {device.problem or device.label}"
            if device.state is not State.SAFE or device.clear_asked or not device.vetted:
                return f"not yet seen to be safe: {device.problem or device.label}"
            if device.driver.busy:
                return f"{device.label}: {device.driver.busy}"
            if device.problem:
                return device.problem
        return None

    def clear(self) -> None:
        self._cleared_at = self._now()
        self.trips.clear()
        for device in self.devices:
            device.clear_asked = True
        self.interlock.fault = None
        self.interlock.wake()
