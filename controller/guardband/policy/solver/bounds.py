"""Lower and upper bounds on the probability of staying within a budget, without sampling."""

import math

from guardband.model import Array
from guardband.policy.file import TIE
from guardband.policy.problem import Constraint, Indices, Mask
from guardband.policy.solution import Bracket
from guardband.policy.solver import kernels
from guardband.policy.solver.chain import Chain
from guardband.policy.solver.grid import Grid, Layout, Side
from guardband.policy.solver.moments import cantelli

DITHER_FROM_DISCOUNT = 0.995
# Table entries in one grid. Building it takes about 50 bytes for each.
MAX_CELLS = 6_000_000
MAX_EXACT_BUDGETS = 4_000


def first_density(chain: Chain) -> int:
    """Rounding errors add up over the horizon, so a coarser grid than this says nothing."""
    return int(min(max(128, 6 * chain.horizon), 2048))


def fits(layout: Layout, density: int) -> bool:
    rows = max(int(layout.mask.sum()), len(layout.mask))
    return (
        rows * density <= MAX_CELLS
        and rows * len(layout.points(density, bounding=True)) <= MAX_CELLS
    )


def tighten(
    grid: Grid, mask: Mask, F: Array, sweeps: int, still: float, target: float | None = None
) -> float:
    """Sweep F until it changes by less than `still` or decides the target; return its reading."""
    chain = grid.layout.chain
    work = chain.work(mask) * F.shape[1]
    for spell in chain.spells(sweeps, work, max(4, chain.horizon / 2)):
        count = spell.stop - spell.start
        change = kernels.sweep(chain.rows, grid.steps, mask, F, grid.side, count)
        if change <= still or (target is not None and grid.side * (target - grid.read(F)) > 0):
            break
    return grid.read(F)


class Refinement:
    """One policy's bracket for one constraint, which narrows on demand."""

    def __init__(self, chain: Chain, constraint: Constraint, policy: Indices) -> None:
        self._layout = layout = Layout(chain, constraint, chain.mask_of(policy), policy)
        self._density = first_density(chain)
        self._atoms = False
        self.bracket = cantelli(chain, constraint, policy)
        best, worst = (each[constraint.start_state] for each in (layout.best, layout.worst))
        if constraint.budget >= worst - TIE * abs(worst):
            self.bracket = Bracket(1.0, 1.0)
        elif constraint.budget < best - TIE * abs(best):
            self.bracket = Bracket(0.0, 0.0)

    def _take(self, side: Side, reading: float) -> None:
        lower, upper = self.bracket.lower, self.bracket.upper
        reading = min(max(reading, lower), upper)
        self.bracket = Bracket(reading, upper) if side == Side.LOWER else Bracket(lower, reading)

    def narrow(self, width: float = 0.0, work: float = math.inf, *, decide: bool) -> Bracket:
        """Refine to `width`, or until the constraint is decided.

        A grid that takes more than `work` multiplications, or too much memory, is not tried.
        """
        layout = self._layout
        target = layout.constraint.target if decide else None

        def done() -> bool:
            decided = target is not None and not self.bracket.lower < target <= self.bracket.upper
            return decided or self.bracket.width <= width

        while not done() and self._next_work() <= work and fits(layout, self._density):
            before = self.bracket.width
            for side in (Side.LOWER, Side.UPPER):
                self._take(side, self._bound(side, target))
                if target is not None and done():
                    return self.bracket
            # Four times the points should give a quarter of the width; an atom holds it open.
            self._atoms = self.bracket.width > before / 2 and not (self._atoms and self._dithers)
            self._density *= 4
        return self.bracket

    @property
    def _dithers(self) -> bool:
        return self._layout.chain.discount >= DITHER_FROM_DISCOUNT

    def _next_work(self) -> float:
        layout = self._layout
        return layout.chain.work(layout.mask) * self._density * layout.sweeps_needed(self._density)

    def _bound(self, side: Side, target: float | None) -> float:
        layout, density = self._layout, self._density
        sweeps, still = layout.sweeps_needed(density), 0.5 / density / layout.chain.horizon
        if self._atoms:
            exact = layout.likely_budgets(min(density // 4, MAX_EXACT_BUDGETS))
            grid = Grid(layout, min(density, 16 * first_density(layout.chain)), side, extra=exact)
            # An atom gathers its mass at the pace of the chain, whatever the discount.
            sweeps, still = max(sweeps, density), 0.0
            if not self._dithers:
                self._take(side, self._run(grid, sweeps, 1e-15, target))
                grid, sweeps = Grid(layout, density, side), layout.sweeps_needed(density)
        else:
            grid = Grid(layout, density, side, dither=self._dithers)
        return self._run(grid, sweeps, still, target)

    def _run(self, grid: Grid, sweeps: int, still: float, target: float | None) -> float:
        return tighten(grid, self._layout.mask, grid.first_bound(), sweeps, still, target)
