"""One output's data and one model of it, with time in rows and signals of about unit size.

y = sum over inputs of N_j(s) / F(s) u_j(t - delay_j) + offset + transients + coloured noise
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from guardband.identify.lags import Numbers
from guardband.model import Array

# A pole faster than this has died out within a row.
FASTEST_POLE = 8.0
# A pole this slow, in units of the record's length, is an integrator for all that the data show.
SLOWEST_POLE = 0.02
LONGEST_DELAY = 0.4
MAX_ORDER = 8


@dataclass(frozen=True)
class Series:
    """`u` is [input, row] and `y` has NaN for no reading.

    `restarts` are the rows that follow a gap in which the input is unknown. `rests` are the
    inputs at which the plant may have rested before the first row, and None for "not at rest".
    """

    u: Array
    y: Array
    rests: tuple[tuple[float, ...] | None, ...]
    restarts: tuple[int, ...] = ()
    disturbances: int = 0  # how many of `u`, at its end

    @property
    def longest_delay(self) -> int:
        return int(LONGEST_DELAY * len(self.y))

    @cached_property
    def smoothness(self) -> Array:
        """For each input, 0 if it moves in steps, and more the more gradually it turns."""
        moves, turns = (np.sum(np.diff(self.u, n) ** 2, axis=1) + 1e-12 for n in (1, 2))
        return np.asarray(np.log(moves / turns).clip(0))


@dataclass(frozen=True)
class Candidate:
    """The parameters that enter nonlinearly; the others follow from them by least squares.

    `terms` counts the coefficients of each N_j: 0 is no effect, and 1 is no zeros.
    """

    poles: Numbers
    delays: Array
    terms: tuple[int, ...]
    rest: tuple[float, ...] | None
    weights: Array = field(default_factory=lambda: np.zeros(0))
    integrators: int = 0
    delayed: bool = True

    @property
    def order(self) -> int:
        return len(self.poles) + self.integrators

    @property
    def all_poles(self) -> Numbers:
        return np.append(self.poles, [0.0] * self.integrators)

    @property
    def denominator(self) -> Array:
        """F's coefficients, from the constant up."""
        return np.asarray(np.poly(self.all_poles).real[::-1])

    @property
    def acting(self) -> list[int]:
        """The inputs that have an effect."""
        return [index for index, count in enumerate(self.terms) if count]

    def doubt(self, series: Series) -> float:
        """How much further evidence this form needs, counted in parameters.

        No real plant is linear, and spare poles soak up the difference in a way that fits the
        record and ruins the gain: above all those that ring, or do not settle within the record.
        So does a free initial state, and a dead time on a smooth input, which can line up any
        two waves.
        """
        damping = -self.poles.real / abs(self.poles)
        ringing = np.maximum(1 - damping / 0.7, 0).sum()
        unsettled = (
            np.clip(2 / (len(series.y) * abs(self.poles)) - 0.5, 0, 1).sum() + self.integrators / 3
        )
        late = (np.log1p(self.delays) * series.smoothness)[self.acting].sum()
        each_pole = 5 if self.rest is None else 3
        return float(each_pole * self.order + 6 * ringing + 10 * unsettled + 1.5 * late)

    @property
    def blind_rows(self) -> int:
        """How long an unknown earlier input goes on arriving."""
        return math.ceil(max(self.delays[self.acting].tolist(), default=0))

    def starts(self, series: Series) -> tuple[int, ...]:
        """The rows at which the state is unknown."""
        return series.restarts if self.rest is not None else (0, *series.restarts)

    def level(self, series: Series) -> Array:
        """The input taken to be in force before the first row."""
        return series.u[:, 0] if self.rest is None else np.array(self.rest)


def bounded(poles: Numbers, rows: int) -> Numbers:
    """The nearest poles that are stable and that a record of this length can show."""
    real = -np.clip(abs(poles.real), SLOWEST_POLE / rows, FASTEST_POLE)
    return np.asarray(real + 1j * np.clip(poles.imag, -3, 3) if poles.imag.any() else real)
