"""What a fit found, in the user's units."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from guardband.identify.grid import Grid
from guardband.identify.realisation import StateSpace
from guardband.identify.recording import Recording
from guardband.identify.residuals import Checks
from guardband.identify.response import Response
from guardband.model import Array


@dataclass(frozen=True)
class Output:
    """`fitted` is the written model's output on `rows` of the grid, from the inputs alone.

    A joint model has no such free run, so there it is the prediction one row ahead.
    """

    name: str
    response: Response
    rows: NDArray[np.intp]
    fitted: Array
    fit_rms: float
    prediction_rms: float
    held_back_rms: dict[int, float]
    checks: Checks


@dataclass(frozen=True)
class Identified:
    """`before` is the input taken to have been in force until the first row.

    In a `joint` model the outputs share their states, and the plant does not settle by itself.
    """

    recording: Recording
    grid: Grid
    before: Array
    outputs: list[Output]
    model: StateSpace
    joint: bool = False

    @property
    def gain(self) -> Array:
        """[output, drive], at steady state. An integrator's is infinite."""
        gain = np.array([output.response.gain for output in self.outputs])
        ramps = np.array([[output.response.integrators > 0] for output in self.outputs])
        return np.where(ramps & (gain != 0), np.copysign(np.inf, gain), gain)

    @property
    def fit_rms(self) -> Array:
        return np.array([output.fit_rms for output in self.outputs])
