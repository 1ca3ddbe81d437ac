"""A geared DC motor with viscous, Coulomb and static friction."""

import math

import numpy as np

from guardband.model import Array
from guardband.scenario.simulation import MotorParameters
from guardband_sim.physics import Physics, substeps
from guardband_sim.population import Population

_LONGEST_STEP_S = 0.02
_UNCERTAIN = ("inertia", "viscous_friction", "coulomb_friction", "static_friction", "load")


class Motor(Physics):
    """The input is the armature's voltage. Its current settles far faster than a step."""

    def __init__(self, parameters: MotorParameters, population: Population) -> None:
        self.states, self.input_count = ["angle", "speed"], 1
        self.aliases = {"position": "angle", "velocity": "speed"}
        self.quanta = {"angle": parameters.quantum}
        self._stated = parameters
        self._p = p = population.parameters(parameters, _UNCERTAIN, ("torque_noise", "quantum"))
        self._damping = p.viscous_friction + p.motor_constant**2 / p.resistance
        self._breakaway = np.maximum(p.static_friction, p.coulomb_friction)

    def rest(self, u: Array) -> Array:
        return np.zeros((2, 1))

    def advance(self, x: Array, u: Array, dt: float) -> Array:
        """Exact while the direction holds; a reversal waits for the end of its substep."""
        p, (angle, speed) = self._p, x
        voltage = u[0].clip(-p.max_voltage, p.max_voltage)
        torque = voltage * (p.motor_constant / p.resistance) - p.load
        from_rest = np.sign(torque) * (np.abs(torque) > self._breakaway)
        steps, h = substeps(dt, _LONGEST_STEP_S)
        time_constant = p.inertia / self._damping
        approach = -np.expm1(-h / time_constant)
        for _ in steps:
            direction = np.where(speed == 0, from_rest, np.sign(speed))
            final = (torque - p.coulomb_friction * direction) / self._damping * np.abs(direction)
            change = (final - speed) * approach
            moved = final * h - change * time_constant
            stopped = (speed + change) * direction < 0
            # A motor that stops within the substep has gone only as far as the stop.
            until_stop = np.divide(speed, -change, out=np.zeros_like(change), where=stopped)
            angle = angle + np.where(stopped, speed * until_stop * (h / 2), moved)
            unheld = np.where(from_rest == -direction, speed + change, 0.0)
            speed = np.where(stopped, unheld, speed + change)
        return np.array([angle, speed])

    def noise_covariance(self, dt: float) -> Array:
        """White torque: it builds up in the speed until damping takes it away."""
        p = self._stated
        rate = 2 * (p.viscous_friction + p.motor_constant**2 / p.resistance) / p.inertia
        return np.diag([0.0, (p.torque_noise / p.inertia) ** 2 * -math.expm1(-rate * dt) / rate])
