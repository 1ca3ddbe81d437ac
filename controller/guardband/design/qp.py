"""The one quadratic programme that guardband solves."""

import daqp
import numpy as np
from numpy.typing import NDArray

from guardband.model import Array

TOLERANCE = 1e-9
_SOFT, _OUT_OF_ITERATIONS = 8, -4
# Multiplications in one solve: a few milliseconds.
_MOST_WORK = 15_000_000


class LeastDistance:
    """The shortest c with G c + slack >= 0, for rows of G of unit length.

    A row with softness s > 0 may fall short, at the cost of its shortfall squared over s. The
    solution is c = G' multipliers, and each row falls short by s times its multiplier.
    """

    def __init__(self, G: Array, softness: Array) -> None:
        self.G, self.softness = np.ascontiguousarray(G), softness
        self._urgency = (1 + softness) ** -0.5
        self._start()

    def _start(self) -> None:
        rows, size = self.G.shape
        # DAQP keeps pointers to these arrays rather than copies.
        self._data = (np.eye(size), np.zeros(size), self.G, np.full(rows, 1e30))
        self._lower = np.full(rows, -1e30)
        self._sense = np.where(self.softness > 0, _SOFT, 0).astype(np.intc)
        self._model = daqp.Model()
        if not rows:
            return
        self._model.setup(*self._data, self._lower, self._sense)
        weights = np.maximum(self.softness, 1e-30)
        self._model.soft_weights(rho_l=weights, rho_u=weights)
        # A count of iterations bounds the time and, unlike a clock, replays the same.
        affordable = min(_MOST_WORK // self.G.size, 100 + 6 * size + rows)
        limits = {"iter_limit": max(affordable, 50 + 2 * size), "cycle_tol": 50}
        self._model.settings = {"primal_tol": TOLERANCE, "eps_prox": 0, **limits}

    def solve(self, slack: Array) -> Array | None:
        """The multipliers, or None if the solver fails."""
        multipliers, failed = self.solve_each(slack[None])
        return None if failed[0] else multipliers[0]

    def solve_each(self, slacks: Array) -> tuple[Array, NDArray[np.bool_]]:
        """The multipliers for each row of `slacks`, and where the solver failed (they are 0)."""
        multipliers = np.zeros(slacks.shape)
        worst = -(slacks * self._urgency).min(1, initial=0)
        failed = ~(worst < 1e100)  # on NaN, DAQP would report success
        # The solver's tolerance is absolute, so each problem is scaled to its worst row.
        size = np.where((worst > 0) & ~failed, worst, 1)[:, None]
        lower = np.maximum(slacks / -size, -1e30)
        for index in ((worst > 0) & ~failed).nonzero()[0].tolist():
            for _ in range(2):
                self._lower[:] = lower[index]
                self._model.update(blower=self._lower)
                _, value, status, info = self._model.solve()
                if status > 0 and value < np.inf:
                    multipliers[index] = info["lam"]
                    break
                # A warm start can be the cause; running out of iterations would only recur.
                self._start()
                if status == _OUT_OF_ITERATIONS:
                    failed[index] = True
                    break
            else:
                failed[index] = True
        return multipliers * -size, failed
