"""What the loop and the ports' threads share: the command in force, and the latched fault."""

import math
import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

STALLED = "the bridge stalled while it drove the plant"


@dataclass(frozen=True, slots=True, eq=False)
class Command:
    inputs: Mapping[str, float]
    given_at: float


class Interlock:
    """Each attribute is replaced whole, so no thread waits for another."""

    def __init__(self) -> None:
        self.fault: str | None = None
        self.tick_at = 0.0
        # When the oldest reading of the last sample was asked for, and how often the command that
        # answers such a sample has reached a device so many tenths of a millisecond later.
        self.read_at: float | None = None
        self._latencies: Counter[int] = Counter()
        # A command holds only while the loop shows that it is alive.
        self.alive_until = -math.inf
        self._command: Command | None = None
        self._listeners: list[threading.Event] = []

    def listen(self) -> threading.Event:
        """An event that is set whenever there is something new to do."""
        self._listeners.append(event := threading.Event())
        return event

    def command(self, command: Command | None) -> None:
        """None asks for the safe input."""
        if command and not all(map(math.isfinite, command.inputs.values())):
            self.trip("refused a command that is not a finite number")
        self._command = None if self.fault else command
        self.wake()

    def trip(self, fault: str) -> None:
        if self.fault is None:
            self.fault, self._command = fault, None
            self.wake()

    def wake(self) -> None:
        for event in self._listeners:
            event.set()

    def delivered(self, latency_s: float) -> None:
        # Three digits, which bounds the number of bins.
        self._latencies[int(float(f"{latency_s * 1e4:.3g}"))] += 1

    def latency_s(self, share: float) -> float | None:
        """The latency within which this share of commands was delivered."""
        left = share * self._latencies.total()
        for tenths, count in sorted(self._latencies.items()):
            if (left := left - count) <= 0:
                return tenths / 1e4
        return None

    def notice_stall(self, now: float) -> None:
        if self._command is not None and now > self.alive_until:
            self.trip(STALLED)

    def in_force(self, now: float) -> Command | None:
        """What to drive now; None for the safe input."""
        self.notice_stall(now)
        return None if self.fault else self._command
