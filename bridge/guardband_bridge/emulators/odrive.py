"""An ODrive v3's ASCII protocol, with its traps."""

import math

from guardband_bridge.drivers import odrive
from guardband_bridge.drivers.odrive import (
    CLOSED_LOOP,
    IDLE,
    PASSTHROUGH,
    WATCHDOG_EXPIRED,
    with_checksum,
)
from guardband_bridge.emulators.base import Emulator, Splitter
from guardband_bridge.emulators.rig import Wiring

_MOTOR_FAILED, _ENCODER_FAILED = 0x40, 0x100
_STATE_POLL_S = 0.001
_CONTROL, _MOTOR = "controller.config.", "motor.config."
# As it leaves the factory.
_AXIS_PROPERTIES = {
    "error": 0,
    "motor.error": 0,
    "encoder.error": 0,
    "controller.error": 0,
    "current_state": IDLE,
    "requested_state": 0,
    "config.enable_watchdog": 0,
    "config.watchdog_timeout": 0.0,
    f"{_CONTROL}input_mode": PASSTHROUGH,
    f"{_CONTROL}enable_vel_limit": 1,
    f"{_CONTROL}enable_torque_mode_vel_limit": 1,
    f"{_CONTROL}vel_limit": 2.0,
    f"{_CONTROL}vel_gain": 1 / 6,
    f"{_MOTOR}current_lim": 10.0,
    f"{_MOTOR}torque_constant": 0.04,
    f"{_MOTOR}torque_lim": math.inf,
}
# The set points that each command gives, in order. Those left out keep their last value.
_SET_POINTS = {
    "p": ("position", "velocity", "torque"),
    "v": ("velocity", "torque"),
    "c": ("torque",),
}
_AXES = ("axis0", "axis1")


def set_up_for(driver: odrive.ODrive) -> dict[str, float]:
    """The settings that an owner would save for a scenario."""
    saved: dict[str, float] = {}
    for name, target in driver.settings.write.items():
        axis, what = target.channel.split(".")
        most = max(map(abs, driver.safety.limits[name]))
        if what == "velocity":
            saved[f"{axis}.{_CONTROL}vel_limit"] = most
        elif what == "torque":
            saved[f"{axis}.{_CONTROL}enable_torque_mode_vel_limit"] = 0
            saved[f"{axis}.{_MOTOR}torque_constant"] = most / 8
    return saved


class ODrive(Emulator):
    erased = False
    version = (0, 5, 6)

    def __init__(self, wiring: Wiring, saved: dict[str, float]) -> None:
        super().__init__(wiring)
        self.saved = saved

    def reset(self, now: float) -> None:
        self._lines = Splitter(b"\n\r!", 256)
        self.properties: dict[str, float] = {"vbus_voltage": 24.0} | {
            f"{axis}.{name}": value for axis in _AXES for name, value in _AXIS_PROPERTIES.items()
        }
        self.properties |= self.saved
        self.brake_resistor_armed = True
        self._requested_at = dict.fromkeys(_AXES, now)
        self.set_points = {f"{axis}.{name}": 0.0 for axis in _AXES for name in _SET_POINTS["p"]}
        self._fed_at = dict.fromkeys(_AXES, now)
        self.wake(now)

    def receive(self, data: bytes, now: float) -> bytes:
        sent = b""
        for line in self._lines.feed(data):
            text, star, _ = line.partition(b"*")
            if star and line != with_checksum(text):
                continue
            self.wake(now)
            if (reply := self._answer(text.decode("latin-1"), now)) is not None:
                sent += self._framed(reply, checksum=bool(star))
        self.wake(now)
        return sent

    def _framed(self, reply: str, *, checksum: bool) -> bytes:
        end = b"" if checksum and self.version == (0, 5, 2) else b"\r\n"
        lines = reply.encode().split(b"\n")
        return b"".join((with_checksum(line) if checksum else line) + end for line in lines)

    def over_voltage(self) -> None:
        self.brake_resistor_armed = False

    def wake(self, now: float) -> bytes:
        properties, self.wake_at = self.properties, math.inf
        for axis in _AXES:
            self._take_up_request(axis, now)
            error = 0 if self.brake_resistor_armed else _MOTOR_FAILED
            if self.wiring.sensor_broken and self.version >= (0, 5, 5):
                error |= _ENCODER_FAILED
            if properties[f"{axis}.config.enable_watchdog"]:
                expires_at = self._fed_at[axis] + properties[f"{axis}.config.watchdog_timeout"]
                if now >= expires_at:
                    error |= WATCHDOG_EXPIRED
                else:
                    self.wake_at = min(self.wake_at, expires_at)
            properties[f"{axis}.error"] = int(properties[f"{axis}.error"]) | error
            if properties[f"{axis}.error"]:
                properties[f"{axis}.current_state"] = IDLE
        for terminal, value in self.set_points.items():
            axis, what = terminal.split(".")
            running = properties[f"{axis}.current_state"] == CLOSED_LOOP and math.isfinite(value)
            self.wiring.drive(terminal, self._delivered(axis, what, value) if running else None)
        return b""

    def _take_up_request(self, axis: str, now: float) -> None:
        if state := self.properties[f"{axis}.requested_state"]:
            if now < (due_at := self._requested_at[axis] + _STATE_POLL_S):
                self.wake_at = min(self.wake_at, due_at)
            else:
                self.properties |= {f"{axis}.current_state": state, f"{axis}.requested_state": 0}

    def _delivered(self, axis: str, what: str, value: float) -> float:
        def setting(name: str) -> float:
            return self.properties[f"{axis}.{name}"]

        limit = setting(f"{_CONTROL}vel_limit")
        if what == "velocity" and setting(f"{_CONTROL}enable_vel_limit"):
            return min(max(value, -limit), limit)
        if what != "torque":
            return value
        if setting(f"{_CONTROL}input_mode") != PASSTHROUGH:
            return 0.0
        if setting(f"{_CONTROL}enable_torque_mode_vel_limit"):
            speed, gain = self.wiring.sense(f"{axis}.velocity"), setting(f"{_CONTROL}vel_gain")
            value = min(max(value, (-limit - speed) * gain), (limit - speed) * gain)
        most = setting(f"{_MOTOR}current_lim") * setting(f"{_MOTOR}torque_constant")
        most = min(most, setting(f"{_MOTOR}torque_lim"))
        return min(max(value, -most), most)

    def _answer(self, text: str, now: float) -> str | None:
        if text.startswith("se"):
            self.erased = True
            return None
        if text.startswith("sc"):
            self.brake_resistor_armed = True
            self.properties |= {name: 0 for name in self.properties if name.endswith("error")}
            return None
        if text.startswith("i"):
            version = ".".join(map(str, self.version))
            return f"Hardware version: 3.6-24V\nFirmware version: {version}\nSerial number: 0"
        command, *words = text.split() or [""]
        try:
            if command in ("r", "w"):
                return self._property(words[0], float(words[1]) if command == "w" else None, now)
            if command in ("f", "u", *_SET_POINTS):
                return self._axis_command(command, int(words[0]), list(map(float, words[1:])), now)
        except (IndexError, ValueError, OverflowError):
            return "invalid command format"
        return "unknown command" if command else None

    def _axis_command(
        self, command: str, number: int, values: list[float], now: float
    ) -> str | None:
        if (axis := f"axis{number}") not in _AXES:
            return f"invalid motor {number}"
        if command == "f":
            if self.wiring.sensor_broken:
                return "0.000000 0.000000"
            # An incremental encoder that is unplugged stops counting, and raises no error.
            position = self.wiring.sense(f"{axis}.position")
            velocity = 0 if self.wiring.sensor_frozen else self.wiring.sense(f"{axis}.velocity")
            return f"{position:.6f} {velocity:.6f}"
        if command != "u" and not values:
            return "invalid command format"
        for name, value in zip(_SET_POINTS.get(command, ()), values, strict=False):
            self.set_points[f"{axis}.{name}"] = value
        self._fed_at[axis] = now
        return None

    def _property(self, name: str, value: float | None, now: float) -> str | None:
        if name not in self.properties:
            return "invalid property"
        is_float = isinstance(held := self.properties[name], float)
        if value is None:
            whole = f"{held}d" if self.version <= (0, 5, 3) else str(held)
            return f"{held:.6f}"[:9] if is_float else whole
        if name.endswith("requested_state"):
            self._requested_at[name[:5]] = now
        self.properties[name] = value if is_float else int(value)
        return None
