"""A response as stages in series, whose constants are its gains, lags and damping.

The quickest stage is nearest the output, and the integrators are furthest from it. Each drive
enters the last stage. A zero is a part of the drive that enters an earlier one, and so acts sooner.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from guardband.identify.fitting import jackknife
from guardband.identify.lags import Numbers
from guardband.identify.response import NUDGE, Response
from guardband.model import Array


@dataclass(frozen=True)
class Cascade:
    """Arrays run over the states. A pair of complex poles is one stage of two states.

        a lag:          x' = (next + part u - x) / lag
        a pair:         x' = (next + part u - 2 damping x) / lag
                        next' = (after + part u - x) / lag
        an integrator:  x' = next + part u

    `lags_s` is 0 for an integrator, and `damping` for all but the first state of a pair.
    """

    lags_s: Array
    damping: Array
    parts: Array  # [drive, state]

    @classmethod
    def of(cls, poles: Numbers, numerators: Array) -> "Cascade":
        lags_s, damping = list[float](), list[float]()
        for pole in sorted(poles[poles.imag >= 0], key=abs, reverse=True):
            lags_s += [1 / abs(pole) if pole else 0] * (2 if pole.imag else 1)
            damping += [-pole.real / abs(pole), 0] if pole.imag else [0]
        stages, size = cls(np.array(lags_s), np.array(damping), numerators), len(poles)
        # What enters a state has the numerator of the stages beyond it.
        A, basis = stages.A, np.zeros((size, size))
        for k, scale in enumerate(np.cumprod(stages.rates)):
            basis[k:, k] = scale * np.poly(np.linalg.eigvals(A[k + 1 :, k + 1 :])).real
        parts = solve_triangular(basis, numerators.T[::-1], lower=True).T
        return cls(stages.lags_s, stages.damping, parts)

    @property
    def rates(self) -> Array:
        return 1 / np.where(self.lags_s, self.lags_s, 1)

    @property
    def A(self) -> Array:
        A, pairs = (
            np.eye(len(self.lags_s), k=1) - np.diag(self.lags_s > 0),
            self.damping.nonzero()[0],
        )
        A[pairs, pairs], A[pairs + 1, pairs] = -2 * self.damping[pairs], -1
        A[pairs + 1, pairs + 1] = 0
        return np.asarray(A * self.rates[:, None])


def cascade_errors(response: Response) -> Cascade:
    """One standard error of each constant."""
    best = vars(Cascade.of(response.poles, response.numerators))
    nudged = [vars(Cascade.of(*each)) for each in response.nudged]
    return Cascade(*(jackknife(np.array([each[key] for each in nudged])) / NUDGE for key in best))
