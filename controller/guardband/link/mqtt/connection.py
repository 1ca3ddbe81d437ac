"""One connection to a broker, with no thread of its own.

It has a clean session, sends at QoS 0 and never reconnects, so nothing is queued or sent twice.
"""

import math
import socket
import ssl
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from guardband.link.address import drop_unsent_on_close, send_now_or_never, why_unreachable
from guardband.link.mqtt.broker import PASSWORD_VARIABLE, Broker, BrokerLost
from guardband.link.mqtt.messages import MAX_PAYLOAD_BYTES, Message

_MOST_AT_ONCE = 256


class Connection:
    """Every method but `close` may raise BrokerLost."""

    def __init__(
        self,
        broker: Broker,
        client_id: str,
        topics: Sequence[str],
        will: Message | None,
        patience_s: float,
    ) -> None:
        self._broker, self._refusal = broker, ""
        self._inbox = list[Message]()
        # Requests that the broker has yet to answer.
        self.unanswered = 0
        client = self._client = Client(
            CallbackAPIVersion.VERSION2, client_id, reconnect_on_failure=False
        )
        client.on_connect, client.on_message = self._on_connect, self._on_message
        client.on_subscribe = client.on_unsubscribe = self._on_answer
        client.connect_timeout = patience_s = max(patience_s, 1.0)
        if broker.address.user:
            client.username_pw_set(broker.address.user, broker.password)
        if broker.tls:
            client.tls_set_context(broker.tls)
        if will:
            client.will_set(will.topic, will.payload, retain=will.retained)
        try:
            self._connect(keepalive_s=math.ceil(patience_s) + 1)
            self._await(client.is_connected, patience_s)
            if topics:
                self.unanswered += 1
                client.subscribe([(topic, 0) for topic in topics])
                self._await(lambda: not self.unanswered, patience_s)
        except BrokerLost:
            self.close(send_will=True)
            raise

    def _connect(self, keepalive_s: int) -> None:
        address = self._broker.address
        try:
            self._client.connect(address.host, address.port, keepalive_s)
        except ssl.SSLCertVerificationError as error:
            hint = "for a private authority, give its certificate as the CA file"
            raise self._lost(f"not trusted: {error.verify_message}; {hint}") from None
        except OSError as error:
            raise self._lost(why_unreachable(error)) from None
        send_now_or_never(self.socket)

    @property
    def socket(self) -> socket.socket:
        if (connected := self._client.socket()) is None:
            raise self._lost("the broker closed the connection")
        return cast(socket.socket, connected)

    def publish(self, message: Message) -> None:
        self._client.publish(message.topic, message.payload, retain=message.retained)

    def ping(self) -> None:
        """A broker answers in order, so its answer shows that it has taken all that went before.

        paho has no public PINGREQ. Leaving a topic that we never joined needs no permission.
        """
        self.unanswered += 1
        self._client.unsubscribe("guardband/ping")

    def receive(self, timeout_s: float) -> list[Message]:
        """Waits for one packet, which may not be a message, and takes the messages behind it."""
        self._turn(timeout_s)
        taken = 0
        while taken < len(self._inbox) < _MOST_AT_ONCE:
            taken = len(self._inbox)
            self._turn(0)
        messages, self._inbox = self._inbox, []
        return messages

    def close(self, *, send_will: bool) -> None:
        if connected := cast(socket.socket | None, self._client.socket()):
            if not send_will:
                drop_unsent_on_close(connected, False)  # the goodbye must get there
                self._client.disconnect()
            connected.close()
        # paho closes its own pair of sockets only as it is freed, which a cycle would put off.
        client = self._client
        client.on_connect = client.on_message = client.on_subscribe = client.on_unsubscribe = None

    def _turn(self, timeout_s: float) -> None:
        if self._client.loop(timeout_s) or self._refusal:
            raise self._lost(self._refusal or "the broker closed the connection")

    def _await(self, done: Callable[[], bool], patience_s: float) -> None:
        give_up_at = time.monotonic() + patience_s
        while not done():
            left_s = give_up_at - time.monotonic()
            self._turn(max(0.0, left_s))
            if left_s < 0 and not done():
                raise self._lost("no answer; is it an MQTT broker?")

    def _lost(self, why: str) -> BrokerLost:
        return BrokerLost(f"{self._broker.url}: {why}")

    def _on_connect(self, _: Client, __: Any, ___: Any, reason: ReasonCode, ____: Any) -> None:
        if reason.is_failure:
            self._refusal = (
                f"the broker says: {reason}. The user goes in the address, as USER@HOST, "
                f"and the password in a password file or {PASSWORD_VARIABLE}"
            )

    def _on_answer(self, _: Client, __: Any, ___: int, codes: list[ReasonCode], ____: Any) -> None:
        self.unanswered -= 1
        if any(code.is_failure for code in codes):
            self._refusal = "the broker does not let this user read the topic"

    def _on_message(self, _: Client, __: Any, message: MQTTMessage) -> None:
        # Enough of an oversized payload to show that it is one.
        payload = bytes(message.payload[: MAX_PAYLOAD_BYTES + 1])
        self._inbox.append(Message(message.topic, payload, bool(message.retain)))
