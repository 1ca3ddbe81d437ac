"""The scenario's own model, discretised here so that verifying is not circular."""

import numpy as np
from scipy.linalg import expm

from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.arrays import model_arrays
from guardband_sim.physics import Physics


class ContinuousLinear(Physics):
    """dx/dt = A x + B u + offset."""

    def __init__(self, scenario: Scenario) -> None:
        self.states, self.input_count = scenario.model.states, len(scenario.model.inputs)
        self._model, self._period_s = model_arrays(scenario), scenario.period_s
        self._holds: dict[float, tuple[Array, Array, Array]] = {}

    def rest(self, u: Array) -> Array:
        return _solve_or_origin(-self._model.A, self._model.B @ u + self._model.offset)

    def advance(self, x: Array, u: Array, dt: float) -> Array:
        if dt not in self._holds:
            self._holds[dt] = self._zero_order_hold(dt)
        return _affine(*self._holds[dt], x, u)

    def noise_covariance(self, dt: float) -> Array:
        return self._model.W * (dt / self._period_s)

    def _zero_order_hold(self, dt: float) -> tuple[Array, Array, Array]:
        model, n = self._model, len(self.states)
        rates = np.zeros((n + self.input_count + 1,) * 2)
        rates[:n] = np.column_stack([model.A, model.B, model.offset])
        top = expm(rates * dt)[:n]
        return top[:, :n].copy(), top[:, n:-1].copy(), top[:, -1]


class DiscreteLinear(ContinuousLinear):
    """x' = A x + B u + offset. It can advance only by the scenario's period."""

    def rest(self, u: Array) -> Array:
        model = self._model
        return _solve_or_origin(np.eye(len(model.A)) - model.A, model.B @ u + model.offset)

    def advance(self, x: Array, u: Array, dt: float) -> Array:
        return _affine(self._model.A, self._model.B, self._model.offset, x, u)

    def advance_across(self, x: Array, old: Array, new: Array, share: float, dt: float) -> Array:
        return self.advance(x, share * old + (1 - share) * new, dt)


def _affine(A: Array, B: Array, offset: Array, x: Array, u: Array) -> Array:
    # With one column, `dot` reaches BLAS where `@` falls back on a slow loop.
    result: Array = np.dot(A, x)
    result += np.dot(B, u)
    if offset.any():
        result += offset[:, None]
    return result


def _solve_or_origin(matrix: Array, push: Array) -> Array:
    x = np.asarray(np.linalg.lstsq(matrix, push, rcond=None)[0], float)
    exists = np.linalg.norm(matrix @ x - push) <= 1e-8 * np.linalg.norm(push)
    return x if exists else np.zeros_like(x)
