"""The default law: stochastic MPC round a learned model. docs/law.md has its equations."""

from functools import lru_cache

import numpy as np

from guardband.control.decision import Branch
from guardband.control.estimate.change_detector import ChangeDetector
from guardband.control.estimate.dead_time import ahead, regressors_in_transit
from guardband.control.estimate.estimator import Sensed
from guardband.control.law import Command
from guardband.control.margins import tube as tubes
from guardband.control.margins.violation_rate import MarginFeedback
from guardband.control.plan.following import Follower
from guardband.control.plan.lattice import theta_at
from guardband.control.plan.planner import Planner, Start
from guardband.control.plan.schedule import Schedule
from guardband.control.state import Memory, Plan, Runs, Solution, State, put, take
from guardband.design.aim import Aim
from guardband.design.linearisation import linearise
from guardband.design.offline import Design
from guardband.model import Array, Counts, Flags
from guardband.model.linear import times

# The memory that the matrices of other linearisations may take, in numbers.
_KEPT_NUMBERS = 20_000_000


class DefaultLaw:
    """Splits the estimate into μ and e, works out the margins, and plans μ."""

    def __init__(self, design: Design, aim: Aim) -> None:
        self._design, self._detector = design, ChangeDetector(design)
        self._feedback, self._follower = MarginFeedback(design), Follower(design)
        self._shift = design.grid.interpolation(np.array(design.grid.times) + 1.0)
        size = len(self._shift) * (design.model.n + design.model.m + len(design.owners))
        self._planners = lru_cache(max(2, _KEPT_NUMBERS // (4 * size**2)))(self._build_planner)
        self.aim_at(aim)
        self._bounds = self._schedule.at(0)
        self._planner(np.zeros(design.parameters.terms, np.int64))

    def aim_at(self, aim: Aim) -> None:
        self._aim, self._schedule = aim, Schedule(self._design, aim)

    def first(self, runs: int) -> Memory:
        design = self._design
        path = np.zeros((runs, len(self._shift), design.model.n + design.model.m))
        per_limit, flags = np.zeros((runs, 4, len(design.owners))), np.zeros((5, runs), bool)
        plan = Plan(np.zeros((runs, design.parameters.terms), np.int64), flags[0], flags[1])
        u = np.zeros((runs, design.model.m))
        solution = Solution(path, u, per_limit[:, 0], per_limit[:, 1:], *flags[2:])
        return Memory(self._feedback.first(runs), tubes.first(design, runs), plan, solution)

    def replan(self, state: State) -> None:
        state.law.plan.still[:] = False

    def follow(self, state: State, sensed: Sensed) -> None:
        design, memory, inputs = self._design, state.law, state.sensing.inputs
        transition = design.parameters.transition(design.model, state.learned.theta)
        x = ahead(transition, state.estimate.x, inputs[:, 1:])
        memory.tube = tubes.advanced(design, memory.tube, transition, x, sensed)
        memory.solution.path = self._shift @ memory.solution.path
        if sensed.anchor.any():
            memory.plan.still &= ~sensed.anchor
            memory.tube = tubes.shrunk(memory.tube, np.where(sensed.anchor, 0, 1))
            memory.solution.path[sensed.anchor] = np.hstack([x, inputs[:, -1]])[sensed.anchor, None]
        if sensed.alarm:
            memory.plan.recovering |= sensed.alarm.jump | sensed.alarm.change
        self._feedback.watch_for_quantiser(memory.adaptation, sensed)

    def decide(self, state: State, margins: Array, low: Array, high: Array) -> Command:
        memory, outside = state.law, np.zeros(len(margins), bool)
        self._bounds = bounds = self._schedule.at(state.tick)
        noise = self._detector.noise(state.learned.noise_level)
        wanted = self._feedback.wanted(memory.adaptation, self._aim, bounds.now, noise)
        memory.plan.still &= bounds.constant
        for group in self._groups(state, self._follower.follow(state, margins, low, high)):
            widening = self._feedback.widening(memory.adaptation, wanted, group)
            scale = np.sqrt(noise[group].max(1))
            outside[group] = self._plan(state, group, widening, scale, margins[group])

        found, tube = memory.solution, memory.tube
        excused = outside | found.gentle | state.sensing.blind
        self._feedback.count(
            memory.adaptation, self._aim, bounds.now, margins, found.backoff, excused
        )
        branch = np.where(found.infeasible | outside, Branch.INFEASIBLE, found.constrained)
        mean = tube.ahead - tube.e[:, 0, : self._design.model.n]
        return Command(found.u, mean, found.psi.copy(), found.backoff.copy(), branch, outside)

    def _groups(self, state: State, due: Flags) -> list[Runs]:
        """The runs that are due a plan, by the matrices that they share from now on."""
        cells, theta = state.law.plan.cell, state.learned.theta
        groups, any_moved = _alike(cells, due), False
        for group in groups:
            lattice = self._planner(cells[group][0]).lattice
            if (moved := lattice.moved(cells[group], theta[group])) is not None:
                cells[group], any_moved = moved, True
        return _alike(cells, due) if any_moved else groups

    def _plan(
        self, state: State, runs: Runs, widening: Array, scale: Array, margins: Array
    ) -> Flags:
        """For runs that share their matrices. Gives those that are plainly outside a limit."""
        memory, inputs, theta = state.law, state.sensing.inputs[runs], state.learned.theta[runs]
        planner, tube = self._planner(memory.plan.cell[runs][0]), take(memory.tube, runs)
        tube.gains = planner.lattice.gains(theta)
        unknown = planner.margins.uncertainty(
            tube, state.estimate, state.learned, runs, widening, scale
        )
        # What is no longer noise goes to μ, or the plan would push on, believing μ to be safe.
        wild, outside = planner.margins.surprises(tube, unknown, margins)
        kept = np.where(wild | outside, 0, planner.bands.share_of_e(unknown, self._bounds))
        if kept.min() < 1:
            tube, unknown.from_e = tubes.shrunk(tube, kept), unknown.from_e * kept[:, None] ** 2
        memory.tube = put(memory.tube, runs, tube)

        path = memory.solution.path[runs]
        path[:, 0] = np.concatenate([tube.ahead, inputs[:, -1]], axis=1) - tube.e[:, 0]
        start = Start(
            path,
            theta,
            tube.e,
            times(tube.gains[:, 0], tube.e[:, 0]),
            regressors_in_transit(
                self._design.parameters, state.estimate.x[runs], tube.ahead, inputs[:, 1:]
            ),
            memory.plan.recovering[runs] | wild | outside,
        )
        found = planner.plan(start, unknown, self._bounds, self._aim.goal.setpoints)
        memory.solution = put(memory.solution, runs, found)
        memory.plan.recovering[runs] = found.gentle
        memory.plan.still[runs] = self._follower.stands_still(found) & (kept == 1)
        return outside

    def _planner(self, cell: Counts) -> Planner:
        return self._planners(cell.tobytes(), self._bounds.shape)

    def _build_planner(self, cell: bytes, shape: bytes) -> Planner:
        """`shape` stands for the h of the bounds now in force."""
        theta = theta_at(self._design, np.frombuffer(cell, np.int64))
        return Planner(self._design, linearise(self._design, theta), self._bounds.h)


def _alike(cells: Counts, due: Flags) -> list[Runs]:
    runs = np.flatnonzero(due)
    if not len(runs):
        return []
    if (cells[runs] == cells[runs[0]]).all():
        return [slice(None) if len(runs) == len(due) else runs]
    index = np.unique(cells[runs], axis=0, return_inverse=True)[1].ravel()
    return [runs[index == each] for each in range(index.max() + 1)]
