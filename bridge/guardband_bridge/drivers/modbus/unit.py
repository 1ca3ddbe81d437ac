"""Exchanges with one Modbus unit. pymodbus builds and reads the frames.

Its serial client is not used: it takes a late reply for the next request's answer, must be told
beforehand about an echo, and cannot be interrupted for the safe input.
"""

from collections.abc import Sequence

from pymodbus.framer.base import FramerRTU
from pymodbus.pdu import ModbusPdu
from pymodbus.pdu import data_message as messages

from guardband_bridge.drivers.modbus.registers import BIT_TABLES, Address, ModbusSettings
from guardband_bridge.errors import DeviceFault, LineError, Silence
from guardband_bridge.transports.port import Port

_QUIET_S = 0.1
_EXCEPTION_BYTES, _WRITE_REPLY_BYTES = 5, 8
_READS: dict[str, type[ModbusPdu]] = {
    "coil": messages.PDUreadCoils,
    "discrete_input": messages.PDUreadDiscreteInputs,
    "register": messages.PDUreadHoldingRegisters,
    "input_register": messages.PDUreadInputRegisters,
}
_EXCEPTIONS = {
    1: "illegal function",
    2: "illegal address; does the manual count registers from 0, 1 or 400001?",
    3: "illegal value",
    4: "device failure; are writes allowed?",
}
_FRAMER = FramerRTU(False, None)


class NoSuchAddress(DeviceFault):
    """Exception 2."""


def gap_s(settings: ModbusSettings) -> float:
    """The silence that ends a frame."""
    return max(3.5 * settings.line.byte_s, 0.00175, settings.gap_s)


def exchange_s(settings: ModbusSettings, byte_count: int) -> float:
    return byte_count * settings.line.byte_s + 2 * gap_s(settings)


def data_bytes(table: str, count: int) -> int:
    return (count + 7) // 8 if table in BIT_TABLES else 2 * count


class Unit:
    def __init__(self, port: Port, settings: ModbusSettings) -> None:
        self._port, self._settings, self._id = port, settings, settings.unit
        # A device that fell silent may have restarted.
        self.was_silent = True
        # A read whose reply may yet come, and when it was last sent.
        self._unanswered: tuple[Address, int, float] | None = None
        self._quiet_until = 0.0

    def read(self, address: Address, count: int) -> list[int]:
        """A reply does not say what it answers, so none may be left over from an earlier read."""
        port = self._port
        port.wait_quiet(self._quiet_until - port.now())
        if self._unanswered:
            old_address, old_count, sent_at = self._unanswered
            self._read(old_address, old_count)
            port.outwait(sent_at)
            self._unanswered = None
        return self._read(address, count)

    def write(self, address: Address, words: Sequence[int]) -> None:
        """Needs no quiet period, since the reply repeats the address."""
        unit, number = self._id, address.number
        request: ModbusPdu
        if address.table == "coil":
            request = messages.PDUwriteSingleCoil(True, unit, address=number, bits=[bool(words[0])])
        elif len(words) == 1 and not self._settings.always_function_16:
            request = messages.PDUwriteSingleRegister(True, unit, address=number, registers=words)
        else:
            request = messages.PDUwriteMultipleRegisters(
                True, unit, address=number, registers=words
            )
        frame = _FRAMER.buildFrame(request)
        if self._exchange(frame, _WRITE_REPLY_BYTES, address) != frame[:6]:
            raise LineError(f"the reply does not confirm the write to {address}")

    def _read(self, address: Address, count: int) -> list[int]:
        kind, size = _READS[address.table], data_bytes(address.table, count)
        request = kind(True, self._id, address=address.number, count=count)  # type: ignore[call-arg]
        sent_at = self._port.now()
        try:
            payload = self._exchange(_FRAMER.buildFrame(request), 5 + size, address)
        except LineError as error:
            self._quiet_until = self._port.now() + _QUIET_S
            if isinstance(error, Silence):
                self._unanswered = (address, count, sent_at)
            raise
        reply = kind(False, self._id)
        if payload[2] != size or reply.from_bytes(payload):
            raise LineError(f"the reply does not fit {address}")
        values = reply.bits if address.table in BIT_TABLES else reply.registers
        return list(map(int, values[:count]))

    def _exchange(self, frame: bytes, reply_bytes: int, address: Address) -> bytes:
        """The reply without its CRC."""
        port = self._port
        port.pause(gap_s(self._settings))
        port.discard()
        port.send(frame)
        wire_s = exchange_s(self._settings, len(frame) + reply_bytes)
        deadline = port.now() + wire_s + self._settings.timeout_s
        try:
            self._skip_echo(frame, deadline)
            unit, function = port.peek(2, deadline)
            reply = port.take(_EXCEPTION_BYTES if function & 0x80 else reply_bytes, deadline)
        except Silence as error:
            self.was_silent = True
            raise Silence(
                f"{error} for {address} at {port.line}; check unit, baud and parity"
            ) from None
        if not FramerRTU.check_CRC(reply[:-2], int.from_bytes(reply[-2:], "big")):
            raise LineError(f"a damaged reply for {address}")
        if (unit, function & 0x7F) != (self._id, frame[1]):
            raise LineError(f"a reply to another request came for {address}")
        if function & 0x80:
            code = reply[2]
            # The other codes say "busy" or "try again".
            kind = NoSuchAddress if code == 2 else DeviceFault if code in _EXCEPTIONS else LineError
            raise kind(f"exception {code} for {address}: {_EXCEPTIONS.get(code, 'busy')}")
        return reply[:-2]

    def _skip_echo(self, frame: bytes, deadline: float) -> None:
        """A single write's reply equals its request, so only other requests reveal an echo."""
        port = self._port
        sizes = range(1, len(frame) + 1)
        repeated = all(port.peek(size, deadline) == frame[:size] for size in sizes)
        if frame[1] not in (5, 6):
            port.echoes = repeated
        if repeated and port.echoes:
            port.take(len(frame), deadline)
