"""The plan for runs that share one set of matrices.

What the matrices miss is a known push, and the margins depend on the plan. Both are taken along
the last plan, which keeps the problem a QP: the zero-order method of Zanelli, Frey, Messerer and
Diehl. Where the plan has moved far from the last, it is solved again.
"""

from dataclasses import dataclass

import numpy as np

from guardband.control.margins.backoff import Margins, Uncertainty
from guardband.control.margins.bands import Bands
from guardband.control.plan.objective import Objective
from guardband.control.plan.recovery import Posed, solve_or_give_way
from guardband.control.plan.reserve import Reserve
from guardband.control.plan.schedule import Bounds
from guardband.control.signals.outlook import Asked
from guardband.control.state import Solution, put, take
from guardband.design.linearisation import Linearisation
from guardband.design.offline import Design
from guardband.design.programme import Programme
from guardband.design.propagation import Propagation, propagate
from guardband.model import Array, Flags
from guardband.model.linear import extended, times


@dataclass(slots=True)
class Start:
    """Where each run's plan begins."""

    path: Array  # the last plan, moved on by a tick, from the present μ
    feed_forward: Array
    theta: Array
    e: Array
    feedback: Array  # on e, at this step
    in_transit: Array  # the mean regressors over the dead time
    recovering: Flags


@dataclass(slots=True)
class Along:
    """What the model gives in each interval of a path."""

    push: Array
    last: Array  # the last push, for the matrices of the tail
    regressors: Array


class Planner:
    """It keeps matrices, and nothing of any run."""

    def __init__(
        self, design: Design, linearisation: Linearisation, h: Array, like: "Planner | None" = None
    ) -> None:
        """With `like`, the margins are that planner's."""
        self._design, self._linearisation = design, linearisation
        self._programme = Programme(design, linearisation, h)
        self._tables: Propagation = like._tables if like else propagate(design, linearisation, h)
        self._reserve: Reserve = like._reserve if like else Reserve(design, self._tables.input_step)
        self.margins: Margins = (
            like.margins
            if like
            else Margins(design, linearisation, self._tables, self._programme.unavoidable)
        )
        self.bands: Bands = like.bands if like else Bands(h[0])
        self._in_noise = np.diag(design.filter.W) ** -0.5

    def plan(
        self, start: Start, unknown: Uncertainty, bounds: Bounds, asked: Asked, objective: Objective
    ) -> Solution:
        tuning, runs = self._design.tuning, np.arange(len(start.path))
        along = self._along(start.path, start, asked)
        mean = along.regressors
        solution = part = self._solve(start, unknown, along, mean, bounds, asked, objective)
        for count in range(2, tuning.most_passes + 1):
            last, along = along, self._along(part.path, start, asked)
            again = np.flatnonzero(self._unsettled(unknown, last, along))
            if not len(again):
                break
            start.path = part.path
            start, unknown, along = take(start, again), take(unknown, again), take(along, again)
            runs, asked = runs[again], asked.of(again)
            # A bold plan has wide margins, which make the next one timid. Averaging ends the swing.
            mean = mean[again] + (along.regressors - mean[again]) / count
            part = self._solve(start, unknown, along, mean, bounds, asked, objective)
            solution = put(solution, runs, part)
        return solution

    def _along(self, path: Array, start: Start, asked: Asked) -> Along:
        moves = self._design.grid.moves(path, self._design.model.n)
        z = extended(moves, asked.disturbances)
        after, regressors = self._design.parameters.expand(z, start.theta[:, None])
        last = (
            after[:, -1]
            - moves[:, -1] @ self._linearisation.model.transition[:, : moves.shape[2]].T
        )
        return Along(after - times(self._linearisation.driven, moves), last, regressors)

    def _unsettled(self, unknown: Uncertainty, last: Along, new: Along) -> Flags:
        """The runs whose new plan has other pushes or margins than the last, by more than noise."""
        design = self._design
        doubt = np.sqrt(np.abs(unknown.covariance.diagonal(0, 1, 2))) @ design.parameters.owners.T
        weights = (doubt * design.effect_in_noise)[:, :, None]

        def distance(push: Array, regressors: Array) -> Array:
            of_margins = (np.abs(new.regressors - regressors) @ weights)[:, :, 0]
            return np.asarray((np.abs(new.push - push) @ self._in_noise + of_margins).max(1))

        moved = distance(last.push, last.regressors)
        if moved.max() <= 1:
            return np.asarray(moved > 1)
        extent = distance(new.push[:, -1:], new.regressors[:, -1:])
        return np.asarray(moved > np.maximum(design.tuning.settled_share * extent, 1))

    def _solve(
        self,
        start: Start,
        unknown: Uncertainty,
        along: Along,
        regressors: Array,
        bounds: Bounds,
        asked: Asked,
        objective: Objective,
    ) -> Solution:
        """The limits bind μ. The input's limits bind the real input, with the feedback on e."""
        design, programme, tables = self._design, self._programme, self._tables
        n, runs, at_rest = design.model.n, len(start.path), start.path[:, -1]
        free, feed_forward = objective.free_path(
            start.path[:, 0], start.feed_forward, start.theta, along.push, along.last, asked
        )
        if design.model.delay:
            regressors = np.concatenate([start.in_transit[:, None], regressors], axis=1)
        backoff = self.margins.along(unknown, regressors, bounds.z)
        certain = backoff.noise + backoff.adaptive
        total = self.bands.uncrossed(certain + backoff.parameters, asked.g)
        bound = asked.g + total
        if design.approached:
            bound -= (start.e.reshape(runs, -1) @ tables.own_copy).reshape(bound.shape)
        room = programme.limited(free) - bound

        clearance = at_rest @ programme.h[-1].T - bound[:, -1]
        spare = self._reserve.limits(room, clearance, backoff.sigma)
        feedback = (start.e[:, 0] @ tables.inputs_from_e).reshape(runs, -1, design.model.m)
        feedback[:, 1] = start.feedback
        u = free[:, :, n:] + feedback
        low, high = self._reserve.input_range(backoff.input_sigma, at_rest[:, n:], u[:, 0])
        posed = Posed(
            free,
            programme.slack(room - spare, u, low, high, asked.caps, self._reserve.travel),
            room,
            design.tuning.tolerated_shortfall * backoff.sigma + asked.excess + spare,
            np.maximum(total - certain - backoff.firm, 0),
        )
        pull = objective.pull(u[:, 1], asked)
        found = solve_or_give_way(design, programme, posed, pull, bounds.ranks, start.recovering)
        command = found.path[:, 1, n:] + start.feedback
        if design.task.law == "filter":
            command = np.where(found.constrained[:, None], command, asked.proposed)
        causes = (backoff.noise, backoff.parameters, backoff.adaptive)
        return Solution(
            found.path,
            feed_forward,
            command,
            found.path[:, 1] @ programme.h[0].T - bound[:, 0],
            np.concatenate([each[:, :1] for each in causes], axis=1),
            total,
            found.constrained,
            found.infeasible,
            found.gentle,
        )
