"""The policy file: all that is needed to run a policy, and no solver."""

import math
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from guardband.errors import InputError
from guardband.model import Array
from guardband.policy.problem import MAX_DISCOUNT, MAX_STATES, Indices
from guardband.scenario.table import Table, convert

FORMAT = "guardband-policy"
FORMAT_VERSION = 1
# A cost and a budget that agree to this share of their size are equal: 0.1 + 0.2 is within 0.3.
TIE = 1e-12

_Positive = Annotated[float, msgspec.Meta(gt=0, le=1e15)]


def budget_after(left: Array, cost: Array, discount: float) -> tuple[Array, Array]:
    """What is left one step on, in that step's money, and how far rounding may have moved it."""
    slack = TIE * (abs(np.where(np.isfinite(left), left, 0)) + abs(cost))
    if discount < 1e-200:
        return np.where(left + slack >= cost, np.inf, -np.inf), np.zeros_like(slack)
    return (left - cost) / discount, slack / discount


def steps_until(share: float, discount: float) -> int:
    """After this many steps, a cost counts for no more than `share` of itself."""
    return math.ceil(math.log(share) / math.log(discount)) if discount > share else 1


class Signals(Table, frozen=True):
    """How a plant's reading becomes a state, and an action becomes a command."""

    edges: list[float]  # state s holds the readings from edges[s - 1] up to edges[s]
    commands: list[float]
    step_s: _Positive | None = None  # by default, one tick

    @classmethod
    def plain(cls, states: int, actions: int) -> "Signals":
        """The reading is the state's number, and the command the action's."""
        return cls([s + 0.5 for s in range(states - 1)], [float(a) for a in range(actions)])

    def states_of(self, readings: ArrayLike) -> Indices:
        return np.asarray(np.searchsorted(self.edges, readings, side="right"))

    def actions_of(self, commands: ArrayLike) -> Indices:
        """The nearest action to each command."""
        return np.asarray(abs(np.asarray(commands)[..., None] - self.commands).argmin(axis=-1))

    def check(self, states: int, actions: int) -> None:
        if len(self.edges) != states - 1 or (np.diff(self.edges) <= 0).any():
            raise InputError(f"signals.edges: expected {states - 1} rising numbers")
        if len(set(self.commands)) != actions or len(self.commands) != actions:
            raise InputError(f"signals.commands: expected {actions} different numbers")


class Band(Table, frozen=True):
    """A cost of `weight` for each unit by which the reading is outside `low` to `high`."""

    low: float
    high: float
    weight: float

    def cost(self, readings: Array) -> Array:
        return self.weight * np.maximum(0, np.maximum(self.low - readings, readings - self.high))


class Account(Table, frozen=True):
    """One constraint, and the probability that was certified for it."""

    name: str
    budget: float
    risk: Annotated[float, msgspec.Meta(ge=0, lt=1)]
    start_state: int
    cost: list[list[float]]
    lower: float
    upper: float
    band: Band | None = None  # the true cost, of which `cost` holds each state's mean


class BudgetTable(Table, frozen=True):
    """Actions that depend on the budget left.

    The budget is kept rounded down to `points`, and place 0 stands for a budget below them all.
    `runs[s]` lists (first place, action) pairs, in order.
    """

    points: list[float]
    runs: list[list[tuple[int, int]]]

    @classmethod
    def pack(cls, points: Array, actions: Indices) -> "BudgetTable":
        firsts = [np.flatnonzero(np.diff(row, prepend=-1)) for row in actions]
        runs = [
            [(int(g), int(row[g])) for g in at] for row, at in zip(actions, firsts, strict=True)
        ]
        return cls(points.tolist(), runs)

    def unpack(self) -> tuple[Array, Indices]:
        """The budget at each place, and the action for each state and place."""
        actions = np.empty((len(self.runs), len(self.points) + 1), dtype=np.intp)
        for row, runs in zip(actions, self.runs, strict=True):
            firsts, chosen = np.array(runs).T
            row[:] = np.repeat(chosen, np.diff(firsts, append=len(row)))
        return np.array([-np.inf, *self.points]), actions


class Policy(Table, frozen=True):
    format: str
    version: int
    name: str
    discount: Annotated[float, msgspec.Meta(ge=0, le=MAX_DISCOUNT)]
    window_steps: Annotated[int, msgspec.Meta(ge=1, le=10**9)]  # the budget is then renewed
    policy: Annotated[list[int], msgspec.Meta(min_length=1, max_length=MAX_STATES)]
    signals: Signals
    constraints: list[Account]
    status: str
    value: float
    upper_bound: float | None = None
    budget_table: BudgetTable | None = None
    thermostat: dict[str, Any] | None = None  # the table that it was learned from


def policy_to_dict(policy: Policy) -> dict[str, Any]:
    return dict(msgspec.to_builtins(policy))


def policy_from_dict(data: Any) -> Policy:
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise InputError("not a policy file; `guardband learn PROBLEM -o FILE` writes one")
    version = data.get("version")
    if isinstance(version, int) and not 1 <= version <= FORMAT_VERSION:
        raise InputError(
            f"version: this guardband reads policy format {FORMAT_VERSION}, got {version}; "
            "a newer format needs a newer guardband"
        )
    policy = convert(data, Policy)
    states, actions = len(policy.policy), len(policy.signals.commands)
    policy.signals.check(states, actions)
    _check_actions("policy", policy.policy, actions)
    for index, account in enumerate(policy.constraints):
        if [len(row) for row in account.cost] != [actions] * states:
            raise InputError(f"constraints[{index}].cost: expected {states} rows of {actions}")
    if policy.budget_table:
        if len(policy.constraints) != 1:
            raise InputError("budget_table: expected a policy with one constraint")
        _check_table(policy.budget_table, states, actions)
    return policy


def _check_actions(key: str, chosen: list[int], actions: int) -> None:
    if not all(0 <= action < actions for action in chosen):
        raise InputError(f"{key}: expected actions from 0 to {actions - 1}")


def _check_table(table: BudgetTable, states: int, actions: int) -> None:
    if not table.points or (np.diff(table.points) <= 0).any():
        raise InputError("budget_table.points: expected rising numbers")
    if len(table.runs) != states:
        raise InputError(f"budget_table.runs: expected {states} lists, one for each state")
    for state, runs in enumerate(table.runs):
        key, firsts = f"budget_table.runs[{state}]", [first for first, _ in runs]
        if firsts[:1] != [0] or firsts != sorted(set(firsts)) or firsts[-1] > len(table.points):
            raise InputError(f"{key}: expected places that rise from 0 to {len(table.points)}")
        _check_actions(key, [action for _, action in runs], actions)
