"""The experiments of Zhai, Vamvoudakis and Hugues (2023), as scenarios to check."""

from importlib import resources
from typing import Any

import numpy as np

from guardband.errors import InputError
from guardband.scenario import Scenario, load_scenario
from guardband.verify.sweep import Point, parse_values, with_values

STEPS = 400
_LIMIT, _LIMIT_RANGE = 0.05, 0.05
_MOST_VALUES = 30
# The paper's law assumes that the plant is its model.
_EXACT = {"model.uncertainty": 0}


def paper_scenario() -> Scenario:
    with resources.as_file(resources.files("guardband.examples") / "paper-quadrotor.toml") as path:
        return load_scenario(path)


def figure_points(penalty: float, seed: int) -> list[Point]:
    base = with_values(paper_scenario(), _EXACT)
    law = {"control.law": "paper", "control.penalty": penalty}
    heights = _LIMIT + np.random.default_rng(seed).uniform(0, _LIMIT_RANGE, STEPS + 1)
    schedule = [{"at_s": k * base.period_s, "min": g} for k, g in enumerate(heights.tolist())]
    figures: dict[str, dict[str, Any]] = {
        "1": {"control.law": "lqr"},
        "2a": law,
        "2b": law | {"constraint[0].risk": 0.45},
        "3": law | {"constraint[0].schedule": schedule},
    }
    return [Point({"figure": name}, with_values(base, values)) for name, values in figures.items()]


def map_points(scenario: Scenario, risks: str, penalties: str) -> list[Point]:
    """The paper's law at each risk and penalty, and the default law (no penalty) at each risk."""
    if not scenario.constraint:
        raise InputError("constraint: missing; the map needs a limit whose risk it can vary")
    keys = [f"joint[{index}].risk" for index in range(len(scenario.joint))]
    for index, constraint in enumerate(scenario.constraint):
        keys.append(f"constraint[{index}].risk")
        keys += [f"constraint[{index}].schedule[{n}].risk" for n in range(len(constraint.schedule))]
    laws: dict[float | None, dict[str, Any]] = {
        penalty: {"control.law": "paper", "control.penalty": penalty}
        for penalty in _numbers("--penalties", penalties)
    }
    laws[None] = {"control.law": "default"}
    return [
        Point(
            {"risk": risk, "law": law["control.law"], "penalty": penalty},
            with_values(scenario, _EXACT | law | dict.fromkeys(keys, risk)),
        )
        for risk in _numbers("--risks", risks)
        for penalty, law in laws.items()
    ]


def _numbers(option: str, listed: str) -> list[float]:
    values = parse_values(listed)
    if not 0 < len(values) <= _MOST_VALUES or not all(isinstance(v, int | float) for v in values):
        raise InputError(f"{option}: expected 1 to {_MOST_VALUES} numbers, got {listed!r}")
    return sorted(set(map(float, values)))
