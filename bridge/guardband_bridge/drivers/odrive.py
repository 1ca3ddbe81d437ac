"""An ODrive v3 over its ASCII protocol, with checksums and its watchdog on."""

import re
from functools import reduce
from operator import xor

from guardband.errors import InputError
from guardband_bridge.drivers.base import Driver, Safety, Traffic, Values, quoted
from guardband_bridge.errors import DeviceFault, LineError, Mismatch
from guardband_bridge.settings import Output, Range, Settings
from guardband_bridge.transports.port import Port

IDLE, CLOSED_LOOP = 1, 8
WATCHDOG_EXPIRED = 0x800
_NUMBER = re.compile(rb"-?\d{1,12}(\.\d{1,9})?")
# A set command that leaves out a feed-forward term keeps the old one.
_SET = {"torque": "c {} {:.6f}", "velocity": "v {} {:.6f} 0", "position": "p {} {:.6f} 0 0"}
_READS = [f"axis{axis}.{what}" for axis in (0, 1) for what in ("position", "velocity")]
_WRITES = [f"axis{axis}.{what}" for axis in (0, 1) for what in _SET]


def with_checksum(text: bytes) -> bytes:
    return b"%s*%d" % (text, reduce(xor, text, 0))


def _split(channel: str) -> tuple[int, str]:
    return int(channel[4]), channel[6:]


class ODrive(Driver[Settings]):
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

    @staticmethod
    def output_range(output: Output) -> Range:
        return Range(-1e9, 1e9)

    def traffic(self) -> Traffic:
        byte_s, driven = self.port.line.byte_s, len(self._driven)
        return Traffic(58 * len(self._axes) * byte_s, 56 * driven * byte_s, 44 * driven * byte_s)

    def identify(self) -> str:
        self.port.send(b"\n")
        self._in_step = False
        volts = self._get("vbus_voltage")
        for axis in self._axes:
            self._get(f"axis{axis}.error")
        return f"ODrive on {volts:.1f} V"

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
            config, timeout_s = f"axis{axis}.config", self.safety.watchdog_s
            self._tell(f"w {config}.watchdog_timeout {timeout_s:.3f}", f"u {axis}")
            self._tell(f"w {config}.enable_watchdog 1", f"w axis{axis}.error 0")
            if (
                self._get(f"{config}.enable_watchdog") != 1
                or abs(self._get(f"{config}.watchdog_timeout") - timeout_s) > 0.01
            ):
                raise LineError(f"the watchdog of axis{axis} did not turn on")
            self._tell(self._rest(axis, what), f"w axis{axis}.requested_state {CLOSED_LOOP}")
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
        for axis, what in self._driven.items():
            self._tell(self._rest(axis, what), f"w axis{axis}.requested_state {IDLE}")

    def verify(self) -> None:
        wanted = CLOSED_LOOP if self._running else IDLE
        for axis in self._driven:
            request = f"axis{axis}.current_state"
            # Twice, to give a change of state a moment.
            if self._get(request) != wanted and (state := self._get(request)) != wanted:
                error = int(self._get(f"axis{axis}.error"))
                raise Mismatch(f"axis{axis} is in state {state:g}, not {wanted} (error {error:#x})")

    def clear(self) -> None:
        for axis in self._axes:
            parts = ("motor.", "encoder.", "controller.", "")
            self._tell(*(f"w axis{axis}.{part}error 0" for part in parts))

    @staticmethod
    def _rest(axis: int, what: str) -> str:
        return f"c {axis} 0" if what == "torque" else f"v {axis} 0 0"

    def _tell(self, *lines: str) -> None:
        self.port.send(b"".join(with_checksum(line.encode()) + b"\n" for line in lines))

    def _get(self, name: str) -> float:
        return self._ask({f"r {name}": 1})[0]

    def _ask(self, counts: dict[str, int]) -> list[float]:
        """The numbers that answer these requests, which go together to save round trips."""
        if self.port.discard() or not self._in_step:
            self._resynchronise()
        self._in_step = False
        self._tell(*counts)
        deadline, numbers = self.deadline(200), list[float]()
        for request, count in counts.items():
            words = (reply := self._reply(deadline)).split(b" ")
            if len(words) != count or not all(map(_NUMBER.fullmatch, words)):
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
