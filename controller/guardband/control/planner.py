"""Solving the plan: by the solver, or by the affine law of an active set that is already known."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from guardband.control.problem import Problem
from guardband.design.qp import TOLERANCE
from guardband.model import Array

_KEPT_LAWS = 50
_BOX_ALONE = 20
# Rough costs in solver calls, which decide only how an answer is reached.
_TRIAL_COST, _TRIAL_COST_A_RUN, _BUILD_COST, _CREDIT = 5.0, 0.01, 15.0, 80.0


class AffineLaw:
    """K_c x + u_c for one active set. It is the optimum wherever its checks are all at least 0."""

    def __init__(self, problem: Problem, active: NDArray[np.intp]) -> None:
        self._problem, self.active = problem, active
        self._to_multipliers, self._to_corrections = problem.qp.explicit(active)
        self._version = problem.version
        self._matrix = self._rows(slice(None))

    def _rows(self, columns: slice) -> Array:
        problem, active = self._problem, self.active
        slack = problem.slack[:, columns]
        multipliers = self._to_multipliers @ slack[active]
        corrections = self._to_corrections @ slack[active]
        command = problem.free_command[:, columns] + problem.command @ corrections
        checks = slack[: problem.rows] + problem.qp.G @ corrections
        # Each multiplier as the length by which letting go of its row would move the plan.
        checks[active] = multipliers / np.sqrt(-np.diag(self._to_multipliers))[:, None]
        checks[:, -1] += TOLERANCE
        for row, (index, on_limit) in enumerate(problem.first_rows, problem.soft):
            # Rounding must never put a command past its limit.
            if row in active:
                command[index] = on_limit[columns]
            else:
                checks[row, -1] -= 2 * TOLERANCE
        soft = active < problem.soft
        shortfall = problem.qp.softness[active[soft], None] * multipliers[soft]
        spare = np.concatenate([-shortfall, slack[problem.rows :]])
        tolerated = problem.tolerated
        spare[:, -1] += np.concatenate([tolerated[active[soft]], tolerated[problem.rows :]])
        return np.concatenate([command, checks, spare])

    def matrix(self) -> Array:
        """From the planned state to: the command, the checks, then the limits' spare tolerance."""
        if self._version != self._problem.version:
            # New bounds change only the constant column.
            self._matrix[:, -1:], self._version = self._rows(slice(-1, None)), self._problem.version
        return self._matrix

    def apply(
        self, cloud: "_Cloud", offsets: Array
    ) -> tuple[Array, NDArray[np.bool_], NDArray[np.intp]]:
        """For these runs of the cloud: the commands, which give way, and which it does not suit."""
        matrix, m = self.matrix(), len(self._problem.command)
        checks = slice(m, m + self._problem.rows)
        at_centre, slopes = matrix @ cloud.centre, matrix[:, cloud.varying]
        at_centre[checks] += self._problem.leeway
        needed = ~(at_centre >= cloud.reach(slopes))
        needed[:m] = True
        spare = np.count_nonzero(needed[: checks.stop])
        out = np.column_stack([slopes[needed], at_centre[needed]]) @ offsets
        unsuited = ~(out[m:spare].min(0, initial=0) >= 0)
        return out[:m], out[spare:].min(0, initial=0) < 0, unsuited.nonzero()[0]


class _Cloud:
    """The runs' planned states, as offsets from a centre in the rows where they differ."""

    def __init__(self, planned: Array) -> None:
        low, high = planned.min(1), planned.max(1)
        self.centre, self.varying = (low + high) / 2, (low != high).nonzero()[0]
        self._half = (high - low)[self.varying] / 2
        self.offsets = planned[np.append(self.varying, -1)]
        self.offsets[:-1] -= self.centre[self.varying, None]
        self._radius = np.inf
        if len(self.varying) > _BOX_ALONE:
            self._radius = np.sqrt((self._half**-2 @ self.offsets[:-1] ** 2).max())

    def reach(self, slopes: Array) -> Array:
        """How far each row can fall from the centre, as the runs lie in a box and in a ball."""
        scaled = slopes * self._half
        box = np.abs(scaled).sum(1)
        if self._radius == np.inf:
            return np.asarray(box)
        return np.asarray(
            np.minimum(box, self._radius * np.sqrt(np.einsum("ij,ij->i", scaled, scaled)))
        )


@dataclass(slots=True)
class Solution:
    u: Array  # [input, run]
    infeasible: NDArray[np.bool_]
    failed: NDArray[np.bool_]
    active: NDArray[np.intp] | None  # of the last run solved; None if the solver failed on it


class Planner:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._laws: dict[bytes, AffineLaw] = {}
        self._likely: list[AffineLaw] = []

    def law(self, active: NDArray[np.intp]) -> AffineLaw:
        key = active.tobytes()
        if key not in self._laws:
            if len(self._laws) >= _KEPT_LAWS:
                del self._laws[next(iter(self._laws))]
            self._laws[key] = AffineLaw(self.problem, active)
        return self._laws[key]

    def solve(self, planned: Array) -> Solution:
        return self._solve_each(planned) if planned.shape[1] == 1 else self._solve_many(planned)

    def _solve_each(self, planned: Array) -> Solution:
        """If the solver fails, the command is the free one, for the caller to clip."""
        problem = self.problem
        slack = planned.T @ problem.slack.T
        multipliers, failed = problem.qp.solve_each(slack[:, : problem.rows])
        u = problem.commands(planned, multipliers @ problem.qp.G, multipliers)
        slack[:, : problem.rows] = -problem.qp.softness * multipliers
        infeasible = failed | (slack + problem.tolerated < 0).any(1)
        return Solution(u, infeasible, failed, None if failed[-1] else multipliers[-1].nonzero()[0])

    def _solve_many(self, planned: Array) -> Solution:
        """Most runs share a few active sets: try last step's, then those of the runs left over."""
        runs, m = planned.shape[1], len(self.problem.command)
        result = Solution(np.empty((m, runs)), np.empty(runs, bool), np.zeros(runs, bool), None)
        left, known = np.arange(runs), self._likely[::-1]
        cloud = _Cloud(planned)
        offsets = cloud.offsets
        served: list[tuple[int, AffineLaw]] = []
        credit = _CREDIT
        while len(left) > _TRIAL_COST and (credit > 0 or known):
            if known:
                law = known.pop()
            else:
                credit -= _BUILD_COST
                # Golden-ratio steps spread the picks over the runs without a random generator.
                pick = int(len(left) * (len(served) * 0.618 % 1))
                active = self._solve_each(planned[:, [left[pick]]]).active
                if active is None:
                    break
                law = self.law(active)
            where = slice(None) if len(left) == runs else left
            result.u[:, where], result.infeasible[where], wrong = law.apply(cloud, offsets)
            served.append((len(left) - len(wrong), law))
            credit += served[-1][0] - _TRIAL_COST - _TRIAL_COST_A_RUN * len(left)
            credit = min(credit, _CREDIT + 0.3 * len(wrong))
            if len(wrong) < len(left):
                left, offsets = left[wrong], offsets.take(wrong, axis=1)
        served.sort(key=lambda each: -each[0])
        self._likely = [law for count, law in served if count > _TRIAL_COST]
        if len(left):
            rest = self._solve_each(planned[:, left])
            result.u[:, left], result.infeasible[left] = rest.u, rest.infeasible
            result.failed[left] = rest.failed
        return result
