"""A policy's chance constraints, as events for `verify` to count on the true state."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guardband.errors import InputError
from guardband.model import Array
from guardband.policy.controller import output_row, ticks_per_step
from guardband.policy.file import Policy, policy_from_dict
from guardband.policy.runner import Ledger
from guardband.scenario import Scenario


@dataclass(frozen=True, eq=False)
class BrokenBudgets:
    """Each budget in the first window and, for a thermostat, in the one that follows it."""

    policy: Policy
    ticks_per_step: int
    output_row: Array

    @property
    def windows(self) -> list[str]:
        return [", first window", ", next window"] if self.policy.thermostat else [""]

    @property
    def names(self) -> list[str]:
        return [each.name + window for window in self.windows for each in self.policy.constraints]

    @property
    def risks(self) -> list[float]:
        return [each.risk for each in self.policy.constraints] * len(self.windows)

    @property
    def steps(self) -> int:
        return len(self.windows) * self.policy.window_steps * self.ticks_per_step

    def watch(self, runs: int) -> "_Watcher":
        return _Watcher(self, runs)


class _Watcher:
    def __init__(self, events: BrokenBudgets, runs: int) -> None:
        self._events, self._ledger = events, Ledger(events.policy, runs)
        self._closed: list[NDArray[np.bool_]] = []

    def observe(self, tick: int, state: Array, u: Array) -> None:
        events, signals = self._events, self._events.policy.signals
        step, into_step = divmod(tick, events.ticks_per_step)
        if into_step or tick >= events.steps:
            return
        truth = np.nan_to_num(state @ events.output_row, nan=np.inf)
        self._ledger.charge(step, truth, signals.states_of(truth), signals.actions_of(u[:, 0]))
        if not (step + 1) % events.policy.window_steps:
            self._closed.append(self._ledger.broken)

    def happened(self) -> NDArray[np.bool_]:
        if len(self._closed) < len(self._events.windows):
            raise InputError(
                f"--steps: expected at least {self._events.steps} to judge the policy's budget"
            )
        return np.concatenate(self._closed).T


def run_events(scenario: Scenario, gains: dict[str, Any]) -> BrokenBudgets:
    policy = policy_from_dict(gains.get("policy"))
    return BrokenBudgets(policy, ticks_per_step(scenario, policy), output_row(scenario))
