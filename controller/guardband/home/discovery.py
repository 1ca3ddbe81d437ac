"""A daemon as Home Assistant's entities, in the retained messages of MQTT discovery."""

import json
import math
import re
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

from guardband import __version__

# Home Assistant keeps no longer state, and takes this word for an unknown one.
_MAX_STATE, _UNKNOWN = 255, "None"
ONLINE, OFFLINE = b"online", b"offline"


class Entity(NamedTuple):
    platform: str
    # Unique within a platform, and free of anything that a topic cannot hold.
    key: str
    name: str
    state: str | float | bool | None
    options: dict[str, Any]


def slug(name: str) -> str:
    """Names that differ stay different."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return plain if plain == name else f"{plain}_{zlib.crc32(name.encode()):08x}"


class Discovery:
    def __init__(self, daemon: str, prefix: str) -> None:
        self._daemon, self._prefix, self._node = daemon, prefix, f"guardband_{slug(daemon)}"
        self._base = f"guardband/{slug(daemon)}"
        self.availability_topic = f"{self._base}/availability"

    def command_topic(self, key: str) -> str:
        return f"{self._base}/{key}/set"

    def config_topic(self, platform: str, key: str) -> str:
        return f"{self._prefix}/{platform}/{self._node}/{key}/config"

    def messages(self, entities: Iterable[Entity]) -> dict[str, bytes]:
        """By topic."""
        messages = {}
        for entity in entities:
            state_topic = f"{self._base}/{entity.key}"
            config = entity.options | {
                "name": entity.name,
                "unique_id": f"{self._node}_{entity.key}",
                "state_topic": state_topic,
                "availability_topic": self.availability_topic,
                "device": {"identifiers": [self._node], "name": self._daemon, "model": "guardband"},
                "origin": {"name": "guardband", "sw_version": __version__},
            }
            if entity.platform == "number":
                config["command_topic"] = self.command_topic(entity.key)
            messages[self.config_topic(entity.platform, entity.key)] = json.dumps(config).encode()
            messages[state_topic] = _text(entity.state).encode()
        return messages


def _text(state: str | float | bool | None) -> str:
    if isinstance(state, bool):
        return "ON" if state else "OFF"
    if isinstance(state, str):
        return state[:_MAX_STATE]
    return f"{state:.6g}" if state is not None and math.isfinite(state) else _UNKNOWN
