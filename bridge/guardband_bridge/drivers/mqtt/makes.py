"""The keys that `make` and `name` stand for, for a switch with common firmware."""

from typing import Any

from guardband.errors import InputError
from guardband.scenario.table import unknown

_TIMER_S = 60
# Tasmota counts a PulseTime above 111 in seconds, from 100.
_PULSE_TIME = 100 + _TIMER_S


def _makes(name: str) -> dict[str, dict[str, Any]]:
    timed = {"off_timer_s": _TIMER_S, "repeat_s": _TIMER_S / 3}
    return {
        "zigbee2mqtt": {
            "topic": f"zigbee2mqtt/{name}/set",
            "on": f'{{"state":"ON","on_time":{_TIMER_S}}}',
            "off": '{"state":"OFF"}',
            "state": {"topic": f"zigbee2mqtt/{name}", "key": "state"},
            **timed,
        },
        "tasmota": {
            "topic": f"cmnd/{name}/Backlog0",
            "on": f"PulseTime1 {_PULSE_TIME}; Power1 ON",
            "off": "Power1 OFF",
            "state": {"topic": f"stat/{name}/POWER"},
            **timed,
        },
        "shelly": {
            "topic": f"{name}/command/switch:0",
            "on": f"on,{_TIMER_S}",
            "off": "off",
            "state": {"topic": f"{name}/status/switch:0", "key": "output", "ask": "status_update"},
            **timed,
        },
        "esphome": {
            "topic": f"{name}/command",
            "on": "ON",
            "off": "OFF",
            "state": {"topic": f"{name}/state"},
        },
    }


def with_make(key: str, target: Any) -> Any:
    """A key that the scenario gives replaces the make's."""
    if not isinstance(target, dict) or "make" not in target:
        return target
    stated = dict(target)
    make, name = str(stated.pop("make")), stated.pop("name", None)
    if not isinstance(name, str):
        raise InputError(f"{key}.name: expected the device's name in its topics")
    if make not in (makes := _makes(name)):
        raise unknown(f"{key}.make", "make", make, makes)
    return makes[make] | stated
