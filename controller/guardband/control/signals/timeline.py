"""Each signal's values from now on, and how far they may be off. Nothing here reads a clock."""

from base64 import b64decode
from functools import lru_cache

import numpy as np

from guardband.control.state import Future
from guardband.design.offline import Design
from guardband.model import Array, Flags
from guardband.model.problem import Goal
from guardband.model.signals import ForecastError, Points

# In ticks. It puts a time that falls on a jump after it, whatever the rounding.
_NUDGE = 1e-6
_NEVER = -1e30


@lru_cache(128)
def points_of(packed: str) -> Points:
    return Points(*np.frombuffer(b64decode(packed), "<f8").reshape(2, -1))


class Timeline:
    """It writes the state's `Future`. Arrays are [run, time, signal], with t as the last signal.

    They have one row for all runs unless a recipe or a reading sets the runs apart.
    """

    def __init__(self, design: Design) -> None:
        self._signals, self._period_s = design.task.signals, design.model.stated.period_s
        self._tuning, names = design.tuning, [*(each.name for each in self._signals), "t"]
        self.measured = [index for index, each in enumerate(self._signals) if each.measured]
        self.disturbances = [names.index(name) for name in design.model.stated.disturbances]
        self._typical = design.model.stated.typical
        self._apart = any(each.measured or each.in_recipe for each in self._signals)
        self._low, self._high = (
            np.array([getattr(self._signals[index], side) for index in self.measured])
            for side in ("low", "high")
        )

    def first(self, runs: int) -> Future:
        readings = np.zeros((runs, len(self.measured)))
        return Future(
            0, -1.0, [], "ready", np.zeros(runs), np.zeros(runs, bool), readings, readings + _NEVER
        )

    def now_s(self, future: Future) -> float:
        return future.tick * self._period_s

    def values(self, future: Future, ticks: Array, *, jumps: bool = True) -> Array:
        """So many ticks from now."""
        lead_s = (ticks + _NUDGE) * self._period_s
        t = self.now_s(future) + lead_s
        values = np.empty((len(future.waits) if self._apart else 1, len(t), len(self._signals) + 1))
        values[..., -1] = t
        for index, signal in enumerate(self._signals):
            own = t
            if signal.in_recipe:
                pace = (future.recipe == "running") & ~future.waits[:, None]
                own = future.recipe_s[:, None] + np.where(pace, lead_s, _NUDGE * self._period_s)
            values[..., index] = self._stated(future, index, own, jumps)
        for column, index in enumerate(self.measured):
            # What a reading shows of the forecast's error fades as that error does.
            read_s, error = future.read_s[:, column, None], self._signals[index].error
            kept = np.exp((read_s - t) / error.time_s) if error else read_s > _NEVER
            then = self._stated(future, index, np.maximum(read_s, 0), jumps=True)
            values[..., index] += kept * (future.readings[:, column, None] - then)
        return values

    def _stated(self, future: Future, index: int, t: Array, jumps: bool) -> Array:
        signal = self._signals[index]
        if forecast := future.forecast(signal.name):
            points = points_of(forecast.packed)
            return (points if jumps else points.without_jumps).at(t)
        return (signal.at if jumps else signal.without_jumps)(t, future.epoch_s)

    def pushes(self, values: Array) -> Array:
        """The disturbances among these values, as the model takes them."""
        return np.asarray(values[..., self.disturbances] - self._typical)

    def ends_s(self, future: Future, index: int) -> float:
        """When the signal's forecast runs out. Points with a stated error stand in for one."""
        signal = self._signals[index]
        if forecast := future.forecast(signal.name):
            return float(points_of(forecast.packed).seconds[-1])
        awaited = signal.error and not (signal.repeat_s or signal.measured or signal.in_recipe)
        if awaited and isinstance(signal.source, Points):
            return float(signal.source.seconds[-1])
        return np.inf

    def deviations(self, future: Future, ticks: Array) -> Array:
        """Each value's σ. It grows from when the signal was last known, and again past its end."""
        t = self.now_s(future) + ticks * self._period_s
        variance = np.zeros(
            (len(future.waits) if self.measured else 1, len(t), len(self._signals) + 1)
        )
        for index, signal in enumerate(self._signals):
            forecast, error = future.forecast(signal.name), signal.error
            known_s = np.array(forecast.issued_s if forecast else self.now_s(future))
            if signal.measured:
                known_s = future.read_s[:, self.measured.index(index), None]
            if error:
                variance[..., index] = error.variance(t - known_s)
            elif forecast:
                # With no stated error, its own swings show how far it may go once it has ended.
                points = points_of(forecast.packed)
                span_s = max(np.ptp(points.seconds), self._period_s)
                error = ForecastError(points.spread / self._tuning.unforecast, span_s)
            if error:
                beyond = t - np.maximum(
                    self.ends_s(future, index), known_s if signal.measured else _NEVER
                )
                variance[..., index] += self._tuning.unforecast**2 * error.variance(beyond)
        return np.sqrt(variance)

    def take_readings(self, future: Future, readings: Array) -> None:
        """One that is missing or absurd leaves the last in force."""
        sound = (readings >= self._low) & (readings <= self._high)
        future.readings = np.where(sound, readings, future.readings)
        now_s = self.now_s(future) + _NUDGE * self._period_s
        future.read_s = np.where(sound, now_s, future.read_s)

    def check_recipe(self, future: Future, goal: Goal, x: Array, now: Array, blind: Flags) -> None:
        """A running recipe waits while the plant is further from a set point than it allows."""
        if future.recipe == "running" and np.isfinite(goal.within).any():
            apart = np.abs(x @ goal.setpoints.rows.T - goal.setpoints.values.at(now))
            future.waits = (apart > goal.within).any(1) | blind

    def advance(self, future: Future, ticks: int) -> None:
        future.tick += ticks
        if future.recipe == "running":
            future.recipe_s = future.recipe_s + ~future.waits * (ticks * self._period_s)
