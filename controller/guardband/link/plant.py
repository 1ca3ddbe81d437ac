"""What the simulator, the bridge and log playback each supply to the plant-side server."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(slots=True)
class Reading:
    """None or NaN in `y` is an output with no new reading.

    `applied` is the input really in force since the last tick, where that can differ from what
    `write` was given.
    """

    y: Sequence[float | None]
    age_s: Sequence[float] | None = None
    applied: Sequence[float] | None = None


class Plant(ABC):
    """Every method is called on the server's thread, and must not block."""

    # Hardware is sampled from the start and armed only on request. Anything else waits for its
    # first client and arms itself.
    hardware = False
    # The server keeps the scenario's trips, unless the plant does, to judge between ticks too.
    keeps_trips = False
    # No command reaches a recording, so it has no trips, and a controller may have other limits.
    recorded = False

    @abstractmethod
    def read(self, tick: int) -> Reading | None:
        """Sample the plant, or give None to finish. Ticks skip after an overrun."""

    def write(self, u: list[float], commanded: bool) -> None:  # noqa: B027
        """Apply a command that passed the guard, or, if not `commanded`, fall back to safety."""

    def check(self) -> str | None:
        """A fault, if there is one. Asked at least every 50 ms, whatever the rate."""
        return None

    def not_ready(self) -> str | None:
        """Why the plant cannot be armed yet, if it cannot."""
        return None

    def clear(self) -> None:  # noqa: B027
        """An operator asks to forget the fault."""
