"""One output, on a connection whose last will is its safe value."""

import math
from contextlib import suppress

from guardband.link.mqtt.messages import Message, Unreadable, number_in
from guardband_bridge.drivers.base import Safety, Values
from guardband_bridge.drivers.mqtt.client import Client
from guardband_bridge.drivers.mqtt.topics import MqttSettings
from guardband_bridge.errors import LineError, Mismatch
from guardband_bridge.settings import Signal
from guardband_bridge.transports.port import Port

# A device that is away misses the safe value, so it is repeated, at first this soon.
_FIRST_REPEAT_S = 0.05


class Commander(Client):
    def __init__(self, settings: MqttSettings, port: Port, safety: Safety) -> None:
        super().__init__(settings, port, safety)
        ((name, target),) = settings.write.items()
        target.check(f"write.{name}")
        self._name, self.target, self.topic = name, target, target.topic
        self._safe, self._repeat_s = safety.safe[name], target.repeat_s
        if target.off_timer_s:
            self.require_off_is_safe([name])
            self._repeat_s = min(target.repeat_s, target.off_timer_s / 3)
        self._prepare(target.state.topic if target.state else None, self._message(self._safe))
        self._forget()

    def _forget(self) -> None:
        self._written: float | None = None
        self._reported: float | None = None
        # Earlier values, and until when the device may still report them.
        self._earlier: dict[float, float] = {}
        self._stopped_at: float | None = None
        self._sent_at = -math.inf

    def terminal(self, signal: Signal) -> str:
        return f"{self.target.encode(1).decode()} on {self.topic}"

    def notes(self) -> list[str]:
        notes = list(super().notes())
        if not self.target.state:
            notes.append("it has no state topic, so nothing shows that a stop has arrived")
        if not self.target.off_timer_s:
            notes.append("it has no off-timer, so it keeps its last value if the broker is lost")
        return notes

    def inspect(self) -> list[str]:
        if self._reported is None:
            return []
        value = self.target.value(self._reported)
        return [f"write.{self._name}: the device last reported {value:g}"]

    def identify(self) -> str:
        self._forget()
        self._listen()
        return "connected"

    def read(self) -> Values:
        self._repeat_stop()
        self._listen()
        return {}

    def write(self, values: Values) -> Values:
        value, self._stopped_at, self.port.leaves_will = values[self._name], None, True
        if value != self._written or self.port.now() >= self._sent_at + self._repeat_s:
            self._send(value)
            self._listen()
        return values

    def stop(self) -> None:
        self._stopped_at = self.port.now()
        if self._written != self._safe and any(map(self._shows, self._still_expected())):
            self._reported = None  # it is from before the last command, and shows nothing
        self._send(self._safe)
        self._listen()

    def verify(self) -> None:
        self.read()
        now, stopped_at, state = self.port.now(), self._stopped_at, self.target.state
        if state is None or self._shows(self._written):
            self.port.leaves_will = stopped_at is None
        elif stopped_at is not None and now < stopped_at + state.within_s:
            raise LineError(f"{state.topic} has yet to report the safe value")
        elif self._reported is None or self._written is None:
            raise Mismatch(f"{state.topic} reports nothing; is the device online?")
        elif stopped_at is not None or not any(map(self._shows, self._still_expected())):
            found, meant = map(self.target.value, (self._reported, self._written))
            raise Mismatch(f"{self._name} is {found:g}, not the {meant:g} last written")

    def _shows(self, value: float | None) -> bool:
        if value is None or self._reported is None:
            return False
        return math.isclose(self._reported, value, rel_tol=1e-6, abs_tol=self.target.step / 2)

    def _still_expected(self) -> dict[float, float]:
        return {value: until for value, until in self._earlier.items() if until > self.port.now()}

    def _repeat_stop(self) -> None:
        """Each wait is as long as all those before it, up to `repeat_s`."""
        if self._stopped_at is not None and not self._shows(self._safe):
            wait_s = min(max(self._sent_at - self._stopped_at, _FIRST_REPEAT_S), self._repeat_s)
            if self.port.now() >= self._sent_at + wait_s:
                self._send(self._safe)

    def _message(self, value: float) -> Message:
        return Message(self.topic, self.target.encode(value))

    def _send(self, value: float) -> None:
        self.port.publish(self._message(value))
        state, before = self.target.state, self._written
        self._written, self._sent_at = value, self.port.now()
        if state and before is not None:
            self._earlier = self._still_expected() | {before: self._sent_at + state.within_s}
        if state and state.ask is not None:
            self.port.publish(Message(self.topic, state.ask.encode()))

    def _listen(self) -> None:
        """A retained state counts: some devices report only when they change."""
        for message, _ in self.port.round_trip():
            if state := self.target.state:
                with suppress(Unreadable):
                    self._reported = number_in(message.payload, state.key, state.words)
