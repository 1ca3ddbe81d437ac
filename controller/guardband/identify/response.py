"""One output's fitted response, in seconds and the user's units."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from guardband.identify.fitting import Fit
from guardband.identify.lags import Numbers
from guardband.identify.search import gain_error
from guardband.model import Array

NUDGE = 1e-6


@dataclass(frozen=True)
class Scales:
    """What a fit's unit input, output and time stand for."""

    period_s: float
    u: Array
    y: float
    y_zero: float


@dataclass(frozen=True)
class Response:
    """y = level + sum over inputs of N_j(s) / F(s) (u_j(t - delay_j) - rest_j)

    Coefficients run from the constant up. With integrators, `gain` is per second for each.
    """

    poles: Numbers
    denominator: Array
    numerators: Array
    delays_s: Array
    rest: Array
    level: float
    gain: Array
    gain_error: Array
    from_rest: bool
    # Poles and numerators a `NUDGE` of the way toward each refit, which shows how sure they are.
    nudged: tuple[tuple[Numbers, Array], ...] = ()

    @property
    def order(self) -> int:
        return len(self.poles)

    @property
    def integrators(self) -> int:
        return int((self.poles == 0).sum())

    @property
    def acting(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.numerators.any(1))

    @property
    def time_constants_s(self) -> Array:
        """How fast each stable mode dies away, slowest first."""
        return np.sort(-1 / self.poles.real[self.poles.real < 0])[::-1]

    def numerators_per(self, unit_s: float) -> Array:
        """The numerators when time is counted in this unit."""
        return self.numerators * unit_s ** (self.order - np.arange(self.order))


def response_of(fit: Fit, scales: Scales) -> Response:
    candidate, order = fit.candidate, fit.candidate.order
    per_second = scales.period_s ** (np.arange(order + 1.0) - order)
    denominator = candidate.denominator * per_second

    def numerators(linear: Array) -> Array:
        rows = np.zeros((len(scales.u), order))
        for index, row in enumerate(rows):
            row[: candidate.terms[index]] = linear[fit.numerator(index)]
        return np.asarray(rows * per_second[:-1] * (scales.y / scales.u)[:, None])

    gain_unit = scales.y / scales.u / scales.period_s**candidate.integrators
    gain = fit.gain * gain_unit
    offset, rest = fit.linear[-1], candidate.level(fit.series) * scales.u
    if candidate.integrators and candidate.rest is None and gain.any():
        # The input that balances the integrator is the one that cancels the fitted ramp.
        ramp = fit.linear[-2] * scales.y * per_second[0] / denominator[candidate.integrators]
        rest = rest - ramp * gain * scales.u**2 / np.sum((gain * scales.u) ** 2)
    return Response(
        candidate.all_poles / scales.period_s,
        denominator,
        numerators(fit.linear),
        candidate.delays * scales.period_s * (np.array(candidate.terms) > 0),
        rest,
        scales.y_zero + scales.y * offset,
        gain,
        gain_error(fit) * gain_unit,
        candidate.rest is not None,
        tuple((poles / scales.period_s, numerators(b)) for poles, b in fit.nudged(NUDGE)),
    )
