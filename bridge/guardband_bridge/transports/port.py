"""A line on which every call has a deadline."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from guardband_bridge.errors import Interrupted, LineError, Silence
from guardband_bridge.settings import Line

_MAX_FRAME = 256
_HURRY_CHECK_S = 0.02
_MAX_BABBLE_S = 1.0
_MAX_LATE_S = 0.4


class Port(ABC):
    """Time comes from the port too, so that an emulated one can run faster than the clock."""

    def __init__(self, line: Line) -> None:
        self.line = line
        self.is_open = False
        self.hurry: Callable[[], bool] = lambda: False
        # Whether the adapter hands back what it sends, as some for RS-485 do.
        self.echoes = False
        self._received = bytearray()

    @abstractmethod
    def now(self) -> float: ...

    @abstractmethod
    def open(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def send(self, data: bytes) -> None:
        """Gives way at the last moment, so that a command that has lapsed never leaves."""

    @abstractmethod
    def _receive(self, timeout_s: float) -> bytes:
        """Whatever has come, as soon as anything has."""

    @abstractmethod
    def pause(self, seconds: float) -> None: ...

    def _give_way(self) -> None:
        """Whatever is in hand is dropped for the safe input, even after we have been frozen."""
        if self.hurry():
            raise Interrupted

    def discard(self) -> bytes:
        """Drop what nobody asked for, and return it."""
        stray = bytes(self._received) + self._receive(0)
        self._received.clear()
        return stray

    def peek(self, count: int, deadline: float) -> bytes:
        while len(self._received) < count:
            self._wait(deadline)
        return bytes(self._received[:count])

    def take(self, count: int, deadline: float) -> bytes:
        data = self.peek(count, deadline)
        del self._received[:count]
        return data

    def take_until(self, end: bytes, deadline: float) -> bytes:
        """The next frame, without its `end`."""
        while (length := self._received.find(end)) < 0:
            if len(self._received) > _MAX_FRAME:
                raise LineError("a reply that does not end; is the baud rate right?")
            self._wait(deadline)
        return self.take(length + len(end), deadline)[:length]

    def wait_quiet(self, quiet_s: float) -> None:
        """Drop everything until the line has been silent for this long."""
        self._received.clear()
        heard_at = started_at = self.now()
        while (left_s := heard_at + quiet_s - self.now()) > 0:
            self._give_way()
            if self._receive(min(left_s, _HURRY_CHECK_S)):
                heard_at = self.now()
                if heard_at - started_at > _MAX_BABBLE_S:
                    raise LineError("the line is never silent; is there another master?")

    def outwait(self, sent_at: float) -> None:
        """What has just come may answer a request of that time, and its repeats be as late."""
        self.wait_quiet(min(self.now() - sent_at, _MAX_LATE_S))

    def _wait(self, deadline: float) -> None:
        # Look once even if the deadline has passed: the delay may have been ours.
        data = self._receive(max(0.0, deadline - self.now()))
        if not data:
            raise Silence("a reply was cut short" if self._received else "no reply")
        self._received += data
        if self.now() > deadline + _MAX_BABBLE_S:
            raise LineError("no reply among what the line carries")
