"""A scenario's model as plain matrices, for a plant side, which loads no numpy."""

import math
from statistics import median
from typing import Any

from msgspec.structs import replace

from guardband.expression import ONE_ARGUMENT, Functions, evaluate
from guardband.scenario import Scenario
from guardband.scenario.names import disturbances, parse_scenario
from guardband.scenario.parsing import parse
from guardband.scenario.schema import Parameter, Rows
from guardband.scenario.signals import Signal

_MATH: Functions = {
    **{name: getattr(math, name, abs) for name in (*ONE_ARGUMENT, "atan2", "hypot", "pow")},
    **{"number": float, "min": min, "max": max},
    "sign": lambda a: (a > 0) - (a < 0),
    "where": lambda test, a, b: a if test else b,
}
_NUDGE = 1e-6


def as_matrices(scenario: Scenario) -> Scenario | None:
    """Equations become their tangent at the start, and each disturbance has a typical value.

    None if that cannot be worked out, as when a reading is an equation.
    """
    model, trees = scenario.model, parse_scenario(scenario)
    if trees.readings or not (trees.rates or model.B):
        return None
    if model.noise_per_second is not None:
        model = replace(model, noise_covariance=_scaled(model.noise_per_second, scenario.period_s))
    try:
        named = [name for name in disturbances(scenario, trees) if name != "t"]
        typical = {name: _typical(scenario.signal[name]) for name in named}
        if model.E:
            pushes = [
                math.fsum(map(math.prod, zip(row, typical.values(), strict=True)))
                for row in model.E
            ]
            model = replace(
                model,
                offset=list(
                    map(sum, zip(model.offset or [0.0] * len(pushes), pushes, strict=True))
                ),
            )
        if not trees.rates:
            return replace(scenario, model=model)
        constants = {
            n: p.value if isinstance(p, Parameter) else p for n, p in scenario.parameter.items()
        }
        names, n = [*model.states, *model.inputs], len(model.states)
        start = [*(scenario.initial.mean or [0.0] * n), *scenario.safe_input]

        def rates(point: list[float]) -> list[float]:
            values = {"t": 0.0} | constants | typical | dict(zip(names, point, strict=True))
            used = trees.uses(*trees.rates)
            for name, tree in trees.defined.items():
                values[name] = evaluate(tree, values, _MATH) if name in used else 0.0
            return [evaluate(tree, values, _MATH) for tree in trees.rates]

        at_start, columns = rates(start), []
        for index, value in enumerate(start):
            nudge = _NUDGE * (1 + abs(value))
            moved = rates([*start[:index], value + nudge, *start[index + 1 :]])
            columns.append(
                [(after - at) / nudge for after, at in zip(moved, at_start, strict=True)]
            )
    except (ArithmeticError, ValueError):
        return None
    rows: Rows = [list(row) for row in zip(*columns, strict=True)]
    offset = [
        at - math.fsum(map(math.prod, zip(row, start, strict=True)))
        for at, row in zip(at_start, rows, strict=True)
    ]
    A: list[float | list[float]] = [row[:n] for row in rows]
    model = replace(
        model, time=model.time or "continuous", A=A, B=[row[n:] for row in rows], offset=offset
    )
    return replace(scenario, model=model)


def _typical(signal: Signal) -> float:
    """Raises ValueError for one that is in a file."""
    if signal.formula:
        tree, span_s = parse("formula", signal.formula, ["t"]), signal.repeat_s or 0.0
        return float(median(evaluate(tree, {"t": span_s * each / 47}, _MATH) for each in range(47)))
    points = signal.points or (signal.timetable() if signal.daily or signal.weekly else [])
    return median(value for _, value in points)


def _scaled(value: Any, factor: float) -> Any:
    return [_scaled(each, factor) for each in value] if isinstance(value, list) else value * factor
