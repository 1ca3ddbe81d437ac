"""The default law: stochastic MPC round a learned model. docs/law.md has its equations."""

import numpy as np

from guardband.control.decision import Branch
from guardband.control.estimate.change_detector import ChangeDetector
from guardband.control.estimate.dead_time import ahead, regressors_in_transit
from guardband.control.estimate.estimator import Sensed
from guardband.control.law import Command, Now
from guardband.control.margins import tube as tubes
from guardband.control.margins.violation_rate import MarginFeedback
from guardband.control.plan.following import Follower
from guardband.control.plan.matrices import Matrices
from guardband.control.plan.planner import Start
from guardband.control.plan.schedule import Bounds, Schedule
from guardband.control.plan.tangents import with_tangents
from guardband.control.signals.outlook import Asked, Outlook
from guardband.control.signals.timeline import Timeline
from guardband.control.state import Memory, Plan, Runs, Solution, State, put, take
from guardband.design.aim import Aim
from guardband.design.offline import Design
from guardband.model import Array, Counts, Flags
from guardband.model.linear import extended, times


class DefaultLaw:
    """Splits the estimate into μ and e, works out the margins, and plans μ."""

    def __init__(self, design: Design, aim: Aim, timeline: Timeline) -> None:
        self._design, self._detector, self._timeline = design, ChangeDetector(design), timeline
        self._feedback, self._follower = MarginFeedback(design), Follower(design)
        self._outlook, self._matrices = Outlook(design, timeline), Matrices(design)
        self._shift = design.grid.interpolation(np.array(design.grid.times) + 1.0)
        self.aim_at(aim)
        self._matrices.at(np.zeros(0, np.int64)).built(self._schedule.at(0), aim.goal.setpoints)

    def aim_at(self, aim: Aim) -> None:
        self._aim, self._schedule = aim, Schedule(self._design, aim)
        self._varies = self._outlook.varies(aim.goal)

    def first(self, runs: int) -> Memory:
        design, points = self._design, len(self._shift)
        path = np.zeros((runs, points, design.model.n + design.model.m))
        per_limit, flags = (
            np.zeros((runs, 3 + points, len(design.owners))),
            np.zeros((5, runs), bool),
        )
        plan = Plan(np.zeros((runs, self._matrices.lattice.size), np.int64), flags[0], flags[1])
        u = np.zeros((runs, design.model.m))
        psi, causes, ahead = per_limit[:, 0], per_limit[:, 1:4], per_limit[:, 4:]
        solution = Solution(path, path[:, 0].copy(), u, psi, causes, ahead, *flags[2:])
        return Memory(self._feedback.first(runs), tubes.first(design, runs), plan, solution)

    def replan(self, state: State) -> None:
        state.law.plan.still[:] = False

    def follow(self, state: State, sensed: Sensed) -> None:
        design, memory, inputs = self._design, state.law, state.sensing.inputs
        x = state.estimate.x
        if design.model.delay:
            coming = self._timeline.values(state.future, np.arange(design.model.delay * 1.0))
            pushes = self._timeline.pushes(coming)
            x = ahead(design.parameters, state.learned.theta, x, inputs[:, 1:], pushes)
        memory.tube = tubes.advanced(design, memory.tube, x, sensed)
        memory.solution.path = self._shift @ memory.solution.path
        if sensed.anchor.any():
            self._start_afresh(state, sensed.anchor)
        if sensed.alarm:
            memory.plan.recovering |= sensed.alarm.jump | sensed.alarm.change
            if not design.parameters.curved:
                # The margins are first taken along the last plan, which is now of another place.
                held = np.hstack([x, inputs[:, -1]])
                memory.solution.path[sensed.alarm.jump] = held[sensed.alarm.jump, None]
        self._feedback.watch_for_quantiser(memory.adaptation, sensed)

    def _start_afresh(self, state: State, runs: Flags) -> None:
        memory = state.law
        memory.plan.still &= ~runs
        memory.solution.feed_forward[runs] = 0
        memory.tube = tubes.emptied(self._design, memory.tube, runs)
        memory.solution.path[runs] = np.hstack([memory.tube.ahead, state.sensing.inputs[:, -1]])[
            runs, None
        ]
        if self._design.parameters.curved:
            # The safe input, such as no thrust, may be one at which the plant cannot be steered.
            n = self._design.model.n
            memory.solution.path[runs, 1:, n:] = self._design.model.stated.operating_point[n:]

    def decide(self, state: State, now: Now) -> Command:
        memory, margins = state.law, now.margins
        bounds, outside = self._schedule.at(state.tick), np.zeros(len(margins), bool)
        noise = self._detector.noise(state.learned.noise_level)
        wanted = self._feedback.wanted(memory.adaptation, self._aim, bounds.now, noise)
        memory.plan.still &= bounds.constant and not self._varies
        due = self._follower.follow(state, margins, now.low, now.high) & ~state.sensing.blind
        if due.any():
            asked = self._outlook.asked(state, self._aim.goal, bounds, now.proposed)
            for group, along in self._groups(state, due, asked):
                widening = self._feedback.widening(memory.adaptation, wanted, group)
                scale = np.sqrt(noise[group].max(1))
                given = (bounds, asked.of(group), widening, scale, margins[group])
                outside[group] = self._plan(state, group, along, *given)

        found, u = memory.solution, memory.solution.u
        failed = ~(np.abs(found.path).max((1, 2)) < self._design.tuning.largest_number)
        unplanned = failed | state.sensing.blind
        if unplanned.any():
            u = np.where(unplanned[:, None], np.nan, u)
            for each in (found.u, found.psi, found.backoff, found.backoff_ahead):
                each[unplanned] = 0
            self._start_afresh(state, unplanned)
        excused = outside | found.gentle | unplanned
        self._feedback.count(
            memory.adaptation, self._aim, bounds.now, margins, found.backoff, excused
        )
        branch = np.where(found.infeasible | outside, Branch.INFEASIBLE, found.constrained)
        mean = memory.tube.ahead - memory.tube.e[:, 0, : self._design.model.n]
        return Command(u, mean, found.psi.copy(), found.backoff.copy(), branch, outside)

    def _z(self, held: Array, disturbances: Array) -> Array:
        """For a plant that stays at this held state."""
        return extended(np.concatenate([held, held[:, self._design.model.n :]], 1), disturbances)

    def _groups(self, state: State, due: Flags, asked: Asked) -> list[tuple[Runs, Array | None]]:
        """The runs that are due a plan, by the matrices that they share from now on.

        A cell is where the plan ends. A run far from it on the way gets its own transitions.
        """
        design, cells, theta = self._design, state.law.plan.cell, state.learned.theta
        found, path, most = design.parameters, state.law.solution.path, design.tuning.most_mismatch
        z = self._z(path[:, -1], asked.disturbances[:, -1])
        groups, moved, runs = _alike(cells, due), False, np.arange(len(due))
        for group in groups:
            mismatch = self._matrices.at(cells[group][0]).mismatch
            for run in runs[group][mismatch.of(found.transition(z[group], theta[group])) > most]:
                cells[run] = self._matrices.lattice.nearby(mismatch, cells[run], z[run], theta[run])
                moved = True
        groups = _alike(cells, due) if moved else groups
        if not (found.curved or self._aim.goal.limits.curved):
            return [(group, None) for group in groups]
        z = extended(design.grid.moves(path, design.model.n), asked.disturbances)
        z = (z[:, design.grid.knots[:-1]] + z[:, np.array(design.grid.knots[1:]) - 1]) / 2
        split: list[tuple[Runs, Array | None]] = []
        for group in groups:
            along = np.zeros((len(runs[group]), 1, 1, 1))
            far = np.zeros(len(along), bool)
            if found.curved:
                along = found.transition(z[group], theta[group, None])
                apart = self._matrices.at(cells[group][0]).mismatch.of(along).max(1)
                far = np.isfinite(apart) & (apart > most)
            alone = far | bool(self._aim.goal.limits.curved)
            split += [
                (runs[group][[i]], along[i] if far[i] else None) for i in np.flatnonzero(alone)
            ]
            split += [(runs[group][~alone], None)] * (not alone.all())
        return split

    def _plan(
        self,
        state: State,
        runs: Runs,
        along: Array | None,
        bounds: Bounds,
        asked: Asked,
        widening: Array,
        scale: Array,
        margins: Array,
    ) -> Flags:
        """For runs that share their matrices. Gives those that are plainly outside a limit."""
        memory, inputs, theta = state.law, state.sensing.inputs[runs], state.learned.theta[runs]
        cell, tube = self._matrices.at(memory.plan.cell[runs][0]), take(memory.tube, runs)
        goal, found, path = self._aim.goal, self._design.parameters, memory.solution.path[runs]
        held = np.concatenate([tube.ahead, inputs[:, -1]], axis=1)
        transition = found.transition(self._z(held, asked.disturbances[:, 0]), theta)
        tube.closed = tubes.closed_loops(
            cell.linearisation, transition, cell.mismatch.gain(transition)
        )
        if goal.limits.curved:
            bounds, asked = with_tangents(goal.limits, bounds, asked, path[0])
        planner, objective = cell.built(bounds, goal.setpoints, along)
        unknown = planner.margins.uncertainty(state, runs, tube, transition, asked, widening, scale)
        # What is no longer noise goes to μ, or the plan would push on, believing μ to be safe.
        wild, outside = planner.margins.surprises(tube, unknown, margins)
        kept = np.where(wild | outside, 0, planner.bands.share_of_e(unknown, bounds.z, asked.g))
        if kept.min() < 1:
            tube, unknown.from_e = tubes.shrunk(tube, kept), unknown.from_e * kept[:, None] ** 2
        memory.tube = put(memory.tube, runs, tube)

        path[:, 0], x = held - tube.e[:, 0], state.estimate.x[runs]
        start = Start(
            path,
            memory.solution.feed_forward[runs],
            theta,
            tube.e,
            times(tube.gain, tube.e[:, 0]),
            regressors_in_transit(
                found, theta, (x + tube.ahead) / 2, inputs[:, 1:], asked.in_transit
            ),
            memory.plan.recovering[runs] | wild | outside,
        )
        plan = planner.plan(start, unknown, bounds, asked, objective)
        memory.solution = put(memory.solution, runs, plan)
        memory.plan.recovering[runs] = plan.gentle
        if not self._varies:
            memory.plan.still[runs] = self._follower.stands_still(plan) & (kept == 1)
        return outside


def _alike(cells: Counts, due: Flags) -> list[Runs]:
    runs = np.flatnonzero(due)
    if (cells[runs] == cells[runs[0]]).all():
        return [slice(None) if len(runs) == len(due) else runs]
    index = np.unique(cells[runs], axis=0, return_inverse=True)[1].ravel()
    return [runs[index == each] for each in range(index.max() + 1)]
