"""Modbus RTU, on a serial line or through a gateway that passes its bytes on."""

from pymodbus.framer import FramerRTU  # type: ignore[attr-defined]

from guardband_bridge.drivers.modbus.registers import Address
from guardband_bridge.drivers.modbus.unit import Unit, exchange_s
from guardband_bridge.errors import LineError, Silence

_QUIET_S = 0.1
# The unit before a request or reply, and the CRC after it.
_FRAME_BYTES = 3
_EXCEPTION_BYTES = 2


def with_crc(payload: bytes) -> bytes:
    return payload + FramerRTU.compute_CRC(payload).to_bytes(2, "big")


class RtuUnit(Unit):
    # A read whose reply may yet come, and when it was last sent.
    _unanswered: tuple[Address, int, float] | None = None
    _quiet_until = 0.0

    def read(self, address: Address, count: int) -> list[int]:
        """A read's reply does not say what it answers, so none may be left from an earlier one."""
        port = self._port
        port.wait_quiet(self._quiet_until - port.now())
        if self._unanswered:
            old_address, old_count, sent_at = self._unanswered
            self._read(old_address, old_count)
            port.outwait(sent_at)
            self._unanswered = None
        return self._read(address, count)

    def _read(self, address: Address, count: int) -> list[int]:
        sent_at = self._port.now()
        try:
            return super().read(address, count)
        except LineError as error:
            self._quiet_until = self._port.now() + _QUIET_S
            if isinstance(error, Silence):
                self._unanswered = (address, count, sent_at)
            raise

    def _exchange(self, request: bytes, reply_bytes: int, address: Address) -> tuple[int, bytes]:
        port, settings = self._port, self._settings
        frame = with_crc(bytes([settings.unit]) + request)
        wait_s = exchange_s(settings, len(frame) + _FRAME_BYTES + reply_bytes) + settings.timeout_s
        port.discard()
        port.request(frame, wait_s)
        deadline = port.now() + wait_s
        try:
            self._skip_echo(frame, deadline)
            size = _EXCEPTION_BYTES if port.peek(2, deadline)[1] & 0x80 else reply_bytes
            reply = port.take(_FRAME_BYTES + size, deadline)
        except Silence as error:
            raise Silence(
                f"{error} for {address} at {port.line}; check unit, baud and parity"
            ) from None
        if reply != with_crc(reply[:-2]):
            raise LineError(f"a damaged reply for {address}")
        return reply[0], reply[1:-2]

    def _skip_echo(self, frame: bytes, deadline: float) -> None:
        """A single write's reply equals its request, so only other requests reveal an echo."""
        port = self._port
        sizes = range(1, len(frame) + 1)
        repeated = all(port.peek(size, deadline) == frame[:size] for size in sizes)
        if frame[1] not in (5, 6):
            port.echoes = repeated
        if repeated and port.echoes:
            port.take(len(frame), deadline)
