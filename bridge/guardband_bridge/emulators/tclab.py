"""The Temperature Control Lab's firmware 2.0.1 and 1.01, with their traps."""

import math
import re
from collections import deque

from guardband_bridge.emulators.base import Emulator, Splitter

_DEGREES_A_COUNT = 0.3223
_AMBIENT = 21.0
_CEILINGS = {"1": 200.0, "2": 100.0}
_FLOAT = re.compile(r"[+-]?(nan|inf|\d+\.?\d*|\.\d+)", re.IGNORECASE)


class TCLab(Emulator):
    """Firmware 2.0.1. It has no watchdog."""

    is_arduino = True
    boot_s = 1.8
    board = "Arduino Uno"

    def reset(self, now: float) -> None:
        self._lines = Splitter(b"\n\r", 64)
        self._ceilings, self.powers = dict(_CEILINGS), dict.fromkeys(_CEILINGS, 0.0)
        self._switch_off()

    def receive(self, data: bytes, now: float) -> bytes:
        replies = []
        for line in self._lines.feed(data):
            command, _, argument = line.decode("latin-1").strip().partition(" ")
            number = _FLOAT.match(argument.strip())
            if command:
                replies += self._obey(command.upper(), float(number[0]) if number else 0.0)
        return "".join(f"{reply}\r\n" for reply in replies).encode("latin-1", "replace")

    def _obey(self, command: str, value: float) -> list[str]:
        heater = command[1:2]
        match command:
            case "VER":
                return [f"TCLab Firmware 2.0.1 {self.board}"]
            case "T1" | "T2":
                return [f"{self._temperature(command):.3f}"]
            case "Q1" | "Q2" | "Q1B" | "Q2B":
                return [self._heat("1" if command == "Q2B" else heater, value)]
            case "R1" | "R2":
                return [f"{self.powers[heater]:.3f}"]
            case "P1" | "P2":
                self._ceilings[heater] = _clamp(value, 255)
                return [f"{self._ceilings[heater]:.3f}"]
            case "LED":
                return [f"{_clamp(value, 100):.3f}"]
            case "SCAN":
                return [line for each in ("T1", "T2", "R1", "R2") for line in self._obey(each, 0)]
        self._switch_off()
        return [{"A": "Start", "X": "Stop"}.get(command, command)]

    def _temperature(self, channel: str) -> float:
        degrees = -50 if self.wiring.sensor_broken else self.wiring.sense(channel, _AMBIENT)
        return round(_clamp((degrees + 50) / _DEGREES_A_COUNT, 1023)) * _DEGREES_A_COUNT - 50

    def _heat(self, heater: str, value: float) -> str:
        power = self.powers[heater] = _clamp(value, 100)
        self.wiring.drive(f"Q{heater}", power * self._ceilings[heater] / _CEILINGS[heater])
        return f"{power:.3f}"

    def _switch_off(self) -> None:
        for heater in _CEILINGS:
            self._heat(heater, 0)


class LeonardoTCLab(TCLab):
    """Firmware 2.0.1 on a Leonardo, which waits 10 ms for each character and 20 for each line."""

    board = "Arduino Leonardo/Micro"

    def reset(self, now: float) -> None:
        super().reset(now)
        self._unread, self.wake_at = deque[bytes](), math.inf

    def receive(self, data: bytes, now: float) -> bytes:
        was_idle = not self._unread
        self._unread += data.splitlines(keepends=True)
        if was_idle:
            self._take_up(now)
        return b""

    def wake(self, now: float) -> bytes:
        reply = super().receive(self._unread.popleft(), now)
        self._take_up(now)
        return reply

    def _take_up(self, now: float) -> None:
        self.wake_at = now + 0.01 * (len(self._unread[0]) + 2) if self._unread else math.inf


class OldTCLab(TCLab):
    """Firmware 1.01."""

    def reset(self, now: float) -> None:
        super().reset(now)
        self.wake_at = now + self.boot_s

    def _obey(self, command: str, value: float) -> list[str]:
        if command == "VER":
            return ["TCLab Firmware Version 1.01"]
        if command in ("T1", "T2", "Q1", "Q2"):
            return [f"{float(super()._obey(command, value)[0]):.2f}"]
        return super()._obey(command, value) if command == "X" else []

    def wake(self, now: float) -> bytes:
        self.wake_at, said = now + 0.25, ""
        for heater in _CEILINGS:
            if (degrees := self._temperature(f"T{heater}")) >= 100:
                self._switch_off()
                said += f"High Temp {heater} (>100C): \r\n{degrees:.2f}\r\n"
        return said.encode()


def _clamp(value: float, most: float) -> float:
    """As Arduino's min and max macros do it, so that NaN is the most."""
    return most if math.isnan(value) else max(0.0, min(value, most))
