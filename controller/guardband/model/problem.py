"""What is asked of the controller: the cost, the set points and the limits."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from guardband.model import Array, Counts
from guardband.model.linear import times
from guardband.model.signals import Signal

if TYPE_CHECKING:
    from guardband.model.symbolic import Curves

# The bound of a row that has no say in where the plant rests.
_FAR = -1e20


@dataclass(frozen=True)
class Values:
    """Numbers, of which those at `places` follow these `signals`, and have their typical values."""

    typical: Array
    places: list[int]
    signals: list[int]

    def at(self, signals: Array) -> Array:
        """For the values [..., signal] of all the signals."""
        values = np.empty((*signals.shape[:-1], len(self.typical)))
        values[...] = self.typical
        values[..., self.places] = signals[..., self.signals]
        return values


@dataclass(frozen=True)
class Cost:
    """Each step costs (x - x̄)' Q (x - x̄) + (u - ū)' R (u - ū) + Δu' S Δu + price' u.

    With no set point, x̄ is the steady state nearest `centre`. A weight that was left out is zero.
    """

    Q: Array
    R: Array
    S: Array
    discount: float
    price: Values | None  # for an hour of each input
    centre: Array
    slight: bool = False  # Q is not the user's
    nominal: bool = False  # nor is R, so neither is in money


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
    values: Values


@dataclass(frozen=True)
class Group:
    """Rows that share one risk."""

    name: str
    rows: list[int]
    risk: float


@dataclass(frozen=True)
class Limits:
    """Rows of h x + on_inputs u >= g, where u is the input that led to x.

    h, g and risk are indexed [stage, row], and stage s holds from `starts[s]`.

    A row's sign is 1 for a min and -1 for a max, so that `sign * g` is the limit as the user
    wrote it. A row with no risk of its own has its group's. Where a signal sets a bound, g has its
    typical value. Where a row is an expression, h has its slope at the start.
    """

    names: list[str]
    signs: Array
    starts: NDArray[np.int64]
    h: Array
    g: Array
    risk: Array
    groups: list[Group]
    on_inputs: Array
    fixed: Array  # g, but for any signals
    signals: list[tuple[int, int]]  # a row, and a signal that it must also clear
    curved: list[int]  # the rows that are expressions,
    curves: "Curves | None"  # and those, as functions of (x, u, signals, t)
    over_steps: Array  # the span of each row's risk, or 0 for each step on its own
    stated_rank: Array

    @cached_property
    def held(self) -> Array:
        """[stage, row, held state]: h, and then the weights on the inputs."""
        turning = (self.h != self.h[0]).any()
        h = self.h if turning else self.h[:1]
        held = np.concatenate(
            [h, np.broadcast_to(self.on_inputs, (len(h), *self.on_inputs.shape))], 2
        )
        return np.broadcast_to(held, (len(self.h), *held.shape[1:]))

    @cached_property
    def at_rest(self) -> Array:
        """g at the end of the schedule, as the design sees it."""
        return np.where(np.isin(np.arange(len(self.names)), self.curved), _FAR, self.g[-1])

    @cached_property
    def step_risk(self) -> Array:
        """A cautious risk for one step: Boole's inequality, where the risk is over a span."""
        return self.risk / np.maximum(self.over_steps, 1)

    @cached_property
    def ranks(self) -> Counts:
        """0 for the rows that give way last: those that the user ranked, then the least risks."""
        order = np.column_stack([self.stated_rank, self.step_risk[-1] * np.isinf(self.stated_rank)])
        return np.unique(order, axis=0, return_inverse=True)[1].ravel()

    def bounds(self, stage: ArrayLike, signals: Array, *, fixed: bool = True) -> Array:
        """g at these stages, for the values [..., signal] of all the signals."""
        g = self.fixed[np.asarray(stage)] if fixed else np.full(len(self.names), -np.inf)
        if self.signals:
            g = g + np.zeros((*signals.shape[:-1], 1))
            for row, signal in self.signals:
                g[..., row] = np.maximum(g[..., row], self.signs[row] * signals[..., signal])
        return np.asarray(g)

    def margins(self, stage: ArrayLike, x: Array, u: Array, signals: Array) -> Array:
        """How far inside each row [..., row] these states lie, after these inputs."""
        held = np.concatenate([x, u], -1)
        values = times(self.held[np.asarray(stage)], held)
        if self.curves:
            values[..., self.curved] = self.tangents(held, signals)[0]
        return np.asarray(values - self.bounds(stage, signals))

    def tangents(self, held: Array, signals: Array) -> tuple[Array, Array]:
        """The curved rows at these held states, and their slopes."""
        assert self.curves
        signals = np.broadcast_to(signals, (*held.shape[:-1], signals.shape[-1]))
        values, slopes = self.curves(np.concatenate([held, signals], -1))
        signs = self.signs[self.curved]
        return signs * values, signs[:, None] * slopes[..., : held.shape[-1]]

    def stage(self, tick: ArrayLike) -> NDArray[np.intp]:
        """The stage in force at each tick."""
        return np.asarray(self.starts.searchsorted(np.asarray(tick), side="right") - 1)


@dataclass(frozen=True)
class Goal:
    """The part that an operator may change while the loop runs."""

    setpoints: SetPoints
    limits: Limits
    caps: Limits  # hard, and on the inputs alone
    within: Array  # how far from each set point the plant may be before a recipe waits


@dataclass(frozen=True)
class Task:
    """All but the model. `law` is "default", "filter", "paper" (with its `penalty`) or "lqr"."""

    cost: Cost
    inputs: InputLimits
    goal: Goal
    law: str
    penalty: float
    sensor_timeout_s: float
    signals: list[Signal]  # wherever their values are listed, the time t comes after them

    @property
    def plans(self) -> bool:
        return self.law in ("default", "filter")
