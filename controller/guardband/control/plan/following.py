"""Following a plan that stands still, rather than solving for it again at every tick.

The feedback on e acts at every tick all the same, and anything unusual brings a new plan at once.
"""

import numpy as np

from guardband.control.state import Plan, Solution, State
from guardband.design.offline import Design
from guardband.model import Array, Flags
from guardband.model.linear import times, variances


class Follower:
    """It decides from the state alone, so a run in a batch follows just when it would alone."""

    def __init__(self, design: Design) -> None:
        self._design, self._tuning = design, design.tuning
        self._soon = int(np.searchsorted(design.grid.times, design.tuning.replan_every)) + 1
        self._slight = design.tuning.most_straying * design.noise_cost
        self._own_gain = np.flatnonzero(design.owners)

    def stands_still(self, plan: Solution) -> Flags:
        """The plans that go nowhere, and are clear of the limits with a gain of their own."""
        moves, own = plan.path[:, 1 : self._soon] - plan.path[:, :1], self._own_gain
        still = (variances(moves, self._design.lqr.P) <= self._slight).all(1) & ~plan.infeasible
        room = self._tuning.noise_like_excursion * self._design.sigma[own]
        return np.asarray(still & (plan.psi[:, own] > room).all(1))

    def follow(self, state: State, margins: Array, low: Array, high: Array) -> Flags:
        """Move on the plans that may be followed. Gives the runs that need a new one."""
        design, tube, n = self._design, state.law.tube, self._design.model.n
        plan: Plan = state.law.plan
        if state.tick % self._tuning.replan_every == 0 or not plan.still.any():
            return np.ones(len(margins), bool)
        path = state.law.solution.path
        mean = np.concatenate([tube.ahead, state.sensing.inputs[:, -1]], axis=1) - tube.e[:, 0]
        strayed = mean - path[:, 0]
        u = path[:, 1, n:] + times(tube.gain, strayed + tube.e[:, 0])
        usual = variances(strayed, design.lqr.P) <= self._slight
        usual &= plan.still & ~plan.recovering & ~state.sensing.silent.any(1)
        usual &= ((low < u) & (u < high)).all(1)
        usual &= (margins >= -self._tuning.plainly_outside * design.sigma).all(1)
        state.law.solution.u = u
        return np.asarray(~usual)
