"""How far a re-simulated plant has moved from the logged one."""

from collections import deque

import numpy as np

from guardband.controller import Controller
from guardband.errors import InputError
from guardband.model import Array
from guardband.model.linear import extended
from guardband.model.parameters import no_parameters
from guardband.runlog.records import Step
from guardband.scenario import Scenario
from guardband.scenario.compile import compile_model

# A logged number beyond this is a fault, and an offset beyond it a plant that was lost.
_LARGEST = 1e12


class Offset:
    """δ' = f(x + δ, u + Δu, d) - f(x, u, d), with x, u and d as logged and f as stated.

    For a linear f this is superposition, and x drops out.
    """

    def __init__(self, scenario: Scenario) -> None:
        self._model = model = compile_model(scenario)
        curved = model.stated.equations is not None
        self._f = Controller(scenario).design.parameters if curved else no_parameters(model)
        self._disturbances = [[*scenario.signal, "t"].index(x) for x in model.stated.disturbances]
        self.restart()

    def restart(self) -> None:
        self.state = np.zeros(self._model.n)
        self._last: Step | None = None
        # The inputs still in the dead time, newest first; each as logged and as re-simulated.
        self._inputs: deque[Array] = deque(maxlen=self._model.delay + 2)

    def advance(self, step: Step, change: Array) -> None:
        """To this step, under an applied input that differs from the logged one by `change`."""
        model, last, self._last = self._model, self._last or step, step
        u = _sound(step.applied, model.m) + np.outer([0, 1], change)
        x = _sound(last.estimate, model.n) + np.outer([0, 1], self.state)
        signals = np.array([*(last.signals or ()), last.time_s], float)
        d = np.nan_to_num(signals[self._disturbances] - model.stated.typical)
        if not self._inputs:
            self._inputs.extend([u[[0, 0]]] * (model.delay + 2))
        for _ in range(1 + step.missed):
            self._inputs.appendleft(u)
            z = extended(np.hstack([x, self._inputs[-1], self._inputs[-2]]), d)
            x = self._f.expand(z, np.zeros((2, len(self._f))))[0]
        self.state = x[1] - x[0]
        if not np.abs(self.state).max() < _LARGEST:
            raise InputError(f"--resimulate: the other tuning loses the plant by {step.time_s:g} s")

    def of_readings(self, step: Step) -> Array:
        """Measured signals come last, and no input moves them."""
        stated = self._model.stated
        moved = stated.C @ self.state
        if stated.sensor:
            x = _sound(step.estimate, self._model.n)
            moved = stated.sensor(x + self.state)[0] - stated.sensor(x)[0]
        return np.append(moved, np.zeros(len(stated.measured)))


def _sound(values: list[float | None] | None, size: int) -> Array:
    found = np.array(values or [0.0] * size, float)
    return np.where(np.abs(found) < _LARGEST, found, 0)
