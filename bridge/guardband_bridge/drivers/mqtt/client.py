"""What the drivers of an MQTT reading and of an MQTT output share."""

from typing import Any

from guardband.link.mqtt.broker import SCHEMES
from guardband.link.mqtt.messages import Message
from guardband_bridge.drivers.base import Driver, Traffic
from guardband_bridge.drivers.mqtt.makes import with_make
from guardband_bridge.drivers.mqtt.topics import MqttSettings, Target
from guardband_bridge.settings import ON_OFF, Output, Range
from guardband_bridge.transports.message_port import MessagePort, Session

_PACKET_BYTES = 100


class Client(Driver[MqttSettings]):
    settings_type = MqttSettings
    schemes = SCHEMES
    port: MessagePort
    topic: str

    @classmethod
    def expand(cls, table: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(targets := table.get("write"), dict):
            return table
        made = {name: with_make(f"write.{name}", each) for name, each in targets.items()}
        return table | {"write": made}

    @staticmethod
    def output_range(output: Output) -> Range:
        assert isinstance(output, Target)
        return Range(-1e30, 1e30, output.step) if output.on is None else ON_OFF

    def _prepare(self, topic: str | None, will: Message | None) -> None:
        keys = self.settings
        session = Session(topic, will, keys.lost_after_s, keys.password_file, keys.ca_file)
        self._notes = self.port.prepare(session)

    @property
    def name(self) -> str:
        return f"mqtt {self.topic}"

    def notes(self) -> list[str]:
        return self._notes

    def traffic(self) -> Traffic:
        trip_s = _PACKET_BYTES * self.port.line.byte_s
        write_s = trip_s * len(self.settings.write)
        return Traffic(trip_s, write_s, write_s)
