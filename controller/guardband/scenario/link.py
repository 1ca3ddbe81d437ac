"""The `[link]` table."""

from typing import Annotated

import msgspec

from guardband.scenario.table import Table

_HELD_PERIODS = 3
_LONGEST_DEFAULT_S = 0.3
# An ordinary kernel may keep a healthy daemon waiting for several milliseconds.
_SHORTEST_DEFAULT_S = 0.01
_TWO_HEARTBEATS_S = 0.2


class Link(Table, frozen=True):
    """How the plant side treats commands that are late or missing."""

    hold_s: Annotated[float, msgspec.Meta(ge=0.001, le=60)] | None = None

    def hold_at(self, period_s: float) -> float:
        """How long the last command stays in force once a sample has gone unanswered."""
        default_s = min(max(_HELD_PERIODS * period_s, _SHORTEST_DEFAULT_S), _LONGEST_DEFAULT_S)
        return self.hold_s or default_s

    @property
    def silence_s(self) -> float:
        """How long a process may send no heartbeat before it is taken for dead."""
        return max(self.hold_s or _LONGEST_DEFAULT_S, _TWO_HEARTBEATS_S)
