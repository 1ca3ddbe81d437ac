"""The ticks that a run missed, and the stretches in which it saw nothing of the plant."""

import math

import numpy as np

from guardband.model import Array, Counts

# As in the daemon's own count, a sample is missed once it is this many periods late.
_GRACE = 0.75
# A shorter silence is only a few missed ticks.
_LEAST_TICKS, _LEAST_S = 3, 1.0


class Outages:
    """After a restart of the plant its ticks begin anew, so only the clock shows what was lost."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._least = max(_LEAST_TICKS, _LEAST_S / period_s)
        self._last_s: float | None = None
        self._rejoined = False
        self._missed = self._count = self._lost = self._waiting = 0
        self._first_s: float | None = None

    @property
    def missed(self) -> int:
        return self._missed + self._waiting

    @property
    def count(self) -> int:
        return self._count + (self._waiting >= self._least)

    @property
    def seconds(self) -> float:
        return (self._lost + self._waiting * (self._waiting >= self._least)) * self._period_s

    @property
    def first_s(self) -> float:
        """The time of the last step before the first outage."""
        return (self._last_s or 0.0) if self._first_s is None else self._first_s

    def rejoin(self) -> None:
        """The next step is the first after a restart of the plant, or a long absence."""
        self._rejoined = True

    def wait_until(self, time_s: float) -> None:
        """No sample had come by this time."""
        self._waiting = self._ticks_until(time_s)

    def add(self, time_s: Array, missed: Counts) -> None:
        lost = missed.astype(float)
        if self._rejoined:
            lost[0] = max(lost[0], self._ticks_until(float(time_s[0])))
        long = np.flatnonzero(lost >= self._least)
        if long.size and self._first_s is None:
            self._first_s = float(time_s[long[0] - 1]) if long[0] else self._last_s
        self._missed += int(lost.sum())
        self._lost += int(lost[long].sum())
        self._count += long.size
        self._last_s, self._rejoined, self._waiting = float(time_s[-1]), False, 0

    def _ticks_until(self, time_s: float) -> int:
        if self._last_s is None:
            return 0
        return max(math.floor((time_s - self._last_s) / self._period_s - _GRACE), 0)
