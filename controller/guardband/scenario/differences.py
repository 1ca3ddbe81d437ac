"""Where two scenarios differ, by the keys of the file."""

from typing import Any

import msgspec

from guardband.scenario.schema import Scenario

# These shape no command.
_IGNORED = ("name", "version", "units", "simulation", "device")


def differences(one: Scenario, other: Scenario) -> list[tuple[str, Any, Any]]:
    """Each key with its two values, defaults included. None stands for a key that is not set."""
    ours, theirs = _flat(one, ""), _flat(other, "")
    return [
        (key, ours.get(key), theirs.get(key))
        for key in ours | theirs
        if ours.get(key) != theirs.get(key) and key.partition(".")[0] not in _IGNORED
    ]


def _flat(value: Any, key: str) -> dict[str, Any]:
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.asdict(value)
    elif isinstance(value, list) and all(isinstance(each, msgspec.Struct) for each in value):
        value = {getattr(each, "name", str(index)): each for index, each in enumerate(value)}
    if not isinstance(value, dict):
        return {key: value}
    parts = (_flat(each, f"{key}.{name}" if key else name) for name, each in value.items())
    return {name: each for part in parts for name, each in part.items()}
