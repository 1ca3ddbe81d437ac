"""A plant's equations with its dead time, disturbances and sensor, for many runs at once."""

import math
from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.arrays import sensor_and_start, signal_row
from guardband.scenario.equations import sensor_equations
from guardband.scenario.simulation import Span
from guardband_sim.equations import FUNCTIONS, EquationPlant
from guardband_sim.imperfections import Backlash, Delays, Dropouts, Lag, with_friction
from guardband_sim.noise import Noise
from guardband_sim.physics import Physics
from guardband_sim.population import Population
from guardband_sim.signals import TrueSignals
from guardband_sim.wiring import wire


class Plant:
    """Arrays go in and come out as [run, signal], and are never changed afterwards.

    Inside they are [signal, run], so that numpy's loops run along the long side.
    """

    def __init__(
        self,
        scenario: Scenario,
        physics: Physics,
        population: Population,
        seed: np.random.SeedSequence,
        period_s: float,
    ) -> None:
        simulation, runs = scenario.simulation, population.runs
        self.runs, self._step_s, self._tick = runs, period_s, 0
        self.wiring = wiring = wire(scenario, physics)
        self._physics, self._population, self.drawn = physics, population, population.drawn
        self._gain = np.reshape(population.draw("gain", simulation.gain), (-1, 1))
        self._to_states, self._to_outputs = map(_unless_identity, (wiring.states, wiring.outputs))
        # Separate streams, so that the disturbances do not depend on how often anyone measures.
        start_seed, process_seed, sensor_seed, dropout_seed, signal_seed = seed.spawn(5)
        self.true_signals = TrueSignals(scenario, runs, signal_seed, period_s)
        self._disturbances = [self.true_signals.names.index(each) for each in physics.disturbances]
        self._readings = sensor_equations(scenario)
        safe = (np.array(scenario.safe_input) * self._gain).T
        self._x = self._start(scenario, safe, start_seed)

        delay, self._late_share = _delay_in_steps(scenario, period_s)
        before = np.broadcast_to(safe, (len(safe), runs))
        self._inputs = deque([before] * (delay + 1), maxlen=delay + 2)

        self._disturbance = Noise(
            physics.noise_covariance(period_s) * simulation.noise_scale**2,
            runs,
            process_seed,
            math.exp(-period_s / simulation.noise_time_s) if simulation.noise_time_s else 0.0,
            simulation.noise_degrees_of_freedom,
        )
        self._drift = _unless_zero(wiring.vector("simulation.bias", simulation.bias) * period_s)
        self._kicks: dict[int, Array] = {}
        for number, gust in enumerate(simulation.gust):
            tick = math.floor(gust.at_s / period_s + 1e-9)
            kick = wiring.vector(f"simulation.gust[{number}].kick", gust.kick)
            self._kicks[tick] = self._kicks.get(tick, 0) + kick
        self._changes: dict[int, dict[str, float]] = {}
        for change in simulation.change:
            self._changes.setdefault(math.floor(change.at_s / period_s + 1e-9), {}).update(
                change.times
            )
        self._fit_sensor(scenario, sensor_seed)
        self._fit_imperfections(scenario, before, dropout_seed)

    @property
    def state(self) -> Array:
        """The truth, under the scenario's state names."""
        return (self._x if self._to_states is None else np.dot(self._to_states, self._x)).T

    @property
    def outputs(self) -> Array:
        """What perfect sensors would read."""
        y = self._x.copy() if self._to_outputs is None else np.dot(self._to_outputs, self._x)
        if self._readings:
            given = dict(zip(self._readings.states, self.state.T, strict=True))
            y = np.array(np.broadcast_arrays(*self._readings.evaluate(given, FUNCTIONS), y[0])[:-1])
        if measured := self.true_signals.measured:
            y = np.vstack([y, self.signals.T[measured]])
        return y.T

    @property
    def signals(self) -> Array:
        """Each signal's true value, and then the time."""
        return self.true_signals.at(self._tick).T

    def _disturbed(self, u: Array) -> Array:
        if not self._disturbances:
            return u
        return np.vstack([u + np.zeros(self.runs), self.signals.T[self._disturbances]])

    def measure(self) -> Array:
        """What the sensors read now. Each call draws new sensor noise."""
        y = self._sensed.copy() if self._before_sensor else self.outputs.T
        self._sensor_noise.add_to(y)
        if self._sensor_bias is not None:
            y += self._sensor_bias
        for row, quantum in self._quanta:
            y[row] = np.rint(y[row] / quantum) * quantum
        if self._dropouts:
            y[self._dropouts.lost] = np.nan
        return y.T

    def last_noise(self) -> tuple[Array, Array] | None:
        """What chance added to `state` in the last step, as [state, run], and a root of its
        covariance. None unless it was Gaussian, and independent of all that came before."""
        noise, states = self._disturbance, self.wiring.states
        root = noise.gaussian_root
        return (
            None if root is None or not root.size else (np.dot(states, noise.added), states @ root)
        )

    def step(self, u: ArrayLike) -> None:
        """Advance one period under inputs [run, input], or under one [input] for all runs."""
        inputs = np.empty((self._physics.input_count, self.runs))
        np.multiply(u, self._gain, out=inputs.T)
        for stage in self._before_plant:
            inputs = stage(inputs)
        self._inputs.append(inputs)
        for name, factor in self._changes.get(self._tick, {}).items():
            assert isinstance(self._physics, EquationPlant)
            self._physics.constants[name] = self._physics.constants[name] * factor
        if self._friction is None:
            x = self._advance(self._x)
        else:
            x = with_friction(self._advance, self._x, self._friction)
        self._disturbance.add_to(x)
        if self._drift is not None:
            x += self._drift
        if self._tick in self._kicks:
            x += self._kicks[self._tick]
        self._x, self._tick = x, self._tick + 1
        self.true_signals.wander()
        if self._before_sensor:
            self._sensed = self.outputs.T
            for stage in self._before_sensor:
                self._sensed = stage(self._sensed)
        if self._dropouts:
            self._dropouts.step()

    def _advance(self, x: Array) -> Array:
        old, new = self._disturbed(self._inputs[0]), self._disturbed(self._inputs[1])
        if self._late_share:
            return self._physics.advance_across(x, old, new, self._late_share, self._step_s)
        return self._physics.advance(x, new, self._step_s)

    def _start(self, scenario: Scenario, safe: Array, seed: np.random.SeedSequence) -> Array:
        wiring, arrays = self.wiring, sensor_and_start(scenario)
        mean, covariance = arrays.initial_mean, arrays.initial_covariance
        x = self._physics.rest(self._disturbed(safe)) + np.zeros(self.runs)
        if mean is None and covariance is None:
            return x
        stated = wiring.states @ x if mean is None else np.repeat(mean[:, None], self.runs, 1)
        if covariance is not None:
            Noise(covariance, self.runs, seed).add_to(stated)
        for name, row in wiring.index.items():
            x[row] = signal_row(scenario, {name: 1}) @ stated
        self._physics.complete(x, {self._physics.states[row] for row in wiring.index.values()})
        return x

    def _fit_sensor(self, scenario: Scenario, seed: np.random.SeedSequence) -> None:
        physics, simulation, outputs = self._physics, scenario.simulation, scenario.outputs
        covariance = (
            sensor_and_start(scenario).V
            if physics.sensor_noise is None
            else np.eye(len(scenario.sensed)) * physics.sensor_noise**2
        )
        covariance = np.pad(covariance, (0, len(self.true_signals.measured)))
        self._sensor_noise = Noise(covariance * simulation.sensor_noise_scale**2, self.runs, seed)
        bias = [[simulation.sensor_bias.get(name, 0.0)] for name in outputs]
        self._sensor_bias = _unless_zero(np.array(bias))
        index = self.wiring.index
        self._quanta = [
            (row, quantum)
            for row, name in enumerate(outputs)
            if name in index and (quantum := physics.quanta.get(physics.states[index[name]]))
        ]

    def _fit_imperfections(
        self, scenario: Scenario, u: Array, seed: np.random.SeedSequence
    ) -> None:
        simulation, step_s, outputs = scenario.simulation, self._step_s, scenario.outputs
        self._before_plant: list[Callable[[Array], Array]] = []
        self._before_sensor: list[Callable[[Array], Array]] = []
        self._sensed = y = self.outputs.T
        if isinstance(simulation.delay_s, list):
            delay_s = np.asarray(self._population.draw("delay_s", simulation.delay_s))
            self._before_plant.append(Delays(delay_s / step_s, u))
        if (gap := self._sizes("backlash", simulation.backlash, scenario.model.inputs)).any():
            self._before_plant.append(Backlash(gap, u))
        if (gap := self._sizes("backlash", simulation.backlash, outputs)).any():
            self._before_sensor.append(Backlash(gap, y))
        if (lag_s := self._sizes("sensor_lag_s", simulation.sensor_lag_s, outputs)).any():
            self._before_sensor.append(Lag(lag_s, step_s, y))
        share = self._sizes("dropout", simulation.dropout, outputs)
        self._dropouts: Dropouts | None = (
            Dropouts(share, simulation.dropout_s / step_s, seed) if share.any() else None
        )
        rubbing = [self.wiring.vector("simulation.friction", {n: 1}) for n in simulation.friction]
        sizes = self._sizes("friction", simulation.friction, list(simulation.friction))
        self._friction: Array | None = np.hstack(rubbing) @ sizes * step_s if rubbing else None

    def _sizes(self, key: str, stated: dict[str, Span], names: list[str]) -> Array:
        """[name, run]"""
        drawn = (self._population.draw(f"{key}.{name}", stated.get(name, 0.0)) for name in names)
        return np.array([np.broadcast_to(each, self.runs) for each in drawn])


class ResampledPlant(Plant):
    """A discrete model at another step: it moves once a period, under that period's mean input."""

    def __init__(
        self,
        scenario: Scenario,
        physics: Physics,
        population: Population,
        seed: np.random.SeedSequence,
        period_s: float,
    ) -> None:
        super().__init__(scenario, physics, population, seed, scenario.period_s)
        self._periods_a_step = period_s / scenario.period_s
        self._elapsed, self._mean_input = 0.0, np.zeros((self.runs, physics.input_count))

    def step(self, u: ArrayLike) -> None:
        left = self._periods_a_step
        while left > 1e-9:
            share = min(left, 1 - self._elapsed)
            self._mean_input += np.multiply(u, share)
            self._elapsed, left = self._elapsed + share, left - share
            if self._elapsed > 1 - 1e-9:
                super().step(self._mean_input)
                self._mean_input[:] = self._elapsed = 0.0


def _delay_in_steps(scenario: Scenario, period_s: float) -> tuple[int, float]:
    """The dead time's whole steps, and the share of one more."""
    delay_s = scenario.simulation.delay_s
    if isinstance(delay_s, list):
        return 0, 0.0  # each run has its own
    if delay_s is None:
        # A fitted model's dead time stands for lags that a physical plant has of its own.
        delay_s = scenario.model.delay_s if scenario.simulation.plant == "linear" else 0.0
    steps = round(delay_s / period_s, 9)
    return math.floor(steps), steps % 1


def _unless_identity(matrix: Array) -> Array | None:
    return None if np.array_equal(matrix, np.eye(len(matrix))) else matrix


def _unless_zero(column: Array) -> Array | None:
    return column if column.any() else None
