"""A predictor of the next residual from the last few and from averages over longer spans.

It is linear in its weights, like an autoregression, yet remembers hundreds of rows with seven.
"""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.signal import lfilter

from guardband.model import Array

# Each term is the residual this many rows back, averaged with this forgetting factor.
_TERMS = ((1, 0.0), (1, 0.8), (2, 0.0), (1, 0.95), (1, 0.5), (3, 0.0), (1, 0.99))
_ROWS_A_TERM = 40


def term_count(rows: int) -> int:
    return int(np.clip(rows // _ROWS_A_TERM, 1, len(_TERMS)))


def past_terms(residual: Array, count: int) -> Array:
    """[term, row]: what the weights multiply."""
    terms = [
        lfilter([0] * back + [1 - keep], [1, -keep], residual) for back, keep in _TERMS[:count]
    ]
    return np.reshape(terms, (count, len(residual)))


def whiten(signals: Array, weights: Array) -> Array:
    """What the predictor fails to predict, along the last axis."""
    if not weights.any():
        return signals
    numerators, denominator = _over_one_denominator(len(weights))
    return np.asarray(lfilter(denominator - weights @ numerators, denominator, signals))


@cache
def _over_one_denominator(count: int) -> tuple[Array, Array]:
    def padded(coefficients: ArrayLike, back: int = 0) -> Array:
        return np.pad(np.atleast_1d(coefficients), (back, size - back - np.size(coefficients)))

    terms = _TERMS[:count]
    poles = [keep for _, keep in terms if keep]
    size = len(poles) + max(back for back, _ in terms) + 1
    numerators = [
        padded((1 - keep) * np.poly([pole for pole in poles if pole != keep]), back)
        for back, keep in terms
    ]
    return np.array(numerators), padded(np.poly(poles))
