"""What the limits cost on the way from the scenario's start to its rest."""

from dataclasses import replace

import numpy as np

from guardband.control.goal import Goal
from guardband.control.problem import Problem
from guardband.design.feedback import best_feedback
from guardband.design.offline import Design
from guardband.design.shares import share_risk
from guardband.model import Array
from guardband.scenario import Scenario

# When rest is weighed against the way there, a run is taken to last this many horizons.
_RUN_LENGTH = 10
# A limit this many standard deviations clear of the rest's back-off matters only on the way.
_CLEAR = 2.0


class _Approach:
    def __init__(self, goal: Goal) -> None:
        self._goal, layout = goal, goal.layout
        self.spans = np.gradient(goal.prediction.times)[1:]
        self._problem = Problem(goal, np.repeat(goal.limits.h[-1:], len(self.spans), 0))
        self._problem.set_limits(goal.limits.g[-1])
        state = np.zeros(layout.size)
        state[layout.one] = 1
        state[layout.mean], state[layout.last_input] = np.split(goal.start, [goal.design.model.n])
        self._start = state[layout.planned]

    def prices(self, backoff: Array) -> Array:
        """[checkpoint, limit]. Zero if the limits cannot be met, as prices then mean nothing."""
        goal, problem = self._goal, self._problem
        # The spread is still growing at first; leaving it out keeps the first steps feasible.
        grown = np.minimum(np.array(goal.prediction.times[1:]) / goal.design.horizon * 20, 1)
        problem.set_backoffs(np.outer(grown, backoff))
        found = problem.qp.solve(problem.slack[: problem.rows] @ self._start)
        if found is None or (problem.qp.softness * found > problem.tolerated[: problem.rows]).any():
            found = np.zeros(problem.rows)
        return problem.prices(found)


def share_along_the_way(goal: Goal) -> None:
    """Share joint risks again, counting the limits that bind before the plant is at rest."""
    approach, steps = _Approach(goal), _RUN_LENGTH * goal.design.horizon

    def prices(backoff: Array) -> Array:
        return np.asarray(
            approach.prices(backoff).sum(0) + steps * goal.resting.solve(backoff).prices
        )

    goal.share(share_risk(goal.limits, goal.sigma, prices))


def with_approach_gain(scenario: Scenario, design: Design) -> Design:
    """Add a stiffer gain for the limits that are ridden on the way, such as a speed limit.

    It acts only while such a limit is active, and lets the plant ride closer to it.
    """
    goal = Goal(scenario, design)
    clear = goal.limits.h[-1] @ goal.rest.point[: design.model.n] - goal.limits.g[-1] - goal.backoff
    passing = clear > _CLEAR * goal.sigma
    if not passing.any():
        return design
    approach = _Approach(goal)
    prices = approach.prices(goal.backoff)
    others = prices.sum(0)[~passing]
    for row in np.flatnonzero(passing & prices.any(0)):
        # A limit that holds back the braking for another must share that one's gain, or the two
        # would ask for different feedback at once.
        tighter = approach.prices(goal.backoff + goal.sigma * (np.arange(len(clear)) == row))
        if not tighter.any() or (tighter.sum(0)[~passing] > 1.001 * others).any():
            prices[:, row] = 0
    prices[:, ~passing] = 0
    if not prices.any():
        return design
    a_step = prices.sum(0) / np.maximum(approach.spans @ (prices > 0), 1)
    gain = best_feedback(scenario, design.model, design.noise, design.lqr, a_step)
    return replace(design, approach_gain=gain, approached=tuple(np.flatnonzero(a_step).tolist()))
