"""An ATmega328P that runs the firmware in deploy/firmware."""

import math
from collections.abc import Mapping

import msgspec

from guardband_bridge.drivers.base import Safety, StreamDriver, Traffic, Values
from guardband_bridge.drivers.board import frames
from guardband_bridge.drivers.board.frames import (
    ANALOG_TOP,
    OVERSAMPLING,
    Action,
    Command,
    Fault,
    Reply,
)
from guardband_bridge.errors import DeviceFault, LineError, Mismatch
from guardband_bridge.settings import ON_OFF, Output, Range, Settings, Signal
from guardband_bridge.transports.port import Port

ANALOG = ("A0", "A1", "A2", "A3")
PWM = ("PWM1", "PWM2")
RELAYS = ("RELAY1", "RELAY2")
_EXCHANGE_BYTES = 73
_FAULT_WORDS = {
    Fault.EXPIRED: "a command expired",
    Fault.SENSOR_TRIP: "an analogue input passed its trip",
    Fault.RESET_WHILE_ARMED: "it was reset while armed",
}


class BoardSignal(Signal, frozen=True, kw_only=True):
    """An analogue input at either rail is an open or shorted sensor, unless `full_range`."""

    full_range: bool = False


class BoardSettings(Settings, frozen=True, kw_only=True):
    read: Mapping[str, BoardSignal] = msgspec.field(default_factory=dict)


class Board(StreamDriver[BoardSettings]):
    settings_type = BoardSettings
    has_watchdog = True

    def __init__(self, settings: BoardSettings, port: Port, safety: Safety) -> None:
        super().__init__(settings, port, safety)
        self.require_channels((*ANALOG, "encoder"), PWM + RELAYS)
        self.require_off_is_safe(settings.write)
        self._trips = tuple(limit for channel in ANALOG for limit in self._window(channel))
        self._last = Reply(0, 0, 0, 0, 0, (), 0, (), 0)
        self._sequence = 0
        self._armed_boot: int | None = None
        self._read_boot: int | None = None

    def _window(self, channel: str) -> tuple[int, int]:
        low, high = 0.0, float(ANALOG_TOP)
        for name, signal in self.settings.read.items():
            if signal.channel == channel:
                rail = 0 if signal.full_range else 1
                least, most = self.safety.trips[name]
                low = min(max(low, rail, least * OVERSAMPLING), ANALOG_TOP)
                high = max(min(high, ANALOG_TOP - rail, most * OVERSAMPLING), 0)
        return math.ceil(low), math.floor(high)

    @staticmethod
    def output_range(output: Output) -> Range:
        return ON_OFF if output.channel in RELAYS else Range(-100, 100, 0.1)

    def traffic(self) -> Traffic:
        exchange_s = _EXCHANGE_BYTES * self.port.line.byte_s
        return Traffic(exchange_s, exchange_s, exchange_s)

    def identify(self) -> str:
        reply = self._exchange(Action.READ)
        return f"guardband board, protocol {frames.VERSION}, boot {reply.boot}"

    def read(self) -> Values:
        reply = self._checked(self._exchange(Action.READ))
        before, self._read_boot = self._read_boot, reply.boot
        values: dict[str, float] = {}
        for name, signal in self.settings.read.items():
            if signal.channel == "encoder":
                if before not in (None, reply.boot):
                    raise DeviceFault("the board restarted, so its encoder counts from 0 again")
                values[name] = reply.encoder
                continue
            total = reply.analog[ANALOG.index(signal.channel)]
            if not (signal.full_range or 0 < total < ANALOG_TOP):
                raise DeviceFault(f"sensor fault: {signal.channel} is at a rail, open or shorted")
            values[name] = total / OVERSAMPLING
        return values

    def start(self) -> None:
        self._exchange(Action.READ)
        reply = self._checked(self._exchange(Action.ARM))
        if not reply.armed:
            raise LineError("the board did not arm")
        self._armed_boot = reply.boot

    def write(self, values: Values) -> Values:
        levels = {self.settings.write[name].channel: value for name, value in values.items()}
        pwm = tuple(round(levels.get(channel, 0) * frames.PWM_TOP / 100) for channel in PWM)
        relays = sum(1 << bit for bit, channel in enumerate(RELAYS) if levels.get(channel))
        reply = self._checked(self._exchange(Action.DRIVE, pwm, relays))
        if (reply.pwm, reply.relays) != (pwm, relays):
            raise LineError("the board refused a command that came too late")
        return values

    def stop(self) -> None:
        self._armed_boot = None
        self._exchange(Action.STOP)

    def verify(self) -> None:
        if self._armed_boot is None and self._exchange(Action.READ).armed:
            raise Mismatch("the board is still armed")

    def clear(self) -> None:
        self._exchange(Action.READ)
        self._read_boot = self._exchange(Action.CLEAR).boot

    def _checked(self, reply: Reply) -> Reply:
        if reply.faults:
            causes = [words for fault, words in _FAULT_WORDS.items() if reply.faults & fault]
            raise DeviceFault(f"the board cut its outputs: {' and '.join(causes)}")
        if self._armed_boot is not None and (reply.boot != self._armed_boot or not reply.armed):
            raise Mismatch("the board has disarmed")
        return reply

    def _exchange(self, action: Action, pwm: tuple[int, ...] = (0, 0), relays: int = 0) -> Reply:
        """A command is never sent twice: the next one carries newer values."""
        sequence = self._sequence = (self._sequence + 1) & 0xFFFF
        lifetime_ms = min(round(self.safety.watchdog_s * 1000), frames.MAX_LIFETIME_MS)
        boot, clock_ms = self._last.boot, self._last.clock_ms
        command = Command(action, sequence, boot, clock_ms, lifetime_ms, pwm, relays, self._trips)
        self.port.discard()
        self.port.send(frames.encode_command(command))
        deadline = self.deadline(_EXCHANGE_BYTES)
        while True:
            reply = frames.decode_reply(self.port.take_until(frames.END, deadline))
            if reply and reply.sequence == sequence:
                self._last = reply
                return reply
