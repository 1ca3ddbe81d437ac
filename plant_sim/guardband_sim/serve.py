"""A simulated plant behind the plant side of the link."""

import time

import numpy as np

from guardband.link.plant import Plant, Reading
from guardband.scenario import Scenario
from guardband_sim.build import build_plant

# A simulator that was stopped for long does not spend as long again catching up.
_MOST_STEPS_AT_ONCE = 1000


class Simulator(Plant):
    """The input in force when a period ends stands for the whole period."""

    def __init__(
        self, scenario: Scenario, seed: int = 0, pause_s: float = 0.0, *, on_the_clock: bool = False
    ) -> None:
        """A pause at each tick slows lock-step to a pace that can be watched."""
        self._pause_s, self._clock_period_s = pause_s, scenario.period_s * on_the_clock
        self.physics = build_plant(scenario, seed=seed)
        self._u = scenario.safe_input
        self._tick = 0
        self._diverged = False

    def read(self, tick: int) -> Reading:
        if self._pause_s:
            time.sleep(self._pause_s)
        if self._clock_period_s:
            self.physics.true_signals.epoch_s = time.time() - tick * self._clock_period_s
        with np.errstate(all="ignore"):
            for _ in range(min(tick - self._tick, _MOST_STEPS_AT_ONCE)):
                self.physics.step(self._u)
            y = self.physics.measure()[0].tolist()
            self._tick, self._diverged = tick, not np.isfinite(self.physics.outputs).all()
        return Reading(y)

    def write(self, u: list[float], commanded: bool) -> None:
        self._u = u

    def check(self) -> str | None:
        return "the simulated plant has diverged" if self._diverged else None
