"""A planar quadrotor with lagging, saturating rotors, in turbulent wind."""

import math

import numpy as np

from guardband.model import Array
from guardband.scenario.simulation import QuadrotorParameters
from guardband_sim.physics import Physics, substeps

_LONGEST_STEP_S = 0.025
_POSITION, _VELOCITY = slice(0, 4, 2), slice(1, 4, 2)
_TILT, _TILT_RATE, _ROTORS, _TURBULENCE = 4, 5, slice(6, 8), slice(8, 10)


class Quadrotor(Physics):
    """Inputs are total thrust and torque. A positive tilt accelerates toward negative x."""

    def __init__(self, parameters: QuadrotorParameters) -> None:
        self.states = ["x", "vx", "y", "vy", "tilt", "tilt_rate"]
        self.states += ["right_rotor", "left_rotor", "turbulence_x", "turbulence_y"]
        self.input_count = 2
        self._p = parameters
        self._wind = np.array([[parameters.wind_x], [parameters.wind_y]])
        self._mixer = np.array([[1, 1 / parameters.arm], [1, -1 / parameters.arm]]) / 2

    def rest(self, u: Array) -> Array:
        x = np.zeros(len(self.states))
        x[_ROTORS] = self._rotor_commands(u)
        return x

    def advance(self, x: Array, u: Array, dt: float) -> Array:
        """The rotors' lag is solved exactly, and the body by the midpoint rule."""
        p, x = self._p, x.copy()
        position, velocity, rotors = x[_POSITION], x[_VELOCITY], x[_ROTORS]
        tilt, tilt_rate = x[_TILT], x[_TILT_RATE]
        commands, wind = self._rotor_commands(u), self._wind + x[_TURBULENCE]
        steps, h = substeps(dt, _LONGEST_STEP_S)
        decay = math.exp(-h / p.motor_lag_s)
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
        p, variances = self._p, np.zeros(len(self.states))
        variances[_TILT_RATE] = (p.torque_noise / p.inertia) ** 2 * dt
        variances[_TURBULENCE] = -(p.turbulence**2) * math.expm1(-2 * dt / p.turbulence_time_s)
        return np.diag(variances)

    def _rotor_commands(self, u: Array) -> Array:
        wanted: Array = self._mixer @ u + self._p.thrust_trim / 2
        return wanted.clip(0, self._p.max_rotor_thrust)
