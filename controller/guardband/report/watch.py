"""The live page and /metrics, served on loopback. Nothing here can send to the daemon."""

import contextlib
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from guardband.errors import InputError
from guardband.link.telemetry import Subscriber
from guardband.replay.live import Live
from guardband.report.live_page import live_parts
from guardband.report.metrics import LiveMetrics
from guardband.report.page import Html, render_page

HOST = "127.0.0.1"
_HTML = "text/html; charset=utf-8"
_LOOPBACK_NAMES = (HOST, "localhost", "[::1]")


class Viewer(ThreadingHTTPServer):
    def __init__(self, live: Live, port: int) -> None:
        try:
            super().__init__((HOST, port), _Handler)
        except OSError as error:
            raise InputError(f"port {port}: {error.strerror}; choose another with --port") from None
        self.url = f"http://{HOST}:{self.server_port}/"
        self._live, self._lock = live, threading.Lock()
        self.routes: dict[str, tuple[str, Callable[[], bytes]]] = {
            "/": (_HTML, self._page),
            "/view": (_HTML, lambda: "".join(self._parts()).encode()),
            "/metrics": (CONTENT_TYPE_PLAIN_0_0_4, self._metrics),
        }

    def follow(
        self, subscriber: Subscriber, stop: threading.Event, tend: Callable[[], None]
    ) -> None:
        """Serve until stopped. `tend` is called at least every 0.2 s."""
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()
        try:
            while not stop.is_set():
                if data := subscriber.receive(0.2):
                    self.hear(data)
                tend()
        finally:
            self.shutdown()

    def hear(self, data: bytes) -> None:
        with self._lock:
            self._live.hear(data)

    def _page(self) -> bytes:
        return render_page("Live", self._parts(), scripts=["live.js"]).encode()

    def _parts(self) -> list[Html]:
        with self._lock:
            return live_parts(self._live)

    def _metrics(self) -> bytes:
        with self._lock:
            return generate_latest(LiveMetrics(self._live))


class _Handler(BaseHTTPRequestHandler):
    server: Viewer
    timeout = 10

    def handle(self) -> None:
        # A browser that goes away is no news.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        # Another site's page could otherwise read this one, by pointing its own name at loopback.
        host = self.headers.get("Host", HOST)
        if not any(host == name or host.startswith(f"{name}:") for name in _LOOPBACK_NAMES):
            return self.send_error(HTTPStatus.FORBIDDEN, f"Use {self.server.url}")
        route = self.server.routes.get(self.path.partition("?")[0])
        if not route:
            return self.send_error(HTTPStatus.NOT_FOUND)
        body = route[1]()
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", route[0])
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(body)
        return None

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each poll would bury the terminal."""
