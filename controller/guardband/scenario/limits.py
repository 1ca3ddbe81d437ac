"""A scenario's constraints as rows of h x >= g, one for each side, through time."""

import math

import numpy as np

from guardband.model.problem import Group, Limits
from guardband.scenario.arrays import signal_row
from guardband.scenario.schema import Scenario
from guardband.scenario.stages import stages

_LAST_TICK = 2**62


def scenario_limits(scenario: Scenario) -> Limits:
    def tick(at_s: float) -> int:
        return min(math.ceil(at_s * scenario.rate_hz - 1e-9), _LAST_TICK)

    sides = [
        (constraint, side, sign)
        for constraint in scenario.constraint
        for side, sign in (("min", 1.0), ("max", -1.0))
        if getattr(constraint, side) is not None
    ]
    groups = [
        Group(j.name, [i for i, (c, _, _) in enumerate(sides) if c.name in j.constraints], j.risk)
        for j in scenario.joint
    ]
    group_risk = {row: group.risk for group in groups for row in group.rows}
    starts = np.unique([0, *(tick(s.at_s) for c in scenario.constraint for s in c.schedule)])
    terms_vary = any(stage.terms for c in scenario.constraint for stage in c.schedule)
    shape = (len(starts), len(sides), len(scenario.model.states))
    h = np.empty(shape if terms_vary else (1, *shape[1:]))
    g, risk = np.empty(shape[:2]), np.empty(shape[:2])
    for row, (constraint, side, sign) in enumerate(sides):
        times, forms = zip(*stages(constraint), strict=True)
        in_force = np.searchsorted([tick(at_s) for at_s in times], starts, side="right") - 1
        rows = np.array([signal_row(scenario, form.terms) for form in forms])
        h[:, row] = sign * rows[in_force[: len(h)]]
        g[:, row] = sign * np.array([getattr(form, side) for form in forms])[in_force]
        risk[:, row] = np.array([form.risk or group_risk[row] for form in forms])[in_force]
    names = [c.name if None in (c.min, c.max) else f"{c.name}.{side}" for c, side, _ in sides]
    signs = np.array([sign for _, _, sign in sides])
    return Limits(names, signs, starts, np.broadcast_to(h, shape), g, risk, groups)
