"""Scenarios that differ from one another in the values of some keys."""

import copy
import itertools
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from guardband.errors import InputError
from guardband.scenario import Scenario, scenario_from_dict, scenario_to_dict
from guardband.scenario.files import parse_toml
from guardband.scenario.table import unknown
from guardband.verify.result import Result

MAX_POINTS = 1000
_PART = r'"[^"]+"|[^.\[\]"]+'


@dataclass(frozen=True)
class Point:
    """`values` are those of the swept keys."""

    values: dict[str, Any]
    scenario: Scenario


Sweep = Sequence[tuple[Point, Result]]


def sweep_points(scenario: Scenario, sets: Sequence[str], sweeps: Sequence[str]) -> list[Point]:
    """Every combination of the sweeps' KEY=A,B,C, each with every KEY=VALUE of `sets`."""
    fixed, axes = _parse("--set", sets), _parse("--sweep", sweeps)
    for key, listed in fixed.items():
        if len(listed) > 1:
            raise InputError(f"--set {key}: expected one value; for several, use --sweep")
    if (count := math.prod(map(len, axes.values()))) > MAX_POINTS:
        raise InputError(f"--sweep: expected at most {MAX_POINTS} combinations, got {count}")
    base = {key: values[0] for key, values in fixed.items()}
    swept = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
    points = []
    for values in swept:
        changes = base | values
        if values.get("control.law", "paper") != "paper":
            changes.pop("control.penalty", None)
        points.append(Point(values, with_values(scenario, changes)))
    return points


def sweep_to_dict(sweep: Sweep) -> dict[str, Any]:
    steps = sum(result.runs * result.steps for _, result in sweep)
    return {
        "steps_per_second": steps / sum(result.seconds for _, result in sweep),
        "points": [{"values": point.values, **result.to_dict()} for point, result in sweep],
    }


def with_values(scenario: Scenario, values: dict[str, Any]) -> Scenario:
    """Keys are paths such as `rate_hz`, `model.A[0][1]` or `constraint.floor.risk`."""
    if not values:
        return scenario
    data = scenario_to_dict(scenario)
    # What belongs to the file's own law or plant would be refused under another.
    for table, choice, own_keys in (
        ("control", "law", ("penalty", "policy")),
        ("simulation", "plant", ("parameters", "signals", "terms")),
    ):
        current = getattr(getattr(scenario, table), choice)
        if values.get(f"{table}.{choice}", current) != current:
            data[table] = {k: v for k, v in data.get(table, {}).items() if k not in own_keys}
    for key, value in values.items():
        _assign(data, key, copy.deepcopy(value))
    return scenario_from_dict(data)


def _parse(option: str, texts: Sequence[str]) -> dict[str, list[Any]]:
    parsed: dict[str, list[Any]] = {}
    for text in texts:
        key, _, listed = (part.strip() for part in text.partition("="))
        if not re.fullmatch(rf"({_PART})(\.({_PART})|\[\d+\])*", key) or not listed.strip(", "):
            raise InputError(f"{option}: expected KEY=VALUE, as in rate_hz=20, got {text!r}")
        if key in parsed:
            raise InputError(f"{option}: expected {key} only once")
        parsed[key] = parse_values(listed)
    return parsed


def parse_values(listed: str) -> list[Any]:
    """TOML values between commas; a shell leaves words without their quotes."""
    try:
        return list(parse_toml(f"values = [{listed}]")["values"])
    except InputError:
        return [_number_or_word(word.strip()) for word in listed.split(",")]


def _number_or_word(word: str) -> float | str:
    try:
        return float(word)
    except ValueError:
        return word


def _assign(data: dict[str, Any], key: str, value: Any) -> None:
    *path, last = re.findall(rf"\[\d+\]|{_PART}", key)
    holder: Any = data
    for part in path:
        place = _place(holder, part, key)
        holder = holder.setdefault(place, {}) if isinstance(holder, dict) else holder[place]
    holder[_place(holder, last, key)] = value


def _place(holder: Any, part: str, key: str) -> Any:
    """A table's key, or a list's index: an entry of a list may also be called by its name."""
    name = part.strip('"')
    if part.startswith("["):
        if not isinstance(holder, list) or int(part[1:-1]) >= len(holder):
            raise InputError(f"{key}: the scenario has no entry {part} there")
        return int(part[1:-1])
    if isinstance(holder, dict):
        return name
    if not isinstance(holder, list):
        raise InputError(f'{key}: expected a table before "{name}", found the value {holder!r}')
    names = {e["name"]: i for i, e in enumerate(holder) if isinstance(e, dict) and "name" in e}
    if name not in names:
        raise unknown(key, "name", name, names)
    return names[name]
