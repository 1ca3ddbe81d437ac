"""What a controller and a plant side must agree on, when they meet and in each sample."""

import math
from typing import Any

import msgspec

from guardband.link.plant import Reading
from guardband.scenario import Scenario
from guardband.wire.messages import VERSION, Hello, Sample


def hello_for(scenario: Scenario, *, observer: bool = False) -> Hello:
    inputs = [
        _stated(limits) | {"safe": safe}
        for limits, safe in zip(scenario.input_limits, scenario.safe_input, strict=True)
    ]
    trips = {name: _stated(trip) for name, trip in scenario.trip.items()}
    names = (scenario.model.inputs, scenario.outputs)
    return Hello(VERSION, *names, scenario.rate_hz, observer, inputs, trips)


def difference(ours: Hello, theirs: Hello, *, drives: bool) -> str | None:
    """The first key on which a plant side and a controller differ, in words.

    Limits and trips matter only to a controller that `drives` the plant, and that states them.
    """
    pairs = [(key, getattr(ours, key), getattr(theirs, key)) for key in ("inputs", "outputs")]
    pairs.append(("rate_hz", ours.rate_hz, theirs.rate_hz))
    if drives and theirs.input_limits is not None and theirs.trips is not None:
        mine, others = _protection(ours), _protection(theirs)
        pairs += [(key, mine.get(key), others.get(key)) for key in mine | others]
    for key, here, there in pairs:
        are_numbers = isinstance(here, float) and isinstance(there, int | float)
        if not (math.isclose(here, there, rel_tol=1e-6) if are_numbers else here == there):
            return (
                f"{key:.200}: the plant side has {_shown(here)}, the controller {_shown(there)}; "
                "start both from the same scenario"
            )
    return None


def misfit(sample: Sample | Reading, outputs: int, inputs: int) -> str | None:
    """Which field has the wrong length, if any."""
    for field, count, each in (
        ("y", outputs, "output"),
        ("age_s", outputs, "output"),
        ("applied", inputs, "input"),
    ):
        if (values := getattr(sample, field)) is not None and len(values) != count:
            return f"expected {count} in `{field}`, one for each {each}, got {len(values)}"
    return None


def _stated(table: msgspec.Struct) -> dict[str, Any]:
    return {key: value for key, value in msgspec.to_builtins(table).items() if value is not None}


def _protection(hello: Hello) -> dict[str, Any]:
    """By the keys of the scenario file."""
    inputs = dict(zip(hello.inputs, hello.input_limits or [], strict=False))
    return {
        f"{kind}.{name}.{key}": value
        for kind, tables in (("trip", hello.trips or {}), ("input", inputs))
        for name, table in tables.items()
        for key, value in table.items()
    }


def _shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.9g}"
    return "none" if value is None else f"{value!s:.800}"
