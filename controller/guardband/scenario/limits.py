"""A scenario's constraints as rows of h x >= g, one for each side, through time."""

import math
from typing import TYPE_CHECKING

import numpy as np

from guardband.model import Array
from guardband.model.problem import Group, Limits
from guardband.scenario.arrays import sensor_and_start, signal_row
from guardband.scenario.equations import curves, limit_equations
from guardband.scenario.schema import Constraint, Scenario
from guardband.scenario.sources import scenario_values
from guardband.scenario.stages import stages

if TYPE_CHECKING:
    from guardband.model.symbolic import Curves

_LAST_TICK = 2**62


def scenario_limits(scenario: Scenario, constraints: list[Constraint] | None = None) -> Limits:
    """Of the chance constraints, unless others are given."""
    constraints = scenario.chance_constraints if constraints is None else constraints

    def tick(at_s: float) -> int:
        return min(math.ceil(at_s * scenario.rate_hz - 1e-9), _LAST_TICK)

    sides = [
        (constraint, side, sign)
        for constraint in constraints
        for side, sign in (("min", 1.0), ("max", -1.0))
        if getattr(constraint, side) is not None
    ]
    groups = [
        Group(j.name, rows, j.risk)
        for j in scenario.joint
        if (rows := [i for i, (c, _, _) in enumerate(sides) if c.name in j.constraints])
    ]
    group_risk = {row: group.risk for group in groups for row in group.rows}
    starts = np.unique([0, *(tick(s.at_s) for c in constraints for s in c.schedule)])
    terms_vary = any(stage.terms for c in constraints for stage in c.schedule)
    shape = (len(starts), len(sides), len(scenario.model.states))
    h = np.empty(shape if terms_vary else (1, *shape[1:]))
    (fixed, g, risk), signals = np.empty((3, *shape[:2])), list[tuple[int, int]]()
    for row, (constraint, side, sign) in enumerate(sides):
        times, forms = zip(*stages(constraint), strict=True)
        in_force = np.searchsorted([tick(at_s) for at_s in times], starts, side="right") - 1
        terms = np.array([signal_row(scenario, form.terms) for form in forms])
        h[:, row] = sign * terms[in_force[: len(h)]]
        numbers = (form.numbers[side == "max"] for form in forms)
        tightest = [-np.inf if each is None else sign * each for each in numbers]
        fixed[:, row] = np.array(tightest)[in_force]
        named = scenario_values(
            scenario, [b for b in constraint.bounds(side) if isinstance(b, str)]
        )
        g[:, row] = np.maximum(fixed[:, row], (sign * named.typical).max(initial=-np.inf))
        signals += [(row, signal) for signal in named.signals]
        risk[:, row] = np.array([form.risk or group_risk.get(row, 0) for form in forms])[in_force]
    signs = np.array([sign for _, _, sign in sides])
    inputs = scenario.model.inputs
    on_inputs = [[sign * c.terms.get(name, 0) for name in inputs] for c, _, sign in sides]
    curved = [row for row, (constraint, _, _) in enumerate(sides) if constraint.expression]
    found = None
    if curved:
        found = curves(limit_equations(scenario, [sides[row][0].name for row in curved]))
        h[:, curved] = signs[curved, None] * _first_slopes(scenario, found)
    return Limits(
        names=[c.name if None in (c.min, c.max) else f"{c.name}.{side}" for c, side, _ in sides],
        signs=signs,
        starts=starts,
        h=np.broadcast_to(h, shape),
        g=g,
        risk=risk,
        groups=groups,
        on_inputs=np.reshape(on_inputs, (len(sides), len(inputs))) * 1.0,
        fixed=fixed,
        signals=signals,
        curved=curved,
        curves=found,
        over_steps=np.array([tick(c.over_s or 0) for c, _, _ in sides], float),
        stated_rank=np.array([c.rank or np.inf for c, _, _ in sides]),
    )


def _first_slopes(scenario: Scenario, found: "Curves") -> Array:
    """At the guessed operating point, or beside it for a row that is flat there, as a bowl is."""
    n, signals = len(scenario.model.states), scenario_values(scenario, [*scenario.signal, 0.0])
    point = np.append(sensor_and_start(scenario).operating_point, signals.typical)
    beside = point + (np.arange(len(point)) < n) * (1 + np.abs(point)) / 10
    at, near = np.nan_to_num(found(np.array([point, beside]))[1][:, :, :n], posinf=0, neginf=0)
    return np.asarray(np.where(at.any(1, keepdims=True), at, near))
