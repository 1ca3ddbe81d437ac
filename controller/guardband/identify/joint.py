"""A subspace model as a result, in continuous time and the user's units."""

import numpy as np
from scipy.linalg import null_space
from scipy.signal import ss2tf

from guardband.identify.fitting import jackknife
from guardband.identify.grid import Grid, standardised
from guardband.identify.realisation import Names, StateSpace
from guardband.identify.recording import Recording
from guardband.identify.residuals import check_residuals
from guardband.identify.response import Response
from guardband.identify.result import Identified, Output
from guardband.identify.subspace import Innovations, Subspace
from guardband.model import Array

# However the errors divide, the sensor is taken to cause this share of their variance.
_LEAST_SENSOR_SHARE = 0.01


def joint_result(recording: Recording, grid: Grid, before: Array, found: Subspace) -> Identified:
    y_size, rows = np.nanstd(grid.y, 1), found.rows
    errors = found.model.errors(standardised(grid.u), standardised(grid.y), rows)
    model = _state_space(recording, grid, found.model, errors @ errors.T / len(rows))
    gains = np.array([_gain(each) for each in (found.model, *found.refits)])
    gains *= y_size[:, None] / grid.u.std(1)
    rest = grid.u.mean(1)
    levels = -model.C @ np.linalg.solve(model.A, model.B @ rest + model.offset)
    outputs = []
    for index, name in enumerate(recording.outputs):
        C, D = model.C[[index]], np.zeros((1, len(rest)))
        response = Response(
            poles=np.linalg.eigvals(model.A),
            denominator=np.asarray(np.poly(model.A)[::-1], float),
            numerators=np.array(
                [ss2tf(model.A, model.B, C, D, j)[0][0, :0:-1] for j in range(len(rest))]
            ),
            delays_s=np.full(len(rest), model.delay_s),
            rest=rest,
            level=levels[index],
            gain=gains[0, index],
            gain_error=jackknife(gains[1:, index]),
            from_rest=False,
        )
        own = y_size[index] * errors[index]
        rms = float(np.sqrt(np.mean(own**2)))
        held_back = {n: float(y_size[index] * v[index] ** 0.5) for n, v in found.held_back.items()}
        checks = check_residuals(own, rows, grid.u, grid.u[:, 0])
        fitted = grid.y[index, rows] - own
        outputs.append(Output(name, response, rows, fitted, rms, rms, held_back, checks))
    return Identified(recording, grid, before, outputs, model, joint=True)


def _gain(model: Innovations) -> Array:
    return model.C @ np.linalg.solve(np.eye(len(model.A)) - model.A, model.B)


def _state_space(recording: Recording, grid: Grid, model: Innovations, S: Array) -> StateSpace:
    """The first states are the outputs. S is the covariance of the prediction errors."""
    y_size, count, period_s = np.nanstd(grid.y, 1), len(grid.y), grid.period_s
    others = null_space(model.C).T * np.linalg.norm(model.C, 2) * y_size[0]
    T = np.r_[y_size[:, None] * model.C, others]
    zero = np.r_[np.nanmean(grid.y, 1) + y_size * model.level, np.zeros(len(others))]
    logarithm, to_rate = model.continuous()
    A = T @ logarithm @ np.linalg.inv(T) / period_s
    B = T @ to_rate @ model.B / grid.u.std(1) / period_s
    offset = T @ to_rate @ model.offset / period_s - A @ zero - B @ grid.u.mean(1)
    # A Kalman filter's correction K e has the process noise's size, and leaves the sensor's.
    W = T @ model.K @ S @ model.K.T @ T.T
    left = np.diag(S - model.C @ np.linalg.pinv(model.A) @ model.K @ S)
    V = y_size**2 * left.clip(_LEAST_SENSOR_SHARE * np.diag(S), np.diag(S))
    names = Names(recording.drives + recording.outputs)
    states = recording.outputs + [names.new(f"state_{k + 1}") for k in range(count, len(A))]
    C = np.eye(count, len(A))
    return StateSpace(states, A, B, offset, C, W / period_s, V, np.diag(W), model.delay * period_s)
