"""The plan for runs that share one set of matrices.

What the matrices miss is a known push, and the margins depend on the plan. Both are taken along
the last plan, which keeps the problem a QP: the zero-order method of Zanelli, Frey, Messerer and
Diehl. Where the plan has moved far from the last, it is solved again.
"""

from dataclasses import dataclass

import numpy as np

from guardband.control.margins.backoff import Margins, Uncertainty
from guardband.control.margins.bands import Bands
from guardband.control.plan.lattice import Lattice
from guardband.control.plan.recovery import Posed, solve_or_give_way
from guardband.control.plan.reserve import Reserve
from guardband.control.plan.schedule import Bounds
from guardband.control.state import Solution, put, take
from guardband.design.linearisation import Linearisation
from guardband.design.offline import Design
from guardband.design.programme import Programme
from guardband.design.propagation import propagate
from guardband.design.steady import Target
from guardband.model import Array, Flags
from guardband.model.problem import SetPoints


@dataclass(slots=True)
class Start:
    """Where each run's plan begins."""

    path: Array  # the last plan, moved on by a tick, from the present μ
    theta: Array
    e: Array
    feedback: Array  # on e, at this step
    in_transit: Array  # the mean regressors over the dead time
    recovering: Flags


class Planner:
    """It keeps matrices, and nothing of any run."""

    def __init__(self, design: Design, linearisation: Linearisation, h: Array) -> None:
        self._design, self.linearisation = design, linearisation
        self._programme = Programme(design, linearisation, h)
        self._tables = propagate(design, linearisation, h)
        self._reserve = Reserve(design, self._tables.input_step)
        self.margins = Margins(design, self._tables, self._programme.unavoidable)
        self.bands = Bands(h[0])
        self.lattice = Lattice(design, linearisation)
        self._targets: dict[bytes, Target] = {}
        # Each interval's regressors are those of its middle step. The tail keeps the last ones, as
        # it has no hard limits and could otherwise flee from its own margins without end.
        grid, found, size = design.grid, design.parameters, design.model.n + design.model.m
        times = np.array(grid.times[: grid.knots[-1] + 1])
        middle = (times[:-1] + times[1:] - 1) / 2
        self._middle, self._after = grid.interpolation(middle), grid.interpolation(middle + 1)
        self._on_z = found.regressors[:, :-1].T.copy()
        self._reach = np.abs(found.regressors[:, :size]) * design.effect_in_noise[:, None]
        self._reach[:, design.model.n :] += np.abs(self._on_z[size:] * design.effect_in_noise).T

    def plan(
        self, start: Start, unknown: Uncertainty, bounds: Bounds, setpoints: SetPoints
    ) -> Solution:
        tuning, runs = self._design.tuning, np.arange(len(start.path))
        regressors = mean = self._regressors(start.path)
        solution = part = self._solve(start, unknown, regressors, mean, bounds, setpoints)
        for count in range(2, tuning.most_passes + 1):
            again = np.flatnonzero(self._unsettled(start, unknown, part.path))
            if not len(again):
                break
            start.path = part.path
            start, unknown, runs = take(start, again), take(unknown, again), runs[again]
            regressors = self._regressors(start.path)
            # A bold plan has wide margins, which make the next one timid. Averaging ends the swing.
            mean = mean[again] + (regressors - mean[again]) / count
            part = self._solve(start, unknown, regressors, mean, bounds, setpoints)
            solution = put(solution, runs, part)
        return solution

    def _regressors(self, path: Array) -> Array:
        """[run, interval, parameter]."""
        newer = self._after @ path[:, :, self._design.model.n :]
        z = np.concatenate([self._middle @ path, newer], axis=2)
        flat = z.reshape(-1, z.shape[2]) @ self._on_z + self._design.parameters.regressors[:, -1]
        return np.asarray(flat.reshape(*z.shape[:2], len(self._reach)))

    def _unsettled(self, start: Start, unknown: Uncertainty, path: Array) -> Flags:
        """The runs whose new plan has other pushes or margins than the last, by more than noise."""
        doubt = np.sqrt(np.abs(unknown.covariance.diagonal(0, 1, 2)))
        weights = (doubt + np.abs(start.theta - self.linearisation.theta)) @ self._reach
        body = slice(self._design.grid.knots[-1] + 1)
        moved = (np.abs(path[:, body] - start.path[:, body]) @ weights[:, :, None]).max((1, 2))
        if moved.max() <= 1:
            return np.asarray(moved > 1)
        extent = (np.abs(path[:, body] - path[:, body][:, -1:]) @ weights[:, :, None]).max((1, 2))
        return np.asarray(moved > np.maximum(self._design.tuning.settled_share * extent, 1))

    def _free_path(self, start: Start, regressors: Array, setpoints: SetPoints) -> Array:
        """The best path if there were no limits."""
        model, task, key = self.linearisation.model, self._design.task, setpoints.rows.tobytes()
        if key not in self._targets:
            self._targets = {key: Target(model, task.cost, task.inputs, setpoints.rows)}
        missed = (
            self._design.parameters.directions * (start.theta - self.linearisation.theta)[:, None]
        )
        push = regressors @ missed.mT
        rest = self._targets[key].at(setpoints.values, push[:, -1] + model.offset)
        passing = (push - push[:, -1:]).reshape(len(push), -1)
        known = np.concatenate([start.path[:, 0] - rest, passing], axis=1)
        return np.asarray(rest[:, None] + (known @ self._programme.free).reshape(start.path.shape))

    def _solve(
        self,
        start: Start,
        unknown: Uncertainty,
        regressors: Array,
        for_margins: Array,
        bounds: Bounds,
        setpoints: SetPoints,
    ) -> Solution:
        """The limits bind μ. The input's limits bind the real input, with the feedback on e."""
        design, programme, tables = self._design, self._programme, self._tables
        n, runs, at_rest = design.model.n, len(start.path), start.path[:, -1]
        free = self._free_path(start, regressors, setpoints)
        if design.model.delay:
            for_margins = np.concatenate([start.in_transit[:, None], for_margins], axis=1)
        backoff = self.margins.along(unknown, for_margins, bounds)
        certain = backoff.noise + backoff.adaptive
        total = self.bands.uncrossed(certain + backoff.parameters, bounds)
        bound = bounds.g + total
        if design.approached:
            bound -= (start.e.reshape(runs, -1) @ tables.own_copy).reshape(bound.shape)
        room = programme.limited(free) - bound

        clearance = at_rest[:, :n] @ bounds.h[-1].T - bound[:, -1]
        spare = self._reserve.limits(room, clearance, backoff.sigma)
        feedback = (start.e[:, 0] @ tables.inputs_from_e).reshape(runs, -1, design.model.m)
        feedback[:, 1] = start.feedback
        u = free[:, :, n:] + feedback
        low, high = self._reserve.input_range(backoff.input_sigma, at_rest[:, n:], u[:, 0])
        posed = Posed(
            free,
            programme.slack(room - spare, u, low, high, self._reserve.travel),
            room,
            design.tuning.tolerated_shortfall * backoff.sigma + bounds.excess + spare,
            np.maximum(total - certain - backoff.firm, 0),
        )
        found = solve_or_give_way(design, programme, posed, start.recovering)
        causes = (backoff.noise, backoff.parameters, backoff.adaptive)
        return Solution(
            found.path,
            found.path[:, 1, n:] + start.feedback,
            found.path[:, 1, :n] @ bounds.h[0].T - bound[:, 0],
            np.concatenate([each[:, :1] for each in causes], axis=1),
            found.constrained,
            found.infeasible,
            found.gentle,
        )
