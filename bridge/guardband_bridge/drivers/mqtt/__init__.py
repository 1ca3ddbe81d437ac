"""Sensors and actuators behind an MQTT broker."""

from typing import Any

from msgspec.structs import replace

from guardband_bridge.drivers.base import Driver
from guardband_bridge.drivers.mqtt.client import Client
from guardband_bridge.drivers.mqtt.commander import Commander
from guardband_bridge.drivers.mqtt.listener import Listener
from guardband_bridge.settings import Settings


class Mqtt(Client):
    @classmethod
    def split(cls, settings: Settings) -> list[tuple[type[Driver[Any]], Settings]]:
        """A connection has only one will, and each sensor reports when it pleases."""
        reads, writes = settings.read.items(), settings.write.items()
        return [
            *((Commander, replace(settings, read={}, write=dict([each]))) for each in writes),
            *((Listener, replace(settings, read=dict([each]), write={})) for each in reads),
        ]


DRIVER = Mqtt
