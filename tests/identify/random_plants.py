"""Seeded random plants, each fitted by us and by plain ARX models, and judged on fresh data."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import signal

from guardband.errors import InputError
from guardband.scenario.arrays import model_arrays
from tests.identify.fits import fit, written
from tests.identify.plants import lags, ringing, single

ARX_ORDERS = (1, 2, 3, 4, 6, 8, 12)
ARX_DELAYS = (0, 1, 2, 4, 8, 12)


def random_case(seed):
    """The seed's remainders set the kind, so that any 20 seeds in a row have every kind."""
    rng = np.random.default_rng([seed, 0])
    integrating, closed = seed % 5 == 0, seed % 4 == 0
    lag = np.exp(rng.uniform(np.log(4), np.log(60)))
    shape = rng.integers(3 if closed or integrating else 5)
    shapes = [
        ([1], lags(lag)),
        ([1], lags(lag, lag * rng.uniform(0.1, 0.6))),
        ([1], lags(lag, *lag * rng.uniform(0.05, 0.4, 2))),
        ([lag * rng.uniform(-1, 2), 1], lags(lag, lag * rng.uniform(0.1, 0.6))),
        ([1], ringing(2 / lag, rng.uniform(0.1, 0.7))),
    ]
    top, bottom = shapes[shape]
    if integrating:
        bottom = np.polymul([lag, 0], [[1], lags(lag / 4), lags(lag / 4, lag / 10)][shape])
    gain, delay = rng.choice([-1, 1]) * rng.uniform(0.5, 3), rng.integers(2) * rng.integers(40) / 4
    size = abs(gain) * np.exp(rng.uniform(np.log(0.01), np.log(0.15), 2))
    colour = [(0, 0), (size[1], rng.uniform(0.7, 0.98)), (2 * size[1], 0.999)][seed % 3]
    slowness = lag + 2 * delay + 2
    push = 0.7 * lag / slowness / gain
    return single(
        gain * np.array(top),
        bottom,
        delay,
        rows=int(rng.integers(600, 2000)),
        hold=max(2, int(lag * rng.uniform(0.3, 1.5))),
        noise=size[0] / 2,
        drift=colour,
        centre=0.5 * integrating,
        feedback=(push, push / slowness / (8 if integrating else 2)) if closed else (),
    )


@dataclass
class Verdict:
    """Free-run errors on fresh data: ours, and those of two ARX models.

    `arx` is that of the one that runs best on held-back data, and `luckiest_arx` that of the one
    that turns out best on the fresh data themselves. A refusal has an infinite error.
    """

    error: float
    arx: float
    luckiest_arx: float
    gain_held: bool


def judge(seed):
    case = random_case(seed)
    t, u, y = case.record(seed)
    _, fresh_u, fresh_y = (a.ravel() for a in replace(case, feedback=()).record(seed + 10_000))
    arx = _arx_errors(u.ravel(), y.ravel(), fresh_u, fresh_y)
    try:
        found = fit(t, u, y)
    except InputError:
        return Verdict(np.inf, *arx, gain_held=False)
    model = model_arrays(written(found))
    A, B = model.A, np.c_[model.B, model.offset]
    start = np.linalg.lstsq(np.r_[A, np.eye(1, len(A))], np.r_[-B[:, 1], 20])[0]
    fine = np.repeat(fresh_u, 4)
    late = np.r_[np.zeros(round(4 * model.delay_s)), fine][: len(fine)]
    system = (A, B, np.eye(1, len(A)), np.zeros((1, 2)))
    times = np.arange(len(fine)) / 4
    run = signal.lsim(system, np.c_[late, np.ones(len(fine))], times, start, interp=False)[1][::4]
    response = found.outputs[0].response
    same_kind = np.isinf(found.gain[0, 0]) == (case.paths[0][0][1][-1] == 0)
    near = abs(response.gain[0] - case.gain[0, 0]) <= 2 * response.gain_error[0]
    return Verdict(np.std(run - fresh_y), *arx, gain_held=bool(same_kind and near))


def _arx_errors(u, y, fresh_u, fresh_y):
    errors, cut = [], 2 * len(u) // 3
    for order in ARX_ORDERS:
        for delay in ARX_DELAYS:
            held_back = (_arx_run(u[:cut], y[:cut], order, delay, u) - y)[cut:]
            fresh = _arx_run(u, y, order, delay, fresh_u) - fresh_y
            errors.append([np.std(held_back), np.std(fresh)])
    errors = np.array(errors)
    return errors[np.nanargmin(errors[:, 0]), 1], np.nanmin(errors[:, 1])


def _arx_run(u, y, order, delay, driven):
    """Least squares with a constant, then a free run from rest at 20."""
    rows = np.arange(order + delay, len(u))[:, None]
    back = np.arange(1, order + 1)
    columns = np.c_[y[rows - back] - 20, u[rows - back - delay], np.ones(len(rows))]
    a, b, constant = np.split(np.linalg.lstsq(columns, y[rows[:, 0]] - 20)[0], [order, -1])
    pushed = signal.lfilter(np.r_[np.zeros(delay + 1), b], 1, driven) + constant
    return 20 + np.clip(signal.lfilter([1], np.r_[1, -a], pushed), -1e9, 1e9)
