"""A scenario's equations as an extended Kalman filter over an unbroken stretch of a recording."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import casadi as ca
import numpy as np
from msgspec.structs import replace

from guardband.errors import InputError
from guardband.identify.grid import Grid
from guardband.model import Array
from guardband.model.dynamics import EquationParameters, equation_parameters
from guardband.model.plant import Model
from guardband.model.symbolic import Compiled, symbolic
from guardband.scenario import Scenario
from guardband.scenario.arrays import process_noise
from guardband.scenario.compile import compile_model
from guardband.scenario.schema import Parameter

# Rows that are further apart than the scenario's steps are integrated in at most this many.
_MOST_STEPS_A_ROW = 10


class Predictor:
    """`y` is its part of the readings, and `start` a guess at its first state."""

    def __init__(self, model: Model, step: Any, feed: Array, y: Array) -> None:
        self.y, stated, n = y, model.stated, model.n
        x = stated.operating_point[:n] if stated.initial_mean is None else stated.initial_mean
        read, C = stated.sensor(x) if stated.sensor else (stated.C @ x, stated.C)
        first = y[np.arange(len(y)), np.isfinite(y).argmax(1)]
        self.start: Array = x + np.linalg.pinv(np.nan_to_num(C)) @ np.nan_to_num(first - read)
        point, steps = ca.MX.sym("point", step.numel_in(2) + n), feed.shape[1]
        filtered = step.mapaccum(steps)(
            ca.vertcat(point[-n:], ca.DM.zeros(n * n)), feed, point[:-n]
        )
        self._run = Compiled(point, filtered[1][:, :: steps // y.shape[1]])

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """The readings' predictions and their variances, each as [point, output, row].

        A point is the constants, factors on each state's noise, each sensor's variance, and x.
        """
        found = self._run(points).reshape(len(points), 2, *self.y.shape)
        return np.where(np.isfinite(self.y), found[:, 0], np.nan), found[:, 1]


def predictors(scenario: Scenario, free: dict[str, float], grid: Grid) -> Iterator[Predictor]:
    """`free` are the constants to be fitted, at values for which the integrator is chosen."""
    count = _steps_a_row(scenario, grid.period_s)
    period_s = grid.period_s / count if scenario.model.time != "discrete" else scenario.period_s
    # The law then takes each free constant as a sum, whatever its sign.
    loose = {name: Parameter(value, abs(value) or 1) for name, value in free.items()}
    per_second = (process_noise(scenario) / scenario.period_s).tolist()
    noise = replace(
        scenario.model, uncertainty=0, noise_covariance=None, noise_per_second=per_second
    )
    parameter = {**scenario.parameter, **loose}
    model = compile_model(replace(scenario, rate_hz=1 / period_s, model=noise, parameter=parameter))
    u, d = np.split(grid.u.repeat(count, 1), [model.m])
    found = equation_parameters(model, np.ones(model.n, bool), u.min(1), u.max(1))
    assert isinstance(found, EquationParameters)
    rows = np.arange(u.shape[1])
    d = np.r_[d, [rows * period_s]][: model.E.shape[1]] - model.stated.typical[:, None]
    older, newer = (u[:, np.maximum(rows - model.delay - back, 0)] for back in (1, 0))
    y = np.full((len(grid.y), len(rows)), np.nan)
    y[:, ::count] = grid.y
    feed = np.r_[older, newer, d, [np.ones(len(rows))], np.nan_to_num(y), np.isfinite(y)]
    step = _filter_step(model, found, list(free))
    for first, end in pairwise(sorted({0, *grid.restarts, grid.rows})):
        own, read = feed[:, first * count : end * count].copy(), grid.y[:, first:end].copy()
        # For one dead time, the plant answers to inputs that were not recorded.
        blind = math.ceil(scenario.model.delay_s / grid.period_s)
        own[-len(y) :, : blind * count], read[:, :blind] = 0, np.nan
        yield Predictor(model, step, own, read)


def _steps_a_row(scenario: Scenario, period_s: float) -> int:
    ratio = period_s * scenario.rate_hz
    if scenario.model.time != "discrete":
        return int(np.clip(round(ratio), 1, _MOST_STEPS_A_ROW))
    if abs(ratio - round(ratio)) > 0.01 * ratio or ratio > 1.01 * _MOST_STEPS_A_ROW:
        raise InputError(
            f"model.time: a discrete model needs a row every 1 to {_MOST_STEPS_A_ROW} of its "
            f"steps of {scenario.period_s:g} s, got one every {period_s:g} s"
        )
    return round(ratio)


def _filter_step(model: Model, found: EquationParameters, free: list[str]) -> Any:
    """From (x, P) before a row to (x, P) before the next. Readings are taken one at a time."""
    n, stated, outputs = model.n, model.stated, len(model.C)
    sizes = (n, n * n, model.transition.shape[1] - n, outputs, outputs, len(free), n, outputs)
    x0, P0, drive, y, seen, constants, louder, V = (ca.SX.sym("s", size) for size in sizes)
    values = {name: constants[index] for index, name in enumerate(free)}
    readings = stated.C @ x0
    if stated.sensor:
        sensor = stated.sensor.equations
        readings = symbolic(sensor, x0, [values[each.name] for each in sensor.uncertain])
    C, x = ca.jacobian(readings, x0), x0
    P = ca.reshape(P0, n, n) + ca.diag(louder) @ model.W @ ca.diag(louder)
    predictions, variances = [], []
    for i in range(outputs):
        predictions.append(readings[i] + C[i, :] @ (x - x0))
        variances.append(C[i, :] @ P @ C[i, :].T + V[i])
        K = seen[i] * P @ C[i, :].T / variances[i]
        x, P = x + K * (y[i] - predictions[i]), P - K @ K.T * variances[i]
    parts = zip(found.names, found.nominal, found.units, strict=True)
    theta = [(values.get(name, nominal) - nominal) / unit for name, nominal, unit in parts]
    after = found.step.function(ca.vertcat(x0, drive, *theta))[:n]
    after, A = ca.substitute([after, ca.jacobian(after, x0)], [x0], [x])
    return ca.Function(
        "filter",
        [ca.vertcat(x0, P0), ca.vertcat(drive, y, seen), ca.vertcat(constants, louder, V)],
        [
            ca.densify(ca.vertcat(after, ca.vec(ca.tril2symm(ca.tril(A @ P @ A.T))))),
            ca.densify(ca.vertcat(*predictions, *variances)),
        ],
        {"cse": True},
    )
