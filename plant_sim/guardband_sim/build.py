"""The plant that a scenario asks for."""

import numpy as np

from guardband.errors import InputError
from guardband.scenario import Scenario
from guardband.scenario.simulation import (
    HeaterParameters,
    MotorParameters,
    QuadrotorParameters,
    TclParameters,
    check_simulation,
    plant_parameters,
)
from guardband.tables.profiles import with_files_read
from guardband_sim.equations import EquationPlant
from guardband_sim.linear import ContinuousLinear, DiscreteLinear
from guardband_sim.motor import Motor
from guardband_sim.physics import Physics
from guardband_sim.plant import Plant, ResampledPlant
from guardband_sim.population import Population
from guardband_sim.quadrotor import Quadrotor
from guardband_sim.thermal import Heater, Tcl


def build_plant(
    scenario: Scenario,
    runs: int = 1,
    seed: int | tuple[int, ...] = 0,
    period_s: float | None = None,
) -> Plant:
    """Independent runs of the plant in `[simulation]`, with the scenario's period by default."""
    check_simulation(scenario := with_files_read(scenario))
    if np.min(seed) < 0:
        raise InputError(f"seed: expected a whole number from 0 up, got {seed}")
    population = Population(scenario.simulation, runs, seed)
    physics, inputs = _physics(scenario, population), len(scenario.model.inputs)
    if inputs != physics.input_count:
        raise InputError(
            f"model.inputs: expected {physics.input_count} for the "
            f"{scenario.simulation.plant} plant, got {inputs}"
        )
    period_s = period_s or scenario.period_s
    own_model = scenario.simulation.plant == "linear"
    resampled = own_model and scenario.model.time == "discrete" and period_s != scenario.period_s
    kind = ResampledPlant if resampled else Plant
    return kind(scenario, physics, population, np.random.SeedSequence(seed), period_s)


def _physics(scenario: Scenario, population: Population) -> Physics:
    if scenario.simulation.plant == "linear" and scenario.model.equations:
        return EquationPlant(scenario, population)
    match parameters := plant_parameters(scenario.simulation):
        case QuadrotorParameters():
            return Quadrotor(parameters, population)
        case HeaterParameters():
            return Heater(parameters, population, channels=len(scenario.model.inputs))
        case TclParameters():
            return Tcl(parameters, population)
        case MotorParameters():
            return Motor(parameters, population)
    if scenario.model.A is None:
        raise InputError(
            "model.A: missing; to simulate a rig that has no model yet, "
            'set simulation.plant to "heater", "motor", "tcl" or "quadrotor"'
        )
    linear = DiscreteLinear if scenario.model.time == "discrete" else ContinuousLinear
    return linear(scenario, population)
