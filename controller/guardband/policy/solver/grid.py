"""Grids of budgets. Where the points lie decides how tight a bound is, never whether it holds."""

import heapq
import math
from enum import IntEnum
from functools import cached_property

import numpy as np

from guardband.model import Array
from guardband.policy.file import TIE, budget_after
from guardband.policy.problem import Constraint, Indices, Mask
from guardband.policy.solver.chain import Chain
from guardband.policy.solver.kernels import Steps

PILOT_RUNS = 100
MAX_PILOT_STEPS = 50_000


class Side(IntEnum):
    """Which way budgets are rounded."""

    LOWER = -1
    ESTIMATE = 0
    UPPER = 1


class Layout:
    """Where one constraint's costs can fall under a mask, and where a typical policy's do."""

    def __init__(self, chain: Chain, constraint: Constraint, mask: Mask, typical: Indices) -> None:
        self.chain, self.constraint = chain, constraint
        self.live = chain.reachable(mask, constraint.start_state)
        self.mask: Mask = mask & self.live[:, None]
        self.best, self.worst = chain.cost_range(mask, constraint.cost)
        self.least, self.most = self.best[self.live].min(), self.worst[self.live].max()
        # A step at the least cost multiplies the distance from here by 1/γ, so it maps a
        # geometric grid onto itself and needs no rounding.
        self._origin = min(self.least, constraint.cost[self.mask].min() * chain.horizon)
        self._typical = typical

    @cached_property
    def _focus(self) -> tuple[float, float]:
        """The budgets that matter, as logarithms of their distance from the origin."""
        chain, budget, typical = self.chain, self.constraint.budget, self._typical
        length = min(math.ceil(3 * chain.horizon), MAX_PILOT_STEPS)
        totals = np.sort(chain.simulate(typical, self.constraint, length, PILOT_RUNS))
        to_come = chain.values(typical, self.constraint.cost)[self.live].min()
        totals += chain.discount**length * to_come
        # The upper tail is left out: a lost budget may be lost by any amount.
        low, middle = totals[PILOT_RUNS // 10], totals[PILOT_RUNS // 2]
        budget = min(max(budget, self.least), self.most)
        spread = min(middle - low, budget - self._origin)
        high = budget + spread / 2 + min(spread, max(middle - budget, 0)) - self._origin
        high = max(high, 1e-9 * (self.most - self._origin), 1e-200)
        low = max(min(low, budget) - spread / 2 - self._origin, high / 8)
        return math.log(min(low, high * (1 - 0.02 / chain.horizon))), math.log(high)

    def sweeps_needed(self, density: int) -> int:
        """After this many steps, what is still to come is below the grid's resolution."""
        low, high = np.exp(self._focus)
        ratio = max((self.most - self.least) / (high - low), 1)
        return math.ceil(self.chain.horizon * math.log(density * ratio)) + 1

    def points(self, density: int, *, bounding: bool) -> Array:
        """About `density` points in the focus, and ever fewer away from it."""
        discount, (low, high) = self.chain.discount, self._focus
        if not discount or self.most <= self._origin:
            return np.empty(0)
        growth = -math.log(discount)
        step, reach = (high - low) / density, (high - low) / 2
        if bounding:
            step = growth * 2.0 ** round(math.log2(step / growth))
        top = math.log(self.most - self._origin)
        bottom = max(math.log(max(self.least - self._origin, 1e-300)), low - 6)
        # Rounding down by more than a step's growth would hold a budget back for ever.
        widest = max(step, growth / 2) if bounding else 1.0
        zones = [_multiples(step, low, high)]
        while high < top or low > bottom:
            step *= 2 if bounding else 3
            zones.append(_multiples(min(step, widest), high, min(high + reach, top)))
            zones.append(_multiples(step, max(low - reach, bottom), low))
            low, high, reach = low - reach, high + reach, 2 * reach
        return np.asarray(self._origin + np.exp(np.concatenate(zones)))

    def fine_cell(self, density: int) -> float:
        """The width of the cells in and next to the focus."""
        low, high = self._focus
        return 3 * (high - low) / density * math.exp(high)

    def likely_budgets(self, count: int) -> Array:
        """The exact budgets left along the likeliest paths, and the ends of each state's range.

        With these on the grid, an atom of the cost that lies on the budget is not rounded off it.
        """
        chain, constraint = self.chain, self.constraint
        starts, targets, chances = chain.rows
        paths = [(-1.0, constraint.start_state, constraint.budget)]
        seen: set[tuple[int, float]] = set()
        while paths and len(seen) < count and len(paths) < 50 * count:
            chance, state, left = heapq.heappop(paths)
            known = (state, left) in seen
            seen.add((state, left))
            if known or not self.best[state] <= left < self.worst[state]:
                continue
            for action in np.flatnonzero(self.mask[state]):
                row = state * chain.problem.actions + action
                after = float((left - constraint.cost[state, action]) / chain.discount)
                for entry in range(starts[row], starts[row + 1]):
                    heapq.heappush(paths, (chance * chances[entry], int(targets[entry]), after))
        ends = self.best[self.live], self.worst[self.live]
        return np.concatenate([[left for _, left in seen], *ends])


def _multiples(step: float, low: float, high: float) -> Array:
    return step * np.arange(math.ceil(low / step), math.ceil(high / step), dtype=float)


class Grid:
    """The budgets of one side's table F, from -inf (surely lost) to inf (surely kept).

    With `dither`, a budget in a fine cell is rounded up or down at random, without bias. Those
    errors mostly cancel, and Azuma's inequality bounds their sum: far tighter than rounding one
    way when the discount is near 1.
    """

    def __init__(
        self,
        layout: Layout,
        density: int,
        side: Side,
        *,
        extra: Array | None = None,
        dither: bool = False,
    ) -> None:
        self.layout, self.side = layout, side
        discount = layout.chain.discount
        self._cell = layout.fine_cell(density) if dither else 0.0
        self._doubt = min(1e-3, 1 / density) if dither else 0.0
        budget = layout.constraint.budget
        if dither:
            sigmas = math.sqrt(-math.log(self._doubt) / 2 / (1 - discount**2))
            budget += side * sigmas * self._cell
        inner = layout.points(density, bounding=side != Side.ESTIMATE)
        if extra is not None:
            inner = np.concatenate([inner, extra])
        inner = inner[(inner > layout.least) & (inner < layout.most)]
        self.points = np.unique([-np.inf, layout.least, layout.most, budget, np.inf])
        self.points = np.union1d(self.points, inner)
        self.origin = layout.constraint.start_state, int(np.searchsorted(self.points, budget))
        self.steps = self._steps()

    def _steps(self) -> Steps:
        layout, points = self.layout, self.points
        costs, tables = np.unique(layout.constraint.cost[layout.mask], return_inverse=True)
        table_of = np.zeros(layout.mask.shape, dtype=np.intp)
        table_of[layout.mask] = tables
        after, slack = budget_after(points, costs[:, None], layout.chain.discount)
        below = np.searchsorted(points, after + slack, side="right") - 1
        below[after + slack < layout.least] = 0
        below[after + slack >= layout.most] = len(points) - 1
        between = (below > 0) & (after - slack > points[below])
        index = below + between if self.side == Side.UPPER else below
        if self.side != Side.ESTIMATE and not self._cell:
            return table_of, index.astype(np.uint32), np.empty((0, 0))
        low, high = points[below[between]], points[below[between] + 1]
        share = (after[between] - low) / (high - low)
        if self._cell:
            share[high - low > self._cell] = self.side == Side.UPPER
        weight = np.zeros(after.shape)
        weight[between] = share
        last = below == len(points) - 1
        return table_of, (below - last).astype(np.uint32), weight + last

    def beyond(self, costs: Array) -> Array:
        """F for a cost that is sure to be `costs[s]`."""
        table: Array = (self.points >= (costs - TIE * abs(costs))[:, None]).astype(float)
        return table

    def first_bound(self) -> Array:
        return self.beyond(self.layout.best if self.side == Side.UPPER else self.layout.worst)

    def read(self, F: Array, scale: float = 1.0) -> float:
        """F at the start state and the budget, where a probability of 1 counts as `scale`."""
        return float(F[self.origin]) + self.side * self._doubt * scale
