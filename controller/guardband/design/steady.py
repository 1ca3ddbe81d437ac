"""Steady states, each a vector (x, u): the set point's, and the nearest safe one."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, null_space

from guardband.design.qp import LeastDistance
from guardband.errors import InputError
from guardband.model import Array
from guardband.model.plant import Model
from guardband.model.problem import Cost, InputLimits, SetPoints, Task

# How far set points may disagree with the model and each other, as rounded figures do.
_PIN_TOLERANCE = 0.01


def _balance(model: Model) -> Array:
    """The matrix that takes a steady (x, u) to the push that it balances."""
    return np.hstack([np.eye(model.n) - model.A, -model.B - model.B_late])


def steady_directions(model: Model) -> Array:
    """An orthonormal basis of the differences between steady states."""
    rows = _balance(model)
    return np.asarray(np.linalg.svd(rows / np.abs(rows).max(1, keepdims=True))[2][model.n :].T)


def _nearest(rows: Array, wanted: Array, free: Array) -> tuple[Array, Array]:
    """The move along `free` that takes `rows` nearest `wanted`, and what stays free."""
    reach = rows @ free
    if np.abs(reach).max(initial=0) <= 1e-11 * np.abs(rows).max(initial=0):
        return np.zeros((len(free), wanted.shape[1])), free
    return free @ np.linalg.pinv(reach, rcond=1e-11) @ wanted, free @ null_space(reach, rcond=1e-11)


def _meet(rows: Array, wanted: Array, free: Array) -> tuple[Array, Array]:
    """As `_nearest`, for equations whose rows may be of any size."""
    size = np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
    return _nearest(rows / size, wanted / size, free)


def _root(weight: Array) -> Array:
    """Rows whose squares sum to this quadratic form."""
    scale = np.sqrt(np.diag(weight))
    unit = np.where(scale > 0, scale, 1)
    values, vectors = np.linalg.eigh(weight / unit / unit[:, None])
    return np.asarray((vectors * np.sqrt(np.maximum(values, 0))).T * scale)


class Target:
    """The steady state from which the cost is measured, as a function of set points and push.

    It meets the set points with the cheapest input. With no set point it is the cheapest of all.
    """

    def __init__(self, model: Model, cost: Cost, inputs: InputLimits, pinned: Array) -> None:
        n, m, count = model.n, model.m, len(pinned)
        on_x, on_u = np.split(block_diag(_root(cost.Q), _root(cost.R)), [n])
        self._pins, self._inputs, self._n = np.pad(pinned, ((0, 0), (0, m))), inputs, n
        # Columns: a unit of push on each state, then a unit of each set point.
        point = _meet(_balance(model), np.eye(n, n + count), np.eye(n + m))[0]
        missing = np.eye(count, n + count, n) - self._pins @ point
        move, free = _meet(self._pins, missing, steady_directions(model))
        point, self._spare = point + move, np.zeros((n + m, 0))
        if count:
            move, still_free = _nearest(on_u, -on_u @ point, free)
            spare = free @ null_space(still_free.T @ free) if still_free.size else free
            self._spare = spare @ np.linalg.inv(np.linalg.qr(on_u @ spare)[1])
            point, free = point + move, still_free
        whole = np.vstack([on_x, on_u])
        point = point + _nearest(whole, -whole @ point, free)[0]
        self.from_push, self.from_values = point[:, :n].T.copy(), point[:, n:].T.copy()
        self._centre = _nearest(whole, whole[:, :n] @ cost.centre[:, None], free)[0][:, 0]

        G = np.vstack([self._spare[n:], -self._spare[n:]])
        reach = np.linalg.norm(G, axis=1)
        movable = reach * np.sqrt(np.tile(np.diag(cost.R), 2)) > 1e-9
        self._rows = np.flatnonzero(movable & np.isfinite(np.append(inputs.low, inputs.high)))
        self._reach = reach[self._rows]
        self._qp = LeastDistance(
            G[self._rows] / self._reach[:, None], np.full(len(self._rows), 1e-9)
        )

    def at(self, values: Array, push: Array) -> Array:
        """For each push in [..., state]. Inputs to spare, such as a cooler's, stay in range."""
        point: Array = push @ self.from_push + values @ self.from_values + self._centre
        if len(self._rows):
            u = point[..., self._n :].reshape(-1, len(self._inputs.low))
            slack = np.hstack([u - self._inputs.low, self._inputs.high - u])[:, self._rows]
            moves = self._qp.solve_each(slack / self._reach)[0] @ self._qp.G @ self._spare.T
            point += moves.reshape(point.shape)
        return point

    def stated(self, setpoints: SetPoints, model: Model) -> Array:
        """For the model as it is stated, which must be able to rest there."""
        values = setpoints.values.typical
        point = self.at(values, model.offset)
        met = self._pins @ point
        # A set point that moves, such as a speed along a path, need not be one at which to rest.
        miss = np.abs(met - values) * (not setpoints.values.places)
        allowed = _PIN_TOLERANCE * np.abs(values) + 1e-9 * (1 + np.abs(point).max())
        if (miss > allowed).any():
            pairs = zip(setpoints.names, met, strict=True)
            nearest = ", ".join(f"{name} = {round(value, 12):.6g}" for name, value in pairs)
            raise InputError(
                f"setpoint.{setpoints.names[miss.argmax()]}: expected a value at which the "
                f"plant can rest; the nearest steady state has {nearest}"
            )
        return point


def reference(model: Model, task: Task) -> Array:
    setpoints = task.goal.setpoints
    return Target(model, task.cost, task.inputs, setpoints.rows).stated(setpoints, model)


@dataclass(frozen=True)
class Rest:
    """A steady state, and the stage cost of one more unit of each limit's back-off."""

    point: Array
    prices: Array


class RestingProblem:
    """The cheapest steady state with h x >= bound and the input within its limits."""

    def __init__(self, model: Model, task: Task) -> None:
        cost, inputs, h, caps = task.cost, task.inputs, task.goal.limits.held[-1], task.goal.caps
        free = steady_directions(model)
        values, vectors = np.linalg.eigh(2 * free.T @ block_diag(cost.Q, cost.R) @ free)
        self._moves = free @ vectors / np.sqrt(np.maximum(values, 1e-14 * values.max()))
        u = np.eye(model.n + model.m)[model.n :]
        self._rows = rows = np.vstack([h, u, -u, caps.held[-1]])
        self._input_bounds = np.concatenate([inputs.low, -inputs.high, caps.g[-1]])
        movable = np.linalg.norm(rows @ free, axis=1) > 1e-10 * np.linalg.norm(rows, axis=1)
        movable[len(h) :] &= np.isfinite(self._input_bounds)
        self._used = np.flatnonzero(movable)
        G = rows[self._used] @ self._moves
        self._lengths = np.linalg.norm(G, axis=1)
        softness = np.where(self._used < len(h), 1e-8, 0.0)
        self._qp = LeastDistance(G / self._lengths[:, None], softness)

    def solve(self, reference: Array, bound: Array) -> Rest:
        slack = self._rows @ reference - np.concatenate([bound, self._input_bounds])
        multipliers = self._qp.solve(slack[self._used] / self._lengths)
        prices = np.zeros(len(slack))
        if multipliers is None:
            return Rest(reference, prices[: len(bound)])
        prices[self._used] = multipliers / self._lengths
        return Rest(reference + self._moves @ (self._qp.G.T @ multipliers), prices[: len(bound)])
