"""What deploy/firmware does, for those without an AVR tool chain."""

import math

from guardband_bridge.drivers.board import frames
from guardband_bridge.drivers.board.driver import ANALOG, PWM, RELAYS
from guardband_bridge.drivers.board.frames import (
    ANALOG_TOP,
    OVERSAMPLING,
    Action,
    Command,
    Fault,
    Reply,
)
from guardband_bridge.emulators.base import Emulator, Splitter

_SCAN_S = 0.05


class Board(Emulator):
    is_arduino = True
    boot_s = 1.8
    _boot = 0
    _armed = False

    def reset(self, now: float) -> None:
        self._frames = Splitter(frames.END, frames.MAX_FRAME)
        self._boot, self._booted_at = (self._boot + 1) & 0xFFFF, now
        self._faults = Fault.RESET_WHILE_ARMED * self._armed
        self._command = Command(Action.STOP, 0)
        self._disarm()

    def receive(self, data: bytes, now: float) -> bytes:
        commands = filter(None, map(frames.decode_command, self._frames.feed(data)))
        return b"".join(self._answer(each, now) for each in commands if 1 <= each.action <= 5)

    def _answer(self, command: Command, now: float) -> bytes:
        analog = self._analog()
        self._guard(now, analog)
        if command.action == Action.STOP:
            self._disarm()
        elif command.action != Action.READ and self._is_fresh(command, now):
            self._obey(command)
        self._guard(now, analog)
        encoder = (round(self.wiring.sense("encoder")) + 2**31) % 2**32 - 2**31
        status = (command.sequence, self._boot, self._clock_ms(now), self._armed, self._faults)
        return frames.encode_reply(Reply(*status, analog, encoder, self._pwm, self._relays))

    def wake(self, now: float) -> bytes:
        self._guard(now, self._analog())
        return b""

    def _obey(self, command: Command) -> None:
        is_newer = 0 < (command.sequence - self._command.sequence) & 0xFFFF < 0x8000
        in_range = max(map(abs, command.pwm)) <= frames.PWM_TOP and command.relays < 4
        if command.action == Action.CLEAR:
            self._faults = 0
        elif command.action == Action.ARM and not (self._faults or self._armed):
            self._armed, self._command = True, command
        elif command.action == Action.DRIVE and self._armed and is_newer and in_range:
            self._command = command
            self._output(command.pwm, command.relays)

    def _guard(self, now: float, analog: tuple[int, ...]) -> None:
        if not self._armed:
            return
        command = self._command
        windows = zip(command.trips[::2], analog, command.trips[1::2], strict=True)
        self._faults |= Fault.SENSOR_TRIP * any(not low <= x <= high for low, x, high in windows)
        self._faults |= Fault.EXPIRED * (not self._is_fresh(command, now))
        left_ms = command.lifetime_ms - (self._clock_ms(now) - command.clock_ms) % 2**32
        self.wake_at = now + min(_SCAN_S, left_ms / 1000)
        if self._faults:
            self._disarm()

    def _is_fresh(self, command: Command, now: float) -> bool:
        age_ms = (self._clock_ms(now) - command.clock_ms) % 2**32
        return command.boot == self._boot and age_ms < command.lifetime_ms <= frames.MAX_LIFETIME_MS

    def _clock_ms(self, now: float) -> int:
        return round((now - self._booted_at) * 1000) % 2**32

    def _analog(self) -> tuple[int, ...]:
        if self.wiring.sensor_broken:
            return (0,) * len(ANALOG)
        totals = (round(self.wiring.sense(channel) * OVERSAMPLING) for channel in ANALOG)
        return tuple(min(max(total, 0), ANALOG_TOP) for total in totals)

    def _disarm(self) -> None:
        self._armed, self.wake_at = False, math.inf
        self._output((0, 0), 0)

    def _output(self, pwm: tuple[int, ...], relays: int) -> None:
        self._pwm, self._relays = pwm, relays
        for channel, duty in zip(PWM, pwm, strict=True):
            self.wiring.drive(channel, duty * 100 / frames.PWM_TOP)
        for bit, channel in enumerate(RELAYS):
            self.wiring.drive(channel, relays >> bit & 1)
