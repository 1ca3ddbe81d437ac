"""A daemon's telemetry, which is one JSON object a message, both ends.

It is not PUB and SUB: a PUB socket files every subscription, without limit, on the sender's thread.
"""

import time
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import msgspec
import zmq

from guardband.errors import InputError
from guardband.link.audience import Audience
from guardband.link.channel import Channel, connect
from guardband.link.discovery import find_daemon
from guardband.link.ticker import clock

# A pulse carries the scenario, whose file may take 8 MB.
_MOST_BYTES = 64_000_000
_SILENCE_S = 3.0
_ASK_S = 0.5
_MOST_ASKS = 64


class Publisher:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._viewers = channel, Audience()

    @property
    def watched(self) -> bool:
        return bool(self._viewers.peers)

    def publish(self, record: object, only: Collection[bytes] | None = None) -> None:
        if peers := self._viewers.peers if only is None else only:
            data = msgspec.json.encode(record)
            for peer in peers:
                self._channel.send_to(peer, data)

    def tend(self, now: float) -> set[bytes]:
        """Call often. Gives the viewers that are new."""
        self._viewers.forget_silent(now)
        before = set(self._viewers.peers)
        for _ in range(_MOST_ASKS):
            if not self._channel.wait(0):
                break
            self._viewers.admit(self._channel.receive_from()[0], now)
        return self._viewers.peers.keys() - before


class Subscriber:
    """Waits for the daemon, and finds it again after a restart."""

    def __init__(self, daemon: str | None = None, keys: Path | None = None) -> None:
        self._daemon, self._keys = daemon, keys
        self.endpoint: str | None = None
        self._channel: Channel | None = None
        self._stack = ExitStack()
        self._heard_at = self._ask_at = 0.0

    def __enter__(self) -> Self:
        self._connect(find_daemon(self._daemon, "telemetry"))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def receive(self, timeout_s: float) -> bytes | None:
        """The next message, if one comes in time. May return early."""
        if self._channel and clock() >= self._ask_at:
            self._ask_at = clock() + _ASK_S
            self._channel.send(b"")
        if self._channel is None:
            time.sleep(min(timeout_s, 0.2))
        elif self._channel.wait(min(timeout_s, _ASK_S)):
            self._heard_at = clock()
            return self._channel.receive()
        if self._channel is None or clock() - self._heard_at > _SILENCE_S:
            try:
                found = find_daemon(self._daemon, "telemetry")
            except InputError:
                # Several daemons run now: stay with the one that was followed so far.
                found = self.endpoint
            self._connect(found)
        return None

    def _connect(self, endpoint: str | None) -> None:
        self._stack.close()
        self.endpoint, self._channel = endpoint or self.endpoint, None
        self._heard_at = self._ask_at = clock()
        if endpoint:
            self._channel = self._stack.enter_context(
                connect(zmq.DEALER, endpoint, self._keys, queue=1000, most_bytes=_MOST_BYTES)
            )
            self._channel.socket.linger = 0
