"""How each limit's signal behaves at rest under the stated model, to judge the data against."""

from dataclasses import dataclass

import numpy as np

from guardband.design.offline import Design
from guardband.design.spread import Spread
from guardband.model import Array
from guardband.model.linear import powers, variances


@dataclass(frozen=True)
class Statistics:
    """The first axis is the limit."""

    sigma: Array
    visible: Array  # the share of σ that the estimate shows
    burst: Array  # how many steps a run of violations lasts
    sources: Array  # [limit, output]: the share of its variance that each innovation causes
    half_count: Array  # [limit, output]: how far half a count of a quantised sensor moves it


def statistics(design: Design, h: Array) -> Statistics:
    model, kalman, n = design.model, design.filter.steady, design.model.n
    lags = sorted({int(lag) - 1 for lag in np.geomspace(1, design.horizon + 1, 60)})
    spans = np.diff([*lags, lags[-1] + 1])[:, None]
    sigma, burst, sources = np.zeros(len(h)), np.zeros(len(h)), np.zeros((len(h), len(model.C)))
    for copy, gain in enumerate(design.feedback):
        spread, owned = Spread.of(model, design.noise, gain), design.owners == copy
        later = h[owned] @ powers(spread.closed, lags)
        covariance = np.einsum("tik,ki->ti", later, spread.covariance @ h[owned].T)
        correlation = np.maximum(covariance / (covariance[0] + 1e-300), 0)
        sigma[owned], burst[owned] = spread.sigma(h[owned]), 2 * (spans * correlation**3).sum(0) - 1
        sources[owned] = (spans[:, :, None] * (later @ design.noise.carry @ kalman.kick) ** 2).sum(
            0
        )
    sigma, sources = sigma + 1e-150, sources + 1e-300
    # A quantiser whose variance is all of the stated one errs by up to √3 standard deviations.
    followed = np.linalg.solve(
        np.eye(n) - (np.eye(n) - kalman.gain @ model.C) @ model.A, kalman.gain
    )
    followed = followed @ np.linalg.pinv(model.C @ followed)
    return Statistics(
        sigma,
        np.sqrt(np.maximum(1 - variances(h[:, :n], kalman.P) / sigma**2, 0)),
        np.maximum(burst, 1),
        sources / sources.sum(1, keepdims=True),
        np.abs(h[:, :n] @ followed) * np.sqrt(3 * np.diag(model.V)),
    )
