"""A test signal in the controller's place, so that a recording has the daemon's every guard."""

import threading
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from guardband.control.decision import Branch, Decision, Event, EventKind
from guardband.daemon.loop import Options, Outcome, run_daemon
from guardband.daemon.record_plan import Plan
from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.arrays import input_bounds, signal_row
from guardband.scenario.hardware import Trip

# The test pauses this share of the way from the first reading to a trip, and resumes at this
# share of the way to where it paused.
_PAUSE, _RESUME = 0.9, 0.8
_NONE = np.zeros(0)


def _output_limits(scenario: Scenario) -> Array:
    """[low or high, output]: the constraints that one reading shows, and NaN for none."""
    limits = np.full((2, len(scenario.outputs)), np.nan)
    for constraint in scenario.constraint:
        if not constraint.terms.keys().isdisjoint(scenario.model.inputs):
            continue
        row = signal_row(scenario, constraint.terms)
        for index, name in enumerate(scenario.outputs):
            measured = signal_row(scenario, {name: 1})
            weight = row @ measured / (measured @ measured or 1)
            if weight and np.allclose(row, weight * measured, atol=0):
                ends = np.array(constraint.numbers, float) / weight
                low, high = ends if weight > 0 else ends[::-1]
                limits[:, index] = np.fmax(limits[0, index], low), np.fmin(limits[1, index], high)
    return limits


class Experiment:
    """Plays a plan within the input and rate limits, and pauses short of the outputs' limits."""

    def __init__(self, scenario: Scenario, plan: Plan, stop: threading.Event) -> None:
        self.limit_names: list[str] = []
        self.parameter_names: list[str] = []
        self.law_version = 1
        self.failure: str | None = None
        self.paused_ticks = 0
        self._plan, self._stop = plan, stop
        self._safe = self._u = np.array(scenario.safe_input)
        self._first = np.full(len(scenario.outputs), np.nan)
        self._last = self._first.copy()
        self._silent = np.zeros(len(scenario.outputs))
        self._no_state = np.full(len(scenario.model.states), np.nan)
        self._tick = -1
        self._pause: str | None = None
        self.update(scenario)

    def update(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self._largest_move = input_bounds(scenario).max_step
        trips = [scenario.trip.get(name, Trip()) for name in scenario.outputs]
        self._trips = np.array([[t.min, t.max] for t in trips], float).T
        self._limits = _output_limits(scenario)

    def step(
        self,
        y: ArrayLike,
        applied: ArrayLike | None = None,
        *,
        missed: int = 0,
        age: ArrayLike | None = None,
        proposed: ArrayLike | None = None,
    ) -> Decision:
        readings = np.asarray(y, float)
        fresh = np.isfinite(readings)
        self._tick += 1 + missed
        self._silent = np.where(fresh, 0, self._silent + (1 + missed) * self.scenario.period_s)
        self._last = np.where(fresh, readings, self._last)
        self._first = np.where(np.isnan(self._first), self._last, self._first)
        self._check_trips()
        blind = np.isnan(self._last) | (self._silent > self.scenario.sensor_timeout_s)
        was, self._pause = self._pause, self.failure or self._reason_to_pause(blind)
        events: tuple[Event, ...] = ()
        if (was is None) != (self._pause is None):
            text = f"test paused: {self._pause}" if self._pause else "test resumed"
            events = (Event(EventKind.TEST, text),)
        self.paused_ticks += self._pause is not None
        wanted = self._safe if self._pause else self._plan.at(self._tick)
        before = self._u if applied is None else np.asarray(applied, float)
        # As everywhere, only a fault takes the input to its safe value faster than its rate limit.
        at_once = bool(self.failure or blind.any())
        move = np.inf if at_once else self._largest_move
        self._u = np.clip(wanted, before - move, before + move)
        branch = Branch.SAFE if at_once else Branch.FREE
        limited = bool((self._u != wanted).any())
        return Decision(
            u=self._u,
            margins=_NONE,
            psi=_NONE,
            backoff_noise=_NONE,
            backoff_parameters=_NONE,
            backoff_adaptive=_NONE,
            estimate=self._no_state,
            mean=self._no_state,
            branch=branch,
            saturated=limited,
            fault=not fresh.all(),
            events=events,
        )

    def _check_trips(self) -> None:
        """Our plant sides have their own trips; an adapter may have none."""
        past = (self._last < self._trips[0]) | (self._last > self._trips[1])
        if past.any() and not self.failure:
            index = int(past.argmax())
            self.failure = f"{self.scenario.outputs[index]} tripped at {self._last[index]:g}"
            self._stop.set()

    def _reason_to_pause(self, blind: NDArray[np.bool_]) -> str | None:
        if blind.any():
            return f"no reading of {self.scenario.outputs[blind.argmax()]}"
        near_trips = self._first + _PAUSE * (self._trips - self._first)
        edges = np.array(
            [np.fmax(near_trips, self._limits)[0], np.fmin(near_trips, self._limits)[1]]
        )
        if self._pause:
            inner = self._first + _RESUME * (edges - self._first)
            edges = np.array([np.maximum(edges, inner)[0], np.minimum(edges, inner)[1]])
        near = (self._last < edges[0]) | (self._last > edges[1])
        return f"{self.scenario.outputs[near.argmax()]} is near its limit" if near.any() else None

    def get_ready(self) -> None:
        """A test has nothing to do ahead."""

    def reset(self, tick: int = 0) -> None:
        """A test counts from its own start, whatever the plant side's tick."""

    def gains(self) -> dict[str, Any]:
        return {}

    def snapshot(self) -> dict[str, Any]:
        return {"tick": self._tick}

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._tick = snapshot["tick"]

    def resume(self, snapshot: dict[str, Any], elapsed_s: float) -> list[str]:
        return []

    def batch(self, runs: int) -> NoReturn:
        raise TypeError("a test signal drives one plant")


def record(experiment: Experiment, options: Options, stop: threading.Event) -> Outcome:
    """Ends early, with a failure, on a trip or if the plant side is disarmed or lost."""
    options = replace(options, until_armed=True, purpose="record")
    outcome = run_daemon(experiment, options, stop=stop)
    return replace(outcome, failure=experiment.failure or outcome.failure)
