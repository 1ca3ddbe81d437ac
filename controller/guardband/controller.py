"""The controller that users hold: a scenario, compiled and designed, and one run's state."""

from collections.abc import Callable
from functools import lru_cache
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from guardband.control.ahead import plan_ahead
from guardband.control.decision import Branch, Decision, Event, EventKind
from guardband.control.events import Reporter
from guardband.control.observation import Observation
from guardband.control.saved import restored, resumed
from guardband.control.signals.notices import Standing
from guardband.control.state import to_plain
from guardband.control.step import Stepper
from guardband.design.aim import Aim, aim, notices
from guardband.design.approach import design
from guardband.design.offline import Gains, restore_design
from guardband.design.policy_iteration import NoStableGainError
from guardband.design.steady import Target
from guardband.design.tuning import Tuning
from guardband.errors import InputError
from guardband.model import Array, Counts, Flags
from guardband.model.problem import Goal
from guardband.runlog.records import Told
from guardband.scenario import Scenario, load_scenario, with_limit, with_setpoint
from guardband.scenario.compile import compile_goal, compile_model, compile_task
from guardband.scenario.from_arrays import scenario_from_arrays, scenario_from_system
from guardband.scenario.table import convert, unknown
from guardband.tables.profiles import with_files_read
from guardband.telling import take_forecast, take_order, take_time
from guardband.wire.ahead import Ahead

_LIMIT_KEYS = ("min", "max", "risk")


class Batch:
    """Independent runs, stepped together. Each decides what it would decide alone."""

    def __init__(self, stepper: Stepper, runs: int, aim: Callable[[Goal], Aim]) -> None:
        self._stepper, self.state, self._aim = stepper, stepper.first(runs), aim
        self.infeasible: Flags = np.zeros(runs, bool)
        # Of the last step: [run or 1, signal], with the time last.
        self.signals: Array = np.zeros((1, len(stepper.design.task.signals) + 1))
        self.state.future.epoch_s, self.state.future.recipe = 0.0, "running"

    def step(self, y: Array, proposed: Array | None = None) -> Array:
        """Measurements [run, output] in, commands [run, input] out."""
        y, stated = np.asarray(y, float), self._stepper.design.model.stated
        shape = (len(self.infeasible), len(stated.outputs) + len(stated.measured))
        if y.shape != shape:
            raise InputError(f"y: expected the shape {shape}, as [run, output], got {y.shape}")
        proposed = None if proposed is None else np.asarray(proposed, float)
        outcome = self._stepper.step(self.state, Observation(y, proposed=proposed))
        self.infeasible = outcome.command.branch == Branch.INFEASIBLE
        self.signals = outcome.signals
        return outcome.command.u

    def update(self, scenario: Scenario) -> None:
        """Every run takes on the set points and limits of a changed scenario."""
        self._stepper.aim_at(self._aim(compile_goal(scenario)))
        self._stepper.law.replan(self.state)


class Controller:
    """Holds each limit's risk at the least cost. Call `step` once a period."""

    law_version = 2

    def __init__(self, scenario: Scenario, gains: dict[str, Any] | None = None) -> None:
        if scenario.control.law == "policy":
            raise InputError(
                "control.law: expected a linear law. A policy comes from `guardband learn`, "
                "and runs through `build_controller(load_scenario(path))`"
            )
        scenario = with_files_read(scenario)
        self.scenario, model, task = scenario, compile_model(scenario), compile_task(scenario)
        self._target = lru_cache(2)(
            lambda rows: Target(
                model, self.design.task.cost, task.inputs, np.frombuffer(rows).reshape(-1, model.n)
            )
        )
        try:
            if gains is None:
                self.design = design(model, task, Tuning())
            else:
                self.design = restore_design(model, task, convert(gains, Gains, "gains"))
            self._stepper = Stepper(self.design, self._aim(task.goal))
        except (np.linalg.LinAlgError, NoStableGainError):
            raise InputError(
                "model: its numbers and the cost's differ too widely to compute with; "
                "check their units, and rate_hz"
            ) from None
        self._notices: list[Event] = []
        self.reset()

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

    @classmethod
    def from_function(cls, function: Any, **options: Any) -> Self:
        """From f(x, u, parameters), a CasADi function, or a python-control `nlsys`."""
        from guardband.scenario.tracing import scenario_from_function

        return cls(scenario_from_function(function, **options))

    @property
    def limit_names(self) -> list[str]:
        return self._stepper.aim.goal.limits.names

    @property
    def parameter_names(self) -> list[str]:
        return self.design.parameters.names

    def step(
        self,
        y: ArrayLike,
        applied: ArrayLike | None = None,
        *,
        missed: int = 0,
        age: ArrayLike | None = None,
        proposed: ArrayLike | None = None,
    ) -> Decision:
        """Decide on one measurement; NaN stands for an output with no new reading.

        `applied` is the input in force since the last step (by default, the last command).
        `missed` counts the ticks skipped since then, and `age` each reading's lateness in ticks.
        `proposed` is the command that `law = "filter"` is to check; with none, the safe input.
        """
        if proposed is not None and self.design.task.law != "filter":
            raise InputError('proposed: expected only with law = "filter" in [control]')
        if self.unix_s is None and any(each.zone for each in self.design.task.signals):
            raise InputError("a signal follows local time; call set_clock(time.time()) first")
        stated, state, outputs = self.design.model.stated, self._state, self.scenario.outputs
        if not (isinstance(missed, Real) and missed >= 0 and missed % 1 == 0):
            raise InputError(f"missed: expected a count of ticks, got {missed!r}")
        observation = Observation(
            _row("y", y, outputs),
            None if age is None else _ticks_late(age, outputs),
            None if applied is None else _row("applied", applied, stated.inputs),
            int(missed),
            None if proposed is None else _row("proposed", proposed, stated.inputs),
        )
        outcome = self._stepper.step(state, observation)
        command, learned = outcome.command, state.learned
        events, self._notices = (*self._notices, *self._reporter.report(state, outcome)), []
        noise, parameters, adaptive = command.backoff[0]
        values, deviations = self.design.parameters.values(
            learned.theta[0], learned.covariance[0].diagonal()
        )
        return Decision(
            u=command.u[0],
            margins=outcome.margins[0],
            psi=command.psi[0],
            backoff_noise=noise,
            backoff_parameters=parameters,
            backoff_adaptive=adaptive,
            estimate=state.estimate.x[0].copy(),
            mean=command.mean[0].copy(),
            branch=Branch(command.branch[0]),
            saturated=bool(outcome.saturated[0]),
            fault=not outcome.sensed.seen.all(),
            events=events,
            parameters=values,
            deviations=deviations,
            signals=outcome.signals[0, :-1],
        )

    def get_ready(self) -> None:
        """Optional, and it changes no decision. This law has nothing to do ahead of a reading."""

    def reset(self, tick: int = 0) -> None:
        """Be as new, without designing again, and with the limits' schedule at this tick."""
        self._state, self._reporter = self._stepper.first(1, tick), Reporter(self._stepper)
        self._note_the_rest()

    def update(self, scenario: Scenario) -> None:
        """Take on the set points and limits of a changed scenario. Nothing is designed again."""
        self._stepper.aim_at(self._aim(compile_goal(scenario)))
        if scenario != self.scenario:
            self._stepper.law.replan(self._state)
        self.scenario = scenario
        self._note_the_rest()

    def _aim(self, goal: Goal) -> Aim:
        target = self._target(goal.setpoints.rows.tobytes())
        return aim(self.design, goal, target.stated(goal.setpoints, self.design.model))

    def _note_the_rest(self) -> None:
        texts = notices(self.design, self._stepper.aim) if self.design.task.plans else []
        self._notices = [Event(EventKind.REST, text) for text in texts]

    def set_setpoint(self, **values: float) -> None:
        self.update(with_setpoint(self.scenario, _floats(values)))

    def set_limit(self, name: str, **values: float) -> None:
        """Change a constraint's `min`, `max` or `risk`, or a joint group's `risk`."""
        for key in values.keys() - _LIMIT_KEYS:
            raise unknown("set_limit", "key", key, _LIMIT_KEYS)
        self.update(with_limit(self.scenario, name, **_floats(values)))

    @property
    def time_s(self) -> float:
        """The controller's clock at its next step. It starts at 0, and counts missed ticks too."""
        return self._stepper.timeline.now_s(self._state.future)

    @property
    def unix_s(self) -> float | None:
        """The same as Unix time, once `set_clock` has been called."""
        epoch_s = self._state.future.epoch_s
        return None if epoch_s < 0 else epoch_s + self.time_s

    def set_clock(self, unix_s: float | None) -> None:
        """The Unix time of the next step. With None, the first step was at a Monday's 00:00."""
        take_time(self._state.future, self.time_s, unix_s)

    def set_forecast(self, name: str, seconds: ArrayLike, values: ArrayLike) -> None:
        """Points on the controller's clock, which stand in for a signal from now on."""
        take_forecast(
            self._state.future, self.design.task.signals, self.time_s, name, seconds, values
        )

    def set_recipe(self, order: str) -> None:
        """ "start", "hold", "resume" or "reset"."""
        take_order(self._state.future, self.design.task.signals, order)

    def tell(self, told: Told) -> None:
        """Any of those three, as a log has it."""
        if told.kind == "forecast":
            self.set_forecast(told.name, told.seconds, told.values)
        elif told.kind == "recipe":
            self.set_recipe(told.name)
        else:
            self.set_clock(told.values[0] if told.values else None)

    def forecasts(self) -> dict[str, Standing]:
        """How each signal that is forecast or measured stands."""
        return self._reporter.signals.standings(self._state.future)

    def recipe(self) -> tuple[str, float] | None:
        """ "ready", "running", "waiting" or "held", and the seconds that its clock reads."""
        future = self._state.future
        waiting = future.recipe == "running" and future.waits[0]
        standing = ("waiting" if waiting else future.recipe, float(future.recipe_s[0]))
        return standing if self.scenario.recipe else None

    def capped(self, u: list[float], signals: Array) -> list[float]:
        """For an input set by hand: the nearest that the hard constraints allow just now."""
        inputs, now = self.design.task.inputs, np.append(signals, self.time_s)[None]
        ends = (inputs.low[None], inputs.high[None])
        found = self._stepper.capped(np.array([u]), self._state.tick - 1, now, *ends)[0]
        return list((found if np.isfinite(found).all() else inputs.safe).tolist())

    def ahead(self) -> Ahead | None:
        """The last step's plan, if it made one."""
        return plan_ahead(self._stepper, self._state)

    def gains(self) -> dict[str, Any]:
        gains: dict[str, Any] = msgspec.to_builtins(self.design.gains())
        return gains

    def snapshot(self) -> dict[str, Any]:
        saved: dict[str, Any] = to_plain(self._state)
        return saved

    def restore(self, snapshot: dict[str, Any]) -> None:
        self._state = restored(self._stepper, snapshot)

    def resume(self, snapshot: dict[str, Any], elapsed_s: float) -> list[str]:
        """After `reset`, take up an old snapshot, and say what was taken up or dropped."""
        self._state, said = resumed(self._stepper, snapshot, self._state.tick, elapsed_s)
        return said

    def batch(self, runs: int) -> Batch:
        """Many new runs, stepped together: `step` takes [run, output] and gives [run, input]."""
        if not (isinstance(runs, Integral) and runs > 0):
            raise InputError(f"runs: expected a count of at least 1, got {runs!r}")
        return Batch(Stepper(self.design, self._stepper.aim), runs, self._aim)

    def __reduce__(self) -> tuple[Any, ...]:
        """For copy and pickle, which the solver does not support."""
        return type(self), (self.scenario, self.gains()), self.snapshot()

    __setstate__ = restore


def _floats(values: dict[str, float]) -> dict[str, float]:
    return {name: float(_row(name, value, [name]).item()) for name, value in values.items()}


def _row(key: str, values: ArrayLike, names: list[str]) -> Array:
    try:
        return np.asarray(values, float).reshape(1, len(names))
    except (TypeError, ValueError):
        raise InputError(
            f"{key}: expected {len(names)} numbers ({', '.join(names)}), got {values!r}"
        ) from None


def _ticks_late(age: ArrayLike, names: list[str]) -> Counts | None:
    ages = _row("age", np.full(len(names), age) if np.isscalar(age) else age, names)
    ticks = np.nan_to_num(ages[0]).clip(0, 2**30).round().astype(np.int64)
    return ticks if ticks.any() else None
