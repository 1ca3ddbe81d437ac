"""What the step loop needs of a linear law."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guardband.control.decision import Branch
from guardband.control.estimator import Estimator, Update
from guardband.control.goal import Goal
from guardband.model import Array


class Law(ABC):
    """Arrays are [signal, run]. Branch and events are those of the first run."""

    infeasible: NDArray[np.bool_]

    def __init__(self, goal: Goal, estimator: Estimator) -> None:
        self.goal, self.estimator, self.layout = goal, estimator, goal.layout
        self.events: list[str] = []

    @abstractmethod
    def reset(self, state: Array) -> None: ...

    @abstractmethod
    def prepare(self, state: Array, tick: int) -> None:
        """Called before the tick's reading is taken in."""

    @abstractmethod
    def absorb(self, state: Array, update: Update, anchor: bool) -> None:
        """Move μ and Σ on by a tick. `anchor` says that the last estimate was not usable."""

    @abstractmethod
    def decide(self, state: Array, update: Update, tick: int) -> Array:
        """The command, which the caller holds within the input's limits."""

    @abstractmethod
    def branch(self) -> Branch: ...

    @abstractmethod
    def margin(self, state: Array, u: Array, tick: int) -> tuple[Array, Array]:
        """ψ and the back-off, one step ahead under this command."""

    @abstractmethod
    def snapshot(self) -> dict[str, Any]: ...

    @abstractmethod
    def restore(self, state: Array, saved: dict[str, Any]) -> None: ...
