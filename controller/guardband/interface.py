"""What the daemon, replay and Monte Carlo need of a controller, whatever its law."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from guardband.control.decision import Decision
from guardband.model import Array
from guardband.scenario import Scenario


class Batch(Protocol):
    """Many independent runs of one controller, stepped together."""

    def step(self, y: Array) -> Array:
        """Measurements [run, output] in, commands [run, input] out; each is taken as applied."""

    @property
    def infeasible(self) -> NDArray[np.bool_]:
        """For each run, whether its last step had to give way."""


class AnyController(Protocol):
    @property
    def scenario(self) -> Scenario: ...

    @property
    def limit_names(self) -> list[str]:
        """The names of a decision's margins."""

    @property
    def parameter_names(self) -> list[str]:
        """The names of what it learns."""

    @property
    def law_version(self) -> int:
        """It is raised with any change that makes this kind of controller decide otherwise."""

    def step(
        self,
        y: ArrayLike,
        applied: ArrayLike | None = None,
        *,
        missed: int = 0,
        age: ArrayLike | None = None,
        proposed: ArrayLike | None = None,
    ) -> Decision:
        """Decide on one measurement; NaN stands for an output with no new reading.

        `applied` is the input in force since the last step (by default, the last command).
        `missed` counts the ticks skipped since then, and `age` each reading's lateness in ticks.
        """

    def get_ready(self) -> None:
        """Use the wait for the next measurement. Calling it or not changes no decision."""

    def reset(self, tick: int = 0) -> None:
        """Be as new, with the limits' schedule at this tick."""

    def update(self, scenario: Scenario) -> None:
        """Take on the set points and limits of a changed scenario, keeping state and gains."""

    def gains(self) -> dict[str, Any]:
        """What was computed offline, as plain data that `build_controller` takes back."""

    def snapshot(self) -> dict[str, Any]:
        """The running state, as plain finite data."""

    def restore(self, snapshot: dict[str, Any]) -> None: ...

    def resume(self, snapshot: dict[str, Any], elapsed_s: float) -> list[str]:
        """After `reset`, take up an old snapshot, and say what was taken up or dropped.

        The schedule stays where `reset` put it. `elapsed_s` runs from the snapshot's last step to
        the coming one, so it is one period if no tick was lost. Raises InputError on damage.
        """

    def batch(self, runs: int) -> Batch:
        """New runs, which share nothing that changes with this controller."""
