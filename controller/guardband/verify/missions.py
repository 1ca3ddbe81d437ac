"""How one batch follows its signals: their true values, the set points' errors and the bill."""

import numpy as np

from guardband.controller import Batch
from guardband.model import Array, Flags
from guardband.model.signals import Points, Signal
from guardband.scenario import Scenario
from guardband.scenario.arrays import cost_arrays, setpoint_arrays
from guardband.scenario.sources import scenario_signals


def lasts_s(signal: Signal) -> float:
    """By when it has shown all that it does. For a formula that never repeats, that is unknown."""
    last_s = float(signal.source.seconds[-1]) if isinstance(signal.source, Points) else 0.0
    return signal.repeat_s or last_s


class Recipes:
    """A recipe runs on the controller's clock, which stops while a run lags behind."""

    def __init__(self, scenario: Scenario, controller: object) -> None:
        self._signals = [
            each for each in enumerate(scenario_signals(scenario)) if each[1].in_recipe
        ]
        self._batch = controller if isinstance(controller, Batch) else None
        self._rounding_s = 1e-6 * scenario.period_s

    def over(self, signals: Array) -> Array:
        """The plant's signals [run, signal], with each recipe's put in."""
        for index, signal in self._signals:
            signals[:, index] = signal.at(self._clock_s() + self._rounding_s)
        return signals

    def unfinished(self) -> Flags | bool:
        return bool(self._signals) and self._clock_s() < max(lasts_s(s) for _, s in self._signals)

    def _clock_s(self) -> Array:
        assert self._batch
        return self._batch.state.future.recipe_s


class Scores:
    """Summed over runs and steps: each set point's squared error, and the money spent."""

    def __init__(self, scenario: Scenario) -> None:
        self._price = cost_arrays(scenario).price if scenario.cost else None
        self._hours, self.aim = scenario.period_s / 3600, setpoint_arrays(scenario)
        self.squares: dict[str, float] = {}
        self.bill = 0.0

    def add(self, x: Array, u: Array, signals: Array) -> None:
        """Each is [run, ...], as the step begins."""
        errors = x @ self.aim.rows.T - self.aim.values.at(signals)
        for name, square in zip(self.aim.names, np.square(errors).sum(axis=0), strict=True):
            self.squares[name] = self.squares.get(name, 0.0) + float(square)
        if self._price:
            self.bill += float((self._price.at(signals) * u).sum()) * self._hours
