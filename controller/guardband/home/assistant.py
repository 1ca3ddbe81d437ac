"""Home Assistant's view of a daemon, and the set points that it may ask for. No I/O is here."""

from guardband.errors import InputError
from guardband.home.discovery import OFFLINE, ONLINE, Discovery
from guardband.home.entities import Ranges, entities, setpoint_key
from guardband.link.mqtt.messages import Message, Unreadable, number_in
from guardband.runlog.records import Step
from guardband.scenario import Scenario
from guardband.scenario.table import unknown
from guardband.wire.orders import Setpoint, State


class Assistant:
    def __init__(self, daemon: str, scenario: Scenario, prefix: str, allowed: Ranges) -> None:
        for name in allowed:
            if name not in (known := dict.fromkeys([*scenario.model.states, *scenario.outputs])):
                raise unknown("--allow-setpoint", "signal", name, known)
        self._scenario, self._allowed, self._discovery = (
            scenario,
            allowed,
            Discovery(daemon, prefix),
        )
        self.commands = {self._discovery.command_topic(setpoint_key(n)): n for n in allowed}
        self.will = Message(self._discovery.availability_topic, OFFLINE, retained=True)
        # Each output's last value and when it came, since many steps have no new one.
        self._readings: dict[str, tuple[float, float]] = {}

    def note(self, step: Step, now: float) -> None:
        for name, value in zip(self._scenario.outputs, step.y, strict=False):
            if value is not None:
                self._readings[name] = (value, now)

    def view(self, state: State | None, now: float) -> dict[str, bytes]:
        """What the broker should retain, by topic. A daemon that is silent has no state."""
        if state is None:
            return {self.will.topic: OFFLINE}
        since, discovery = now - self._scenario.sensor_timeout_s, self._discovery
        readings = {name: value for name, (value, at) in self._readings.items() if at >= since}
        # An empty message removes the kind of entity that an earlier run may have made of it.
        removed = {
            discovery.config_topic(platform, setpoint_key(name)): b""
            for name in (*state.setpoint, *self._allowed)
            for platform in ["sensor" if name in self._allowed else "number"]
        }
        shown = discovery.messages(entities(self._scenario, state, readings, self._allowed))
        return removed | shown | {self.will.topic: ONLINE}

    def order(self, message: Message) -> Setpoint:
        """The only kind of order that a message can become."""
        name = self.commands[message.topic]
        low, high = self._allowed[name]
        if message.retained:
            raise InputError("it is retained, so its age is unknown")
        try:
            value = number_in(message.payload, None)
        except Unreadable as error:
            raise InputError(f"it {error}") from None
        if not low <= value <= high:
            raise InputError(f"expected {low:g} to {high:g}, got {value:g}")
        return Setpoint({name: value})
