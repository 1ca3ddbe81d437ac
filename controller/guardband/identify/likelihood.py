"""The likeliest constants, noises and starting states, by Fisher scoring in a trust region.

With ν the filter's prediction errors and S their variances, the loss is Σ (ν²/S + log S) / 2 and a
Gaussian prior. Its expected curvature is Σ ∂ν ∂ν' / S + ∂log S ∂log S' / 2.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from guardband.identify.fitting import solve
from guardband.identify.predictor import Predictor
from guardband.model import Array, Flags

_DIFFERENCE = 1e-6
_MOST_ITERATIONS = 100
# A Newton step of under this many standard errors ends the search.
_SETTLED = 0.1


@dataclass(frozen=True)
class Optimum:
    point: Array
    covariance: Array
    settled: bool


@dataclass(frozen=True)
class Likelihood:
    """A point is the shared unknowns and then each stretch's start, all of about unit size.

    `natural` takes the shared ones to a predictor's, and `state_unit` scales a start's error.
    """

    stretches: list[Predictor]
    natural: Callable[[Array], Array]
    state_unit: Array
    prior: Array  # each unknown's σ about 0

    def _own(self, index: int) -> list[int]:
        n = len(self.state_unit)
        shared = len(self.prior) - n * len(self.stretches)
        return [*range(shared), *range(shared + n * index, shared + n * (index + 1))]

    def predict(self, index: int, points: Array) -> tuple[Array, Array]:
        shared, start = np.hsplit(points[:, self._own(index)], [-len(self.state_unit)])
        stretch = self.stretches[index]
        return stretch(np.c_[self.natural(shared), stretch.start + start * self.state_unit])

    def _errors(self, index: int, points: Array) -> tuple[Array, Array]:
        (predicted, S), y = self.predict(index, points), self.stretches[index].y
        return (y - predicted)[:, np.isfinite(y)], S[:, np.isfinite(y)]

    @np.errstate(all="ignore")
    def losses(self, points: Array) -> Array:
        parts = (self._errors(index, points) for index in range(len(self.stretches)))
        total = sum(
            ((v**2 / S + np.log(S)).sum(1) for v, S in parts), ((points / self.prior) ** 2).sum(1)
        )
        return np.where(np.isfinite(total), total / 2, np.inf)

    @np.errstate(all="ignore")
    def slopes(self, point: Array) -> tuple[Array, Array]:
        """The gradient, and the expected curvature."""
        gradient, curvature = point / self.prior**2, np.diag(self.prior**-2)
        for index in range(len(self.stretches)):
            own = self._own(index)
            v, S = self._errors(
                index, np.r_[[point], point + _DIFFERENCE * np.eye(len(point))[own]]
            )
            by_error = (v[1:] - v[0]) / np.sqrt(S[0]) / _DIFFERENCE
            by_variance, error = np.log(S[1:] / S[0]) / _DIFFERENCE, v[0] / np.sqrt(S[0])
            gradient[own] += by_error @ error + by_variance @ (1 - error**2) / 2
            curvature[np.ix_(own, own)] += by_error @ by_error.T + by_variance @ by_variance.T / 2
        if not (np.abs(curvature) < 1e100).all():
            return 0 * point, np.diag(self.prior**-2)
        return gradient, curvature

    def optimum(self, start: Array, moving: Flags) -> Optimum:
        """Over the unknowns that are `moving`."""

        def whole(part: Array) -> Array:
            point = start.copy()
            point[moving] = part
            return point

        @lru_cache(2)
        def slopes(*part: float) -> tuple[Array, Array]:
            gradient, curvature = self.slopes(whole(np.array(part)))
            return gradient[moving], curvature[np.ix_(moving, moving)]

        def newton_step(part: Array) -> float:
            gradient, curvature = slopes(*part)
            return float(np.sqrt(abs(gradient @ solve(curvature, gradient))))

        def stop(intermediate_result: OptimizeResult) -> None:
            if newton_step(intermediate_result.x) < _SETTLED:
                raise StopIteration

        part = minimize(
            lambda part: self.losses(whole(part)[None])[0],
            start[moving],
            jac=lambda part: slopes(*part)[0],
            hess=lambda part: slopes(*part)[1],
            method="trust-exact",
            callback=stop,
            options={"maxiter": _MOST_ITERATIONS},
        ).x
        covariance = solve(slopes(*part)[1], np.eye(len(part)))
        return Optimum(whole(part), covariance, newton_step(part) < 1)
