"""Risks that are stated for a whole run rather than for each step, such as a policy's budget."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from guardband.model import Array


class Watcher(Protocol):
    """Follows one batch of runs."""

    def observe(self, tick: int, state: Array, u: Array) -> None:
        """The true state [run, state] before the step, and the command [run, input]."""

    def happened(self) -> NDArray[np.bool_]:
        """For each run and event, whether the run ended with the event."""


class RunEvents(Protocol):
    @property
    def names(self) -> list[str]: ...

    @property
    def risks(self) -> list[float]: ...

    @property
    def steps(self) -> int:
        """How long a run must be to settle the events."""

    def watch(self, runs: int) -> Watcher: ...
