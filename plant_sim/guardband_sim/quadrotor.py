"""A planar quadrotor with lagging, saturating rotors, in turbulent wind."""

import math

import numpy as np

from guardband.model import Array
from guardband.scenario.simulation import QuadrotorParameters
from guardband_sim.physics import Physics, substeps
from guardband_sim.population import Population

_LONGEST_STEP_S = 0.025
_POSITION, _VELOCITY = slice(0, 4, 2), slice(1, 4, 2)
_TILT, _TILT_RATE, _ROTORS, _TURBULENCE = 4, 5, slice(6, 8), slice(8, 10)
_UNCERTAIN = ("mass", "inertia", "motor_lag_s", "drag", "quadratic_drag")
_SHARED = ("turbulence", "turbulence_time_s", "torque_noise")


class Quadrotor(Physics):
    """Inputs are total thrust and torque. A positive tilt accelerates toward negative x."""

    def __init__(self, parameters: QuadrotorParameters, population: Population) -> None:
        self.states = ["x", "vx", "y", "vy", "tilt", "tilt_rate"]
        self.states += ["right_rotor", "left_rotor", "turbulence_x", "turbulence_y"]
        self.input_count = 2
        self._stated, self._p = parameters, population.parameters(parameters, _UNCERTAIN, _SHARED)
        self._wind = np.reshape(np.broadcast_arrays(self._p.wind_x, self._p.wind_y), (2, -1))

    def rest(self, u: Array) -> Array:
        rotors = self._rotor_commands(u)
        x = np.zeros((len(self.states), rotors.shape[1]))
        x[_ROTORS] = rotors
        return x

    def advance(self, x: Array, u: Array, dt: float) -> Array:
        """The rotors' lag is solved exactly, and the body by the midpoint rule."""
        p, x = self._p, x.copy()
        position, velocity, rotors = x[_POSITION], x[_VELOCITY], x[_ROTORS]
        tilt, tilt_rate = x[_TILT], x[_TILT_RATE]
        commands, wind = self._rotor_commands(u), self._wind + x[_TURBULENCE]
        steps, h = substeps(dt, _LONGEST_STEP_S)
        decay = np.exp(-h / p.motor_lag_s)
        mean_decay = (1 - decay) * p.motor_lag_s / h
        for _ in steps:
            lag = rotors - commands
            right, left = commands + mean_decay * lag
            rotors[:] = commands + decay * lag
            spin = (right - left) * (h * p.arm / p.inertia)
            midway = tilt + (tilt_rate + spin / 3) * (h / 2)
            lift = np.array([-np.sin(midway), np.cos(midway)]) * ((right + left) * (h / p.mass))
            lift[1] -= p.gravity * h
            air = wind - velocity - lift / 2
            drag = (p.drag + p.quadratic_drag * np.sqrt(air[0] ** 2 + air[1] ** 2)) * (h / p.mass)
            change = lift + air * (drag / (1 + drag / 2))
            position += (velocity + change / 2) * h
            velocity += change
            tilt += (tilt_rate + spin / 2) * h
            tilt_rate += spin
        x[_TURBULENCE] *= math.exp(-dt / p.turbulence_time_s)
        return x

    def noise_covariance(self, dt: float) -> Array:
        p, variances = self._stated, np.zeros(len(self.states))
        variances[_TILT_RATE] = (p.torque_noise / p.inertia) ** 2 * dt
        variances[_TURBULENCE] = -(p.turbulence**2) * math.expm1(-2 * dt / p.turbulence_time_s)
        return np.diag(variances)

    def _rotor_commands(self, u: Array) -> Array:
        p = self._p
        wanted = (u[0] + p.thrust_trim + np.array([[1], [-1]]) * (u[1] / p.arm)) / 2
        return np.asarray(wanted.clip(0, p.max_rotor_thrust))
