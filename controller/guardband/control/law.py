"""What the step needs of a law."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from guardband.control.estimate.estimator import Sensed
from guardband.control.state import State
from guardband.design.aim import Aim
from guardband.model import Array, Flags


@dataclass(slots=True)
class Command:
    """A law's answer for each run. The step holds `u` within the input's limits."""

    u: Array
    mean: Array
    psi: Array
    backoff: Array  # [cause, limit]: the noise, the parameters, and the feedback on the margin
    branch: NDArray[np.intp]
    outside: Flags  # further outside a limit than noise explains


@dataclass(slots=True)
class Now:
    """What the step has worked out for a law."""

    margins: Array
    low: Array  # these two bound this step's command
    high: Array
    proposed: Array


class Law(Protocol):
    """It writes only `state.law`."""

    def first(self, runs: int) -> Any:
        """Its part of a new state."""

    def aim_at(self, aim: Aim) -> None:
        """Take on new set points and limits."""

    def replan(self, state: State) -> None:
        """Whatever was planned for this state no longer holds."""

    def follow(self, state: State, sensed: Sensed) -> None:
        """Move on by a tick, after the estimator has."""

    def decide(self, state: State, now: Now) -> Command:
        """Runs that are blind may get any command."""
