"""One run on the stand, from start to verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Protocol, cast

import numpy as np

from guardband.hil import checks
from guardband.hil.checks import CONFIDENCE, Check, plain_check
from guardband.hil.looks import LOOKS, Looking
from guardband.hil.stand import Stand
from guardband.interface import AnyController
from guardband.model import Array
from guardband.runlog.arrays import load_log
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
        def truth(ticks: int) -> Array:
            return np.array([line["x"] for line in stand.truth() if "tick" in line][-ticks:])

        scenario, criteria = self.controller.scenario, self.criteria
        looking = Looking(self.controller, lambda n, last: self._loop(truth(n), last), self.stop)
        outcome = self.run(
            cast(AnyController, looking) if criteria.until_decided else self.controller
        )
        states = truth(outcome.steps + outcome.missed)
        found = self._cut_short(outcome) if looking.decided is None else []
        account = stand.finish()
        found += [
            checks.trip_check(account["fault"], outcome.failure, expected=criteria.expect_trip)
        ]
        if outcome.steps and not criteria.expect_trip:
            steps = load_log(outcome.log).steps
            found += looking.decided or self._loop(states, int(steps.tick[-1]))
            if scenario.control.law == "policy":
                budgets = run_events(scenario, self.controller.gains())
                found += checks.budget_checks(budgets, states, steps)
            found += [
                checks.latency_check(**account["latency_s"], limit_s=criteria.max_latency_s),
                checks.missed_check(steps, outcome.missed, outcome.late, criteria.max_missed),
            ]
        final = next((line["u"] for line in reversed(stand.truth())), scenario.safe_input)
        return [*found, checks.safe_check(scenario, final, account["problems"])]

    def _cut_short(self, outcome: Outcome) -> list[Check]:
        if self.stop.is_set():
            return [plain_check("finished", False, f"stopped after {outcome.steps} ticks")]
        return [] if outcome.steps else [plain_check("armed", False, "it was never ready to arm")]

    def _loop(self, states: Array, last_tick: int) -> list[Check]:
        scenario, criteria = self.controller.scenario, self.criteria
        confidence = 1 - (1 - CONFIDENCE) / (len(LOOKS) if criteria.until_decided else 1)
        return [
            *checks.risk_checks(scenario, states, last_tick, confidence),
            checks.settled_check(criteria.watched, states),
        ]
