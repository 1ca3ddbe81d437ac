"""What the signals really do, in a simulation."""

import math

import numpy as np

from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.sources import scenario_signals


class TrueSignals:
    """Each is as stated. One that is measured also wanders by its stated error."""

    def __init__(
        self, scenario: Scenario, runs: int, seed: np.random.SeedSequence, step_s: float
    ) -> None:
        self._signals, self._step_s = scenario_signals(scenario), step_s
        self.names = [*scenario.signal, "t"]
        self.measured = [index for index, each in enumerate(self._signals) if each.measured]
        # The Unix time at which the run began, or 0 for a week that begins with it.
        self.epoch_s = 0.0
        self._rng, self._errors = np.random.default_rng(seed), np.zeros((len(self.names), runs))
        self.wander(math.inf)

    def at(self, tick: int) -> Array:
        """[signal, run], with the time last."""
        t = np.array([(tick + 1e-6) * self._step_s])
        return np.add([*(each.at(t, self.epoch_s) for each in self._signals), t], self._errors)

    def wander(self, steps: float = 1) -> None:
        for index in self.measured:
            if error := self._signals[index].error:
                kept = math.exp(-steps * self._step_s / error.time_s)
                fresh = self._rng.normal(
                    0, error.std * math.sqrt(1 - kept**2), self._errors.shape[1]
                )
                self._errors[index] = kept * self._errors[index] + fresh
