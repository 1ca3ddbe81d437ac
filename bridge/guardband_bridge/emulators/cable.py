"""The line between a host and its emulated devices: the time that bytes take, and the faults."""

import math
import random
from collections import deque
from collections.abc import Callable
from typing import Any

from guardband.errors import InputError
from guardband_bridge.drivers.base import Driver
from guardband_bridge.drivers.modbus.driver import Modbus as ModbusDriver
from guardband_bridge.drivers.mqtt.commander import Commander
from guardband_bridge.drivers.mqtt.listener import Listener
from guardband_bridge.drivers.odrive import ODrive as ODriveDriver
from guardband_bridge.emulators import makes, mqtt
from guardband_bridge.emulators.base import Emulator
from guardband_bridge.emulators.board import Board
from guardband_bridge.emulators.modbus import Modbus
from guardband_bridge.emulators.odrive import ODrive, set_up_for
from guardband_bridge.emulators.rig import Rig, Wiring
from guardband_bridge.emulators.tclab import LeonardoTCLab, OldTCLab, TCLab
from guardband_bridge.settings import Line

Emulate = Callable[[Driver[Any], Rig], Emulator]

_OLD_TCLAB_BAUD = 9600
_LATE_S = 0.15
# A USB adapter hands over a reply in pieces.
_PIECE = 16
_MAX_QUEUED = 10_000
_OVERSIZE_BYTES = 100_000


def emulator_for(driver: Driver[Any], rig: Rig) -> Emulator:
    wiring, settings = Wiring(rig, driver), driver.settings
    if isinstance(driver, ModbusDriver):
        return makes.BY_PROFILE.get(settings.profile, Modbus)(wiring, driver)
    if settings.driver == "tclab":
        return (OldTCLab if settings.baud == _OLD_TCLAB_BAUD else TCLab)(wiring)
    if isinstance(driver, ODriveDriver):
        return ODrive(wiring, set_up_for(driver))
    if settings.driver == "board":
        return Board(wiring)
    if isinstance(driver, Listener):
        return mqtt.Sensor(wiring, driver, rig.scenario.period_s)
    if isinstance(driver, Commander):
        return mqtt.Actuator(wiring, driver)
    raise InputError(f'the driver "{settings.driver}" has no emulator')


def with_leonardos(driver: Driver[Any], rig: Rig) -> Emulator:
    """A scenario does not say which board its TCLab is on."""
    if driver.settings.driver == "tclab":
        return LeonardoTCLab(Wiring(rig, driver))
    return emulator_for(driver, rig)


class Cable:
    def __init__(self, emulators: list[Emulator], rig: Rig, line: Line, seed: int = 0) -> None:
        self.emulators, self._rig, self._script = emulators, rig, rig.script
        self.byte_s, self._is_serial = line.byte_s, line.has_baud
        self._random = random.Random(seed)
        self._to_devices: deque[tuple[float, bytes]] = deque(maxlen=_MAX_QUEUED)
        self._to_host: deque[tuple[float, bytes]] = deque(maxlen=_MAX_QUEUED)
        self._deaf_until = dict.fromkeys(emulators, -math.inf)
        self._resets = self._unplugs = 0
        for emulator in emulators:
            emulator.reset(rig.now)

    def unplugged(self, now: float) -> bool:
        return self._script.active("unplug", now) is not None

    def opened(self, now: float) -> None:
        self.run(now)
        self._to_host.clear()
        self._reset([each for each in self.emulators if each.is_arduino], now)

    def send(self, data: bytes, now: float) -> None:
        """From the host."""
        if not self._script.active("silent", now):
            self._queue(self._to_devices, data, now, len(data))
        if self._is_serial and self._script.active("echo", now):
            self._queue(self._to_host, data, now, _PIECE)

    def arrived(self, now: float) -> list[bytes]:
        """The pieces, or on a network the packets, that have reached the host."""
        self.run(now)
        pieces = []
        while self._to_host and self._to_host[0][0] <= now:
            pieces.append(self._to_host.popleft()[1])
        return pieces

    def receive(self, now: float) -> bytes:
        return b"".join(self.arrived(now))

    @property
    def next_event(self) -> float:
        return min(self._next_at_devices, self._to_host[0][0] if self._to_host else math.inf)

    @property
    def _next_at_devices(self) -> float:
        arrival = self._to_devices[0][0] if self._to_devices else math.inf
        return min(arrival, *(emulator.wake_at for emulator in self.emulators))

    def run(self, now: float) -> None:
        """Let the devices do all that they do until now."""
        while (at := self._next_at_devices) <= now:
            self._pass_time(at)
            arrived = self._to_devices and self._to_devices[0][0] <= at
            data = self._to_devices.popleft()[1] if arrived else b""
            for emulator in self.emulators:
                if emulator.wake_at <= at:
                    self._reply(emulator.wake(at), at)
                if data and at >= self._deaf_until[emulator]:
                    self._reply(emulator.receive(data, at), at + emulator.turnaround_s)
        self._pass_time(now)

    def _pass_time(self, now: float) -> None:
        self._rig.advance(now)
        if not self._script.faults:
            return
        if (resets := self._script.count("reset", now)) > self._resets:
            self._resets = resets
            self._reset(self.emulators, now)
        if (unplugs := self._script.count("unplug", now)) > self._unplugs:
            self._unplugs = unplugs
            self._reset([each for each in self.emulators if each.is_arduino], now)

    def _reset(self, emulators: list[Emulator], now: float) -> None:
        for emulator in emulators:
            emulator.reset(now)
            self._deaf_until[emulator] = now + emulator.boot_s

    def _reply(self, data: bytes, now: float) -> None:
        if not data:
            return
        pieces = [self._on_line(data, now)] if self._is_serial else self._on_network(data, now)
        if late := self._script.active("late", now):
            now += _LATE_S if late.value is None else late.value
        for piece in pieces:
            self._queue(self._to_host, piece, now, _PIECE if self._is_serial else len(piece))

    def _on_line(self, data: bytes, now: float) -> bytes:
        if self._strikes("corrupt", now):
            damaged = bytearray(data)
            damaged[self._random.randrange(len(data))] ^= 1 << self._random.randrange(8)
            data = bytes(damaged)
        if self._strikes("partial", now):
            data = data[: self._random.randrange(len(data))]
        return data

    def _on_network(self, data: bytes, now: float) -> list[bytes]:
        """A damaged packet fails its checksum, and is lost."""
        if any(self._strikes(kind, now) for kind in ("corrupt", "partial", "silent")):
            return []
        if self._strikes("oversize", now):
            data = data.ljust(_OVERSIZE_BYTES)
        return [data] * (1 + self._strikes("repeat", now))

    def _strikes(self, kind: str, now: float) -> bool:
        """The fault's value is the share of replies that it hits."""
        fault = self._script.active(kind, now)
        return fault is not None and (fault.value is None or self._random.random() < fault.value)

    def _queue(self, queue: deque[tuple[float, bytes]], data: bytes, now: float, size: int) -> None:
        at = max(now, queue[-1][0]) if queue else now
        for start in range(0, len(data), size):
            piece = data[start : start + size]
            at += len(piece) * self.byte_s
            queue.append((at, piece))
