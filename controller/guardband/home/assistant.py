"""Home Assistant's view of a daemon. No I/O is here."""

from guardband.home.bill import Bill
from guardband.home.discovery import OFFLINE, ONLINE, Discovery
from guardband.home.entities import Ranges, entities, setpoint_key
from guardband.link.mqtt.messages import Message
from guardband.runlog.records import Step
from guardband.scenario import Scenario
from guardband.wire.orders import State


class Assistant:
    def __init__(self, daemon: str, scenario: Scenario, prefix: str, allowed: Ranges) -> None:
        self._scenario, self._allowed, self._discovery = (
            scenario,
            allowed,
            Discovery(daemon, prefix),
        )
        self._bill = Bill(scenario)
        self.will = Message(self._discovery.availability_topic, OFFLINE, retained=True)
        # Each output's last value and when it came, since many steps have no new one.
        self._readings: dict[str, tuple[float | None, float]] = {}

    def command_topic(self, name: str) -> str:
        return self._discovery.command_topic(setpoint_key(name))

    def note(self, step: Step, now: float) -> None:
        self._bill.add(step)
        for name, value in zip(self._scenario.outputs, step.y, strict=False):
            if value is not None:
                self._readings[name] = (value, now)

    def view(self, state: State | None, now: float) -> dict[str, bytes]:
        """What the broker should retain, by topic. A daemon that is silent has no state."""
        if state is None:
            return {self.will.topic: OFFLINE}
        for name in self._scenario.outputs:
            # In a slow loop, the first step with a reading may be long in coming.
            self._readings.setdefault(name, (state.outputs.get(name), now))
        since, discovery = now - self._scenario.sensor_timeout_s, self._discovery
        readings = {name: value for name, (value, at) in self._readings.items() if at >= since}
        # An empty message removes the kind of entity that an earlier run may have made of it.
        removed = {
            discovery.config_topic(platform, setpoint_key(name)): b""
            for name in (*state.setpoint, *self._allowed)
            for platform in ["sensor" if name in self._allowed else "number"]
        }
        shown = discovery.messages(
            entities(self._scenario, state, readings, self._allowed, self._bill)
        )
        return removed | shown | {self.will.topic: ONLINE}
