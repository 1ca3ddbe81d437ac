"""Readings as they really come: missing, late, or from a sensor that has fallen silent."""

from dataclasses import dataclass, replace

import numpy as np

from guardband.control.estimate.change_detector import Alarm
from guardband.control.estimate.two_stage import TwoStageFilter
from guardband.control.state import Moment, Sensing, State
from guardband.design.offline import Design
from guardband.model import Array, Counts, Flags
from guardband.model.linear import extended


@dataclass(frozen=True, slots=True)
class Sensed:
    """What a tick's readings did. The last three are as in `Filtered`."""

    y: Array
    seen: Flags
    waited: Counts  # the ticks of noise that these readings answer for
    anchor: Flags  # the last estimate was not usable, so there is no correction to speak of
    correction: Array
    root: Array
    alarm: Alarm | None


class Estimator:
    """It writes the state's `learned`, `estimate`, `sensing` and `history`."""

    def __init__(self, design: Design) -> None:
        self._design, self.filter = design, TwoStageFilter(design)
        ticks = design.task.sensor_timeout_s / design.model.stated.period_s
        self.timeout = max(1, int(min(ticks, 2**40) + 1e-9))
        self._remembered = min(self.timeout, design.tuning.most_late)

    def first(self, runs: int) -> Sensing:
        model, safe = self._design.model, self._design.task.inputs.safe
        silent = np.full((runs, len(model.C)), self.timeout)
        inputs, none = np.tile(safe, (runs, model.delay + 2, 1)), np.zeros((runs, model.E.shape[1]))
        return Sensing(inputs, none, silent, np.ones(runs, bool))

    def update(self, state: State, y: Array, ages: Counts | None) -> Sensed:
        """Move the estimate on by one tick."""
        sensing, largest = state.sensing, self._design.tuning.largest_number
        seen = np.abs(y) <= largest
        if ages is not None:
            seen &= ages < self.timeout
        y, was_silent, was_blind = np.where(seen, y, 0), sensing.silent, sensing.blind
        silent = np.where(
            seen, 0 if ages is None else ages, np.minimum(was_silent + 1, self.timeout)
        )
        estimate = state.estimate
        if was_blind.any():
            back = (seen & (was_silent >= self.timeout)).any(1)
            estimate = replace(estimate, doubted=estimate.doubted | back)
        drive = extended(sensing.inputs[:, :2].reshape(len(y), -1), sensing.disturbances)
        now = Moment(estimate, state.learned, drive, y, seen)
        if ages is None or not state.history:
            found = self.filter.step(now)
            correction, root, alarm = found.correction, found.root, found.alarm
            state.estimate, state.learned = found.estimate, found.learned
            complete = ages is None and (len(y) > 1 or seen.all())
            state.history = [] if complete else [*state.history, now][-self._remembered :]
        else:
            correction, root, alarm = self._refilter(state, now, ages)

        usable = (
            np.abs(state.estimate.x).max(1) + np.abs(state.estimate.P).max((1, 2)) / largest
            < 10 * largest
        )
        lost = state.estimate.started & ~(usable & (silent < self.timeout).any(1))
        blind = np.asarray((silent >= self.timeout).any(1))
        state.sensing = Sensing(sensing.inputs, sensing.disturbances, silent, blind)
        if lost.any():
            self.forget(state, lost)
        waited = np.where(seen, was_silent, 0).max(1) + 1
        return Sensed(y, seen, waited, was_blind | state.sensing.blind, correction, root, alarm)

    def forget(self, state: State, runs: Flags) -> None:
        """The next reading starts these runs' filter afresh. What was learned stays."""
        first, sensing = self.filter.first(len(runs))[0], state.sensing
        first.as_stated[:] = False
        for name in first.__slots__:
            getattr(first, name)[~runs] = getattr(state.estimate, name)[~runs]
        silent = np.where(runs[:, None], self.timeout, sensing.silent)
        state.estimate, state.history = first, []
        state.sensing = replace(sensing, silent=silent, blind=sensing.blind | runs)

    def _refilter(
        self, state: State, now: Moment, ages: Counts
    ) -> tuple[Array, Array, Alarm | None]:
        """Put each reading in at the tick when it was taken, and filter again from there."""
        history = [*state.history, replace(now, seen=np.zeros_like(now.seen))]
        slots = np.maximum(len(history) - 1 - ages, 0)
        first = int(slots[now.seen.any(0)].min(initial=len(history) - 1))
        estimate, learned = history[first].estimate, history[first].learned
        A, alarm, correction = self._design.model.A, None, np.zeros_like(estimate.x)
        root = np.zeros((*correction.shape, len(ages)))
        for slot in range(first, len(history)):
            was, fresh = history[slot], now.seen & (slots == slot)
            y, seen = np.where(fresh, now.y, was.y), was.seen | fresh
            history[slot] = Moment(estimate, learned, was.drive, y, seen)
            found = self.filter.step(history[slot])
            estimate, learned = found.estimate, found.learned
            correction = correction @ A.T + (found.correction if fresh.any() else 0)
            root = np.where(fresh[:, None], found.root, A @ root)
            alarm = found.alarm if found.alarm and fresh.any() else alarm
        state.estimate, state.learned = estimate, learned
        # No reading to come can be older than the last of its output.
        newest = np.where(now.seen, ages, state.sensing.silent + 1).max()
        state.history = history[-min(int(newest) + 1, self._remembered) :]
        return correction, root, alarm
