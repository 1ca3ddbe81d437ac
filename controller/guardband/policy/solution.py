"""What a solver answers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from guardband.policy.file import BudgetTable
from guardband.policy.problem import Indices

Status = Literal["optimal", "feasible", "infeasible", "undecided"]


@dataclass(frozen=True)
class Bracket:
    """A probability lies between these."""

    lower: float
    upper: float

    @property
    def width(self) -> float:
        return self.upper - self.lower

    @property
    def middle(self) -> float:
        return (self.lower + self.upper) / 2

    def rounded(self) -> "Bracket":
        """Without the last digits, in which 0.9 may come out as 0.8999999999999999."""
        return Bracket(round(self.lower, 14), round(self.upper, 14))


@dataclass(frozen=True)
class Progress:
    value: float | None
    upper_bound: float
    nodes: int

    def __str__(self) -> str:
        gap = relative_gap(self.value, self.upper_bound)
        best = "no policy yet" if gap is None else f"best {self.value:.7g}, gap {gap:.2%}"
        return f"{best}, upper bound {self.upper_bound:.7g}, {self.nodes:,} nodes"


class Stop(Exception):
    """Time is up, or the user has had enough."""


# Told of progress between spells of work. It ends the work by raising `Stop`.
Watch = Callable[[Progress], None]


@dataclass(frozen=True, eq=False)
class Solution:
    """`policy[s]` is the action in state s; a budget-aware policy has `budget_table` too."""

    status: Status
    policy: Indices | None = None
    value: float | None = None
    upper_bound: float | None = None
    probabilities: list[Bracket] | None = None
    # For a problem with no policy: the most that any policy reaches, for each constraint alone.
    best_probabilities: list[Bracket] | None = None
    budget_table: BudgetTable | None = None
    nodes: int = 0
    message: str = ""
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def gap(self) -> float | None:
        return relative_gap(self.value, self.upper_bound)


def relative_gap(value: float | None, upper_bound: float | None) -> float | None:
    """How much more the best policy may earn, as a share of the value."""
    if value is None or upper_bound is None:
        return None
    return (upper_bound - value) / (abs(value) or abs(upper_bound) or 1)
