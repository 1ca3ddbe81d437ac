"""A simulator and a daemon as two child processes, watched through the daemon's telemetry."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from guardband.daemon.options import Options, Outcome
from guardband.link.children import Children, simulator
from guardband.link.endpoints import private_endpoint
from guardband.link.telemetry import Subscriber
from guardband.runlog.records import Event, Step
from guardband.scenario import Scenario
from guardband.wire.orders import Pulse

News = Step | Event | Pulse

# Nobody watches a plant this slow in real time, so its demo is a quickened lock-step.
SLOW_PERIOD_S = 5.0
_SLOW_PAUSE_S = 0.004
_SLOW_TICKS = 1440
_SECONDS, _TICKS = 20.0, 40
# A profile is shown to its end, and a daily schedule for a week, within so many ticks.
_DAY_S, _MOST_TICKS = 86_400, 10_080
_LONGEST_S = 200.0

_decode = msgspec.json.Decoder(News).decode


@dataclass(frozen=True)
class Demo:
    path: Path
    scenario: Scenario
    duration_s: float | None = None
    fast: bool = False
    seed: int = 0
    log: str | None = None

    @property
    def quickened(self) -> bool:
        lengthy = self.duration_s is None and self.length_s > _LONGEST_S
        return not self.fast and (self.scenario.period_s >= SLOW_PERIOD_S or lengthy)

    @property
    def length_s(self) -> float:
        period_s = self.scenario.period_s
        if self.duration_s is not None:
            return self.duration_s
        signals = self.scenario.signal.values()
        if any(each.cycle_s == _DAY_S or each.weekly for each in signals):
            return min(7 * _DAY_S, _MOST_TICKS * period_s)
        profiles = [each.points[-1][0] for each in signals if each.points and not each.repeat_s]
        usual = max(_SECONDS, period_s * (_SLOW_TICKS if period_s >= SLOW_PERIOD_S else _TICKS))
        return min(max(profiles, default=0), _MOST_TICKS * period_s) or usual

    def run(self, show: Callable[[News], None], stop: threading.Event) -> Outcome | None:
        """None if stopped before the daemon began."""
        Options(duration_s=self.length_s)
        lockstep, pause_s = self.fast or self.quickened, _SLOW_PAUSE_S * self.quickened
        telemetry = private_endpoint("telemetry")
        with (
            simulator(self.path, fast=lockstep, seed=self.seed, pause_s=pause_s) as endpoint,
            Children() as children,
            Subscriber(telemetry) as subscriber,
        ):
            options = ["--endpoint", endpoint, "--telemetry", telemetry, "--no-state", "--json"]
            options += [f"--duration={self.length_s}", *[f"--log={self.log}"] * bool(self.log)]
            options += ["--start-recipe"] * bool(self.scenario.recipe)
            daemon = children.start("run", *options, "--", self.path)
            while daemon.process.poll() is None and not stop.is_set():
                if data := subscriber.receive(0.05):
                    show(_decode(data))
            status = daemon.stop()
        if daemon.stdout:
            return msgspec.json.decode(
                daemon.stdout, type=Outcome, dec_hook=lambda kind, text: kind(text)
            )
        if status and not stop.is_set():
            raise daemon.error()
        return None
