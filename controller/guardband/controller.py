"""The controller that users hold."""

import sys
import zlib
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from guardband.control.approach import with_approach_gain
from guardband.control.decision import Branch, Decision
from guardband.control.default_law import DefaultLaw
from guardband.control.layout import consecutive
from guardband.control.runs import Runs
from guardband.control.shortcut import MOST_STATE, Shortcut
from guardband.design.offline import design
from guardband.design.policy_iteration import NoStableGainError
from guardband.errors import InputError
from guardband.model import Array
from guardband.scenario import Scenario, load_scenario, with_limit, with_setpoint
from guardband.scenario.checks import MAX_MAGNITUDE
from guardband.scenario.from_arrays import scenario_from_arrays, scenario_from_system
from guardband.scenario.table import unknown

_LIMIT_KEYS = ("min", "max", "risk")


class _Form(msgspec.Struct, frozen=True, gc=False):
    """All of a decision but its numbers, and where those lie. Ordinary steps share one."""

    parts: list[slice]
    branch: Branch
    saturated: bool
    fault: bool
    events: tuple[str, ...]


def _array(index: int) -> Any:
    return property(lambda self: self._values[self._form.parts[index]].copy())


class _Decision(msgspec.Struct, gc=False, eq=False):
    _values: Array
    _form: _Form

    u = _array(0)
    margins = _array(1)
    psi = _array(2)
    backoff = _array(3)
    estimate = _array(4)
    mean = _array(5)

    @property
    def branch(self) -> Branch:
        return self._form.branch

    @property
    def saturated(self) -> bool:
        return self._form.saturated

    @property
    def fault(self) -> bool:
        return self._form.fault

    @property
    def events(self) -> tuple[str, ...]:
        return self._form.events

    def __repr__(self) -> str:
        return f"Decision(u={self.u}, margins={self.margins}, branch={self.branch.name})"


class Controller:
    """Holds each limit's risk at the least cost. Call `step` once a period."""

    def __init__(self, scenario: Scenario, gains: dict[str, Any] | None = None) -> None:
        if scenario.control.law == "policy":
            raise InputError(
                "control.law: expected a linear law. A policy comes from `guardband learn`, "
                "and runs through `build_controller(load_scenario(path))`"
            )
        self._outputs, self._inputs = len(scenario.outputs), len(scenario.model.inputs)
        try:
            self.design = design(scenario, gains)
            if gains is None and scenario.control.law == "default":
                self.design = with_approach_gain(scenario, self.design)
            self._adopt(scenario)
        except (np.linalg.LinAlgError, NoStableGainError):
            raise InputError(
                "model: its numbers and the cost's differ too widely to compute with; "
                "check their units, and rate_hz"
            ) from None

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        return cls(load_scenario(path))

    @classmethod
    def from_arrays(cls, A: ArrayLike, B: ArrayLike, **options: Any) -> Self:
        """For a discrete model unless `time="continuous"`. See `scenario_from_arrays`."""
        return cls(scenario_from_arrays(A, B, **options))

    @classmethod
    def from_statespace(cls, system: Any, **options: Any) -> Self:
        """From a python-control `StateSpace`, with its names and sample time."""
        return cls(scenario_from_system(system, **options))

    def _adopt(self, scenario: Scenario) -> None:
        self._runs = runs = Runs(scenario, self.design, 1)
        limits, n = len(runs.goal.limits.names), self.design.model.n
        self._parts = consecutive(self._inputs, limits, limits, limits, n, n)
        self._notices = runs.goal.notices() if isinstance(runs.law, DefaultLaw) else []
        runs.law.events += self._notices
        self._shortcut = None
        self._ordinary = _Form([], Branch.FREE, False, False, ())
        if isinstance(runs.law, DefaultLaw) and runs.layout.size <= MOST_STATE:
            self._shortcut = Shortcut(runs, runs.law)

    @property
    def scenario(self) -> Scenario:
        return self._runs.goal.scenario

    @property
    def limit_names(self) -> list[str]:
        return self._runs.goal.limits.names

    def step(
        self,
        y: ArrayLike,
        applied: ArrayLike | None = None,
        *,
        missed: int = 0,
        age: ArrayLike | None = None,
    ) -> Decision:
        """Decide on one measurement; NaN stands for an output with no new reading.

        `applied` is the input in force since the last step (by default, the last command).
        `missed` counts the ticks skipped since then, and `age` each reading's lateness in ticks.
        """
        quick = self._shortcut
        if quick is not None and age is None and not missed:
            if not quick.steps_left:
                quick.get_ready()
            if quick.steps_left:
                try:
                    fits = len(y) == self._outputs  # type: ignore[arg-type]
                    quick.y[...] = y
                    if applied is not None:
                        fits &= len(applied) == self._inputs  # type: ignore[arg-type]
                        quick.last_input[...] = applied
                except (TypeError, ValueError):
                    fits = False
                if fits:
                    out = quick.multiply(quick.vector)
                    checks = out[quick.checks]
                    # argmin is the quickest reduction, and it finds a NaN.
                    if checks[checks.argmin()] >= 0 and (
                        quick.screen is None or quick.screen.covers(out)
                    ):
                        quick.carried[...] = out[quick.next]
                        quick.outputs.append(out)
                        quick.steps_left -= 1
                        return _Decision(out, self._ordinary)
        return self._full_step(y, applied, missed, age)

    def _full_step(
        self, y: ArrayLike, applied: ArrayLike | None, missed: int, age: ArrayLike | None
    ) -> Decision:
        runs = self._settled()
        reading = _column("y", y, self.scenario.outputs)
        lateness = None if age is None else _ticks_late(age, self.scenario.outputs)
        if not (isinstance(missed, Real) and missed >= 0 and missed % 1 == 0):
            raise InputError(f"missed: expected a count of ticks, got {missed!r}")
        if applied is not None:
            given, last = (
                _column("applied", applied, self.scenario.model.inputs),
                runs.layout.last_input,
            )
            runs.take_applied(np.where(np.abs(given) <= MAX_MAGNITUDE, given, runs.state[last]))
        if missed:
            runs.skip(int(missed))
        u = runs.decide(reading, lateness)
        low, high = runs.bounds()
        saturated = not runs.blind and bool(((u <= low) | (u >= high)).any())
        branch = Branch.SAFE if runs.blind else runs.law.branch()
        form = _Form(
            self._parts, branch, saturated, not runs.update.seen.all(), tuple(runs.law.events)
        )
        runs.law.events.clear()
        decision = _Decision(np.concatenate(runs.readout(runs.state, u))[:, 0], form)
        runs.commit(u)
        if self._shortcut is not None:
            self._ordinary = _Form(self._shortcut.decision_parts, branch, saturated, False, ())
            self._shortcut.after_stages = True
        return decision

    def get_ready(self) -> None:
        """Do now what the next `step` would do first, so that it answers sooner. Optional."""
        if self._shortcut is not None and not self._shortcut.steps_left:
            self._shortcut.get_ready()

    def _settled(self) -> Runs:
        """The run, with all of its state in place."""
        if self._shortcut is not None:
            self._shortcut.release()
        return self._runs

    def reset(self, tick: int = 0) -> None:
        """Be as new, without designing again, and with the limits' schedule at this tick."""
        self._settled().reset(tick)
        self._runs.law.events[:] = self._notices

    def update(self, scenario: Scenario) -> None:
        """Take on the set points and limits of a changed scenario, keeping state and gains."""
        saved = self._settled().snapshot()
        self._adopt(scenario)
        self._runs.restore(saved)

    def set_setpoint(self, **values: float) -> None:
        self.update(with_setpoint(self.scenario, _floats(values)))

    def set_limit(self, name: str, **values: float) -> None:
        """Change a constraint's `min`, `max` or `risk`, or a joint group's `risk`."""
        for key in values.keys() - _LIMIT_KEYS:
            raise unknown("set_limit", "key", key, _LIMIT_KEYS)
        self.update(with_limit(self.scenario, name, **_floats(values)))

    def gains(self) -> dict[str, Any]:
        return self.design.gains()

    def snapshot(self) -> dict[str, Any]:
        saved: dict[str, Any] = msgspec.to_builtins(
            self._settled().snapshot(), enc_hook=lambda array: array.tolist()
        )
        return saved | {"model": self._fingerprint}

    @cached_property
    def _fingerprint(self) -> int:
        scenario = self.scenario
        stated = (scenario.model, scenario.measurement, scenario.rate_hz, scenario.control.law)
        return zlib.crc32(msgspec.json.encode((stated, self.limit_names)))

    def resume(self, snapshot: dict[str, Any], elapsed_s: float) -> list[str]:
        """Take up an old snapshot, but let the filter start afresh from the next reading."""
        if snapshot.get("model") != self._fingerprint:
            return ["dropped what the law had learned, as the model has changed"]
        runs = self._settled()
        tick, safe = runs.tick, np.array(self.scenario.safe_input)[:, None]
        self.restore(snapshot)
        lost = round(elapsed_s * self.scenario.rate_hz) - 1
        for _ in range(min(lost, self.design.model.delay + 2)):
            runs.layout.push_input(runs.state, safe)
        runs.estimator.skip(runs.state, sys.maxsize)
        runs.tick, runs.blind = tick, True
        return ["took up what the law had learned, and the inputs in the dead time"]

    def restore(self, snapshot: dict[str, Any]) -> None:
        try:
            self._settled().restore(snapshot)
        except (KeyError, TypeError, ValueError) as error:
            self.reset()
            raise InputError(f"the saved state does not fit this controller: {error}") from None

    def batch(self, runs: int) -> Runs:
        """Many new runs, stepped together: `step` takes [run, output] and gives [run, input]."""
        if not (isinstance(runs, Integral) and runs > 0):
            raise InputError(f"runs: expected a count of at least 1, got {runs!r}")
        return Runs(self.scenario, self.design, runs)

    def __reduce__(self) -> tuple[Any, ...]:
        """For copy and pickle, which the solver does not support."""
        return type(self), (self.scenario, self.gains()), self.snapshot()

    __setstate__ = restore


def _floats(values: dict[str, float]) -> dict[str, float]:
    return {name: float(_column(name, value, [name]).item()) for name, value in values.items()}


def _column(key: str, values: ArrayLike, names: list[str]) -> Array:
    try:
        return np.asarray(values, float).reshape(len(names), 1)
    except (TypeError, ValueError):
        raise InputError(
            f"{key}: expected {len(names)} numbers ({', '.join(names)}), got {values!r}"
        ) from None


def _ticks_late(age: ArrayLike, names: list[str]) -> NDArray[np.intp] | None:
    ages = _column("age", np.full(len(names), age) if np.isscalar(age) else age, names)
    ticks = np.nan_to_num(ages[:, 0]).clip(0, 2**30).round().astype(np.intp)
    return ticks if ticks.any() else None
