"""What a model's prediction errors say about it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.signal import correlate
from scipy.special import chdtrc

from guardband.model import Array

LAGS = 25
# Real residuals are never quite white, so a finding must be both sure and large enough to matter.
_SURE = 4.5
_MATTERS = 0.12


@dataclass(frozen=True)
class Checks:
    """Correlations of the prediction error by lag: with itself from 1, and with input moves.

    `with_inputs` is [input, lag] for lags from -LAGS to LAGS; at a positive lag the input moved
    first. `band` is the size that chance exceeds one time in a hundred.
    """

    with_itself: Array
    with_inputs: Array
    band: float
    whiteness_p: float
    white: bool
    independent: bool
    feedback: bool


def check_residuals(errors: Array, rows: NDArray[np.intp], u: Array, before: Array) -> Checks:
    """`errors` stand at `rows` of the inputs."""
    count = len(errors)
    lags = min(LAGS, count // 4)
    own = _correlation(errors - errors.mean(), errors - errors.mean())[LAGS + 1 :][:lags]
    ljung_box = count * (count + 2) * np.sum(own**2 / (count - np.arange(1, lags + 1)))
    whiteness_p = float(chdtrc(lags, ljung_box))
    spread = np.zeros(u.shape[1])
    spread[rows] = errors - errors.mean()
    moves = np.diff(u, prepend=before[:, None])
    # By their signs alone, a controller's small moves count as much as those at a new set point.
    across, by_sign = (
        np.sqrt(u.shape[1] / count) * np.array([_correlation(spread, each) for each in signals])
        for signals in (moves, np.sign(moves))
    )
    limit = max(_SURE / np.sqrt(count), _MATTERS)
    # An input that seldom moves would be judged on the few errors beside its moves.
    busy = np.count_nonzero(moves, axis=1) >= 10
    return Checks(
        with_itself=own,
        with_inputs=across,
        band=2.58 / np.sqrt(count),
        whiteness_p=whiteness_p,
        white=bool(abs(own).max() < _MATTERS or whiteness_p > 1e-4),
        independent=bool(abs(across[:, LAGS + 1 :]).max() < limit),
        feedback=bool(abs(by_sign[busy, LAGS - 3 : LAGS + 1]).max(initial=0) > 1.5 * limit),
    )


def _correlation(later: Array, earlier: Array) -> Array:
    size = np.linalg.norm(later) * np.linalg.norm(earlier)
    return np.asarray(correlate(np.pad(later, LAGS), earlier, "valid") / (size or 1))
