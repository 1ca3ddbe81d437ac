"""A user's own plant as the truth: a Python class, or a gymnasium environment."""

import importlib
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from guardband.errors import InputError
from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.arrays import sensor_and_start
from guardband.scenario.limits import scenario_limits
from guardband_sim.noise import Noise
from guardband_sim.population import Drawn
from guardband_sim.signals import TrueSignals
from guardband_sim.wiring import Wiring

# Given a run's random generator, it makes that run's plant.
Maker = Callable[[np.random.Generator], Any]


class OwnPlants:
    """An object for each run, with `state` and `step(u)`. docs/verify.md has the rest."""

    def __init__(
        self, scenario: Scenario, source: str | Maker, runs: int, seed: tuple[int, int]
    ) -> None:
        sensor_seed, signal_seed, *seeds = np.random.SeedSequence(seed).spawn(2 + runs)
        make = _load(source) if isinstance(source, str) else source
        self._scenario, self._tick, stated = scenario, 0, sensor_and_start(scenario)
        self._sensor_noise = Noise(stated.V, runs, sensor_seed)
        self._true_signals = TrueSignals(scenario, runs, signal_seed, scenario.period_s)
        with _blamed():
            self._plants = [_made(make, np.random.default_rng(each)) for each in seeds]
            constants = [getattr(plant, "constants", {}) for plant in self._plants]
            self.drawn = {
                name: Drawn(np.array([each[name] for each in constants], float), relative=False)
                for name in constants[0]
            }
            whole = np.size(self._plants[0].state) == len(stated.states)
        # A plant may give the outputs alone, as a fitted model's other states mean nothing.
        given = np.eye(len(stated.states)) if whole else stated.C
        inverse = np.linalg.pinv(given).astype(float)
        self.wiring = Wiring({}, inverse, stated.C @ inverse, inverse @ given)
        h = scenario_limits(scenario).h
        enough = not whole and (not h.size or self.wiring.determines(h))
        self._names = stated.outputs if enough else stated.states
        self._take_state()

    @property
    def signals(self) -> Array:
        return self._true_signals.at(self._tick).T

    def measure(self) -> Array:
        sensor = self._scenario.measurement
        if hasattr(self._plants[0], "measure") or (sensor and sensor.equations):
            y = self._gather("measure()", lambda plant: plant.measure(), self._scenario.sensed)
        else:
            y = self._given @ self.wiring.outputs.T
            self._sensor_noise.add_to(y.T)
        return np.hstack([y, self.signals[:, self._true_signals.measured]])

    def step(self, u: ArrayLike) -> None:
        inputs = np.broadcast_to(u, (len(self._plants), len(self._scenario.model.inputs))).copy()
        signals = self.signals.tolist()
        with _blamed():
            for plant, each, values in zip(self._plants, inputs, signals, strict=True):
                if hasattr(plant, "signals"):
                    plant.signals = dict(zip(self._true_signals.names, values, strict=True))
                plant.step(each)
        self._tick += 1
        self._true_signals.wander()
        self._take_state()

    def last_noise(self) -> None:
        """Nothing is known of it."""

    def _take_state(self) -> None:
        self._given = self._gather("state", lambda plant: plant.state, self._names)
        self.state: Array = self._given @ self.wiring.states.T

    def _gather(self, what: str, read: Callable[[Any], ArrayLike], names: list[str]) -> Array:
        with _blamed():
            values = np.array([np.ravel(read(plant)) for plant in self._plants], float)
        if values.shape[1] != len(names):
            raise InputError(
                f"--plant: expected its {what} to be {len(names)} numbers ({', '.join(names)}), "
                f"got {values.shape[1]}"
            )
        return values


class _Environment:
    """Its observation is the state. Once it has terminated, the run breaks every limit."""

    def __init__(self, environment: Any, rng: np.random.Generator) -> None:
        if not np.issubdtype(environment.action_space.dtype, np.floating):
            raise InputError(
                f"--plant: expected continuous actions, got {environment.action_space}"
            )
        self._environment, self._ended = environment, False
        self.state = environment.reset(seed=int(rng.integers(2**63)))[0]
        self.constants = getattr(environment.unwrapped, "constants", {})

    def step(self, u: Array) -> None:
        if self._ended:
            self.state = np.full(np.shape(self.state), np.nan)
        else:
            space = self._environment.action_space
            action = u.astype(space.dtype).reshape(space.shape)
            self.state, _, self._ended, *_ = self._environment.step(action)


def _made(make: Any, rng: np.random.Generator) -> Any:
    made = make() if hasattr(make, "unwrapped") else make(rng)
    return _Environment(made, rng) if hasattr(made, "unwrapped") else made


@cache
def _load(source: str) -> Maker:
    """`gym:ID`, `FILE.py:NAME` or `MODULE:NAME`."""
    if source.startswith("gym:"):
        try:
            gymnasium = importlib.import_module("gymnasium")
        except ImportError:
            raise InputError("--plant: needs gymnasium; pip install gymnasium") from None
        return lambda _: gymnasium.make(source.removeprefix("gym:"), disable_env_checker=True)
    place, _, name = source.rpartition(":")
    in_file = place.endswith(".py")
    # As when Python runs a script, its neighbours can be imported.
    sys.path.append(str((Path(place).parent if in_file else Path()).absolute()))
    with _blamed():
        found = runpy.run_path(place) if in_file else vars(importlib.import_module(place))
    if not callable(make := found.get(name)):
        raise InputError(f'--plant: {place} has no class or function "{name}"')
    return make  # type: ignore[no-any-return]


@contextmanager
def _blamed() -> Iterator[None]:
    """An error in the user's code is bad input, and is given with its line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        ours = last.filename == __file__ or last.filename.startswith("<frozen")
        where = "" if ours else f" ({last.filename}, line {last.lineno})"
        raise InputError(f"--plant: {type(error).__name__}: {error}{where}") from None
