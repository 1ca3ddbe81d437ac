"""The scenario's own equations, with an integrator and constants that are not the controller's."""

import warnings

import numpy as np
from scipy.integrate import odeint

from guardband.expression import Functions
from guardband.model import Array
from guardband.model.arithmetic import NUMPY
from guardband.model.equations import Constant
from guardband.scenario import Scenario
from guardband.scenario.arrays import process_noise
from guardband.scenario.equations import plant_equations
from guardband.scenario.table import unknown
from guardband_sim.physics import Physics
from guardband_sim.population import Population

# Noise can take a level below 0, where the real tank is simply empty.
FUNCTIONS: Functions = {
    **NUMPY,
    "sqrt": lambda a: np.sqrt(np.maximum(a, 0)),
    "pow": lambda a, b: np.power(np.where(b % 1, np.maximum(a, 0), a), b),
}


class EquationPlant(Physics):
    """Its inputs are followed by its disturbances."""

    def __init__(self, scenario: Scenario, population: Population) -> None:
        model, simulation = scenario.model, scenario.simulation
        self.states, self.input_count = model.states, len(model.inputs)
        self._equations = plant_equations(scenario, model.uncertainty or 1.0)
        self.disturbances, self._discrete = self._equations.signals, model.time == "discrete"
        self._W, self._period_s = process_noise(scenario), scenario.period_s
        self._tolerance = 1e-3 * np.sqrt(np.diag(self._W)) + 1e-9
        given, constants = simulation.parameters | simulation.terms, self._equations.constants
        for name in given.keys() - {each.name for each in constants}:
            raise unknown(f"simulation.parameters.{name}", "parameter", name, scenario.parameter)

        def drawn(each: Constant) -> float | Array:
            # A std of its own keeps its proportion to the others.
            std = each.std * (simulation.uncertainty or 0) / (model.uncertainty or 1.0)
            return population.constant(each.name, given.get(each.name, each.value), std)

        self.constants = {each.name: np.asarray(drawn(each), float) for each in constants}

    def rest(self, u: Array) -> Array:
        """Equations can have any number of rests, so a start must be stated. By default it is 0."""
        return np.zeros((len(self.states), 1))

    @np.errstate(all="ignore")
    def advance(self, x: Array, u: Array, dt: float) -> Array:
        n, runs = x.shape
        held = dict(zip([*self._equations.inputs, *self.disturbances], u, strict=True))
        start_s = held.get("t") if "t" in self.disturbances else None

        def rates(flat: Array, elapsed_s: float) -> Array:
            given = (
                self.constants | held | dict(zip(self.states, flat.reshape(runs, n).T, strict=True))
            )
            if start_s is not None:
                given["t"] = start_s + elapsed_s
            found = np.empty((runs, n))
            for column, each in enumerate(self._equations.evaluate(given, FUNCTIONS)):
                found[:, column] = each
            # A run that has diverged stands still, so that it cannot stall the others.
            sound = np.abs(found).max(1, keepdims=True) < 1e30
            np.logical_or(lost, ~sound[:, 0], out=lost)
            return np.where(sound, found, 0).ravel()

        lost, flat = np.asarray(~np.isfinite(x).all(0)), np.nan_to_num(x.T).ravel()
        if self._discrete:
            flat = rates(flat, 0.0)
        else:
            # LSODA, which turns implicit when the plant is stiff. Runs do not mix, so it is banded.
            with warnings.catch_warnings(action="ignore"):
                options = {
                    "ml": n - 1,
                    "mu": n - 1,
                    "rtol": 1e-7,
                    "mxstep": 5000,
                    "full_output": True,
                }
                path, info = odeint(
                    rates, flat, [0, dt], atol=np.tile(self._tolerance, runs), **options
                )
            flat, lost = path[1], lost | (info["tcur"][0] < dt)
        return np.where(lost, np.nan, flat.reshape(runs, n).T)

    def advance_across(self, x: Array, old: Array, new: Array, share: float, dt: float) -> Array:
        if self._discrete:
            return self.advance(x, share * old + (1 - share) * new, dt)
        return super().advance_across(x, old, new, share, dt)

    def noise_covariance(self, dt: float) -> Array:
        return self._W * (dt / self._period_s)
