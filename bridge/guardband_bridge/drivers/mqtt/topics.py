"""An MQTT device's topics and payloads, as a scenario states them."""

import json
from collections.abc import Mapping
from typing import Annotated

import msgspec

from guardband.errors import InputError
from guardband.link.mqtt.messages import check_topic, under_key
from guardband.scenario.table import Table
from guardband_bridge.settings import Output, Settings, Signal

VALUE = "$value"

Interval = Annotated[float, msgspec.Meta(ge=0.1, le=86_400)]


class Source(Signal, frozen=True, kw_only=True):
    topic: str
    key: str | None = None
    words: dict[str, float] | None = None


class Report(Table, frozen=True, kw_only=True):
    """Where a device says what it is set to. It may need the payload `ask` to make it do so."""

    topic: str
    key: str | None = None
    words: dict[str, float] | None = None
    ask: str | None = None
    within_s: Interval = 3.0


class Target(Output, frozen=True, kw_only=True):
    topic: str
    key: str | None = None
    payload: str | None = None
    on: str | None = None
    off: str | None = None
    step: Annotated[float, msgspec.Meta(ge=0)] = 0.0
    repeat_s: Interval = 5.0
    off_timer_s: Interval | None = None
    state: Report | None = None

    @property
    def template(self) -> str:
        return self.payload or under_key(self.key, VALUE)

    def encode(self, raw: float) -> bytes:
        word = self.on if raw else self.off
        text = f"{raw + 0.0:.10g}" if word is None else json.dumps(word) if self.key else word
        return self.template.replace(VALUE, text).encode()

    def check(self, key: str) -> None:
        check_topic(self.topic, f"{key}.topic")
        if self.state:
            check_topic(self.state.topic, f"{key}.state.topic")
        if (self.on is None) != (self.off is None) or (self.on is not None and self.on == self.off):
            raise InputError(f"{key}: expected both on and off, and that they differ, or neither")
        if self.payload is not None and (self.key or VALUE not in self.payload):
            raise InputError(f"{key}.payload: expected text with {VALUE} in it, and no key")


class MqttSettings(Settings, frozen=True, kw_only=True):
    password_file: str | None = None
    ca_file: str | None = None
    read: Mapping[str, Source] = msgspec.field(default_factory=dict)
    write: Mapping[str, Target] = msgspec.field(default_factory=dict)
