"""What one step returns."""

from enum import IntEnum
from typing import Protocol

from guardband.model import Array


class Branch(IntEnum):
    """Which form the command took."""

    FREE = 0  # K x: no limit is active
    CONSTRAINED = 1  # K_c x + u_c
    INFEASIBLE = 2  # no input meets the limits, so they give way as little as they can
    SAFE = 3  # the safe input: there is no usable reading


class Decision(Protocol):
    """One step's result. Later steps do not overwrite its arrays."""

    @property
    def u(self) -> Array:
        """The command."""

    @property
    def margins(self) -> Array:
        """For each limit, how far inside it the estimate lies; negative is outside."""

    @property
    def psi(self) -> Array:
        """For each limit, the planned mean's margin less the back-off, one step ahead."""

    @property
    def backoff(self) -> Array:
        """For each limit, how far inside it the mean must stay."""

    @property
    def estimate(self) -> Array:
        """The state, as the measurements so far give it."""

    @property
    def mean(self) -> Array:
        """μ, the state's planned mean."""

    @property
    def branch(self) -> Branch: ...

    @property
    def saturated(self) -> bool:
        """An input or rate limit holds the command back."""

    @property
    def fault(self) -> bool:
        """Some part of this step's measurement was missing or not finite."""

    @property
    def events(self) -> tuple[str, ...]:
        """What changed at this step, in words; nearly always empty."""
