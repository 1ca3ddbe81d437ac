"""Requests to one Modbus unit, whatever frames them.

pymodbus's clients are not used: they take a late reply on a serial line for the next request's
answer, must be told beforehand about an echo, and cannot be interrupted for the safe input.
"""

import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence

from guardband_bridge.drivers.modbus.registers import BIT_TABLES, Address, ModbusSettings
from guardband_bridge.errors import DeviceFault, LineError, Silence
from guardband_bridge.transports.stream import Stream

_READS = {"coil": 1, "discrete_input": 2, "register": 3, "input_register": 4}
# A write's reply repeats this much of it: the function, the address, and the value or the count.
_CONFIRMED_BYTES = 5
_EXCEPTIONS = {
    1: "illegal function",
    2: "illegal address; does the manual count registers from 0, 1 or 400001?",
    3: "illegal value",
    4: "device failure; are writes allowed?",
}
_GATEWAY_EXCEPTIONS = (10, 11)


class NoSuchAddress(DeviceFault):
    """Exception 2."""


def gap_s(settings: ModbusSettings) -> float:
    """The silence that ends a frame."""
    line = settings.line
    return max(3.5 * line.byte_s, 0.00175, settings.gap_s) if line.has_baud else settings.gap_s


def exchange_s(settings: ModbusSettings, byte_count: int) -> float:
    return byte_count * settings.line.byte_s + 2 * gap_s(settings)


def data_bytes(table: str, count: int) -> int:
    return (count + 7) // 8 if table in BIT_TABLES else 2 * count


def unpack_bits(data: bytes, count: int) -> list[int]:
    return [data[index // 8] >> index % 8 & 1 for index in range(count)]


class Unit(ABC):
    def __init__(self, port: Stream, settings: ModbusSettings) -> None:
        self._port, self._settings = port, settings
        # A device that fell silent may have restarted.
        self.was_silent = True

    def read(self, address: Address, count: int) -> list[int]:
        size = data_bytes(address.table, count)
        request = struct.pack(">BHH", _READS[address.table], address.number, count)
        reply = self._ask(request, 2 + size, address)
        if reply[1] != size:
            raise LineError(f"the reply does not fit {address}")
        if address.table in BIT_TABLES:
            return unpack_bits(reply[2:], count)
        return list(struct.unpack(f">{count}H", reply[2:]))

    def write(self, address: Address, words: Sequence[int]) -> None:
        number, count = address.number, len(words)
        if address.table == "coil":
            request = struct.pack(">BHH", 5, number, 0xFF00 if words[0] else 0)
        elif count == 1 and not self._settings.always_function_16:
            request = struct.pack(">BHH", 6, number, words[0])
        else:
            request = struct.pack(f">BHHB{count}H", 16, number, count, 2 * count, *words)
        if self._ask(request, _CONFIRMED_BYTES, address) != request[:_CONFIRMED_BYTES]:
            raise LineError(f"the reply does not confirm the write to {address}")

    def _ask(self, request: bytes, reply_bytes: int, address: Address) -> bytes:
        self._port.pause(gap_s(self._settings))
        try:
            unit, reply = self._exchange(request, reply_bytes, address)
            if (unit, reply[0] & 0x7F) != (self._settings.unit, request[0]):
                raise LineError(f"a reply to another request came for {address}")
            if reply[0] & 0x80:
                raise _exception(reply[1], address)
        except Silence:
            self.was_silent = True
            raise
        if len(reply) != reply_bytes:
            raise LineError(f"the reply does not fit {address}")
        return reply

    @abstractmethod
    def _exchange(self, request: bytes, reply_bytes: int, address: Address) -> tuple[int, bytes]:
        """The unit that answered, and its reply of two bytes or more, out of its frame."""


def _exception(code: int, address: Address) -> LineError | DeviceFault:
    if code in _GATEWAY_EXCEPTIONS:
        return Silence(f"exception {code} for {address}: the gateway cannot reach the unit")
    # The other codes say "busy" or "try again".
    kind = NoSuchAddress if code == 2 else DeviceFault if code in _EXCEPTIONS else LineError
    return kind(f"exception {code} for {address}: {_EXCEPTIONS.get(code, 'busy')}")
