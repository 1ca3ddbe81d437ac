"""One run cannot show a rate at one step, but it can go further out than chance would take it."""

import numpy as np

from guardband.design.kalman import design_filter
from guardband.design.regulator import regulator
from guardband.design.spread import Noise, Spread
from guardband.errors import InputError
from guardband.model import Array, Flags
from guardband.model.problem import Limits
from guardband.scenario import Scenario
from guardband.scenario.arrays import cost_arrays
from guardband.scenario.compile import compile_model

# In σ of the loop's stated noise. By Cantelli's inequality, noise of any shape goes this far
# past a limit that its mean keeps with a chance under 1%; Gaussian noise never does.
GROSS = 10.0


class Excursions:
    """The deepest of each limit, then of each joint group.

    A run that is outside when the law takes over, or when the limit moves, answers only for
    going further out, until it is back inside.
    """

    def __init__(self, scenario: Scenario, limits: Limits) -> None:
        self.spread, self._groups = _stated_spread(scenario), limits.groups
        rows = len(limits.names)
        self._deepest, self._gross = np.zeros(rows), np.zeros(rows, bool)
        # The margin that is excused, which is NaN until a step has shown it; and the last limits.
        self._floor, self._last = np.full(rows, np.nan), np.zeros((rows, 1))

    def add(self, limits: Limits, ticks: np.ndarray, margins: Array, driven: Flags) -> None:
        """Margins [step, limit]."""
        stage = limits.stage(ticks)
        # An expression's spread is not known here.
        linear = ~np.isin(range(len(limits.names)), limits.curved)
        breaks = np.flatnonzero((np.diff(stage) != 0) | np.diff(driven)) + 1
        for steps in np.split(np.arange(len(ticks)), breaks):
            h, g = limits.held[stage[steps[0]]], limits.g[stage[steps[0]]]
            stated = np.column_stack([h, g])
            self._floor[(stated != self._last).any(axis=1) | ~driven[steps[0]]] = np.nan
            self._last = stated
            if driven[steps[0]] and self.spread:
                self._judge(margins[steps], np.where(linear, self.spread.sigma(h), np.inf))

    def _judge(self, margins: Array, sigma: Array) -> None:
        first = np.take_along_axis(margins, np.isfinite(margins).argmax(axis=0)[None], 0)[0]
        floor = np.where(np.isnan(self._floor), np.minimum(first, 0), self._floor)
        floors = np.where(np.logical_or.accumulate(margins >= 0), 0, floor)
        self._gross |= (floors - margins > GROSS * sigma).any(axis=0)
        self._deepest = np.fmax(self._deepest, np.fmax.reduce(-margins))
        self._floor = floors[-1]

    def gross(self) -> list[float | None]:
        """How far outside each one went, if that was too far for chance."""
        depths = np.where(self._gross, self._deepest, 0)
        groups = [depths[group.rows].max() for group in self._groups]
        return [float(depth) or None for depth in (*depths, *groups)]


def _stated_spread(scenario: Scenario) -> Spread | None:
    try:
        model = compile_model(scenario)
        gain = regulator(model, cost_arrays(scenario)).K
        return Spread.of(model, Noise.of(model, design_filter(model)), gain)
    except InputError:
        # A policy has no such model, and an old log must open whatever its scenario.
        return None
