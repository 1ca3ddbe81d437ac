"""The Temperature Control Lab, with the firmware of the `tclab` package or firmware 1.01."""

import re

from guardband_bridge.drivers.base import Safety, StreamDriver, Traffic, Values, quoted
from guardband_bridge.errors import DeviceFault, LineError, Mismatch, Silence
from guardband_bridge.settings import Output, Range, Settings
from guardband_bridge.transports.port import Port

_BANNER = re.compile(rb"TCLab Firmware (Version )?\d[ -~]*", re.IGNORECASE)
_TEMPERATURE = re.compile(rb"-?\d{1,3}\.\d{1,6}")
_POWER = re.compile(rb"\d{1,3}(\.\d{1,6})?")
_SENSOR_RANGE = (-40.0, 150.0)
# Lines carry no checksum, so a reading that jumps this far must be read again to be believed.
_JUMP = 1.0
_MAX_STRAY_LINES = 40
# A Leonardo waits this long each time that the sketch asks whether its port is open, which is
# before each character and twice more for each line.
_LEONARDO_WAIT_S = 0.01


class TCLab(StreamDriver[Settings]):
    def __init__(self, settings: Settings, port: Port, safety: Safety) -> None:
        super().__init__(settings, port, safety)
        self.require_channels(("T1", "T2"), ("Q1", "Q2"))
        self.require_off_is_safe(settings.write)
        self._in_step = False
        self._is_driven = False
        self._reports_power = False
        self._is_leonardo: bool | None = None
        self._temperatures: dict[str, float] = {}
        self._powers: dict[str, float] = {}

    @staticmethod
    def output_range(output: Output) -> Range:
        return Range(0, 100, 0.01)

    def traffic(self) -> Traffic:
        byte_s, settings = self.port.line.byte_s, self.settings
        reads, writes = len(settings.read), len(settings.write)
        if self._is_leonardo:
            requests = (b"T1\n" * reads, b"R1\nQ1 100.00\n" * writes, b"\nX\n")
            read_s, write_s, stop_s = map(self._intake_s, requests)
            return Traffic(read_s, write_s, stop_s, "a Leonardo takes 10 ms a character")
        return Traffic(11 * reads * byte_s, 26 * writes * byte_s, 9 * byte_s)

    def _intake_s(self, request: bytes) -> float:
        """How long the board may take to read this. Until it is named, it may be a Leonardo."""
        if self._is_leonardo is False:
            return 0.0
        return (len(request) + 2 * request.count(b"\n")) * _LEONARDO_WAIT_S

    def identify(self) -> str:
        self._is_leonardo = None
        try:
            banner = self._resynchronise(b"\nVER\n", _BANNER)
        except LineError as error:
            hint = "an Uno is deaf for 2 s once opened, and firmware 1.01 needs baud = 9600"
            raise type(error)(f"{error} to VER ({hint})") from None
        self._reports_power = b"version" not in banner.lower()
        self._is_leonardo = b"leonardo" in banner.lower()
        return banner.decode()

    def read(self) -> Values:
        return {name: self._temperature(each.channel) for name, each in self.settings.read.items()}

    def recover(self) -> None:
        stray = self.port.discard()
        if stray or not self._in_step:
            self._in_step = False
            _refuse_alarm(stray)
            self._resynchronise(b"VER\n", _BANNER)

    def write(self, values: Values) -> Values:
        self._is_driven = True
        for name, value in values.items():
            channel = self.settings.write[name].channel
            if not 0 <= value <= 100:  # the firmware takes "nan" for full power
                raise DeviceFault(f"refused to send {value} to {channel}")
            # The board restarts without a word, and only a look before the write can tell.
            self._verify(channel)
            self._powers.pop(channel, None)
            # Firmware before 1.4 drops the fraction.
            taken = self._ask(f"{channel} {value + 0.0:.2f}", _POWER)
            if not -0.06 < value - taken < 1:
                self._in_step = False
                raise LineError(f"{channel} {value:.2f} was taken as {taken:g}")
            self._powers[channel] = taken
        return {name: self._powers[self.settings.write[name].channel] for name in values}

    def stop(self) -> None:
        self._is_driven = False
        self._powers = {each.channel: 0.0 for each in self.settings.write.values()}
        # The first newline ends a half-written line, which would swallow the stop.
        self._resynchronise(b"\nX\n", re.compile(rb"Stop|X"))

    def verify(self) -> None:
        # While it is driven each write looks first, and a Leonardo has no time for more.
        if not self._is_driven:
            for channel in self._powers:
                self._verify(channel)

    def _verify(self, channel: str) -> None:
        if not self._reports_power or channel not in self._powers:
            return
        expected, request = self._powers[channel], f"R{channel[1]}"
        # Twice, since a damaged reply is likelier than a restart.
        if abs((power := self._ask(request, _POWER)) - expected) > 0.011:
            if self._ask(request, _POWER) != power:
                raise LineError(f"two answers to {request} differ")
            raise Mismatch(f"{channel} is {power:g}, not the {expected:g} last written")

    def _temperature(self, channel: str) -> float:
        last = self._temperatures.get(channel)
        reading = self._ask(channel, _TEMPERATURE)
        if last is None or abs(reading - last) > _JUMP:
            last, reading = reading, self._ask(channel, _TEMPERATURE)
            if abs(reading - last) > 2 * _JUMP:
                raise LineError(f"{channel} read {last:g} and then {reading:g}")
        if not _SENSOR_RANGE[0] <= reading <= _SENSOR_RANGE[1]:
            raise DeviceFault(f"sensor fault: {channel} reads {reading:g}; is the shield seated?")
        self._temperatures[channel] = reading
        return reading

    def _ask(self, request: str, form: re.Pattern[bytes]) -> float:
        self.recover()
        self._in_step = False
        self.port.send(line := f"{request}\n".encode())
        reply = self._line(self.deadline(24) + self._intake_s(line))
        _refuse_alarm(reply)
        if not form.fullmatch(reply):
            raise LineError(f"{quoted(reply)} is no answer to {request}")
        self._in_step = True
        return float(reply)

    def _resynchronise(self, request: bytes, answer: re.Pattern[bytes]) -> bytes:
        """Replies do not say what they answer, so skip to one that cannot be mistaken."""
        self._in_step = False
        self.port.discard()
        with self.finding_step():
            self.port.send(request)
            line = self._skip_to(answer, self.deadline(64) + self._intake_s(request))
        self._in_step = True
        return line

    def _skip_to(self, answer: re.Pattern[bytes], deadline: float) -> bytes:
        line = None
        try:
            for _ in range(_MAX_STRAY_LINES):
                if answer.fullmatch(line := self._line(deadline)):
                    return line
        except Silence:
            if line is None:
                raise
        raise LineError(f"{quoted(line or b'')} is not a TCLab's answer")

    def _line(self, deadline: float) -> bytes:
        return self.port.take_until(b"\n", deadline).removesuffix(b"\r")


def _refuse_alarm(text: bytes) -> None:
    if b"High Temp" in text:
        raise DeviceFault("the firmware reports a temperature above 100 °C")


DRIVER = TCLab
