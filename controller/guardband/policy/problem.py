"""A chance-constrained MDP, checked once so that the solvers can trust it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from guardband.errors import InputError
from guardband.model import Array

Mask: TypeAlias = NDArray[np.bool_]
Indices: TypeAlias = NDArray[np.intp]
Monotone = Literal["increasing", "decreasing"]

MAX_STATES = 1000
MAX_ACTIONS = 100
MAX_ENTRIES = 10_000_000
MAX_CONSTRAINTS = 20
MAX_DISCOUNT = 0.999999
MAX_MAGNITUDE = 1e30
ROW_SUM_TOLERANCE = 1e-6
# A probability this near to 1 - risk meets it, so that rounding does not decide a tie.
PROBABILITY_TIE = 1e-12


@dataclass(frozen=True, eq=False)
class Budget:
    """P(Σ γ^t cost[s_t, a_t] <= budget | s_0 = start_state) >= 1 - risk.

    `start_state` is by default the problem's initial state.
    """

    cost: Any
    budget: float
    risk: float
    start_state: int | None = None
    name: str = ""


@dataclass(frozen=True, eq=False)
class Constraint:
    """A `Budget` that has been checked."""

    cost: Array
    budget: float
    risk: float
    start_state: int
    name: str

    @property
    def target(self) -> float:
        """The least probability that meets the constraint."""
        return 1 - self.risk - PROBABILITY_TIE


class Problem:
    """Maximise the expected discounted reward from `initial_state`, within every constraint.

    `transition[s, a, s']` may be None for a problem that is to be learned from data.
    """

    def __init__(
        self,
        transition: ArrayLike | None,
        reward: ArrayLike,
        discount: float,
        constraints: Sequence[Budget | Constraint] = (),
        initial_state: int = 0,
        allowed_actions: ArrayLike | None = None,
        name: str = "problem",
    ) -> None:
        self.name = name
        self.reward = numbers("reward", reward, None, "[state][action]")
        self.states, self.actions = self.reward.shape
        check_size(self.states, self.actions)
        self.discount = _number("discount", discount)
        if not 0 <= self.discount <= MAX_DISCOUNT:
            raise InputError(
                f"discount: expected 0 to {MAX_DISCOUNT}, got {discount}; "
                "an endless sum of costs needs a discount below 1"
            )
        self.initial_state = self.state("initial_state", initial_state)
        self.allowed = self._allowed(allowed_actions)
        if len(constraints) > MAX_CONSTRAINTS:
            raise InputError(
                f"constraints: expected at most {MAX_CONSTRAINTS}, got {len(constraints)}"
            )
        self.constraints = [self._constraint(*numbered) for numbered in enumerate(constraints)]
        self._transition = None if transition is None else self._kernel(transition)

    @property
    def transition(self) -> Array:
        if self._transition is None:
            raise InputError("transition: missing; give it, or give data to estimate it from")
        return self._transition

    def but(self, **changes: Any) -> "Problem":
        """A copy with some of the constructor's arguments changed."""
        arguments: dict[str, Any] = {
            "transition": self._transition,
            "reward": self.reward,
            "discount": self.discount,
            "constraints": self.constraints,
            "initial_state": self.initial_state,
            "allowed_actions": self.allowed,
            "name": self.name,
        }
        return Problem(**arguments | changes)

    def with_risks(self, risks: Sequence[float]) -> "Problem":
        pairs = zip(self.constraints, risks, strict=True)
        return self.but(constraints=[replace(old, risk=risk) for old, risk in pairs])

    def estimated(self, counts: Array) -> "Problem":
        """With the empirical kernel. An action never tried is ruled out where another was tried."""
        seen = counts.sum(axis=2, keepdims=True)
        kernel = np.where(seen > 0, counts / np.maximum(seen, 1), 1 / self.states)
        tried = self.allowed & (seen[..., 0] > 0)
        allowed = np.where(tried.any(axis=1, keepdims=True), tried, self.allowed)
        return self.but(transition=kernel, allowed_actions=allowed)

    def state(self, key: str, state: Any) -> int:
        whole = isinstance(state, int | np.integer) and not isinstance(state, bool)
        if not whole or not 0 <= state < self.states:
            raise InputError(f"{key}: expected a state from 0 to {self.states - 1}, got {state!r}")
        return int(state)

    def _allowed(self, given: ArrayLike | None) -> Mask:
        if given is None:
            return np.ones(self.reward.shape, dtype=bool)
        values = numbers("allowed_actions", given, self.reward.shape, "[state][action]")
        if not np.isin(values, (0, 1)).all():
            raise InputError("allowed_actions: expected true or false for each state and action")
        stuck = np.flatnonzero(~values.any(axis=1))
        if stuck.size:
            raise InputError(f"allowed_actions[{stuck[0]}]: state {stuck[0]} has no allowed action")
        return values.astype(bool)

    def _constraint(self, index: int, given: Budget | Constraint) -> Constraint:
        key = f"constraints[{index}]"
        if not isinstance(given, Budget | Constraint):
            raise InputError(f"{key}: expected a Budget, got {type(given).__name__}")
        risk = _number(f"{key}.risk", given.risk)
        if not 0 <= risk < 1:
            hint = f"; {risk:g}% is written {risk / 100:g}" if 1 <= risk < 100 else ""
            raise InputError(f"{key}.risk: expected a probability in [0, 1), got {risk:g}{hint}")
        start = self.initial_state if given.start_state is None else given.start_state
        return Constraint(
            numbers(f"{key}.cost", given.cost, self.reward.shape, "[state][action]"),
            _number(f"{key}.budget", given.budget),
            risk,
            self.state(f"{key}.start_state", start),
            given.name or f"budget{index + 1}",
        )

    def _kernel(self, given: ArrayLike) -> Array:
        shape = (self.states, self.actions, self.states)
        kernel = numbers("transition", given, shape, "[state][action][next state]")
        if (kernel < 0).any():
            where = np.argwhere(kernel < 0)[0]
            raise InputError(
                f"transition{_at(where)}: expected a probability, got {kernel[tuple(where)]:g}"
            )
        # A forbidden action is never taken, so its row may be left empty.
        unused = ~self.allowed & ~kernel.any(axis=2)
        kernel[unused, np.nonzero(unused)[0]] = 1
        sums = kernel.sum(axis=2)
        wrong = np.argwhere(abs(sums - 1) > ROW_SUM_TOLERANCE)
        if wrong.size:
            raise InputError(
                f"transition{_at(wrong[0])}: expected the row to sum to 1, "
                f"got {sums[tuple(wrong[0])]:.9g}"
            )
        kernel /= sums[:, :, None]
        return kernel


def check_size(states: int, actions: int) -> None:
    for count, most, what in (
        (states, MAX_STATES, "states"),
        (actions, MAX_ACTIONS, "actions"),
        (states * actions * states, MAX_ENTRIES, "entries (states x actions x states)"),
    ):
        if count > most:
            raise InputError(f"too large: the limit is {most:,} {what}, got {count:,}")


def _at(index: Indices) -> str:
    return "".join(f"[{place}]" for place in index)


def _number(key: str, given: Any) -> float:
    return float(numbers(key, given, (), "one number"))


def numbers(key: str, given: Any, shape: tuple[int, ...] | None, layout: str) -> Array:
    """A finite copy of the given shape, or with `shape` None, any table that is not empty."""
    try:
        values = np.asarray(given)
    except ValueError:
        raise InputError(f"{key}: expected {layout}, got rows of unequal length") from None
    if values.dtype.kind not in "biuf":
        raise InputError(f"{key}: expected {layout}, got something that is not a number")
    if values.shape != shape and (shape is not None or values.ndim != 2 or not values.size):
        wanted = f"shape {shape}, as {layout}" if shape else layout
        raise InputError(f"{key}: expected {wanted}, got shape {values.shape}")
    values = np.array(values, dtype=float, order="C")
    wrong = np.argwhere(~(abs(values) <= MAX_MAGNITUDE))
    if len(wrong):
        raise InputError(
            f"{key}{_at(wrong[0])}: expected a finite number of size at most {MAX_MAGNITUDE:g}, "
            f"got {values[tuple(wrong[0])]:g}"
        )
    return values
