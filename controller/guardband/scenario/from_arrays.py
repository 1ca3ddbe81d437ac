"""Scenarios from arrays and from python-control systems."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from guardband.errors import InputError
from guardband.model import Array
from guardband.scenario.arrays import cost_arrays
from guardband.scenario.compile import compile_model
from guardband.scenario.files import scenario_from_dict, scenario_to_dict
from guardband.scenario.schema import Scenario


def scenario_from_arrays(
    A: ArrayLike,
    B: ArrayLike,
    *,
    Q: ArrayLike | None = None,
    R: ArrayLike | None = None,
    noise_covariance: ArrayLike,
    time: str = "discrete",
    discount: float = 1.0,
    offset: ArrayLike | None = None,
    delay_s: float = 0.0,
    uncertainty: float | None = None,
    C: ArrayLike | None = None,
    sensor_covariance: ArrayLike = 0.0,
    states: list[str] | None = None,
    inputs: list[str] | None = None,
    outputs: list[str] | None = None,
    **tables: Any,
) -> Scenario:
    """Names default to x1, u1, y1 and so on. Other keywords are the scenario file's own tables."""
    A = _matrix("A", A)
    B = _matrix("B", B)
    B = B.T if B.shape == (1, len(A)) and len(A) > 1 else B
    model = {
        "time": time,
        "states": states or _numbered("x", len(A)),
        "inputs": inputs or _numbered("u", B.shape[1]),
        "A": A,
        "B": B,
        "offset": offset,
        "noise_covariance": noise_covariance,
        "delay_s": delay_s,
    }
    if uncertainty is not None:
        model["uncertainty"] = uncertainty
    model |= tables.pop("model", {})
    cost = {"Q": Q, "R": R, "discount": discount} | tables.pop("cost", {})
    data = {"model": model, "cost": cost, **tables}
    if C is not None or np.any(sensor_covariance):
        C = np.eye(len(A)) if C is None else _matrix("C", C)
        names = outputs or _numbered("y", len(C))
        data["measurement"] = {"outputs": names, "C": C, "noise_covariance": sensor_covariance}
    return scenario_from_dict(msgspec.to_builtins(data, enc_hook=plain))


def scenario_from_system(system: Any, **options: Any) -> Scenario:
    """From a python-control `StateSpace`; the options are those of `scenario_from_arrays`."""
    if not all(hasattr(system, name) for name in ("A", "state_labels", "dt")):
        raise InputError(f"system: expected a StateSpace, got {type(system).__name__}")
    if system.dt is True and "rate_hz" not in options:
        raise InputError("rate_hz: missing; the system has dt=True, so it does not state its rate")
    if system.dt is None and "time" not in options:
        raise InputError("system.dt: expected 0 for continuous time, or the sample time")
    if system.dt and system.dt is not True:
        rate_hz = options.setdefault("rate_hz", 1 / system.dt)
        if not np.isclose(rate_hz * system.dt, 1):
            raise InputError(
                f"rate_hz: expected {1 / system.dt:g}, the system's own, got {rate_hz}"
            )
    stated = {
        "time": "discrete" if system.dt else "continuous",
        "C": system.C,
        "states": system.state_labels,
        "inputs": system.input_labels,
        "outputs": system.output_labels,
    }
    scenario = scenario_from_arrays(system.A, system.B, **(stated | options))
    return _with_feedthrough(scenario, _matrix("D", system.D)) if np.any(system.D) else scenario


def _with_feedthrough(scenario: Scenario, D: Array) -> Scenario:
    """y = C x + D u, for the input in force when y is read. That input becomes a state."""
    model, data, cost = compile_model(scenario), scenario_to_dict(scenario), cost_arrays(scenario)
    stated, m = model.stated, model.m
    data["model"] |= {
        "time": "discrete",
        "states": [*stated.states, *(f"last {name}" for name in stated.inputs)],
        "A": model.A_held,
        "B": model.B_held,
        "offset": np.pad(model.offset, (0, m)),
        "noise_covariance": np.pad(model.W, (0, m)),
        "delay_s": model.delay * stated.period_s,
    }
    data["measurement"]["C"] = np.hstack([model.C, D])
    data["cost"]["Q"] = model.held_weight(cost.Q)
    if stated.initial_mean is not None:
        data["initial"]["mean"] = np.append(stated.initial_mean, scenario.safe_input)
    if stated.initial_covariance is not None:
        data["initial"]["covariance"] = np.pad(stated.initial_covariance, (0, m))
    return scenario_from_dict(msgspec.to_builtins(data, enc_hook=plain))


def _numbered(letter: str, count: int) -> list[str]:
    return [f"{letter}{index + 1}" for index in range(count)]


def _matrix(key: str, value: ArrayLike) -> Array:
    try:
        return np.atleast_2d(np.asarray(value, float))
    except (TypeError, ValueError):
        raise InputError(f"{key}: expected a matrix of numbers") from None


def plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise InputError(f"expected numbers, text, lists or tables, got {type(value).__name__}")
    return value.tolist()
