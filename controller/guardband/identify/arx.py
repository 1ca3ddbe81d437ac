"""Least squares of each signal on the recent past of all of them."""

import numpy as np
from numpy.typing import NDArray

from guardband.identify.fitting import EXACT_VARIANCE, regress
from guardband.identify.lags import Numbers
from guardband.model import Array

_LAGS_TESTED = 10
_SURE = 25  # five standard errors, squared


def past(signals: Array, lags: int, rows: NDArray[np.intp]) -> Array:
    """[lag and signal, row]: the signals one row back, then two rows back, and so on."""
    return np.concatenate([signals[:, rows - back] for back in range(1, lags + 1)])


def complete_rows(y: Array, lags: int) -> NDArray[np.intp]:
    """The rows at which every output has a reading, and has had for this many rows."""
    missing = np.r_[0, np.cumsum(np.isnan(y).any(0))]
    return lags + np.flatnonzero(missing[lags + 1 :] == missing[: -lags - 1])


def arx_poles(u: Array, y: Array, order: int) -> Numbers:
    """The continuous poles, per row, of one output's ARX model."""
    rows = complete_rows(y[None], order)
    columns = np.r_[past(y[None], order, rows), past(u, order, rows), np.ones((1, len(rows)))]
    roots = np.roots(np.r_[1, -regress(columns, y[rows])[:order]])
    # No continuous pole gives a negative root, so the nearest in speed stands in.
    return np.asarray(np.log(np.where(roots.imag, roots, abs(roots) + 1e-9)))


def move_together(u: Array, y: Array) -> bool:
    """Whether the inputs in a row help to predict an output in that very row."""
    lags = min(_LAGS_TESTED, u.shape[1] // (5 * (len(u) + len(y))) + 1)
    rows = complete_rows(y, lags)
    known = np.r_[past(np.r_[u, y], lags, rows), np.ones((1, len(rows)))]
    if len(rows) < 2 * len(known):
        return False
    without, with_inputs = (
        np.var(y[:, rows] - regress(columns, y[:, rows].T).T @ columns, axis=1) + EXACT_VARIANCE
        for columns in (known, np.r_[known, u[:, rows]])
    )
    return bool((len(rows) - len(known)) * np.log(without / with_inputs).max() > _SURE * len(u))
