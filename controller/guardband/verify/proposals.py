"""What a safety filter is asked for in a check: commands at the ends of each input's range."""

import numpy as np

from guardband.errors import InputError
from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.arrays import input_bounds


class Proposals:
    """Each input is at one end of its range. Runs switch ends from every step to once a run."""

    def __init__(self, scenario: Scenario, runs: int, steps: int, seed: tuple[int, int]) -> None:
        self._bounds = bounds = input_bounds(scenario)
        if not np.isfinite(bounds.high - bounds.low).all():
            raise InputError('input: expected a min and a max for each, to verify law = "filter"')
        self._rng = np.random.default_rng([*seed, 1])
        self._switching = steps ** -self._rng.random((runs, 1))
        self._high = self._rng.random((runs, len(bounds.low))) < 0.5

    def next(self) -> Array:
        """[run, input]"""
        self._high ^= self._rng.random(self._high.shape) < self._switching
        return np.where(self._high, self._bounds.high, self._bounds.low)
