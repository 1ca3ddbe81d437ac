"""A scenario's matrices as arrays."""

from typing import TypeVar

import numpy as np

from guardband.errors import InputError
from guardband.model import Array
from guardband.model.problem import Cost, InputLimits
from guardband.model.stated import StatedModel
from guardband.scenario.schema import Scenario, Square

T = TypeVar("T")


def model_arrays(scenario: Scenario) -> StatedModel:
    model, sensor, initial = scenario.model, scenario.measurement, scenario.initial
    n = len(model.states)
    return StatedModel(
        states=model.states,
        inputs=model.inputs,
        outputs=scenario.outputs,
        period_s=scenario.period_s,
        delay_s=model.delay_s,
        uncertainty=model.uncertainty,
        A=_square(_required("model.A", model.A), n),
        B=np.array(_required("model.B", model.B), float),
        continuous=_required("model.time", model.time) == "continuous",
        offset=np.array(model.offset or [0.0] * n, float),
        W=_semidefinite("model.noise_covariance", model.noise_covariance, n),
        C=np.array(sensor.C, float) if sensor else np.eye(n),
        V=_semidefinite("measurement.noise_covariance", sensor.noise_covariance, len(sensor.C))
        if sensor
        else np.zeros((n, n)),
        initial_mean=None if initial.mean is None else np.array(initial.mean, float),
        initial_covariance=None
        if initial.covariance is None
        else _semidefinite("initial.covariance", initial.covariance, n),
    )


def cost_arrays(scenario: Scenario) -> Cost:
    if scenario.cost is None:
        raise InputError("cost: missing; expected a [cost] table with Q and R")
    Q = _semidefinite("cost.Q", scenario.cost.Q, len(scenario.model.states))
    R = _semidefinite("cost.R", scenario.cost.R, len(scenario.model.inputs))
    return Cost(Q, R, scenario.cost.discount)


def input_bounds(scenario: Scenario) -> InputLimits:
    limits = scenario.input_limits
    return InputLimits(
        np.array([-np.inf if each.min is None else each.min for each in limits], float),
        np.array([np.inf if each.max is None else each.max for each in limits], float),
        np.array([each.max_rate or np.inf for each in limits], float) * scenario.period_s,
        np.array(scenario.safe_input, float),
    )


def signal_row(scenario: Scenario, terms: dict[str, float]) -> Array:
    """The row h such that h x is this sum of named states and noise-free outputs."""
    states, sensor = scenario.model.states, scenario.measurement
    row = np.zeros(len(states))
    for name, weight in terms.items():
        if sensor and name not in states:
            row += weight * np.array(sensor.C[sensor.outputs.index(name)])
        else:
            row[states.index(name)] += weight
    return row


def _required(key: str, value: T | None) -> T:
    if value is None:
        raise InputError(f"{key}: missing; state it, or fit a model with `guardband identify`")
    return value


def _square(value: Square, size: int) -> Array:
    array = np.array(value, float)
    return array if array.ndim == 2 else np.eye(size) * array


def _semidefinite(key: str, value: Square | None, size: int) -> Array:
    matrix = _square(_required(key, value), size)
    # Judged on unit diagonal, so that a state in small units cannot hide behind a large one.
    scale = np.sqrt(np.abs(np.diag(matrix)))
    scale[scale == 0] = 1e-8 * (scale.max() or 1.0)
    scaled = matrix / scale[:, None] / scale
    if np.abs(scaled - scaled.T).max() > 1e-6:
        i, j = np.unravel_index(np.abs(scaled - scaled.T).argmax(), scaled.shape)
        raise InputError(
            f"{key}: expected a symmetric matrix, got {matrix[i, j]:g} at [{i}][{j}] "
            f"and {matrix[j, i]:g} at [{j}][{i}]"
        )
    if np.linalg.eigvalsh(scaled)[0] < -1e-9:
        raise InputError(
            f"{key}: expected a positive semidefinite matrix, "
            f"got one with the eigenvalue {np.linalg.eigvalsh(matrix)[0]:.3g}"
        )
    symmetric: Array = (matrix + matrix.T) / 2
    return symmetric
