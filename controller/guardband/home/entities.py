"""What Home Assistant is shown of a daemon."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from guardband.home.bill import Bill
from guardband.home.discovery import Entity, slug
from guardband.scenario import Scenario
from guardband.scenario.units import unit_of, unit_of_limit
from guardband.wire.orders import State

Ranges = Mapping[str, tuple[float, float]]
Readings = Mapping[str, float | None]
# Home Assistant's own least step.
_STEP = 0.001


def setpoint_key(name: str) -> str:
    return f"setpoint_{slug(name)}"


def entities(
    scenario: Scenario, state: State, readings: Readings, allowed: Ranges, bill: Bill
) -> Iterator[Entity]:
    """`readings` holds those that are not yet stale."""
    yield Entity("sensor", "mode", "Mode", state.mode, {})
    yield Entity("sensor", "fault", "Fault", state.fault or "none", {})
    yield from _alarms(scenario, state, readings)
    for name in scenario.outputs:
        yield _measure(f"reading_{slug(name)}", name, readings.get(name), unit_of(scenario, name))
    for name in scenario.model.inputs:
        value = state.inputs.get(name) if state.connected else None
        yield _measure(f"input_{slug(name)}", name, value, unit_of(scenario, name))
    for name, margin in state.margins.items():
        unit = unit_of_limit(scenario, name)
        yield _measure(f"margin_{slug(name)}", f"Margin to {name}", margin, unit)
    for name, value in state.signals.items():
        if name not in scenario.outputs:
            yield _measure(f"signal_{slug(name)}", name, value, unit_of(scenario, name))
    if bill.prices:
        yield _total(bill)
    for name in dict.fromkeys([*state.setpoint, *allowed]):
        key, value, unit = setpoint_key(name), state.setpoint.get(name), unit_of(scenario, name)
        entity = _measure(key, f"Set point of {name}", value, unit)
        if name in allowed:
            low, high = allowed[name]
            options = _unit(unit) | {"min": low, "max": high, "step": _STEP, "mode": "box"}
            entity = entity._replace(platform="number", options=options)
        yield entity


def _alarms(scenario: Scenario, state: State, readings: Readings) -> Iterator[Entity]:
    for name, is_on in {
        "Tripped": state.fault is not None,
        "Plant lost": not state.connected,
        "Sensor silent": len(readings) < len(scenario.outputs),
        "Limit crossed": any((margin or 0) < 0 for margin in state.margins.values()),
        "Forecast trouble": any(each.trouble for each in state.forecasts.values()),
        "Log failing": state.log_error is not None,
    }.items():
        key = name.lower().replace(" ", "_")
        yield Entity("binary_sensor", key, name, is_on, {"device_class": "problem"})


def _measure(key: str, name: str, value: float | None, unit: str) -> Entity:
    """It has no device class, since Home Assistant would convert a margin as a temperature."""
    return Entity("sensor", key, name, value, _unit(unit) | {"state_class": "measurement"})


def _total(bill: Bill) -> Entity:
    """With the time at which it began, Home Assistant's statistics add up across restarts."""
    state = json.dumps({"total": round(bill.total, 4), "since": bill.since.isoformat()})
    options = {
        "state_class": "total",
        "value_template": "{{ value_json.total }}",
        "last_reset_value_template": "{{ value_json.since }}",
    }
    return Entity("sensor", "bill", "Bill", state, options)


def _unit(unit: str) -> dict[str, Any]:
    return {"unit_of_measurement": unit} if unit else {}
