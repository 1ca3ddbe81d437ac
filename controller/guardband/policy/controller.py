"""The controller that runs a learned policy. It needs no solver, and so no numba."""

import zlib
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from guardband.control.decision import Branch, Decision, Event, EventKind
from guardband.errors import InputError
from guardband.model import Array
from guardband.policy.file import Policy, policy_from_dict, policy_to_dict
from guardband.policy.runner import Runner
from guardband.scenario import Scenario
from guardband.scenario.checks import MAX_MAGNITUDE

# How far a whole number of ticks may be from the policy's step, as a share of it.
STEP_TOLERANCE = 0.01


def ticks_per_step(scenario: Scenario, policy: Policy) -> int:
    ticks = (policy.signals.step_s or scenario.period_s) * scenario.rate_hz
    if abs(round(ticks) - ticks) > STEP_TOLERANCE * ticks:
        raise InputError(
            f"rate_hz: expected a whole number of ticks in the policy's step of "
            f"{policy.signals.step_s:g} s, got {ticks:.3g}"
        )
    return round(ticks)


def budget_terms(scenario: Scenario, gains: dict[str, Any]) -> tuple[int, list[float], list[float]]:
    """The ticks in a window, and each risk and budget. Windows begin at multiples of the ticks."""
    policy = policy_from_dict(gains.get("policy"))
    accounts = policy.constraints
    window = ticks_per_step(scenario, policy) * policy.window_steps
    return window, [each.risk for each in accounts], [each.budget for each in accounts]


def _check_fit(scenario: Scenario, policy: Policy) -> None:
    if len(scenario.outputs) != 1 or len(scenario.model.inputs) != 1:
        raise InputError('control.law: "policy" expects one measured output and one input')
    for key in ("setpoint", "constraint"):
        if getattr(scenario, key):
            raise InputError(
                f'{key}: law = "policy" would ignore it; a policy\'s goals are fixed by '
                "`guardband learn`, and a hard limit belongs in [trip]"
            )
    name, limits = scenario.model.inputs[0], scenario.input_limits[0]
    least, most = min(policy.signals.commands), max(policy.signals.commands)
    if limits.min is not None and least < limits.min:
        raise InputError(f"input.{name}.min: the policy commands {least:g}, below {limits.min:g}")
    if limits.max is not None and most > limits.max:
        raise InputError(f"input.{name}.max: the policy commands {most:g}, above {limits.max:g}")


class PolicyRuns:
    """Holds each action for a step of the MDP, within the rate limit and the sensor's time-out."""

    def __init__(self, scenario: Scenario, policy: Policy, runs: int, tick: int = 0) -> None:
        self.runner, self.tick = Runner(policy, runs), tick
        self._ticks = ticks_per_step(scenario, policy)
        self._safe = scenario.safe_input[0]
        self._slew = (scenario.input_limits[0].max_rate or np.inf) * scenario.period_s
        self._patience = scenario.sensor_timeout_s * scenario.rate_hz * (1 + 1e-9)
        self.infeasible: NDArray[np.bool_] = np.zeros(runs, bool)
        self.reading = np.zeros(runs)
        self.silence = np.full(runs, self._patience + 1)  # ticks since the reading was taken
        self.goal, self.applied = np.full((2, runs), self._safe)
        self.last_step: int | None = None  # the last that was charged; None before any reading

    @property
    def blind(self) -> NDArray[np.bool_]:
        return self.silence > self._patience

    def step(self, y: Array, missed: int = 0, age: float = 0.0) -> Array:
        seen, was_blind = abs(y[:, 0]) <= MAX_MAGNITUDE, self.silence + missed > self._patience
        self.reading = np.where(seen, y[:, 0], self.reading)
        self.silence = np.where(seen, age, self.silence + 1 + missed)
        self.tick += missed
        blind, step = self.blind, self.tick // self._ticks
        fresh = step != self.last_step
        if fresh and not blind.all():
            self._catch_up(step)
        if (back := was_blind & ~blind).any() and not fresh:
            # What was decided before a silence is stale.
            self.goal = np.where(back, self.runner.commands(self.reading), self.goal)
        self.tick += 1
        within_rate = self.goal.clip(self.applied - self._slew, self.applied + self._slew)
        self.applied = np.where(blind, self._safe, within_rate)
        return np.array(self.applied[:, None])

    def _catch_up(self, step: int) -> None:
        """Steps that passed unseen in this window are charged at the present reading."""
        first = step if self.last_step is None else self.last_step + 1
        for each in range(max(first, step - step % self.runner.policy.window_steps), step + 1):
            self.goal = self.runner.step(each, self.reading)
        self.last_step = step


class _Saved(msgspec.Struct):
    tick: int
    last_step: int | None
    reading: float
    silence: float
    goal: float
    applied: float
    place: int
    spent: list[float]


class PolicyController:
    """Each margin of its decisions is the budget left in this window."""

    law_version = 1

    def __init__(self, scenario: Scenario, policy: Policy) -> None:
        _check_fit(scenario, policy)
        self.scenario, self.policy = scenario, policy
        self.parameter_names: list[str] = []
        self.limit_names = [account.name for account in policy.constraints]
        # With no model to filter through, the estimate is the least state that gives the reading.
        self._state_per_reading = np.linalg.pinv(output_row(scenario)[None])[:, 0]
        self._fingerprint = zlib.crc32(msgspec.json.encode((self.gains(), scenario.rate_hz)))
        self.reset()

    def get_ready(self) -> None:
        """A policy has nothing to do ahead."""

    def reset(self, tick: int = 0) -> None:
        self._runs = PolicyRuns(self.scenario, self.policy, 1, tick)

    def step(
        self,
        y: ArrayLike,
        applied: ArrayLike | None = None,
        *,
        missed: int = 0,
        age: ArrayLike | None = None,
        proposed: ArrayLike | None = None,
    ) -> Decision:
        if proposed is not None:
            raise InputError('proposed: expected only with law = "filter" in [control]')
        runs, ledger = self._runs, self._runs.runner.ledger
        reading, late = _one("y", y), 0.0 if age is None else _one("age", age)
        if missed < 0:
            raise InputError(f"missed: expected a count of ticks, got {missed}")
        if applied is not None and abs(given := _one("applied", applied)) <= MAX_MAGNITUDE:
            runs.applied[0] = given
        was_blind, was_broken = bool(runs.blind[0]) and runs.last_step is not None, ledger.broken
        late = min(late, MAX_MAGNITUDE) if late > 0 else 0.0
        u = runs.step(np.array([[reading]]), missed, late)[0]
        blind, estimate = bool(runs.blind[0]), self._state_per_reading * runs.reading[0]
        events = [
            Event(EventKind.BUDGET, f"{name}: the budget of this window is spent")
            for name, newly in zip(self.limit_names, ledger.broken > was_broken, strict=True)
            if newly[0]
        ]
        if blind != was_blind and runs.last_step is not None:
            text = "no reading: the safe input" if blind else "readings are back"
            events.append(Event(EventKind.SENSOR, text))
        return Decision(
            u=u,
            margins=ledger.left[:, 0],
            psi=ledger.left[:, 0],
            backoff_noise=np.zeros(len(self.limit_names)),
            backoff_parameters=np.zeros(len(self.limit_names)),
            backoff_adaptive=np.zeros(len(self.limit_names)),
            estimate=estimate,
            mean=estimate.copy(),
            branch=Branch.SAFE if blind else Branch.FREE,
            saturated=not blind and bool(u[0] != runs.goal[0]),
            fault=not abs(reading) <= MAX_MAGNITUDE,
            events=tuple(events),
        )

    def update(self, scenario: Scenario) -> None:
        _check_fit(scenario, self.policy)
        saved, self.scenario = self.snapshot(), scenario
        self.restore(saved)

    def gains(self) -> dict[str, Any]:
        return {"policy": policy_to_dict(self.policy)}

    def snapshot(self) -> dict[str, Any]:
        runs, runner = self._runs, self._runs.runner
        numbers = (float(each[0]) for each in (runs.reading, runs.silence, runs.goal, runs.applied))
        reading, silence, goal, applied = numbers
        place, spent = int(runner.places[0]), runner.ledger.spent[:, 0].tolist()
        saved = _Saved(runs.tick, runs.last_step, reading, silence, goal, applied, place, spent)
        return msgspec.structs.asdict(saved) | {"fingerprint": self._fingerprint}

    def restore(self, snapshot: dict[str, Any]) -> None:
        table = self.policy.budget_table
        try:
            saved = msgspec.convert(snapshot, _Saved)
            places = len(table.points) if table else 0
            if len(saved.spent) != len(self.limit_names) or not 0 <= saved.place <= places:
                raise ValueError("it is another policy's")
        except ValueError as error:
            raise InputError(f"the saved state does not fit this controller: {error}") from None
        self.reset(saved.tick)
        runs = self._runs
        runs.last_step, runs.reading[0], runs.silence[0] = (
            saved.last_step,
            saved.reading,
            saved.silence,
        )
        runs.goal[0], runs.applied[0] = saved.goal, saved.applied
        runs.runner.places[0], runs.runner.ledger.spent[:, 0] = saved.place, saved.spent

    def resume(self, snapshot: dict[str, Any], elapsed_s: float) -> list[str]:
        """A window that is still open goes on to its end, even if the plant side began anew."""
        if snapshot.get("fingerprint") != self._fingerprint:
            return ["dropped the spent budget, as the policy has changed"]
        fresh = self._runs
        self.restore(snapshot)
        runs, lost = self._runs, max(0, round(elapsed_s * self.scenario.rate_hz) - 1)
        runs.tick += lost
        runs.silence += lost
        ticks, steps = ticks_per_step(self.scenario, self.policy), self.policy.window_steps
        if runs.last_step is None or runs.last_step // steps != runs.tick // ticks // steps:
            self._runs = fresh
            return ["the budget is new, as no window was left open"]
        left = zip(self.limit_names, runs.runner.ledger.left[:, 0], strict=True)
        return [f"took up the budget of {name}: {each:.4g} is left" for name, each in left]

    def batch(self, runs: int) -> PolicyRuns:
        return PolicyRuns(self.scenario, self.policy, runs)


def output_row(scenario: Scenario) -> Array:
    """The one output, as a weight on each state."""
    return np.array(sensor.C[0] if (sensor := scenario.measurement) and sensor.C else [1.0])


def _one(key: str, values: ArrayLike) -> float:
    try:
        return float(np.asarray(values, float).item())
    except (TypeError, ValueError):
        raise InputError(f"{key}: expected one number, got {values!r}") from None
