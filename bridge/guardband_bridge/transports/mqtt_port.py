"""A connection to an MQTT broker."""

import secrets
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from guardband.link.mqtt.broker import Broker, BrokerLost
from guardband.link.mqtt.messages import Message
from guardband_bridge.errors import PortLost
from guardband_bridge.transports.message_port import MessagePort, Session

_MOST_KEPT = 64


class MqttPort(MessagePort):
    def prepare(self, session: Session) -> list[str]:
        self._broker = Broker(self.line.port, "port", session.password_file, session.ca_file)
        # Only now is paho known to be there. A guardian must not have to load it in a hurry.
        from guardband.link.mqtt.connection import Connection

        self._connect = Connection
        # Kept when we reconnect, so that the broker then ends a half-open connection of ours.
        self._client_id = f"guardband{secrets.token_hex(7)}"
        return super().prepare(session) + self._broker.notes()

    def open(self) -> None:
        session, self._asked_at = self.session, self.now()
        self._caught_up_at = self._asked_at
        self._heard = deque[tuple[Message, float]](maxlen=_MOST_KEPT)
        topics = [session.topic] if session.topic else []
        with _or_lost():
            self._connection = self._connect(
                self._broker, self._client_id, topics, session.will, session.lost_after_s
            )
        self.is_open = True

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._connection.close(send_will=self.leaves_will)

    def publish(self, message: Message) -> None:
        self._give_way()
        self._connection.publish(message)

    def round_trip(self) -> list[tuple[Message, float]]:
        connection, lost_after_s = self._connection, self.session.lost_after_s
        # An earlier round trip may have given way before its answer came.
        if not connection.unanswered:
            self._asked_at = self.now()
        with _or_lost():
            connection.ping()
            for wait_s in self._short_waits(self._asked_at + lost_after_s):
                if self._catch_up(wait_s):
                    break
            # The delay may have been ours, with the answer waiting behind what came meanwhile.
            if connection.unanswered and not any(self._catch_up(0) for _ in range(_MOST_KEPT)):
                raise PortLost(f"{self.line.port}: no answer for {lost_after_s:g} s")
        heard, self._caught_up_at = list(self._heard), self._asked_at
        self._heard.clear()
        return heard

    def _catch_up(self, timeout_s: float) -> bool:
        self._heard += [(each, self._caught_up_at) for each in self._connection.receive(timeout_s)]
        return not self._connection.unanswered


@contextmanager
def _or_lost() -> Iterator[None]:
    try:
        yield
    except BrokerLost as error:
        raise PortLost(str(error)) from None
