"""Emulated devices on a real broker."""

import secrets
import socket
from collections.abc import Sequence
from contextlib import suppress

from guardband.errors import InputError
from guardband.link.mqtt.broker import Broker, BrokerLost
from guardband.link.mqtt.connection import Connection
from guardband.link.mqtt.messages import Message
from guardband_bridge.drivers.mqtt.client import Client
from guardband_bridge.emulators.cable import Cable
from guardband_bridge.emulators.mosquitto import Mosquitto

_PATIENCE_S = 5.0


class MqttClients:
    """They share a connection. An unplug takes it away, and the broker too if that is our own."""

    def __init__(
        self, devices: Sequence[tuple[Client, Cable]], broker: Broker, own: Mosquitto | None
    ) -> None:
        self.cables, self.path = [cable for _, cable in devices], broker.url
        self._broker, self._own, self._id = broker, own, f"emulator{secrets.token_hex(7)}"
        self._commands = [(each.topic, cable) for each, cable in devices if each.settings.write]
        self._reports = [(each.port.session.topic or "", cable) for each, cable in devices]
        self._connection: Connection | None = None
        try:
            self._connect()
        except BrokerLost as error:
            self.close()
            raise InputError(str(error)) from None

    def _connect(self) -> Connection:
        if self._own:
            self._own.start()
        topics = [topic for topic, _ in self._commands]
        self._connection = Connection(self._broker, self._id, topics, None, _PATIENCE_S)
        return self._connection

    def close(self) -> None:
        if self._own:
            self._own.stop()
        self._hang_up()

    def _hang_up(self) -> None:
        if self._connection:
            self._connection.close(send_will=False)
            self._connection = None

    @property
    def waits_on(self) -> list[socket.socket]:
        with suppress(BrokerLost):
            return [self._connection.socket] if self._connection else []
        return []

    def turn(self, now: float) -> None:
        reports = [
            Message(topic, each) for topic, cable in self._reports for each in cable.arrived(now)
        ]
        if self.cables[0].unplugged(now):
            return self.close()
        try:
            connection = self._connection or self._connect()
            for report in reports:
                connection.publish(report)
            for message in connection.receive(0):
                for topic, cable in self._commands:
                    if topic == message.topic:
                        cable.send(message.payload, now)
        except BrokerLost:
            self._hang_up()
        return None
