"""One reading, from a sensor that publishes when it pleases."""

from guardband.link.mqtt.messages import Unreadable, check_topic, number_in
from guardband_bridge.drivers.base import Safety, Values
from guardband_bridge.drivers.mqtt.client import Client
from guardband_bridge.drivers.mqtt.topics import MqttSettings
from guardband_bridge.errors import NoReading
from guardband_bridge.transports.port import Port


class Listener(Client):
    def __init__(self, settings: MqttSettings, port: Port, safety: Safety) -> None:
        super().__init__(settings, port, safety)
        ((self._name, self.source),) = settings.read.items()
        self.topic, self.why_silent = self.source.topic, "no message yet"
        self._values: Values = {}
        check_topic(self.topic, f"read.{self._name}.topic")
        self._prepare(self.topic, None)

    def identify(self) -> str:
        return "subscribed"

    def read(self) -> Values:
        """The newest number, however often it has been given before."""
        for message, sent_at in self.port.round_trip():
            try:
                number = number_in(message.payload, self.source.key, self.source.words)
            except Unreadable as error:
                self.why_silent = f"the last message {error}"
                continue
            if message.retained:
                self.why_silent = f"only a retained {number:g}, whose age is unknown"
            else:
                self._values, self.measured_at = {self._name: number}, sent_at
                self.why_silent = "no message; if it reports seldom, raise control.sensor_timeout_s"
        if not self._values:
            raise NoReading(self.why_silent)
        return self._values

    def write(self, values: Values) -> Values:
        return values

    def stop(self) -> None:
        """It drives nothing."""

    def verify(self) -> None:
        """It drives nothing."""
