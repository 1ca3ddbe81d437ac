"""Upper bounds that hold for every policy of a mask, even one that sees the whole past."""

import math

import numpy as np

from guardband.model import Array
from guardband.policy.problem import Mask
from guardband.policy.solver.bounds import DITHER_FROM_DISCOUNT, first_density, fits, tighten
from guardband.policy.solver.grid import Grid, Layout, Side
from guardband.policy.solver.guide import plan_backward

MAX_LEVEL = 9
# All levels are kept, so the finest is held to a share of what one grid may take.
MEMORY_SHARE = 4


class Ceilings:
    """Each level has twice the points of the one before, and half the excess."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._chain = layout, layout.chain
        self._first = first_density(layout.chain)
        self._tables: dict[int, tuple[Grid, Array]] = {}
        self._excess = 0.01
        self.top = -1
        while self.top < MAX_LEVEL and fits(layout, MEMORY_SHARE * self._first << self.top + 1):
            self.top += 1

    def excess(self, level: int) -> float:
        """How far above the truth a probability at this level is expected to be."""
        return self._excess / 2.0**level

    def level_for(self, room: float) -> int:
        """The coarsest level whose excess fits in `room`; it may be past `top`."""
        return max(0, math.ceil(math.log2(self._excess / max(room, 1e-12))))

    def observe(self, level: int, excess: float) -> None:
        surprise = min(max(excess / self.excess(level), 0.5), 2)
        self._excess = min(max(self._excess * surprise**0.3, 1e-4), 0.5)

    def _tighten(self, grid: Grid, mask: Mask, F: Array, level: int, target: float | None) -> float:
        density = self._first << level
        sweeps, still = self._layout.sweeps_needed(density), 1 / density / self._chain.horizon
        return tighten(grid, mask & self._layout.mask, F, sweeps, still, target)

    def _table(self, level: int) -> tuple[Grid, Array]:
        if level not in self._tables:
            dither = self._chain.discount >= DITHER_FROM_DISCOUNT
            grid = Grid(self._layout, self._first << level, Side.UPPER, dither=dither)
            F = grid.first_bound()
            self._tighten(grid, self._layout.mask, F, level, None)
            self._tables[level] = grid, F
        return self._tables[level]

    def probability(self, mask: Mask, level: int, target: float | None = None) -> float:
        """No policy of the mask has a higher one. The work stops once it is below `target`."""
        grid, F = self._table(level)
        return self._tighten(grid, mask, F.copy(), level, target)

    def reward(self, mask: Mask, values: Array, price: float, level: int) -> float:
        """No policy of the mask that meets the constraint earns more: the Lagrangian bound.

        `values` are the mask's best values without constraints.
        """
        grid, F = self._table(level)
        length = math.ceil(self._chain.horizon * (3.5 + 0.6 * level))
        unkept = np.empty((length, 0, 0), np.int8)
        W = plan_backward(grid, mask & self._layout.mask, values, price * F, unkept)
        rounding = 1e-15 * length * (price + abs(values).max())
        return float(grid.read(W, price) - price * self._layout.constraint.target + rounding)
