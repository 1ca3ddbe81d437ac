"""A TCP proxy on loopback, whose connections can be left half-open."""

import select
import socket
import threading
from contextlib import suppress


class Proxy:
    def __init__(self, url):
        scheme, _, rest = url.partition("://")
        self._port = int(rest.rpartition(":")[2])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"{scheme}://127.0.0.1:{self._listener.getsockname()[1]}"
        self._peers, self._dead, self._stop = {}, set(), threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        for each in (self._listener, *self._peers):
            each.close()

    def go_half_open(self):
        """Those that exist now carry nothing more, and neither end is told. New ones work."""
        self._dead = set(self._peers.copy())

    def _run(self):
        while not self._stop.is_set():
            for ready in select.select([self._listener, *self._peers], [], [], 0.05)[0]:
                if ready is self._listener:
                    self._accept()
                elif ready in self._peers:
                    self._pass_on(ready)

    def _accept(self):
        near = self._listener.accept()[0]
        try:
            far = socket.create_connection(("127.0.0.1", self._port))
        except OSError:
            return near.close()
        for each in (near, far):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._peers |= {near: far, far: near}
        return None

    def _pass_on(self, source):
        with suppress(OSError):
            if data := source.recv(65536):
                if source not in self._dead:
                    self._peers[source].sendall(data)
                return
        for each in [source] if source in self._dead else [source, self._peers[source]]:
            del self._peers[each]
            each.close()
