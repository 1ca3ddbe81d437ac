"""Emulated devices behind a TCP port."""

import select
import socket
from contextlib import suppress

from guardband.errors import InputError
from guardband.link.address import Address, send_now_or_never
from guardband_bridge.emulators.cable import Cable


class TcpServer:
    """Replies go to the client that spoke last. While unplugged, it refuses connections."""

    def __init__(self, cable: Cable, address: Address) -> None:
        self.cables, self._where = [cable], (address.host, address.port)
        self.waits_on: list[socket.socket] = []
        self._speaker: socket.socket | None = None
        self._listen()
        self.path = f"{address.scheme}://{address.host}:{self._where[1]}"

    def _listen(self) -> None:
        try:
            self.waits_on = [socket.create_server(self._where)]
        except OSError as error:
            raise InputError(f"cannot listen on port {self._where[1]}: {error.strerror}") from None
        self._where = self.waits_on[0].getsockname()

    def close(self) -> None:
        while self.waits_on:
            self.waits_on.pop().close()

    def turn(self, now: float) -> None:
        (cable,) = self.cables
        if cable.unplugged(now):
            self.close()
        elif not self.waits_on:
            self._listen()
        for ready in select.select(self.waits_on, [], [], 0)[0]:
            if ready is self.waits_on[0]:
                self._accept()
            elif data := self._read(ready):
                if ready is not self._speaker:
                    cable.opened(now)
                self._speaker = ready
                cable.send(data, now)
        if (reply := cable.receive(now)) and self._speaker:
            with suppress(OSError):
                self._speaker.send(reply)

    def _accept(self) -> None:
        with suppress(OSError):
            client = self.waits_on[0].accept()[0]
            client.setblocking(False)
            send_now_or_never(client)
            self.waits_on.append(client)

    def _read(self, client: socket.socket) -> bytes:
        with suppress(OSError):
            if data := client.recv(4096):
                return data
        self.waits_on.remove(client)
        client.close()
        return b""
