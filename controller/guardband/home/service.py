"""Between a daemon's telemetry and a broker. The daemon never waits for either."""

import math
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import msgspec

from guardband.errors import InputError
from guardband.home.assistant import Assistant
from guardband.home.entities import Ranges
from guardband.home.feeds import SetpointFeed, SignalFeed
from guardband.link.mqtt.broker import Broker, BrokerLost
from guardband.link.mqtt.connection import Connection
from guardband.link.mqtt.messages import Message, Unreadable
from guardband.link.operator import Declined
from guardband.link.process import Say
from guardband.link.telemetry import Subscriber
from guardband.replay.live import SILENCE_S
from guardband.runlog.records import Event, Step
from guardband.scenario import Scenario, scenario_from_dict
from guardband.wire.orders import Order, Pulse

_PATIENCE_S = 10.0
_TURN_S = 0.05
# Home Assistant stores every change, and the daemon saves every order.
_UPDATE_S = 1.0

_decode = msgspec.json.Decoder(Step | Event | Pulse).decode


@dataclass(frozen=True)
class Options:
    prefix: str
    allowed: Ranges
    # For each signal, its topic and the key within a payload.
    signals: Mapping[str, tuple[str, str | None]]


class Service:
    def __init__(
        self, broker: Broker, options: Options, send: Callable[[Order, str], object], say: Say
    ) -> None:
        """`send` gives an order to the daemon of that name."""
        self._broker, self._options, self._send, self._say = broker, options, send, say
        self._id = f"guardband{secrets.token_hex(7)}"
        self._pulse: Pulse | None = None
        self._assistant: Assistant | None = None
        self._feeds: list[tuple[str, SetpointFeed | SignalFeed]] = []
        self._connection: Connection | None = None
        self._daemon = self._said = ""
        self._retained: dict[str, bytes] = {}
        # The newest message of each topic.
        self._waiting: dict[str, Message] = {}
        self._update_at = self._heard_at = -math.inf
        try:
            Connection(broker, self._id, [], None, _PATIENCE_S).close(send_will=False)
        except BrokerLost as error:
            raise InputError(str(error)) from None

    def run(self, subscriber: Subscriber, stop: threading.Event, tend: Callable[[], None]) -> None:
        try:
            while not stop.is_set():
                self.turn(subscriber.receive(_TURN_S), time.monotonic())
                tend()
        finally:
            self.hang_up()

    def turn(self, telemetry: bytes | None, now: float) -> None:
        if telemetry:
            self._hear(telemetry, now)
        try:
            if self._connection:
                self._waiting |= {each.topic: each for each in self._connection.receive(0)}
            if self._assistant and now >= self._update_at:
                self._update_at = now + _UPDATE_S
                self._update(self._assistant, now)
        except BrokerLost as error:
            self.hang_up()
            self._report(str(error))

    def hang_up(self) -> None:
        if self._connection:
            self._connection.close(send_will=True)
        self._connection, self._retained, self._waiting = None, {}, {}

    def _hear(self, telemetry: bytes, now: float) -> None:
        try:
            news = _decode(telemetry)
        except msgspec.DecodeError as error:
            self._report(f"the daemon's telemetry cannot be read: {error}")
            return
        if isinstance(news, Pulse):
            if self._pulse is None or news.run != self._pulse.run:
                self._meet(news.state.name, scenario_from_dict(news.scenario))
            self._pulse, self._heard_at = news, now
        elif isinstance(news, Step) and self._assistant:
            self._assistant.note(news, now)

    def _meet(self, daemon: str, scenario: Scenario) -> None:
        """A new connection brings a new daemon the retained forecasts."""
        self.hang_up()
        options, self._daemon = self._options, daemon
        assistant = self._assistant = Assistant(daemon, scenario, options.prefix, options.allowed)
        self._feeds = [
            (topic, SignalFeed(scenario, name, key))
            for name, (topic, key) in options.signals.items()
        ]
        for name, (low, high) in options.allowed.items():
            feed = SetpointFeed(scenario, name, low, high)
            self._feeds.append((assistant.command_topic(name), feed))

    def _update(self, assistant: Assistant, now: float) -> None:
        if self._connection is None:
            topics = list(dict(self._feeds))
            self._connection = Connection(
                self._broker, self._id, topics, assistant.will, _PATIENCE_S
            )
            self._report(f"showing {self._daemon} on {self._broker.url}")
        self._pass_on_orders()
        state = self._pulse.state if self._pulse and now - self._heard_at < SILENCE_S else None
        for topic, payload in assistant.view(state, now).items():
            if self._retained.get(topic) != payload:
                self._retained[topic] = payload
                self._connection.publish(Message(topic, payload, retained=True))

    def _pass_on_orders(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for topic, feed in self._feeds:
            try:
                if topic in waiting:
                    self._send(feed.order(waiting[topic], time.time()), self._daemon)
            except Unreadable as error:
                self._say(f"{topic}: refused: the message {error}")
            except (InputError, Declined) as error:
                self._say(f"{topic}: refused: {error}")

    def _report(self, news: str) -> None:
        if news != self._said:
            self._said = news
            self._say(news)
