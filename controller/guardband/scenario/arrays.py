"""A scenario's matrices as arrays."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from guardband.errors import InputError
from guardband.model import Array
from guardband.model.problem import Cost, InputLimits, SetPoints
from guardband.model.stated import StatedModel
from guardband.scenario.equations import curves, plant_equations, sensor_equations
from guardband.scenario.schema import Scenario, Square
from guardband.scenario.sources import scenario_values

T = TypeVar("T")


def model_arrays(scenario: Scenario) -> StatedModel:
    model, n = scenario.model, len(scenario.model.states)
    stated = replace(sensor_and_start(scenario), W=process_noise(scenario))
    if model.equations is None:
        A, B = _square(_required("model.A", model.A), n), _required("model.B", model.B)
        E = np.array(model.E, float) if model.E else stated.E
        typical = scenario_values(scenario, model.disturbances).typical
        stated = replace(
            stated,
            continuous=_required("model.time", model.time) == "continuous",
            A=A,
            B=np.array(B, float),
            E=E,
            offset=np.array(model.offset or [0.0] * n, float) + E @ typical,
            disturbances=model.disturbances,
            typical=typical,
        )
    else:
        stated = _linearised(scenario, stated)
    if stated.sensor:
        C = stated.sensor(stated.operating_point[:n])[1]
        stated = replace(stated, C=_finite("measurement.equations", stated, C, stated.outputs))
    return stated


def sensor_and_start(scenario: Scenario) -> StatedModel:
    """With no dynamics, as a rig is before it is identified. The operating point is a guess."""
    model, sensor, initial = scenario.model, scenario.measurement, scenario.initial
    n, inputs, pinned = len(model.states), input_bounds(scenario), setpoint_arrays(scenario)
    mean = None if initial.mean is None else np.array(initial.mean, float)
    x = np.zeros(n) if mean is None else mean
    x = x + np.linalg.pinv(pinned.rows) @ (pinned.values.typical - pinned.rows @ x)
    bounded = np.isfinite(inputs.low) & np.isfinite(inputs.high)
    u = np.where(bounded, (np.nan_to_num(inputs.low) + np.nan_to_num(inputs.high)) / 2, inputs.safe)
    readings = sensor_equations(scenario)
    return StatedModel(
        states=model.states,
        inputs=model.inputs,
        outputs=scenario.sensed,
        period_s=scenario.period_s,
        delay_s=model.delay_s,
        uncertainty=model.uncertainty,
        A=np.zeros((n, n)),
        B=np.zeros((n, len(u))),
        continuous=model.time != "discrete",
        offset=np.zeros(n),
        W=np.zeros((n, n)),
        C=np.array(sensor.C, float) if sensor and sensor.C else np.eye(n),
        V=_semidefinite(
            "measurement.noise_covariance", sensor.noise_covariance, len(sensor.outputs)
        )
        if sensor
        else np.zeros((n, n)),
        initial_mean=mean,
        initial_covariance=None
        if initial.covariance is None
        else _semidefinite("initial.covariance", initial.covariance, n),
        measured=scenario.outputs[len(scenario.sensed) :],
        disturbances=[],
        typical=np.zeros(0),
        E=np.zeros((n, 0)),
        operating_point=np.append(x, u),
        sensor=curves(readings) if readings else None,
    )


def process_noise(scenario: Scenario) -> Array:
    """The covariance that a step adds."""
    model, n = scenario.model, len(scenario.model.states)
    if model.noise_per_second is None:
        return _semidefinite("model.noise_covariance", model.noise_covariance, n)
    return scenario.period_s * _semidefinite("model.noise_per_second", model.noise_per_second, n)


def _linearised(scenario: Scenario, stated: StatedModel) -> StatedModel:
    """Equations that are linear, and name no parameter, are just another way to write matrices."""
    from guardband.model.operating_point import operating_point

    equations, pinned = plant_equations(scenario), setpoint_arrays(scenario)
    rates, size = curves(equations), len(stated.operating_point)
    typical = scenario_values(scenario, [0.0 if n == "t" else n for n in equations.signals]).typical
    guess = np.append(stated.operating_point, typical)
    point = operating_point(rates, stated.continuous, guess, pinned.rows, pinned.values.typical)
    stated = replace(stated, operating_point=point[:size])
    found = _finite("model.equations", stated, np.column_stack(rates(point)), stated.states)
    rate, A, B, E = np.split(found, [1, 1 + len(stated.states), 1 + size], axis=1)
    named = any(not each.factor for each in equations.constants)
    return replace(
        stated,
        A=A,
        B=B,
        E=E,
        offset=rate[:, 0] - np.hstack([A, B]) @ point[:size],
        disturbances=equations.signals,
        typical=typical,
        equations=None if rates.affine and not named else equations,
    )


def _finite(key: str, stated: StatedModel, rows: Array, names: list[str]) -> Array:
    for name, row in zip(names, rows, strict=True):
        if not (np.abs(row) < 1e100).all():
            pairs = zip([*stated.states, *stated.inputs], stated.operating_point, strict=True)
            place = ", ".join(f"{each} = {value:g}" for each, value in pairs)
            raise InputError(
                f"{key}.{name}: it or its slope is not finite at {place}; "
                "check it, or give a start in initial.mean"
            )
    return rows


def setpoint_arrays(scenario: Scenario) -> SetPoints:
    rows = [signal_row(scenario, {name: 1.0}) for name in scenario.setpoint]
    return SetPoints(
        list(scenario.setpoint),
        np.reshape(rows, (-1, len(scenario.model.states))),
        scenario_values(scenario, list(scenario.setpoint.values())),
    )


def cost_arrays(scenario: Scenario) -> Cost:
    cost, n, inputs = scenario.cost, len(scenario.model.states), scenario.model.inputs
    optional = scenario.control.law == "filter" or bool(cost and cost.price)
    if cost is None and not optional:
        raise InputError("cost: missing; expected a [cost] table with Q and R, or with a price")
    weights = []
    for key, size in (("Q", n), ("R", len(inputs)), ("change", len(inputs))):
        value = getattr(cost, key, None)
        if value is None and not optional and key != "change":
            raise InputError(f"cost.{key}: missing; expected Q and R, or else a price")
        weights.append(_semidefinite(f"cost.{key}", value or 0.0, size))
    Q, R, S = weights
    if scenario.setpoint and not Q.any() and optional and scenario.control.law != "filter":
        raise InputError("cost.Q: missing; a set point needs a weight, to set against the price")
    price = None
    if cost and cost.price:
        price = scenario_values(scenario, [cost.price.get(name, 0.0) for name in inputs])
    return Cost(Q, R, S, cost.discount if cost else 1.0, price, np.zeros(n))


def input_bounds(scenario: Scenario) -> InputLimits:
    limits = scenario.input_limits
    return InputLimits(
        np.array([-np.inf if each.min is None else each.min for each in limits], float),
        np.array([np.inf if each.max is None else each.max for each in limits], float),
        np.array([each.max_rate or np.inf for each in limits], float) * scenario.period_s,
        np.array(scenario.safe_input, float),
    )


def signal_row(scenario: Scenario, terms: dict[str, float]) -> Array:
    """The row h such that h x sums these states and noise-free outputs, with no other term."""
    states, sensor = scenario.model.states, scenario.measurement
    row = np.zeros(len(states))
    for name, weight in terms.items():
        if name in states:
            row[states.index(name)] += weight
        elif sensor and sensor.C and name in sensor.outputs:
            row += weight * np.array(sensor.C[sensor.outputs.index(name)])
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
