"""The plant side of the link: one socket, one clock, and the guard between them and a plant."""

import math
import threading
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import zmq
from msgspec.structs import replace

from guardband.errors import InputError
from guardband.link.audience import MOST_LISTENERS, Audience
from guardband.link.channel import listen
from guardband.link.endpoints import plant_endpoint
from guardband.link.guard import LEASE_GRACE_S, Guard
from guardband.link.plant import Plant
from guardband.link.process import Notifier, Say, background_stderr, frozen_heap, stop_on_signals
from guardband.link.terms import difference, hello_for, misfit
from guardband.link.ticker import Ticker, clock
from guardband.scenario import Scenario
from guardband.wire.codec import VersionError, WireError, decode_to_plant, encode
from guardband.wire.messages import (
    VERSION,
    Bye,
    Command,
    Heartbeat,
    Hello,
    Refusal,
    Reply,
    Request,
    Sample,
    Status,
    ToDaemon,
    Welcome,
)

_CHECK_S = 0.04
# Waking takes about this long, so the loop wakes early and turns until the tick is due.
_EARLY_S = 2e-4
# A new controller does not wait longer than this for its first sample, however slow the rate.
_FIRST_SAMPLE_S = 0.5


def serve(
    plant: Plant,
    scenario: Scenario,
    endpoint: str | None = None,
    *,
    lockstep: bool = False,
    speed: float = 1.0,
    keys: Path | None = None,
    stop: threading.Event | None = None,
    say: Say | None = None,
) -> None:
    """Run until the plant finishes, or until `stop` is set (by default, by a signal)."""
    with ExitStack() as stack:
        stop = stop or stack.enter_context(stop_on_signals())
        server = PlantServer(
            plant, scenario, endpoint, lockstep=lockstep, speed=speed, keys=keys, say=say
        )
        stack.enter_context(server).run(stop)


class PlantServer:
    """Binds on entry. `run` leaves the safe input in force, however it ends."""

    def __init__(
        self,
        plant: Plant,
        scenario: Scenario,
        endpoint: str | None = None,
        *,
        lockstep: bool = False,
        speed: float = 1.0,
        keys: Path | None = None,
        say: Say | None = None,
    ) -> None:
        self.endpoint = plant_endpoint(scenario, endpoint)
        self._plant, self._scenario, self._lockstep = plant, scenario, lockstep
        self._keys, self._say, self._terms = keys, say, hello_for(scenario)
        self._ticker = Ticker(scenario.period_s / speed)
        self._observers = Audience()
        self._sample: Sample | None = None
        self._finished = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            say = self._say or stack.enter_context(background_stderr())
            period_s = None if self._lockstep else self._ticker.period_s
            self._guard = Guard(self._plant, self._scenario, period_s, say)
            self._channel = stack.enter_context(
                listen(zmq.ROUTER, self.endpoint, "plant", self._keys)
            )
            say(f"listening on {self.endpoint}")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self, stop: threading.Event) -> None:
        notifier = Notifier()
        try:
            self._guard.disarm()
            if self._plant.hardware and not self._lockstep:
                self._ticker.start(clock())
            notifier.ready()
            with frozen_heap():
                self._loop(stop, notifier)
        finally:
            self._guard.disarm()
            notifier.stopping()
        if self._finished:
            self._say_goodbye()

    def _say_goodbye(self) -> None:
        """Stay for the controller's own goodbye: closing the socket could take ours with it."""
        self._broadcast(Bye(self._guard.boot))
        until = clock() + LEASE_GRACE_S
        while (self._guard.lease or self._observers.peers) and clock() < until:
            if self._channel.wait(_CHECK_S):
                peer, data = self._channel.receive_from()
                with suppress(WireError):
                    if isinstance(decode_to_plant(data), Bye):
                        self._handle(peer, data)

    def _loop(self, stop: threading.Event, notifier: Notifier) -> None:
        guard, ticker, channel = self._guard, self._ticker, self._channel
        check_at, early_s = 0.0, min(_EARLY_S, ticker.period_s / 25)
        while not (self._finished or stop.is_set()):
            # One message a turn, so that no flood can hold back a deadline.
            wake_at = min(ticker.deadline - early_s, guard.deadline, check_at)
            message_waits = channel.wait(wake_at - clock())
            now, deadline = clock(), ticker.deadline
            guard.expire(now)
            if message_waits:
                self._handle(*channel.receive_from())
            if now >= deadline and (tick := ticker.due(now)) is not None:
                self._take_sample(tick, now - deadline)
            if now >= check_at:
                check_at = now + _CHECK_S
                guard.check_plant()
                notifier.feed(now)
                self._observers.forget_silent(now)

    def _take_sample(self, tick: int, late_s: float | None = None) -> None:
        guard, now = self._guard, clock()
        reading = self._plant.read(tick)
        if reading is None:
            self._finished = True
            return
        if problem := misfit(reading, len(self._terms.outputs), len(self._terms.inputs)):
            raise InputError(f"the plant's reading: {problem}")
        applied = guard.u if reading.applied is None else reading.applied
        source, latency_s = guard.source, guard.latency_s
        guard.sampled(tick, now, clock() - now)
        # Before the sample leaves, so that no command can answer a reading that trips.
        guard.judge(tick, reading, applied)
        ages = (
            [] if reading.age_s is None else [min(max(0.0, float(s)), 1e9) for s in reading.age_s]
        )
        self._sample = Sample(
            guard.boot,
            tick,
            [None if y is None or not math.isfinite(y) else float(y) for y in reading.y],
            list(map(float, applied)),
            ages or None,
            guard.armed,
            guard.fault,
            source,
            latency_s,
            late_s,
        )
        self._broadcast(self._sample)

    def _broadcast(self, message: ToDaemon) -> None:
        data = encode(message)
        if self._guard.lease:
            self._channel.send_to(self._guard.lease.holder, data)
        for peer in self._observers.peers:
            self._channel.send_to(peer, data)

    def _send(self, peer: bytes, message: ToDaemon) -> None:
        self._channel.send_to(peer, encode(message))

    def _handle(self, peer: bytes, data: bytes) -> None:
        try:
            message = decode_to_plant(data)
        except VersionError as error:
            return self._send(peer, Refusal("version", str(error)))
        except WireError:
            return None
        if isinstance(message, Hello):
            self._greet(peer, message)
        elif self._guard.heard(peer, message.boot, message.lease, clock()):
            self._obey(peer, message)
        elif isinstance(message, Bye):
            self._observers.peers.pop(peer, None)
        elif peer in self._observers.peers and isinstance(message, Heartbeat):
            self._observers.admit(peer, clock())
            self._send_status(peer)
        else:
            self._send(peer, Refusal("lease", "no such lease; say hello again", message.lease))
        return None

    def _obey(self, peer: bytes, message: Command | Heartbeat | Request | Bye) -> None:
        if isinstance(message, Command):
            if self._guard.command(message, clock()) and self._lockstep:
                self._take_sample(message.tick + 1)
        elif isinstance(message, Request):
            error = self._guard.request(message)
            self._send_status(peer)
            self._send(peer, Reply(message.sequence, error))
        elif isinstance(message, Bye):
            self._guard.release("the controller left")
        elif self._lockstep:
            self._repeat_sample(peer)
        else:
            self._send_status(peer)

    def _send_status(self, peer: bytes) -> None:
        self._send(peer, Status(self._guard.boot, self._guard.armed, self._guard.fault))

    def _repeat_sample(self, peer: bytes) -> None:
        if self._sample:
            guard = self._guard
            self._send(peer, replace(self._sample, armed=guard.armed, fault=guard.fault))

    def _greet(self, peer: bytes, hello: Hello) -> None:
        now, before = clock(), self._guard.lease
        drives = not (hello.observer or self._plant.recorded)
        differs = difference(self._terms, hello, drives=drives)
        lease = Refusal("mismatch", differs) if differs else self._admit(peer, hello, now)
        if isinstance(lease, Refusal):
            return self._send(peer, lease)
        boot, hardware = self._guard.boot, self._plant.hardware
        self._send(peer, Welcome(VERSION, boot, lease, hardware, self._lockstep))
        if self._lockstep:
            return self._repeat_sample(peer) if self._sample else self._take_sample(0)
        wait_s = self._ticker.deadline - now
        if math.isinf(wait_s) or (self._guard.lease is not before and wait_s > _FIRST_SAMPLE_S):
            self._ticker.start(now)
        return None

    def _admit(self, peer: bytes, hello: Hello, now: float) -> int | Refusal:
        """The peer's lease, which for an observer is 0."""
        if not hello.observer:
            lease = self._guard.grant(peer, now)
            return lease.id if lease else Refusal("busy", "another controller holds the lease")
        if self._observers.admit(peer, now):
            return 0
        return Refusal("busy", f"the plant side already has {MOST_LISTENERS} observers")
