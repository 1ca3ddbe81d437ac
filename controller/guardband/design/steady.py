"""Steady states, each a vector (x, u): the set point's, the nearest safe one, and a push's."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag, null_space

from guardband.design.discrete import DiscreteModel
from guardband.design.qp import LeastDistance
from guardband.errors import InputError
from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.arrays import cost_arrays, input_bounds, signal_row

# How far set points may disagree with the model and each other, as rounded figures do.
_PIN_TOLERANCE = 0.01
# The share of an input's range that an unstable plant at rest keeps for catching itself.
_UNSTABLE_RESERVE = 0.1


def balance(model: DiscreteModel) -> Array:
    """The matrix that takes a steady (x, u) to the offset."""
    return np.hstack([np.eye(model.n) - model.A, -model.B - model.B_late])


def steady_directions(model: DiscreteModel) -> Array:
    """An orthonormal basis of the differences between steady states."""
    rows = balance(model)
    return np.asarray(np.linalg.svd(rows / np.abs(rows).max(1, keepdims=True))[2][model.n :].T)


def _pins(scenario: Scenario, model: DiscreteModel) -> Array:
    rows = [signal_row(scenario, {name: 1.0}) for name in scenario.setpoint]
    return np.pad(np.reshape(rows, (-1, model.n)), ((0, 0), (0, model.m)))


def _least(rows: Array, wanted: Array, free: Array) -> tuple[Array, Array]:
    """The least move along `free` that takes `rows` nearest `wanted`, and what stays free."""
    size = np.maximum(np.linalg.norm(rows, axis=1), 1e-300)
    reach = rows / size[:, None] @ free
    if np.abs(reach).max(initial=0) < 1e-11:
        return np.zeros((len(free), *wanted.shape[1:])), free
    move = np.linalg.pinv(reach, rcond=1e-11) @ (wanted.T / size).T
    return free @ move, free @ null_space(reach, rcond=1e-11)


def _any_steady_state(model: DiscreteModel, push: Array) -> Array:
    return _least(balance(model), push, np.eye(model.n + model.m))[0]


def reference(scenario: Scenario, model: DiscreteModel) -> Array:
    """The smallest steady (x, u) that meets the set points; the cost is measured from it."""
    point = _any_steady_state(model, model.offset)
    pins, wanted = _pins(scenario, model), np.array(list(scenario.setpoint.values()))
    move, free = _least(pins, wanted - pins @ point, steady_directions(model))
    point = point + move
    miss = np.abs(pins @ point - wanted)
    if (miss > _PIN_TOLERANCE * np.abs(wanted) + 1e-9 * (1 + np.abs(point).max())).any():
        nearest = ", ".join(
            f"{name} = {round(value, 12):.6g}"
            for name, value in zip(scenario.setpoint, pins @ point, strict=True)
        )
        raise InputError(
            f"setpoint.{list(scenario.setpoint)[miss.argmax()]}: expected a value at which the "
            f"plant can rest; the nearest steady state has {nearest}"
        )
    return _within_input_limits(scenario, point, free) if len(wanted) else point


def _within_input_limits(scenario: Scenario, point: Array, free: Array) -> Array:
    """With inputs to spare, as a heater and a cooler, the least move that keeps each in range."""
    low, high, _ = input_bounds(scenario)
    u, moves = point[-len(low) :], free[-len(low) :]
    G, slack = np.vstack([moves, -moves]), np.concatenate([u - low, high - u])
    lengths = np.linalg.norm(G, axis=1)
    used = np.isfinite(slack) & (lengths > 1e-9)
    qp = LeastDistance(G[used] / lengths[used, None], np.zeros(used.sum()))
    found = qp.solve(slack[used] / lengths[used])
    return point if found is None else point + free @ qp.G.T @ found


def push_response(scenario: Scenario, model: DiscreteModel, push: Array, held: Array) -> Array:
    """How the reference moves under each column of `push`.

    The set points stay put, then the `held` rows of x, and what freedom is left cuts the cost.
    """
    move, free = _any_steady_state(model, push), steady_directions(model)
    for rows in (_pins(scenario, model), np.pad(held, ((0, 0), (0, model.m)))):
        step, free = _least(rows, -rows @ move, free)
        move = move + step
    weight = free.T @ block_diag(*cost_arrays(scenario)[:2])
    return np.asarray(move - free @ np.linalg.lstsq(weight @ free, weight @ move)[0])


@dataclass(frozen=True)
class Rest:
    point: Array
    prices: Array  # the stage cost of one more unit of back-off, for each limit


class RestingProblem:
    """The cheapest steady state with h x >= g + back-off and the input within its limits."""

    def __init__(self, scenario: Scenario, model: DiscreteModel, h: Array, g: Array) -> None:
        self.reference = reference(scenario, model)
        free = steady_directions(model)
        curvature = free.T @ block_diag(*cost_arrays(scenario)[:2]) @ free
        values, vectors = np.linalg.eigh(2 * curvature)
        self._moves = free @ vectors / np.sqrt(np.maximum(values, 1e-14 * values.max()))
        low, high, _ = input_bounds(scenario)
        kept = _UNSTABLE_RESERVE * model.unstable * np.nan_to_num(high - low, posinf=0)
        low, high = low + kept, high - kept
        inputs = np.eye(model.n + model.m)[model.n :]
        rows = np.vstack([np.pad(h, ((0, 0), (0, model.m))), inputs, -inputs])
        self._slack = rows @ self.reference - np.concatenate([g, low, -high])
        movable = np.linalg.norm(rows @ free, axis=1) > 1e-10 * np.linalg.norm(rows, axis=1)
        self._used = np.flatnonzero(movable & np.isfinite(self._slack))
        G = rows[self._used] @ self._moves
        self._lengths = np.linalg.norm(G, axis=1)
        softness = np.where(self._used < len(h), 1e-8, 0.0)
        self._qp = LeastDistance(G / self._lengths[:, None], softness)

    def room(self, backoff: Array) -> Array:
        """How far the reference lies inside each limit and its back-off."""
        return np.asarray(self._slack[: len(backoff)] - backoff)

    def easiest_moves(self, h: Array) -> Array:
        """Columns: the cheapest steady move that raises one row of h x by 1 and keeps the rest.

        The column is zero for a row that no steady move changes, such as a speed.
        """
        reach = h @ self._moves[: h.shape[1]]
        size = np.linalg.norm(self._moves[: h.shape[1]]) * np.linalg.norm(h, axis=1)
        reach[np.linalg.norm(reach, axis=1) < 1e-10 * size] = 0
        return np.asarray(self._moves @ np.linalg.pinv(reach, rcond=1e-10))

    def solve(self, backoff: Array) -> Rest:
        slack = np.concatenate([self.room(backoff), self._slack[len(backoff) :]])
        multipliers = self._qp.solve(slack[self._used] / self._lengths)
        prices = np.zeros(len(slack))
        if multipliers is None:
            return Rest(self.reference, prices[: len(backoff)])
        prices[self._used] = multipliers / self._lengths
        point = self.reference + self._moves @ (self._qp.G.T @ multipliers)
        return Rest(point, prices[: len(backoff)])
