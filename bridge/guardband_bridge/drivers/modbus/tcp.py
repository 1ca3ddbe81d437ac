"""Modbus TCP, where a reply carries the number of its request."""

import itertools
import struct

from guardband_bridge.drivers.modbus.registers import Address
from guardband_bridge.drivers.modbus.unit import Unit
from guardband_bridge.errors import PortLost, Silence

# The MBAP header: the transaction, a protocol of 0, and how many bytes follow, from the unit on.
HEADER = struct.Struct(">HHH")
_LENGTHS = range(3, 255)
# One count for all units, since several may share a connection.
_transactions = itertools.count(1)


def with_header(transaction: int, payload: bytes) -> bytes:
    return HEADER.pack(transaction, 0, len(payload)) + payload


class TcpUnit(Unit):
    def _exchange(self, request: bytes, reply_bytes: int, address: Address) -> tuple[int, bytes]:
        port, settings, ours = self._port, self._settings, next(_transactions) % 0x10000
        port.request(with_header(ours, bytes([settings.unit]) + request), settings.timeout_s)
        deadline = port.now() + settings.timeout_s
        try:
            while True:
                transaction, protocol, length = HEADER.unpack(port.peek(HEADER.size, deadline))
                if protocol or length not in _LENGTHS:
                    # Nothing shows where the next frame begins, so only a new connection will do.
                    raise PortLost(
                        f"{port.line.port}: the reply is not Modbus TCP; "
                        "for a gateway that passes RTU frames on, use rtu+tcp://"
                    )
                reply = port.take(HEADER.size + length, deadline)[HEADER.size :]
                if transaction == ours:
                    return reply[0], reply[1:]
        except Silence as error:
            raise Silence(f"{error} for {address}; check unit and timeout_s") from None
