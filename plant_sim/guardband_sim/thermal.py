"""A heater with a lagging sensor, and a thermostatically controlled load."""

import math

import numpy as np

from guardband.model import Array
from guardband.scenario.simulation import HeaterParameters, TclParameters
from guardband_sim.physics import Physics, substeps
from guardband_sim.population import Population

_STEFAN_BOLTZMANN = 5.670374419e-8
_KELVIN = 273.15


class Heater(Physics):
    """An element that loses heat by convection and radiation, and a sensor that lags it.

    Inputs are percentages of full power. A second channel trades heat with the first.
    """

    def __init__(self, parameters: HeaterParameters, population: Population, channels: int) -> None:
        suffixes = ["", "2"][:channels]
        self.states = [node + suffix for node in ("element", "sensor") for suffix in suffixes]
        self.input_count = len(suffixes)
        self.aliases = {f"temperature{suffix}": f"sensor{suffix}" for suffix in suffixes}
        self.aliases |= {f"T{suffix or 1}": f"sensor{suffix}" for suffix in suffixes}
        self.quanta = {f"sensor{suffix}": parameters.quantum for suffix in suffixes}
        self.sensor_noise = parameters.sensor_noise
        uncertain = ("max_power_w", "convection", "coupling", "sensor_lag_s")
        self._p = p = population.parameters(
            parameters, uncertain, ("noise", "sensor_noise", "quantum")
        )
        self._longest_s = np.min(np.minimum(p.heat_capacity / p.convection, p.sensor_lag_s)) / 20

    def rest(self, u: Array) -> Array:
        element, power = np.zeros_like(u) + self._p.ambient, self._watts(u)
        for _ in range(200):
            flow, conductance = self._balance(element, power)
            element = element + flow / conductance
        return np.vstack([element, element])

    def advance(self, x: Array, u: Array, dt: float) -> Array:
        p, x, power = self._p, x.copy(), self._watts(u)
        element, sensor = x[: self.input_count], x[self.input_count :]
        steps, h = substeps(dt, self._longest_s)
        for _ in steps:
            flow, conductance = self._balance(element, power)
            rise = flow / conductance * -np.expm1(conductance * (-h / p.heat_capacity))
            sensor -= (element + rise / 2 - sensor) * np.expm1(-h / p.sensor_lag_s)
            element += rise
        return x

    def noise_covariance(self, dt: float) -> Array:
        return np.diag(np.repeat([self._p.noise**2 * dt, 0.0], self.input_count))

    def complete(self, x: Array, given: set[str]) -> None:
        for index, name in enumerate(self.states):
            partner = (index + self.input_count) % len(self.states)
            if name not in given and self.states[partner] in given:
                x[index] = x[partner]

    def _watts(self, u: Array) -> Array:
        return np.asarray(np.clip(u, 0, 100) * (self._p.max_power_w / 100))

    def _balance(self, element: Array, power: Array) -> tuple[Array, Array]:
        """The net flow of heat into each element, and how fast it falls as the element warms."""
        p, kelvin = self._p, element + _KELVIN
        radiance = _STEFAN_BOLTZMANN * p.radiating_area
        cubed = kelvin * kelvin * kelvin
        flow = power - p.convection * (element - p.ambient)
        flow = flow - radiance * (cubed * kelvin - (p.ambient + _KELVIN) ** 4)
        conductance = p.convection + 4 * radiance * cubed
        if self.input_count == 2:
            flow = flow + p.coupling * (element[::-1] - element)
            conductance = conductance + p.coupling
        return flow, conductance


class Tcl(Physics):
    """T' = αT + (1 - α)(ambient - R u) + ε, as in Yi, Lu and Wu (2025).

    The input is electric power in kW, and u, the heat that it removes, is `cop` times that.
    """

    def __init__(self, parameters: TclParameters, population: Population) -> None:
        self.states, self.input_count = ["temperature"], 1
        self._stated, shared = parameters, ("noise", "noise_interval_s")
        self._p = p = population.parameters(parameters, ("resistance", "cop"), shared)
        self._time_constant_s = p.resistance * p.capacitance * 3600

    def rest(self, u: Array) -> Array:
        p = self._p
        removed: Array = np.clip(p.cop * u, -p.max_thermal_kw, p.max_thermal_kw)
        return np.asarray(p.ambient - p.resistance * removed)

    def advance(self, x: Array, u: Array, dt: float) -> Array:
        return np.asarray(x + (x - self.rest(u)) * np.expm1(-dt / self._time_constant_s))

    def noise_covariance(self, dt: float) -> Array:
        p = self._stated
        rate = -2 / (p.resistance * p.capacitance * 3600)
        share = math.expm1(rate * dt) / math.expm1(rate * p.noise_interval_s)
        return np.array([[p.noise**2 * share]])
