"""What a scenario's model says of its loop that one log cannot show."""

from dataclasses import dataclass

import numpy as np

from guardband.design.kalman import design_filter
from guardband.design.regulator import regulator
from guardband.errors import InputError
from guardband.model import Array
from guardband.model.linear import spectral_radius
from guardband.scenario import Scenario
from guardband.scenario.arrays import cost_arrays
from guardband.scenario.compile import compile_model


@dataclass(frozen=True)
class LoopModel:
    # The time constant, in steps, of the slowest mode of the loop or its filter.
    memory: float
    # The steady covariance of the estimate's error.
    error: Array


def loop_model(scenario: Scenario) -> LoopModel:
    try:
        model = compile_model(scenario)
        steady = design_filter(model).steady
        loop = model.closed_loop(regulator(model, cost_arrays(scenario)).K)
    except InputError:
        # A log must open even if this version would refuse to design for its scenario.
        return LoopModel(1.0, np.zeros((0, 0)))
    slowest = max(map(spectral_radius, (loop, model.A - steady.gain @ model.C @ model.A)))
    return LoopModel(1 / max(1 - slowest, 1e-12), steady.P)
