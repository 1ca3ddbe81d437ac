"""The one gate between commands and a plant. Time is passed in; there is no socket here."""

import math
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from guardband.errors import InputError
from guardband.link.plant import Plant, Reading
from guardband.link.trips import Trips
from guardband.scenario import Scenario
from guardband.wire.messages import Command, Request, Source

# Beyond the hold, how long a silent controller keeps its lease if no other asks for it.
LEASE_GRACE_S = 2.0


def new_id() -> int:
    return secrets.randbits(62) + 1


class InputLimits:
    """A scenario's bounds and rate limits on the inputs."""

    def __init__(self, scenario: Scenario) -> None:
        self.safe = scenario.safe_input
        self._each = [
            (
                -math.inf if each.min is None else each.min,
                math.inf if each.max is None else each.max,
                (each.max_rate or math.inf) * scenario.period_s,
            )
            for each in scenario.input_limits
        ]

    def plausible(self, u: Sequence[float]) -> bool:
        """Whether a plant can have had this input, allowing for one with wider bounds than ours."""
        return all(
            low - 10 * (high - low) <= value <= high + 10 * (high - low)
            for value, (low, high, _) in zip(u, self._each, strict=True)
        )

    def clamp(self, u: Sequence[float], before: Sequence[float]) -> list[float]:
        """The input nearest `u` that may follow `before`. The safe input may follow anything."""
        if u == self.safe:
            return list(u)
        return [
            min(max(min(max(value, last - step), last + step), low), high)
            for value, last, (low, high, step) in zip(u, before, self._each, strict=True)
        ]


def _trips_for(plant: Plant, scenario: Scenario) -> Trips | None:
    if plant.keeps_trips or plant.recorded or not (plant.hardware or scenario.trip):
        return None
    for name in scenario.trip:
        if plant.hardware and name not in scenario.outputs:
            raise InputError(f"trip.{name}: only the bridge reads a signal that is not an output")
    return Trips(scenario, hardware=plant.hardware)


@dataclass(slots=True)
class Lease:
    id: int
    holder: bytes
    heard_at: float
    sequence: int = 0


class Guard:
    """Applies a command only if its boot, lease and tick match and its sample is still fresh."""

    def __init__(
        self,
        plant: Plant,
        scenario: Scenario,
        period_s: float | None,
        say: Callable[[str], None],
    ) -> None:
        """A period of None is lock-step, where nothing is ever late."""
        self._plant, self._say = plant, say
        self._limits = InputLimits(scenario)
        self._trips = _trips_for(plant, scenario)
        self._takeover_s = scenario.link.silence_s
        self._silence_s = math.inf if period_s is None else scenario.link.silence_s
        self._hold_s = math.inf if period_s is None else scenario.link.hold_at(scenario.period_s)
        self._fresh_s = min(period_s or math.inf, self._hold_s)
        self.boot = new_id()
        self.lease: Lease | None = None
        self.armed = False
        self.fault: str | None = None
        self.u = self._limits.safe
        self.source: Source = "safe"
        self.latency_s: float | None = None
        self._open_tick: int | None = None
        self._sampled_at, self._reading_s = -math.inf, 0.0
        self._unanswered_since = math.inf

    def grant(self, peer: bytes, now: float) -> Lease | None:
        """The lease, unless another controller holds it and has been heard from lately."""
        if self.lease and self.lease.holder == peer:
            return self.lease
        if self.lease and now - self.lease.heard_at < self._takeover_s:
            return None
        self.release("another controller took over from a silent one")
        self.lease = Lease(new_id(), peer, now)
        self.armed = not self._plant.hardware and self.fault is None
        self._say("a controller holds the lease")
        return self.lease

    def heard(self, peer: bytes, boot: int, lease: int, now: float) -> bool:
        """Whether a message comes from the holder of the lease, who is then known to be alive."""
        held = self.lease
        if held is None or (peer, boot, lease) != (held.holder, self.boot, held.id):
            return False
        held.heard_at = now
        return True

    def release(self, why: str) -> None:
        if self.lease:
            self.lease = None
            self.disarm(why)

    def sampled(self, tick: int, now: float, reading_s: float = 0.0) -> None:
        """From now on, only a command for this tick will do.

        The time spent reading counts against freshness, but is no part of the link's latency.
        """
        self._reading_s = reading_s
        self._open_tick, self._sampled_at, self.latency_s = tick, now, None
        self._unanswered_since = min(self._unanswered_since, now)
        if self.source == "command":
            self.source = "hold"

    def command(self, command: Command, now: float) -> bool:
        """Take the holder's command if it is the first fresh answer to the newest sample."""
        age_s = now - self._sampled_at
        if command.tick != self._open_tick or age_s >= self._fresh_s:
            return False
        if len(command.u) != len(self.u):
            return False
        self._open_tick, self._unanswered_since = None, math.inf
        self.latency_s = max(0.0, age_s - self._reading_s)
        if self.armed:
            self.u, self.source = self._limits.clamp(command.u, self.u), "command"
            self._plant.write(list(self.u), True)
        return True

    @property
    def deadline(self) -> float:
        """When the command in force lapses, if nothing more comes."""
        if self.lease is None or self.source == "safe":
            return math.inf
        return min(self.lease.heard_at + self._silence_s, self._unanswered_since + self._hold_s)

    def expire(self, now: float) -> None:
        if now >= self.deadline:
            self._make_safe()
            self._say("safe input: the controller's commands stopped")
        if self.lease and now - self.lease.heard_at >= self._silence_s + LEASE_GRACE_S:
            self.release("the controller is gone")

    def judge(self, tick: int, reading: Reading, applied: Sequence[float]) -> None:
        """Put a new sample to the trips."""
        if self._trips:
            self._trips.note(tick, reading, applied, commanded=self.source != "safe")
        self.check_plant()

    def check_plant(self) -> None:
        fault = self._plant.check()
        if fault is None and self._trips:
            fault = self._trips.fault()
        if fault is not None and self.fault is None:
            self.fault = fault[:1000]
            self.disarm(f"fault: {self.fault}")

    def request(self, request: Request) -> str | None:
        """Do what the holder asks, or say why not."""
        assert self.lease is not None
        if request.sequence <= self.lease.sequence:
            return "this request is not the newest"
        self.lease.sequence = request.sequence
        if request.action == "arm":
            return self._arm()
        if request.action == "clear":
            return self._clear()
        self.disarm("asked by the controller")
        return None

    def disarm(self, why: str | None = None) -> None:
        self.armed = False
        self._make_safe()
        if why:
            self._say(f"safe input, disarmed: {why}")

    def _make_safe(self) -> None:
        self.u, self.source = self._limits.safe, "safe"
        self._plant.write(list(self.u), False)

    def _arm(self) -> str | None:
        self.check_plant()
        if self.fault is not None:
            return f"a fault is latched ({self.fault}); clear it first"
        if not self.armed:
            if reason := self._plant.not_ready():
                return reason[:1000]
            self.armed = True
            self._say("armed")
        return None

    def _clear(self) -> str | None:
        if self.fault is None:
            return None
        self._plant.clear()
        if self._trips:
            self._trips.clear()
        self.fault = None
        self.check_plant()
        if self.fault is not None:
            return f"the fault is still there: {self.fault}"
        self._say("fault cleared; still disarmed")
        return None
