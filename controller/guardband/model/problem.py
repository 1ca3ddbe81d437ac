"""What is asked of the controller: the cost, the set points and the limits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from guardband.model import Array


@dataclass(frozen=True)
class Cost:
    """Each step costs (x - x̄)' Q (x - x̄) + (u - ū)' R (u - ū)."""

    Q: Array
    R: Array
    discount: float


@dataclass(frozen=True)
class InputLimits:
    """Each input's range, its largest change in one step, and its value when control is lost."""

    low: Array
    high: Array
    max_step: Array
    safe: Array


@dataclass(frozen=True)
class SetPoints:
    """At rest, rows @ x = values."""

    names: list[str]
    rows: Array
    values: Array


@dataclass(frozen=True)
class Group:
    """Rows that share one risk."""

    name: str
    rows: list[int]
    risk: float


@dataclass(frozen=True)
class Limits:
    """Rows of h x >= g. h, g and risk are indexed [stage, row]; stage s holds from `starts[s]`.

    A row's sign is 1 for a min and -1 for a max, so that `sign * g` is the limit as the user
    wrote it. A row with no risk of its own has its group's.
    """

    names: list[str]
    signs: Array
    starts: NDArray[np.int64]
    h: Array
    g: Array
    risk: Array
    groups: list[Group]

    def stage(self, tick: ArrayLike) -> NDArray[np.intp]:
        """The stage in force at each tick."""
        return np.asarray(self.starts.searchsorted(np.asarray(tick), side="right") - 1)


@dataclass(frozen=True)
class Goal:
    """The part that an operator may change while the loop runs."""

    setpoints: SetPoints
    limits: Limits


@dataclass(frozen=True)
class Task:
    """All but the model. `law` is "default", "paper" (with its `penalty`) or "lqr"."""

    cost: Cost
    inputs: InputLimits
    goal: Goal
    law: str
    penalty: float
    sensor_timeout_s: float
