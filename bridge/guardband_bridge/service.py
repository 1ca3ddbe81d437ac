"""The bridge on real ports."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from guardband.errors import InputError
from guardband.link.process import Say
from guardband.scenario import Scenario
from guardband_bridge.assembly import assemble
from guardband_bridge.bus import Bus
from guardband_bridge.errors import PortBusy, PortLost
from guardband_bridge.plant import DevicePlant
from guardband_bridge.safety.guardian import Guardian
from guardband_bridge.safety.interlock import Interlock
from guardband_bridge.transports import real_port
from guardband_bridge.workers import PATIENCE_S, polling

# More than an Uno misses while it starts.
_FAILURES_WORTH_A_WORD = 10


class RealPlant(DevicePlant):
    def __init__(self, scenario: Scenario, say: Say) -> None:
        interlock = Interlock()
        super().__init__(
            scenario, assemble(scenario, real_port, interlock), interlock, time.monotonic
        )
        self._say = say
        self._guardian: Guardian | None = None
        self._said: dict[str, str | None] = {}

    @contextmanager
    def running(self, stop: threading.Event) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(opened(self.buses, stop))
            if any(each.actuators and not each.driver.has_watchdog for each in self.devices):
                self._guardian = Guardian(self._scenario)
                stack.callback(self._dismiss_guardian)
            with polling(self.buses, self.interlock):
                yield

    def write(self, u: list[float], commanded: bool) -> None:
        if commanded:
            self._beat(driving=True)  # before the device can hear of it
        super().write(u, commanded)

    def check(self) -> str | None:
        super().check()
        self._beat(self._driving)
        self._announce()
        return self.interlock.fault

    def not_ready(self) -> str | None:
        if self._guardian and not self._guardian.ready:
            return "the guardian process is still starting"
        return super().not_ready()

    def clear(self) -> None:
        if self._guardian and not self._guardian.beat(self._driving):
            self._guardian.close(driving=False)
            self._guardian = Guardian(self._scenario)
        super().clear()

    @property
    def _driving(self) -> bool:
        commanded = self.interlock.in_force(self._now()) is not None
        return commanded or any(bus.exposed for bus in self.buses)

    def _beat(self, driving: bool) -> None:
        if self._guardian and not self._guardian.beat(driving):
            self.interlock.trip("the guardian process is gone")

    def _dismiss_guardian(self) -> None:
        if self._guardian:
            self._guardian.close(self._driving)

    def _announce(self) -> None:
        """Say when a device is found, and when one has not answered for a while."""
        for device in self.devices:
            news = None
            if device.identity and not device.problem:
                news = f"{device.label}: {device.identity}"
            elif device.failures >= _FAILURES_WORTH_A_WORD:
                news = device.problem
            if news and news != self._said.get(device.label):
                self._said[device.label] = news
                self._say(news)


@contextmanager
def opened(buses: list[Bus], stop: threading.Event) -> Iterator[None]:
    with ExitStack() as stack:
        for bus in buses:
            stack.callback(bus.port.close)
            _open(bus, stop)
        yield


def _open(bus: Bus, stop: threading.Event) -> None:
    """A port that is in use may be with the last bridge's guardian, for a moment."""
    give_up_at = time.monotonic() + PATIENCE_S
    while True:
        try:
            return bus.port.open()
        except PortLost as error:
            if not isinstance(error, PortBusy) or time.monotonic() > give_up_at or stop.wait(0.1):
                raise InputError(str(error)) from None
