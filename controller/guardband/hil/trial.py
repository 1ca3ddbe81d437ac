"""One run on the stand, from start to verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from guardband.hil import checks
from guardband.hil.checks import Check
from guardband.hil.stand import Stand
from guardband.interface import AnyController
from guardband.runlog.arrays import load_log
from guardband.verify.budget import run_events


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
    strict: bool
    expect_trip: bool


def judge(
    controller: AnyController, stand: Stand, run: Callable[[], Outcome], criteria: Criteria
) -> list[Check]:
    scenario, outcome = controller.scenario, run()
    states = [line["x"] for line in stand.truth() if "tick" in line]
    account = stand.finish()
    found = [checks.trip_check(account["fault"], outcome.failure, expected=criteria.expect_trip)]
    if not outcome.steps:
        found.append(Check("armed", False, "the bridge was never ready to arm"))
    elif not criteria.expect_trip:
        steps = load_log(outcome.log).steps
        driven = np.array(states[-(outcome.steps + outcome.missed) :])
        found += checks.risk_checks(scenario, driven, int(steps.tick[-1]), strict=criteria.strict)
        if scenario.control.law == "policy":
            budgets = run_events(scenario, controller.gains())
            found += checks.budget_checks(budgets, driven, steps, strict=criteria.strict)
        found += [
            checks.latency_check(**account["latency_s"], limit_s=criteria.max_latency_s),
            checks.missed_check(steps, outcome.missed, outcome.late, criteria.max_missed),
        ]
    final = next((line["u"] for line in reversed(stand.truth())), scenario.safe_input)
    return [*found, checks.safe_check(scenario, final, account["problems"])]
