"""Ports to emulated devices, on which waiting moves a clock and takes no time."""

from guardband.link.mqtt.messages import Message
from guardband_bridge.emulators.cable import Cable
from guardband_bridge.errors import PortLost
from guardband_bridge.settings import Line
from guardband_bridge.transports.message_port import MessagePort
from guardband_bridge.transports.port import Port
from guardband_bridge.transports.stream import Stream

_ROUND_TRIP_S = 0.002


class VirtualPort(Port):
    cable: Cable
    clock = 0.0

    def now(self) -> float:
        return self.clock

    def pause(self, seconds: float) -> None:
        self.clock += seconds

    def close(self) -> None:
        self.is_open = False

    def _connect(self) -> None:
        self._require_plugged()
        self.cable.opened(self.clock)

    def send(self, data: bytes) -> None:
        self._require_plugged()
        self._give_way()
        self.cable.send(data, self.clock)

    def _require_plugged(self) -> None:
        if self.cable.unplugged(self.clock):
            raise PortLost(f"{self.line.port}: unplugged")


class VirtualStream(VirtualPort, Stream):
    def _receive(self, timeout_s: float) -> bytes:
        self._require_plugged()
        deadline = self.clock + timeout_s
        while not (data := self.cable.receive(self.clock)) and self.clock < deadline:
            self.clock = min(self.cable.next_event, deadline)
        return data


class VirtualBroker(VirtualPort, MessagePort):
    def open(self) -> None:
        self._connect()
        self.is_open, self._caught_up_at = True, self.clock

    def publish(self, message: Message) -> None:
        self.send(message.payload)

    def round_trip(self) -> list[tuple[Message, float]]:
        self._require_plugged()
        since, self._caught_up_at = self._caught_up_at, self.clock
        self.clock += _ROUND_TRIP_S
        topic = self.session.topic or ""
        return [(Message(topic, payload), since) for payload in self.cable.arrived(self.clock)]


def virtual_port(line: Line) -> VirtualPort:
    return VirtualBroker(line) if line.has_broker else VirtualStream(line)
