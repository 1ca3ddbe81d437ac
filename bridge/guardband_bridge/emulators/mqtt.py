"""A sensor and an actuator on MQTT. Each has one topic each way, so a cable carries payloads."""

import math
from contextlib import suppress

from guardband.link.mqtt.messages import under_key
from guardband_bridge.drivers.mqtt.commander import Commander
from guardband_bridge.drivers.mqtt.listener import Listener
from guardband_bridge.drivers.mqtt.topics import VALUE
from guardband_bridge.emulators.base import Emulator
from guardband_bridge.emulators.rig import Wiring


def pace_s(period_s: float) -> float:
    """A step that is fine enough for a slow plant, and short enough to renew an off-timer."""
    return min(period_s / 100, 10.0)


class Sensor(Emulator):
    def __init__(self, wiring: Wiring, driver: Listener, period_s: float) -> None:
        super().__init__(wiring)
        # Often enough for every tick to have a reading, and for arming not to wait.
        self.interval_s, self._key = (
            min(period_s / 2, max(1.0, pace_s(period_s))),
            driver.source.key,
        )

    def reset(self, now: float) -> None:
        self.wake_at = now + self.boot_s

    def receive(self, data: bytes, now: float) -> bytes:
        return b""

    def wake(self, now: float) -> bytes:
        self.wake_at, (terminal,) = now + self.interval_s, self.wiring.sources
        text = "null" if self.wiring.sensor_broken else f"{self.wiring.sense(terminal):.7g}"
        return under_key(self._key, text).encode()


class Actuator(Emulator):
    """It starts with the safe value, and reports its state then and after every message."""

    def __init__(self, wiring: Wiring, driver: Commander) -> None:
        super().__init__(wiring)
        self._target, (self._safe,) = driver.target, driver.safety.safe.values()

    def reset(self, now: float) -> None:
        self._set(self._safe, now)
        self.wake_at = now + self.boot_s

    def receive(self, data: bytes, now: float) -> bytes:
        with suppress(ValueError):
            self._set(self._decode(data), now)
        return self._report()

    def wake(self, now: float) -> bytes:
        self._set(self._safe, now)
        return self._report()

    def _decode(self, payload: bytes) -> float:
        if self._target.on is not None:
            return [self._target.encode(0), self._target.encode(1)].index(payload)
        before, _, after = self._target.template.partition(VALUE)
        return float(payload.decode().removeprefix(before).removesuffix(after))

    def _set(self, raw: float, now: float) -> None:
        self._raw, timer_s, (terminal,) = raw, self._target.off_timer_s, self.wiring.targets
        self.wake_at = now + timer_s if timer_s and raw else math.inf
        self.wiring.drive(terminal, raw)

    def _report(self) -> bytes:
        state = self._target.state
        return under_key(state.key, f"{self._raw:.10g}").encode() if state else b""
