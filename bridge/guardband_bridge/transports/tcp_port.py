"""A TCP connection to a device, or to a gateway before a serial line."""

import select
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from guardband.link.address import parse_address, send_now_or_never, why_unreachable
from guardband_bridge.errors import PortLost
from guardband_bridge.settings import TCP_SCHEMES
from guardband_bridge.transports.stream import Stream

# The kernel's first retry comes after a second, so a new attempt is then as good.
_CONNECT_S = 1.0


class TcpPort(Stream):
    def _connect(self) -> None:
        address = parse_address(self.line.port, TCP_SCHEMES, "port")
        try:
            self._socket = socket.create_connection((address.host, address.port), _CONNECT_S)
        except OSError as error:
            raise PortLost(f"{self.line.port}: {why_unreachable(error)}") from None
        send_now_or_never(self._socket)
        self._socket.setblocking(False)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._socket.close()

    def send(self, data: bytes) -> None:
        with self._or_lost():
            self._give_way()
            self._socket.sendall(data)

    def _receive(self, timeout_s: float) -> bytes:
        with self._or_lost():
            if not select.select([self._socket], [], [], timeout_s)[0]:
                return b""
            if not (data := self._socket.recv(4096)):
                raise ConnectionResetError
            return data

    @contextmanager
    def _or_lost(self) -> Iterator[None]:
        try:
            yield
        except OSError:
            raise PortLost(f"{self.line.port}: the connection was closed") from None
