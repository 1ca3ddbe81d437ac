"""Coming back from a surprise with an effort in proportion to it.

The plan meets its limits at any price. After a gust toward a limit that would mean full power,
back and forth, to save a millimetre, and a real plant would leave the range of its model. So such
a plan is weighed against a gentler one that heads for the nearest safe rest, and gives way to it
if it costs several times as much.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from guardband.control.goal import Goal
from guardband.control.problem import Problem
from guardband.design.linear import powers, spectral_radius, variances
from guardband.design.qp import LeastDistance
from guardband.design.spread import opposed_pairs
from guardband.design.steady import RestingProblem
from guardband.model import Array

# In the gentle plan a shortfall costs this many times what removing it most easily would.
_GENTLE_STIFFNESS = 2.0
_MOST_COST_RATIO = 2.5
# An effort worth fewer steps of noise than this is never out of proportion.
_NEGLIGIBLE_STEPS = 10
# The two worst limits are tried as the one to let go; in a larger programme than this, one.
_LARGE = 20_000


class Recovery:
    def __init__(self, goal: Goal, problem: Problem) -> None:
        self._problem, self._h = problem, problem.h[-1]
        model, prediction = goal.design.model, goal.prediction
        self._gentle = LeastDistance(problem.qp.G, problem.softness(_GENTLE_STIFFNESS))
        self._same_band = np.eye(len(self._h), dtype=bool)
        first, second = opposed_pairs(self._h)
        self._same_band[first, second] = self._same_band[second, first] = True
        self._gathers_way = _gathers_way(goal, self._h)[problem.limit]
        self._keeping = lru_cache(8)(self._build_keeping)
        self._resting = RestingProblem(goal.scenario, model, self._h, np.zeros(len(self._h)))
        pick, n = problem.pick, model.n
        self._demand = pick(goal.layout.widening) - self._h @ goal.bias_response[:n] @ pick(
            goal.layout.bias
        )
        self._value = 2 * prediction.value / problem.unit**2
        self._negligible = _NEGLIGIBLE_STEPS * problem.noise_effort**2
        # The corrections that turn a plan for the reference into one for a nearby steady state.
        knots = prediction.knots[1:]
        drift = (np.eye(len(goal.reference)) - prediction.free[knots])[:, n:]
        forced = prediction.forced[knots][:, n:] * problem.unit
        self._to_rest = np.linalg.lstsq(np.concatenate(forced), np.concatenate(drift))[0]

    def plan(self, planned: Array, failed: NDArray[np.bool_]) -> tuple[Array, NDArray[np.bool_]]:
        """For each run, the gentle plan's command and whether to prefer it.

        It is preferred wherever the solver has `failed` on the strict plan.
        """
        problem, resting, G = self._problem, self._resting, self._problem.qp.G
        least = problem.bound.max(0) + (self._demand @ planned).T
        shift = np.array([resting.solve(each).point for each in least]) - resting.reference
        to_rest = shift @ self._to_rest.T
        unavoidable = variances((problem.departure @ planned).T - shift, self._value)
        slack = planned.T @ problem.slack[: problem.rows].T
        strict, strict_failed = problem.qp.solve_each(slack * ~failed[:, None])
        slack += to_rest @ G.T
        gentle, gentle_failed = self._gentle.solve_each(slack)

        affordable = _MOST_COST_RATIO * (unavoidable + _squared(gentle @ G)) + self._negligible
        prefer = unavoidable + _squared(strict @ G - to_rest) > affordable
        # Waiting for a limit that tightens later is far from that rest, yet truly cheaper.
        prefer &= _squared(strict @ G) > _squared(gentle @ G + to_rest)
        prefer &= (strict[:, : problem.soft] * self._gathers_way > 0).any(1)
        prefer |= failed | strict_failed

        shortfall = np.where(
            prefer[:, None], self._gentle.softness * gentle, problem.qp.softness * strict
        )
        overrun = shortfall[:, : problem.soft] / problem.tolerated[: problem.soft]
        for run in np.flatnonzero((overrun > 1).any(1) & ~failed):
            if (found := self._keep_others(slack[run], overrun[run])) is not None:
                gentle[run], prefer[run] = found, True
        return problem.commands(planned, to_rest + gentle @ G, gentle), prefer & ~gentle_failed

    def _keep_others(self, slack: Array, overrun: Array) -> Array | None:
        """The multipliers of a plan that is gentle on one limit, if that saves most of the rest."""
        problem, worst = self._problem, np.zeros(len(self._h))
        np.maximum.at(worst, problem.limit, overrun)
        best, least, tried = None, 0.5, np.zeros(len(worst), bool)
        for _ in range(2 if problem.qp.G.size < _LARGE else 1):
            lost = int((worst * ~tried).argmax())
            keep = ~self._same_band[lost]
            if tried[lost] or min(worst[lost], before := worst[keep].max(initial=0)) <= 1:
                break
            tried |= ~keep
            qp, kept = self._keeping(keep.tobytes()), np.flatnonzero(keep[problem.limit])
            if (found := qp.solve(slack)) is not None:
                left = ((qp.softness * found)[kept] / problem.tolerated[kept]).max() / before
                if left < least:
                    best, least = found, left
        return best

    def _build_keeping(self, keep: bytes) -> LeastDistance:
        """One limit that is lost is no reason to break another, such as a current or a tilt."""
        problem = self._problem
        kept = np.pad(np.frombuffer(keep, bool)[problem.limit], (0, problem.rows - problem.soft))
        return LeastDistance(
            problem.qp.G, np.where(kept, problem.qp.softness, self._gentle.softness)
        )


def _gathers_way(goal: Goal, h: Array) -> NDArray[np.bool_]:
    """The limits whose signal moves on after a push. On the others, full power is harmless."""
    model = goal.design.model
    if np.isfinite(goal.max_step).any():
        return np.ones(len(h), bool)
    later = powers(model.A / max(spectral_radius(model.A), 1), goal.prediction.times)
    response = np.linalg.norm(h @ later @ (model.B + model.B_late), axis=2)
    return np.asarray(response.max(0) > 2 * response[0])


def _squared(vectors: Array) -> Array:
    return np.asarray((vectors**2).sum(-1))
