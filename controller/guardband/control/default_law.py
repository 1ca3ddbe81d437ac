"""The default law: plan the mean so that ψ ≥ 0 over the horizon, and feed back on the noise.

The estimate is split as μ + e. e follows the feedback gain whatever the command, so its spread is
known exactly; all else, saturation and gusts included, lands in μ, which the plan steers.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from guardband.control.approach import share_along_the_way
from guardband.control.decision import Branch
from guardband.control.estimator import Estimator, Update
from guardband.control.forecast import Schedule, Uncertainty
from guardband.control.goal import Goal
from guardband.control.law import Law
from guardband.control.monitor import Monitor
from guardband.control.planner import Planner
from guardband.control.problem import Problem
from guardband.control.recovery import Recovery
from guardband.control.suspicion import GATE
from guardband.control.tracker import BLOCK
from guardband.model import Array


class DefaultLaw(Law):
    def __init__(self, goal: Goal, estimator: Estimator) -> None:
        super().__init__(goal, estimator)
        if goal.limits.groups:
            share_along_the_way(goal)
        self.schedule, self.uncertainty = Schedule(goal), Uncertainty(goal)
        self.monitor = Monitor(goal, estimator)
        self._aim(None)

    def _aim(self, planner: Planner | None, tick: int = 0) -> None:
        schedule, spread = self.schedule, self.goal.spread
        if not schedule.move_to(tick):
            return
        h = schedule.h
        if planner is None or not np.array_equal(h, self._h):
            self._h: Array = h
            self.planner = Planner(Problem(self.goal, h[1:]))
            self._recovery = Recovery(self.goal, self.planner.problem)
            self.uncertainty.watch(h)
            # The next step's h μ is h times the expected estimate, less the limit's own copy of e.
            self._next_noise = spread.lift(h[1]) @ spread.closed
        self.planner.problem.set_limits(schedule.g[1:], schedule.excess[1:])
        self.monitor.watch(schedule.now)
        self.bounds_stale = True

    def reset(self, state: Array) -> None:
        self.monitor.reset(state)
        self.uncertainty.reset()
        self.infeasible = np.zeros(state.shape[1], bool)
        self.active: NDArray[np.intp] | None = None
        self.gusty = False
        self._extra: Array | None = None  # the last step's feedback beyond the usual gain
        # The runs in which μ has been knocked off its plan, and is not yet back on a sane one.
        self._shaken = self.infeasible.copy()

    def prepare(self, state: Array, tick: int) -> None:
        if self.monitor.filled == BLOCK:
            self.events += self.monitor.review(state, self.estimator.suspicion.jumped_lately(tick))
        self._aim(self.planner, tick)

    def follow(self, state: Array, correction: Array, runs: Any = slice(None)) -> None:
        """Move e on under the feedback and add the filter's correction; μ is what remains."""
        layout, spread, model = self.layout, self.goal.spread, self.goal.design.model
        error = spread.closed @ state[layout.error] + spread.carry @ correction
        if self._extra is not None:
            error[: model.n + model.m] += model.B_held @ self._extra[:, runs]
        state[layout.error] = error
        ahead = self.estimator.ahead @ state if model.delay else state[layout.estimate]
        state[layout.mean] = ahead - error[: model.n]

    def absorb(self, state: Array, update: Update, anchor: bool) -> None:
        self._shaken |= self.estimator.suspicion.groping
        if self.estimator.suspicion.jumped:
            self.monitor.disregard_block()
            self.events.append("the readings jumped: finding the state afresh")
        if anchor or self.estimator.suspicion.groping:
            state[self.layout.error] = update.correction[:] = update.innovation[:] = 0
            self._extra = None
            self.uncertainty.reset()
        else:
            self.uncertainty.advance(update, self.estimator)
        wild = np.abs(update.innovation) > GATE * state[self.layout.noise_scale]
        noise = self._without_gusts(state, update, wild) if wild.any() else update.correction
        self.gusty, was_gusty = noise is not update.correction, self.gusty
        if self.gusty and not was_gusty:
            name = self.goal.scenario.outputs[int(wild.any(1).argmax())]
            self.events.append(f"{name} moved far more than noise explains: planning from there")
        self.follow(state, noise)
        if self.bounds_stale or not self.uncertainty.steady:
            self._set_bounds(self.uncertainty.sigma(self.estimator))

    def _without_gusts(self, state: Array, update: Update, wild: NDArray[np.bool_]) -> Array:
        """The correction less its improbable parts, where those are large enough to matter."""
        runs = np.flatnonzero(wild.any(0))
        trial = state[:, runs]
        self.follow(trial, update.correction[:, runs], runs)
        runs = runs[self.monitor.easing.too_large(trial)]
        if not len(runs):
            return update.correction
        noise = update.correction.copy()
        noise[:, runs] = self.goal.design.filter.kick @ (update.innovation * ~wild)[:, runs]
        self._shaken[runs] = True
        return noise

    def _set_bounds(self, sigma: Array) -> None:
        problem, schedule = self.planner.problem, self.schedule
        backoff = (schedule.z * sigma)[1:]
        problem.set_backoffs(backoff)
        self._backoff, self.bounds_stale = (backoff[0] + problem.floor[0])[:, None], False

    def _settle_if_clear(self, planned: Array) -> None:
        """Following Σ as it grows is slow work, and buys nothing once no limit is in the way."""
        self._set_bounds(self.uncertainty.steady_sigma)
        if (self.planner.problem.slack @ planned).min(initial=0) >= 0:
            self.uncertainty.settle()
        else:
            self._set_bounds(self.uncertainty.sigma(self.estimator))

    def decide(self, state: Array, update: Update, tick: int) -> Array:
        planned = state[self.layout.planned]
        if tick % 4 == 0 and not self.uncertainty.steady and self.uncertainty.bounded:
            self._settle_if_clear(planned)
        solution = self.planner.solve(planned)
        self._shaken |= solution.infeasible
        if self._shaken.any():
            runs = np.flatnonzero(self._shaken)
            u, gentle = self._recovery.plan(planned[:, runs], solution.failed[runs])
            solution.u[:, runs[gentle]], self._shaken[runs] = u[:, gentle], gentle
            solution.infeasible |= self._shaken
        self.infeasible, self.active = solution.infeasible, solution.active
        covariance = None if self.uncertainty.steady else self.uncertainty.covariance
        self.monitor.record(state, update, self.infeasible, covariance)
        bands = self.monitor.bands
        self._extra = bands.extra_input(state[self.layout.error]) if bands.level.any() else None
        return solution.u if self._extra is None else solution.u + self._extra

    @property
    def ordinary(self) -> bool:
        """The last step was linear in the state, and the next may well be too."""
        calm = self.estimator.calm and self.uncertainty.steady and not self.gusty
        return calm and not self.infeasible[0] and self._extra is None

    def branch(self) -> Branch:
        if self.infeasible[0]:
            return Branch.INFEASIBLE
        return Branch.FREE if self.active is None or not len(self.active) else Branch.CONSTRAINED

    def margin(self, state: Array, u: Array, tick: int) -> tuple[Array, Array]:
        layout, design = self.layout, self.goal.design
        model, one = design.model, state[layout.one]
        error, h = state[layout.error], self.schedule.h[1]
        held = np.concatenate([state[layout.mean] + error[: model.n], state[layout.last_input]])
        expected = model.A_held[: model.n] @ held + model.B @ u
        expected += model.offset[:, None] * one + design.filter.bias_push @ state[layout.bias]
        backoff = self._backoff * one + state[layout.widening]
        mean = h @ expected - self._next_noise @ error
        return mean - self.schedule.g[1, :, None] * one - backoff, backoff

    def snapshot(self) -> dict[str, Any]:
        parts = {"monitor": self.monitor.snapshot(), "uncertainty": self.uncertainty.snapshot()}
        return {"gusty": self.gusty, "shaken": self._shaken, "extra": self._extra, **parts}

    def restore(self, state: Array, saved: dict[str, Any]) -> None:
        self.monitor.restore(saved["monitor"])
        self.monitor.set_reserve(state)  # the set points may have changed since
        self.uncertainty.restore(saved["uncertainty"])
        self._shaken[:] = saved["shaken"]
        self._extra = None if saved["extra"] is None else np.array(saved["extra"], float)
        self.gusty, self.bounds_stale = saved["gusty"], True
