"""One port and the devices on it: what to do next, and what an error means."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from guardband_bridge.device import Device, State
from guardband_bridge.errors import (
    DeviceFault,
    HalfOpen,
    Interrupted,
    LineError,
    Mismatch,
    PortLost,
    Silence,
    Unsuitable,
)
from guardband_bridge.safety.interlock import Command, Interlock
from guardband_bridge.transports.port import Port

_RETRY_S = 0.2
_URGENT_RETRY_S = 0.02
_VERIFY_S = 1.0
_MAX_DOUBLINGS = 9


class Bus:
    """The safe input comes first, then a new command, then readings timed to end at the tick."""

    def __init__(
        self,
        port: Port,
        devices: list[Device],
        interlock: Interlock,
        interval_s: float,
        period_s: float,
        hold_s: float,
    ) -> None:
        self.port, self.devices, self.interval_s = port, devices, interval_s
        self._interlock = interlock
        self._period_s, self._hold_s = period_s, hold_s
        # The last command that was tried, and the last that every device took.
        self._written: Command | None = None
        self._delivered: Command | None = None
        # The command that a driver is writing just now.
        self._in_hand: Command | None = None
        self._refresh_at = self._polled_at = -math.inf
        self._poll_s = sum(device.driver.traffic().read_s for device in devices)
        port.hurry = self._must_stop

    @property
    def exposed(self) -> bool:
        return any(device.exposed for device in self.devices)

    def work(self, *, poll: bool = True) -> float:
        """Do what is due, and say when more will be."""
        now = self.port.now
        try:
            if not self.port.is_open:
                self.port.open()
            with suppress(Interrupted):
                return self._work(poll)
            return now()
        except PortLost as error:
            self.port.close()
            if any(device.readings for device in self.devices):
                self._interlock.trip(str(error))
            for device in self.devices:
                device.forget(str(error), may_differ=not isinstance(error, HalfOpen))
            return now() + (_URGENT_RETRY_S if self.exposed else _RETRY_S)

    def _work(self, poll: bool) -> float:
        now = self.port.now
        command = self._newest_command()
        if command is None:
            self._written = None
            self._make_safe()
        elif command is not self._written or now() >= self._refresh_at:
            self._drive(command)
        if poll and now() >= (due_at := self._next_poll()):
            self._poll(due_at)
        waits = [self._next_poll()] if poll else [now() + _RETRY_S]
        if command is None:
            waits += [each.retry_at for each in self.devices if each.state is not State.SAFE]
        else:
            waits.append(self._refresh_at)
        return min(waits)

    def _must_stop(self) -> bool:
        if self._in_hand and self._too_old(self._in_hand):
            return True
        return self._written is not None and self._interlock.in_force(self.port.now()) is None

    def _newest_command(self) -> Command | None:
        command = self._interlock.in_force(self.port.now())
        return None if command is None or self._too_old(command) else command

    def _too_old(self, command: Command) -> bool:
        """Whether a command that is not yet on the devices could reach them older than the hold.

        Within its own period none is, since a newer one cannot exist.
        """
        age_s = self.port.now() - command.given_at
        if command is self._delivered or age_s <= self._period_s:
            return False
        return age_s + max(device.driver.longest_write_s for device in self.devices) > self._hold_s

    def _make_safe(self) -> None:
        """Every stop is sent before any is checked, and to the devices that answer first."""
        for device in self.devices:
            if device.state is State.DRIVEN:
                device.state, device.retry_at = State.UNKNOWN, -math.inf
        now = self.port.now()
        due = [device for device in self.devices if now >= device.retry_at]
        for device in sorted(due, key=lambda device: device.failures):
            if device.identity is None:
                self._try(device, device.identify)
            if device.identity and device.state is State.UNKNOWN:
                self._try(device, device.stop)
        for device in due:
            if device.clear_asked and device.identity:
                self._try(device, device.clear)
                if device.driver.clear_wait_s:
                    continue
            if device.state is State.STOPPED or self._verify_due(device):
                self._verify(device)
            if device.state is State.SAFE and not (device.vetted or device.refusal):
                self._try(device, device.vet)

    def _drive(self, command: Command) -> None:
        read_at = self._interlock.read_at if command is not self._written else None
        # Repeated if no command comes, to feed watchdogs and to switch relays on time.
        self._written, self._refresh_at = command, self.port.now() + 1.2 * self.interval_s
        driven = [device for device in self.devices if device.actuators and device.identity]
        taken = [self._try(device, partial(self._write, device)) for device in driven]
        if all(taken):
            self._delivered = command
        if read_at is not None and self.exposed:
            self._interlock.delivered(self.port.now() - read_at)
        # One at a time, as the line may have little to spare.
        if due := list(filter(self._verify_due, self.devices)):
            self._verify(min(due, key=lambda device: device.verify_at))

    def _write(self, device: Device) -> None:
        try:
            device.drive(self._take_newest)
        finally:
            self._in_hand = None

    def _take_newest(self) -> Mapping[str, float]:
        self._in_hand = self._newest_command()
        if self._in_hand is None:
            raise Interrupted
        return self._in_hand.inputs

    def _verify_due(self, device: Device) -> bool:
        return device.state in (State.SAFE, State.DRIVEN) and self.port.now() >= device.verify_at

    def _verify(self, device: Device) -> None:
        if self._try(device, device.verify):
            device.verify_at = self.port.now() + _VERIFY_S

    def _next_poll(self) -> float:
        interval_s = self.interval_s
        lead_s = min(self._poll_s + min(0.01, interval_s / 10), interval_s)
        aim = self._interlock.tick_at - lead_s
        earliest = max(self._polled_at + interval_s / 2, self.port.now() - interval_s / 2)
        return aim + math.ceil((earliest - aim) / interval_s) * interval_s

    def _poll(self, due_at: float) -> None:
        in_rhythm = due_at - self._polled_at < 2 * self.interval_s
        self._polled_at = started_at = self.port.now()
        due = [each for each in self.devices if each.identity and started_at >= each.retry_at]
        clean = in_rhythm and not any(device.failures for device in self.devices)
        for device in due:
            # With nothing to read, only its writes can show that a device is there.
            if self._try(device, device.read) and (device.driver.settings.read or device.obeys):
                device.problem, device.failures = None, 0
        if clean and not any(device.failures for device in self.devices):
            # Quick to rise and slow to fall, so that a reading seldom just misses its tick.
            taken_s = self.port.now() - due_at
            self._poll_s += (taken_s - self._poll_s) * (0.5 if taken_s > self._poll_s else 0.05)

    def _try(self, device: Device, action: Callable[[], None]) -> bool:
        self.port.require_alive()
        try:
            action()
        except (LineError, DeviceFault) as error:
            self._failed(device, error)
            return False
        except Unsuitable as error:
            device.problem = device.refusal = f"{device.label}: {error}"
            device.retry_at = self.port.now() + _RETRY_S
            return False
        return True

    def _failed(self, device: Device, error: LineError | DeviceFault) -> None:
        device.problem = f"{device.label}: {error}"
        device.failures += 1
        driven = device.state is State.DRIVEN
        if isinstance(error, Mismatch):
            if driven:
                self._interlock.trip(f"{device.problem}; did it restart?")
            device.stops_ignored += device.state is State.STOPPED
        elif isinstance(error, DeviceFault):
            device.readings = None
            if not device.clear_asked:
                self._interlock.trip(device.problem)
        if not driven:
            # A device that restarts may come back running.
            if isinstance(error, Mismatch | Silence):
                device.state = State.UNKNOWN
            device.retry_at = self.port.now() + _retry_s(device, error)


def _retry_s(device: Device, error: LineError | DeviceFault) -> float:
    if device.exposed or device.failures == 1:
        return _URGENT_RETRY_S
    # A device that will not hold the safe value may be saving each try to EEPROM.
    doublings = min(device.stops_ignored, _MAX_DOUBLINGS) if isinstance(error, Mismatch) else 0
    return _RETRY_S * (1 << doublings)
