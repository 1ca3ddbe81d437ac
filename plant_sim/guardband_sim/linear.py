"""The scenario's own model, discretised here so that verifying is not circular."""

import numpy as np
from scipy.linalg import expm

from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.arrays import model_arrays
from guardband_sim.physics import Physics
from guardband_sim.population import Population
from guardband_sim.terms import drawn_matrix


class ContinuousLinear(Physics):
    """dx/dt = A x + B u + E d + offset. A matrix is [A, B, E, offset], or one such for each run."""

    def __init__(self, scenario: Scenario, population: Population) -> None:
        self.states, self.input_count = scenario.model.states, len(scenario.model.inputs)
        self._model, self._period_s = model_arrays(scenario), scenario.period_s
        self.disturbances = self._model.disturbances
        self._matrix = drawn_matrix(self._model, scenario.simulation.terms, population)
        self._holds: dict[float, Array] = {}

    def rest(self, u: Array) -> Array:
        return _rest(self._matrix, u)

    def advance(self, x: Array, u: Array, dt: float) -> Array:
        if dt not in self._holds:
            self._holds[dt] = self._zero_order_hold(dt)
        return _affine(self._holds[dt], x, u)

    def noise_covariance(self, dt: float) -> Array:
        return self._model.W * (dt / self._period_s)

    def _zero_order_hold(self, dt: float) -> Array:
        *runs, n, columns = self._matrix.shape
        rates = np.zeros((*runs, columns, columns))
        rates[..., :n, :] = self._matrix
        return np.ascontiguousarray(expm(rates * dt)[..., :n, :])


class DiscreteLinear(ContinuousLinear):
    """x' = A x + B u + offset. It can advance only by the scenario's period."""

    def rest(self, u: Array) -> Array:
        return _rest(self._matrix - np.eye(*self._matrix.shape[-2:]), u)

    def advance(self, x: Array, u: Array, dt: float) -> Array:
        return _affine(self._matrix, x, u)

    def advance_across(self, x: Array, old: Array, new: Array, share: float, dt: float) -> Array:
        return self.advance(x, share * old + (1 - share) * new, dt)


def _affine(matrix: Array, x: Array, u: Array) -> Array:
    z = np.concatenate([x, u, np.ones((1, x.shape[1]))])
    # With one column, `dot` reaches BLAS where `@` falls back on a slow loop.
    return np.asarray(np.dot(matrix, z) if matrix.ndim == 2 else np.einsum("rij,jr->ir", matrix, z))


def _rest(rates: Array, u: Array) -> Array:
    """[state, run], for inputs [input, run]."""
    n, runs = rates.shape[-2], np.broadcast_shapes(rates.shape[:-2], u.shape[1:])
    each = np.broadcast_to(rates, (*runs, *rates.shape[-2:])), np.broadcast_to(u.T, (*runs, len(u)))
    return np.column_stack(
        [_solve_or_origin(-M[:, :n], M[:, n:] @ [*v, 1]) for M, v in zip(*each, strict=True)]
    )


def _solve_or_origin(matrix: Array, push: Array) -> Array:
    x = np.asarray(np.linalg.lstsq(matrix, push, rcond=None)[0], float)
    exists = np.linalg.norm(matrix @ x - push) <= 1e-8 * np.linalg.norm(push)
    return x if exists else np.zeros_like(x)
