"""What an operator may change while the loop runs."""

import math
from collections.abc import Mapping
from typing import Any

from guardband.errors import InputError
from guardband.scenario.files import scenario_from_dict, scenario_to_dict
from guardband.scenario.names import with_aliases
from guardband.scenario.schema import Constraint, Joint, Scenario
from guardband.scenario.stages import stages
from guardband.scenario.table import unknown


def with_setpoint(scenario: Scenario, values: Mapping[str, float | str]) -> Scenario:
    """The scenario with these set points added or moved."""
    replaced = with_aliases(scenario, values) - values.keys()
    kept = {name: value for name, value in scenario.setpoint.items() if name not in replaced}
    return scenario_from_dict(scenario_to_dict(scenario) | {"setpoint": kept | dict(values)})


def find_limit(scenario: Scenario, name: str) -> Constraint | Joint:
    """The constraint or group of this name, or the one whose side is named, as in `speed.max`."""
    limits: list[Constraint | Joint] = [*scenario.constraint, *scenario.joint]
    named = {limit.name: limit for limit in limits}
    whole, _, side = name.rpartition(".")
    if name not in named and whole in named and side in ("min", "max"):
        return named[whole]
    if name not in named:
        raise unknown("limit", "constraint", name, named)
    return named[name]


def with_limit(
    scenario: Scenario,
    name: str,
    *,
    min: float | None = None,
    max: float | None = None,
    risk: float | None = None,
) -> Scenario:
    """The scenario with new values for a constraint or group.

    Where the schedule is tighter it stands, unless the value is looser than all of the schedule.
    """
    whole = find_limit(scenario, name).name
    if whole != name and risk is not None:
        raise InputError(f'limit: both sides of "{whole}" share one risk; change it by that name')
    data = scenario_to_dict(scenario)
    tables = (*data.get("constraint", ()), *data.get("joint", ()))
    table = next(table for table in tables if table["name"] == whole)
    for key, value in (("min", min), ("max", max), ("risk", risk)):
        if value is None:
            continue
        if key != "risk" and key not in table:
            raise InputError(f'limit: "{whole}" has no {key}; a new side needs a restart')
        _impose(table, key, value)
    return scenario_from_dict(data)


def _impose(table: dict[str, Any], key: str, value: float) -> None:
    sign, stated = -1 if key == "min" else 1, table.get(key)
    if isinstance(stated, str | list):
        # A signal goes on setting its bound, wherever that is the tighter one.
        bounds = [stated] if isinstance(stated, str) else stated
        table[key] = [*(each for each in bounds if isinstance(each, str)), value]
        return
    entries = [table, *(stage for stage in table.get("schedule", ()) if key in stage)]
    # Only a member of a group lacks a risk, and then it has no bound of its own.
    slack = [sign * (entry.get(key, math.inf) - value) for entry in entries]
    loosens_all = max(slack) < 0
    for entry, spare in zip(entries, slack, strict=True):
        if loosens_all or not spare < 0:
            entry[key] = value


def limits_in_force(
    scenario: Scenario, tick: int, signals: Mapping[str, float]
) -> dict[str, dict[str, float]]:
    """The `min`, `max` and `risk` of each constraint and group, at this tick and these signals."""
    time_s = (tick + 1e-9) * scenario.period_s
    limits = {}
    for constraint in scenario.constraint:
        form = [form for at_s, form in stages(constraint) if at_s <= time_s][-1]
        found = limits[constraint.name] = dict[str, float]()
        for side, tightest in (("min", max), ("max", min)):
            bounds = [signals.get(b) if isinstance(b, str) else b for b in form.bounds(side)]
            if known := [each for each in bounds if each is not None]:
                found[side] = tightest(known)
        if form.risk is not None:
            found["risk"] = form.risk
    return limits | {group.name: {"risk": group.risk} for group in scenario.joint}
