"""One run on the stand, from start to verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Protocol

import numpy as np

from guardband.hil import checks
from guardband.hil.checks import CONFIDENCE, Check, plain_check
from guardband.hil.looks import LOOKS, Looking
from guardband.hil.stand import Stand
from guardband.interface import AnyController
from guardband.model import Array, Counts
from guardband.runlog.arrays import Steps, load_log
from guardband.runlog.records import AUTO
from guardband.scenario.arrays import sensor_and_start
from guardband.verify.budget import run_events
from guardband.verify.settling import Watched


class Outcome(Protocol):
    """What the daemon says of its run."""

    @property
    def steps(self) -> int: ...
    @property
    def missed(self) -> int: ...
    @property
    def late(self) -> int: ...
    @property
    def log(self) -> Path: ...
    @property
    def failure(self) -> str | None: ...


@dataclass(frozen=True)
class Criteria:
    max_latency_s: float
    max_missed: float
    expect_trip: bool
    watched: Watched
    until_decided: bool  # the run may end at any of `LOOKS`


@dataclass(frozen=True)
class Trial:
    """`run` is the daemon. It ends early once `stop` is set, as a signal does."""

    controller: AnyController
    run: Callable[[AnyController], Outcome]
    stop: Event
    criteria: Criteria

    def on_emulators(self, stand: Stand) -> list[Check]:
        def truth(ticks: int) -> tuple[Array, Array]:
            lines = [line for line in stand.truth() if "tick" in line][-ticks:]
            return np.array([line["x"] for line in lines]), np.array([line["u"] for line in lines])

        scenario, criteria = self.controller.scenario, self.criteria

        def look(signals: Array, last_tick: int) -> list[Check]:
            return self._loop(*truth(len(signals)), signals, last_tick)

        looking = Looking(self.controller, look, self.stop) if criteria.until_decided else None
        outcome, decided = self.run(looking or self.controller), looking and looking.decided
        states, inputs = truth(outcome.steps + outcome.missed)
        found = [] if decided else self._cut_short(outcome)
        account = stand.finish()
        found += [
            checks.trip_check(account["fault"], outcome.failure, expected=criteria.expect_trip)
        ]
        if outcome.steps and not criteria.expect_trip:
            steps = load_log(outcome.log).steps
            signals = steps.signals[_step_at_each(steps, len(states))]
            found += decided or self._loop(states, inputs, signals, int(steps.tick[-1]))
            found += self._on_log(states, steps, outcome)
            found += [checks.latency_check(**account["latency_s"], limit_s=criteria.max_latency_s)]
        final = next((line["u"] for line in reversed(stand.truth())), scenario.safe_input)
        return [*found, checks.safe_check(scenario, final, account["problems"])]

    def on_adapter(self) -> list[Check]:
        """An adapter tells only what it reads. The estimate stands in for what no reading shows."""
        scenario, outcome = self.controller.scenario, self.run(self.controller)
        found = [
            *self._cut_short(outcome),
            checks.trip_check(None, outcome.failure, expected=False),
        ]
        if outcome.steps:
            steps, C = load_log(outcome.log).steps, sensor_and_start(scenario).C
            if not (steps.mode == AUTO).all():
                detail = "the adapter was not armed throughout; hil never arms hardware"
                return [*found, plain_check("armed", False, detail)]
            unexplained = np.nan_to_num(steps.y[:, : len(C)] - steps.estimate @ C.T)
            states = steps.estimate + unexplained @ np.linalg.pinv(C).T
            each = _step_at_each(steps, outcome.steps + outcome.missed)
            states, inputs, signals = states[each], steps.applied[each], steps.signals[each]
            found += self._loop(states, inputs, signals, int(steps.tick[-1]))
            found += self._on_log(states, steps, outcome)
        return found

    def _on_log(self, states: Array, steps: Steps, outcome: Outcome) -> list[Check]:
        scenario, found = self.controller.scenario, []
        if scenario.control.law == "policy":
            budgets = run_events(scenario, self.controller.gains())
            found = checks.budget_checks(budgets, states, steps)
        limit = self.criteria.max_missed
        return [*found, checks.missed_check(steps, outcome.missed, outcome.late, limit)]

    def _cut_short(self, outcome: Outcome) -> list[Check]:
        if self.stop.is_set():
            return [plain_check("finished", False, f"stopped after {outcome.steps} ticks")]
        return [] if outcome.steps else [plain_check("armed", False, "it was never ready to arm")]

    def _loop(self, states: Array, inputs: Array, signals: Array, last_tick: int) -> list[Check]:
        scenario, criteria = self.controller.scenario, self.criteria
        confidence = 1 - (1 - CONFIDENCE) / (len(LOOKS) if criteria.until_decided else 1)
        return [
            *checks.risk_checks(scenario, states, inputs, signals, last_tick, confidence),
            checks.settled_check(criteria.watched, states),
        ]


def _step_at_each(steps: Steps, ticks: int) -> Counts:
    """The index of the step for each of so many last ticks. One that was missed takes the next."""
    return np.asarray(steps.tick.searchsorted(steps.tick[-1] - np.arange(ticks)[::-1]))
