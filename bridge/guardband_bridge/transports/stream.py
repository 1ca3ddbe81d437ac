"""A stream of bytes on which every call has a deadline."""

from abc import abstractmethod

from guardband_bridge.errors import HalfOpen, LineError, Silence
from guardband_bridge.settings import LOST_AFTER_TIMEOUTS, Line
from guardband_bridge.transports.port import HURRY_CHECK_S, Port

_MAX_FRAME = 256
_MAX_BABBLE_S = 1.0
_MAX_LATE_S = 0.4


class Stream(Port):
    def __init__(self, line: Line) -> None:
        super().__init__(line)
        # Whether the adapter hands back what it sends, as some for RS-485 do.
        self.echoes = False
        self._received = bytearray()
        # The requests since anything was last heard, and when the connection will count as lost.
        self._unanswered, self._lost_at = 0, 0.0

    def open(self) -> None:
        self._connect()
        self._received.clear()
        self.is_open, self._unanswered = True, 0

    @abstractmethod
    def _connect(self) -> None: ...

    @abstractmethod
    def send(self, data: bytes) -> None:
        """Gives way at the last moment, so that a command that has lapsed never leaves."""

    @abstractmethod
    def _receive(self, timeout_s: float) -> bytes:
        """Whatever has come, as soon as anything has."""

    def _hear(self, timeout_s: float) -> bytes:
        if data := self._receive(timeout_s):
            self._unanswered = 0
        return data

    def request(self, data: bytes, timeout_s: float) -> None:
        """Send what must be answered."""
        self.send(data)
        if not self._unanswered:
            self._lost_at = self.now() + LOST_AFTER_TIMEOUTS * timeout_s
        self._unanswered += 1

    def require_alive(self) -> None:
        """One request is not enough to tell, as a gateway's serial line may have lost it."""
        if self.line.scheme and self._unanswered > 1 and self.now() >= self._lost_at:
            self._received += self._hear(0)
            if self._unanswered:
                raise HalfOpen(f"{self.line.port}: it does not reply; check unit and timeout_s")

    def discard(self) -> bytes:
        """Drop what nobody asked for, and return it."""
        stray = bytes(self._received) + self._hear(0)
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
            if self._hear(min(left_s, HURRY_CHECK_S)):
                heard_at = self.now()
                if heard_at - started_at > _MAX_BABBLE_S:
                    raise LineError("the line is never silent; is there another master?")

    def outwait(self, sent_at: float) -> None:
        """What has just come may answer a request of that time, and its repeats be as late."""
        self.wait_quiet(min(self.now() - sent_at, _MAX_LATE_S))

    def _wait(self, deadline: float) -> None:
        # Look once even if the deadline has passed: the delay may have been ours.
        waits = [max(0.0, deadline - self.now())]
        # Only where replies are numbered can one be left to come after the next request.
        heard = map(self._hear, waits if self.line.has_baud else self._short_waits(deadline))
        if not (data := next(filter(None, heard), b"")):
            raise Silence("a reply was cut short" if self._received else "no reply")
        self._received += data
        if self.now() > deadline + _MAX_BABBLE_S:
            raise LineError("no reply among what the line carries")
