"""The devices that `guardband emulate` knows by name."""

from typing import Any

from msgspec.structs import replace

from guardband.errors import InputError
from guardband.scenario import Scenario, scenario_from_dict

# The example that gives each its wiring and its plant. A bare TCLab has both its heaters.
EXAMPLES = {
    "tclab": None,
    "tclab-1.01": None,
    "tclab-leonardo": None,
    "modbus": "modbus-heater",
    "modbus-tcp": "modbus-tcp-heater",
    "omron-e5c": "omron-e5c",
    "watlow-pm": "watlow-pm",
    "delta-vfd": "delta-vfd",
    "odrive": "odrive",
    "board": "board-heater",
    "mqtt": "mqtt-heater",
}


def bare_tclab(name: str) -> Scenario:
    device = {"driver": "tclab", "port": "tclab", "baud": 9600 if name == "tclab-1.01" else 115_200}
    return scenario_from_dict(
        {
            "name": name,
            "model": {"states": ["T1", "T2"], "inputs": ["Q1", "Q2"]},
            "input": {heater: {"min": 0, "max": 100, "safe": 0} for heater in ("Q1", "Q2")},
            "simulation": {"plant": "heater"},
            "device": [
                device | {"read": {"T1": "T1", "T2": "T2"}, "write": {"Q1": "Q1", "Q2": "Q2"}}
            ],
        }
    )


def wired_like(scenario: Scenario, example: Scenario) -> Scenario:
    """The scenario behind the example's device. If it names no device, signals go by position."""
    device = example.device[0]
    if scenario.device:
        if all(table.get("driver") != device["driver"] for table in scenario.device):
            raise InputError(f'--scenario: it has no device with driver = "{device["driver"]}"')
        if example.name != "tclab-1.01":
            return scenario
        old = {"baud": device["baud"]}
        tables = [each | old if each.get("driver") == "tclab" else each for each in scenario.device]
        return replace(scenario, device=tables)
    sides: dict[str, Any] = {}
    for side, names in (("read", scenario.outputs), ("write", scenario.model.inputs)):
        if len(names) > len(device[side]):
            raise InputError(
                f"--scenario: it has too many signals to {side}; add a [[device]] table"
            )
        sides[side] = dict(zip(names, device[side].values(), strict=False))
    stated = zip(scenario.model.inputs, scenario.input_limits, scenario.safe_input, strict=True)
    inputs = {name: replace(limits, safe=safe) for name, limits, safe in stated}
    return replace(scenario, input=inputs, device=[device | sides])
