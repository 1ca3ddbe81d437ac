"""An ODrive v3 over its ASCII protocol, with checksums and its watchdog on."""

import math
import re
from collections.abc import Iterator
from functools import reduce
from operator import xor

from guardband.errors import InputError
from guardband_bridge.drivers.base import Safety, StreamDriver, Traffic, Values, quoted
from guardband_bridge.errors import DeviceFault, LineError, Mismatch, Unsuitable
from guardband_bridge.settings import Output, Range, Settings
from guardband_bridge.transports.port import Port

IDLE, CLOSED_LOOP = 1, 8
WATCHDOG_EXPIRED = 0x800
PASSTHROUGH = 1
# Earlier firmware garbles replies or hides encoder errors, and later firmware has other names.
_VERSIONS = ("0.5.5", "0.5.6")
_VERSION = re.compile(rb"Firmware version: (\d{1,3}\.\d{1,3}\.\d{1,3})\r?")
_NUMBER = re.compile(rb"-?\d{1,12}(\.\d{1,9})?")
# A setting is cut to nine characters, and may be infinite.
_SETTING = re.compile(rb"-?\d{1,12}(\.\d{0,9})?|inf")
# The input modes that follow each kind of set point: as it is, or by a ramp, filter or trajectory.
_INPUT_MODES = {
    "torque": [PASSTHROUGH],
    "velocity": [PASSTHROUGH, 2],
    "position": [PASSTHROUGH, 3, 5],
}
# An axis looks for a requested state each millisecond, and then takes a moment to enter it.
_STATE_POLL_S, _STATE_CHANGE_S = 0.001, 0.05
# A set command that leaves out a feed-forward term keeps the old one.
_SET = {"torque": "c {} {:.6f}", "velocity": "v {} {:.6f} 0", "position": "p {} {:.6f} 0 0"}
_READS = [f"axis{axis}.{what}" for axis in (0, 1) for what in ("position", "velocity")]
_WRITES = [f"axis{axis}.{what}" for axis in (0, 1) for what in _SET]


def with_checksum(text: bytes) -> bytes:
    return b"%s*%d" % (text, reduce(xor, text, 0))


def _split(channel: str) -> tuple[int, str]:
    return int(channel[4]), channel[6:]


class ODrive(StreamDriver[Settings]):
    has_watchdog = True

    def __init__(self, settings: Settings, port: Port, safety: Safety) -> None:
        super().__init__(settings, port, safety)
        self.require_channels(_READS, _WRITES)
        self._reads = {name: _split(each.channel) for name, each in settings.read.items()}
        self._writes = {name: _split(each.channel) for name, each in settings.write.items()}
        self._driven = dict(self._writes.values())
        if len(self._driven) < len(self._writes):
            raise InputError("write: expected one of torque, velocity and position for each axis")
        self.require_off_is_safe([n for n, (_, what) in self._writes.items() if what != "position"])
        self._axes = sorted({axis for axis, _ in self._reads.values()} | set(self._driven))
        self._in_step = False
        self._running = False
        # From a start, or a stop of an axis that was found running, until idle has been read back.
        self._ours: set[int] = set()
        self._requested_at = -math.inf

    @staticmethod
    def output_range(output: Output) -> Range:
        return Range(-1e9, 1e9)

    def traffic(self) -> Traffic:
        byte_s, driven = self.port.line.byte_s, len(self._driven)
        return Traffic(58 * len(self._axes) * byte_s, 56 * driven * byte_s, 44 * driven * byte_s)

    def identify(self) -> str:
        self._in_step = False
        # With no checksum, to which 0.5.2 gives replies that do not end; so twice, to be sure.
        if (version := self._version()) != self._version():
            raise LineError("two answers about the firmware's version differ")
        if version not in _VERSIONS:
            raise Unsuitable(f"its firmware is {version}; expected {' or '.join(_VERSIONS)}")
        volts = self._get("vbus_voltage")
        for axis in self._axes:
            self._get(f"axis{axis}.error")
        return f"ODrive {version} on {volts:.1f} V"

    def _version(self) -> str:
        self.port.discard()
        self.port.send(b"\ni\n")
        deadline = self.deadline(200)
        while not (found := _VERSION.fullmatch(self.port.take_until(b"\n", deadline))):
            pass
        return found[1].decode()

    def vet(self) -> None:
        for name, (axis, what) in self._writes.items():
            key = f"axis{axis}.controller.config.input_mode"
            if (mode := self._setting(key)) not in _INPUT_MODES[what]:
                raise Unsuitable(f"{key} is {mode:g}, which does not follow a {what}; set it to 1")
            asked = max(map(abs, self.safety.limits[name]))
            for most, cause in self._ceilings(axis, what):
                if asked > most * (1 + 1e-4):
                    most *= abs(self.settings.write[name].scale)
                    raise Unsuitable(
                        f"{name} is cut to {max(most, 0):.3g} by {cause}; change that, or keep "
                        f"input.{name}.min and max within it"
                    )

    def _ceilings(self, axis: int, what: str) -> Iterator[tuple[float, str]]:
        """Where the firmware cuts a set point without a word, and the settings that say so."""
        motor, control = f"axis{axis}.motor.config.", f"axis{axis}.controller.config."
        if what == "velocity" and self._setting(f"{control}enable_vel_limit"):
            yield self._setting(f"{control}vel_limit"), f"{control}vel_limit"
        if what != "torque":
            return
        if self._setting(f"{control}enable_torque_mode_vel_limit"):
            trips = [
                self.safety.trips[n] for n, at in self._reads.items() if at == (axis, "velocity")
            ]
            speed = min((max(map(abs, trip)) for trip in trips), default=math.inf)
            limit, gain = (self._setting(control + key) for key in ("vel_limit", "vel_gain"))
            at = (
                f"the {speed:.3g} turns/s that trip" if speed < math.inf else "a speed with no trip"
            )
            cause = (
                f"{control}enable_torque_mode_vel_limit, to (vel_limit - speed) * vel_gain at {at}"
            )
            yield (math.inf if math.isinf(limit) else (limit - speed) * gain), cause
        amps, constant = (self._setting(motor + key) for key in ("current_lim", "torque_constant"))
        yield amps * constant, f"{motor}current_lim times torque_constant"
        yield self._setting(f"{motor}torque_lim"), f"{motor}torque_lim"

    def read(self) -> Values:
        feedback = {}
        for axis in self._axes:
            # `f` gives zeros without an encoder estimate; only the error code tells.
            *motion, code = self._ask({f"f {axis}": 2, f"r axis{axis}.error": 1})
            feedback[axis, "position"], feedback[axis, "velocity"] = motion
            error = int(code)
            if error & ~(0 if self._running else WATCHDOG_EXPIRED):
                cause = " (its watchdog ran out)" if error & WATCHDOG_EXPIRED else ""
                raise DeviceFault(f"axis{axis}.error is {error:#x}{cause}")
        return {name: feedback[channel] for name, channel in self._reads.items()}

    def start(self) -> None:
        for axis, what in self._driven.items():
            self._ours.add(axis)
            config, timeout_s = f"axis{axis}.config", self.safety.watchdog_s
            self._tell(f"w {config}.watchdog_timeout {timeout_s:.3f}", f"u {axis}")
            self._tell(f"w {config}.enable_watchdog 1", f"w axis{axis}.error 0")
            if (
                self._get(f"{config}.enable_watchdog") != 1
                or abs(self._get(f"{config}.watchdog_timeout") - timeout_s) > 0.01
            ):
                raise LineError(f"the watchdog of axis{axis} did not turn on")
            self._request(axis, what, CLOSED_LOOP)
        self._running = True

    def write(self, values: Values) -> Values:
        for name, value in values.items():
            axis, what = self._writes[name]
            if not abs(value) <= 1e9:  # the firmware accepts "nan"
                raise DeviceFault(f"refused to send {value} to axis{axis}")
            self._tell(_SET[what].format(axis, value), f"u {axis}")
        # A good command and a damaged one both get silence. The next write replaces a lost one,
        # and the watchdog covers many; this shows that the axes still obey.
        self.verify()
        return values

    def stop(self) -> None:
        self._running = False
        self.port.send(b"\n")
        # Ours come first, and wait for no reply. A request for idle would cancel another's homing.
        for axis, what in sorted(self._driven.items(), key=lambda each: each[0] not in self._ours):
            if axis in self._ours or (state := self._state(axis)) == CLOSED_LOOP:
                self._ours.add(axis)
                self._request(axis, what, IDLE)
            elif state == IDLE:
                self._turn_watchdog_off(axis)

    def verify(self) -> None:
        busy = None
        for axis in self._driven:
            if axis in self._ours:
                self._await_state(axis, CLOSED_LOOP if self._running else IDLE)
                if not self._running:
                    self._turn_watchdog_off(axis)
                    self._ours.remove(axis)
            elif (state := self._state(axis)) == CLOSED_LOOP:
                raise Mismatch(f"axis{axis} is in closed-loop control")
            elif state != IDLE:
                busy = f"axis{axis} is calibrating or homing (state {state:g})"
        self.busy = busy

    def _await_state(self, axis: int, wanted: int) -> None:
        while True:
            overdue = self.port.now() > self._requested_at + _STATE_CHANGE_S
            if (state := self._state(axis)) == wanted:
                return
            if overdue:
                error = int(self._get(f"axis{axis}.error"))
                raise Mismatch(f"axis{axis} is in state {state:g}, not {wanted} (error {error:#x})")
            self.port.pause(_STATE_POLL_S)

    def clear(self) -> None:
        # Zeroing each error by name would leave the brake resistor off after an over-voltage.
        self._tell("sc")

    def _turn_watchdog_off(self, axis: int) -> None:
        """Of an idle axis. Left on, it would run out and fail a later calibration."""
        self._tell(f"w axis{axis}.config.enable_watchdog 0")

    def _request(self, axis: int, what: str, state: int) -> None:
        rest = f"c {axis} 0" if what == "torque" else f"v {axis} 0 0"
        self._tell(rest, f"w axis{axis}.requested_state {state}")
        self._requested_at = self.port.now()

    def _state(self, axis: int) -> float:
        return self._get(f"axis{axis}.current_state")

    def _setting(self, name: str) -> float:
        return self._ask({f"r {name}": 1}, _SETTING)[0]

    def _tell(self, *lines: str) -> None:
        self.port.send(b"".join(with_checksum(line.encode()) + b"\n" for line in lines))

    def _get(self, name: str) -> float:
        return self._ask({f"r {name}": 1})[0]

    def _ask(self, counts: dict[str, int], form: re.Pattern[bytes] = _NUMBER) -> list[float]:
        """The numbers that answer these requests, which go together to save round trips."""
        if self.port.discard() or not self._in_step:
            self._resynchronise()
        self._in_step = False
        self._tell(*counts)
        deadline, numbers = self.deadline(200), list[float]()
        for request, count in counts.items():
            words = (reply := self._reply(deadline)).split(b" ")
            if len(words) != count or not all(map(form.fullmatch, words)):
                raise LineError(f"{quoted(reply)} is no answer to {request}")
            numbers += map(float, words)
        self._in_step = True
        return numbers

    def _resynchronise(self) -> None:
        """Replies do not say what they answer, so skip to one that cannot be mistaken."""
        self._in_step = False
        with self.finding_step():
            self._tell("r guardband")
            deadline, marker = self.deadline(200), with_checksum(b"invalid property")
            while self.port.take_until(b"\n", deadline).rstrip() != marker:
                pass

    def _reply(self, deadline: float) -> bytes:
        line = self.port.take_until(b"\n", deadline).removesuffix(b"\r")
        text = line.rpartition(b"*")[0]
        if line != with_checksum(text):
            raise LineError(f"{quoted(line)} has no good checksum")
        return text


DRIVER = ODrive
