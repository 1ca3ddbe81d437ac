"""The real drivers against emulators, in one thread and on a virtual clock."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from guardband.link.plant import Reading
from guardband.scenario import Scenario
from guardband_bridge.assembly import assemble
from guardband_bridge.emulators.cable import Cable, Emulate, emulator_for
from guardband_bridge.emulators.mqtt import pace_s
from guardband_bridge.emulators.rig import Rig
from guardband_bridge.emulators.virtual_ports import VirtualPort, virtual_port
from guardband_bridge.plant import DevicePlant
from guardband_bridge.safety.interlock import Interlock
from guardband_bridge.settings import Line
from guardband_bridge.transports.port import Port
from guardband_bridge.workers import PATIENCE_S, secure

_CHECK_S = 0.1


class Bench(DevicePlant):
    """Each tick moves time on by a period. Every port has its own clock, as if it had a thread."""

    def __init__(
        self,
        scenario: Scenario,
        rig: Rig,
        seed: int = 0,
        emulate: Emulate = emulator_for,
    ) -> None:
        self.rig, self.clock, self.ports = rig, 0.0, list[VirtualPort]()
        interlock = Interlock()
        super().__init__(scenario, assemble(scenario, self._port, interlock), interlock, self._time)
        for bus, port in zip(self.buses, self.ports, strict=True):
            emulators = [emulate(device.driver, rig) for device in bus.devices]
            port.cable = Cable(emulators, rig, port.line, seed)
            port.hurry = partial(self._hurry, port, port.hurry)
        self._check_s = _CHECK_S
        if all(port.line.has_broker for port in self.ports):
            # At four polls a second, a room's week would take many minutes.
            self._check_s = max(_CHECK_S, pace_s(scenario.period_s))
            for bus in self.buses:
                bus.interval_s = max(bus.interval_s, pace_s(scenario.period_s))
        self._news = interlock.listen()
        self._wake_at = [0.0] * len(self.buses)
        self._origin: float | None = None

    def _port(self, line: Line) -> Port:
        self.ports.append(virtual_port(line))
        return self.ports[-1]

    def _hurry(self, port: VirtualPort, must_stop: Callable[[], bool]) -> bool:
        """In real time, the loop would go on judging while a bus is long at one piece of work."""
        if port.clock > self.clock + _CHECK_S and (fault := self._trip(port.clock)):
            self.interlock.trip(fault)
        return must_stop()

    def _time(self) -> float:
        return self.clock

    def read(self, tick: int) -> Reading:
        period_s = self._scenario.period_s
        if self._origin is None:
            self._origin = math.ceil(PATIENCE_S / period_s) * period_s - tick * period_s
        self.run_until(self._origin + tick * period_s)
        return super().read(tick)

    def run_until(self, end: float) -> None:
        """With the loop's checks between, as in real time."""
        while self.clock < end - 1e-9:
            step_s = self._check_s
            self._run_buses(end if end < self.clock + 1.5 * step_s else self.clock + step_s)
            self.check()

    def _run_buses(self, end: float) -> None:
        # A bus may run past `end` within one exchange, which is no stall of the loop's.
        self.interlock.alive_until = math.inf
        while True:
            if self._news.is_set():
                self._news.clear()
                self._wake_at = [self.clock] * len(self.buses)
            times = [
                max(at, port.clock) for at, port in zip(self._wake_at, self.ports, strict=True)
            ]
            if (at := min(times)) >= end:
                break
            index = times.index(at)
            self.clock = self.ports[index].clock = max(at, self.clock)
            self._wake_at[index] = self.buses[index].work()
        self.clock = end
        for port in self.ports:
            port.cable.run(end)

    @contextmanager
    def running(self, stop: threading.Event) -> Iterator[None]:
        yield
        self.interlock.command(None)
        for bus, port in zip(self.buses, self.ports, strict=True):
            port.clock = max(port.clock, self.clock)
            secure(bus)
