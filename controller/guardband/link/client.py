"""The daemon's side of the link: handshake, heartbeats, and the newest sample."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import zmq

from guardband.errors import InputError
from guardband.link.channel import connect
from guardband.link.guard import LEASE_GRACE_S
from guardband.link.terms import hello_for, misfit
from guardband.link.ticker import clock
from guardband.scenario import Scenario
from guardband.wire.codec import Malformed, VersionError, WireError, decode_to_daemon, encode
from guardband.wire.messages import (
    Action,
    Bye,
    Command,
    Heartbeat,
    Refusal,
    Reply,
    Request,
    Sample,
    Status,
    ToDaemon,
    Welcome,
)

HEARTBEAT_S = 0.1
_HELLO_S = 0.05
_REPLY_S = 2.0
_LOCKSTEP_SILENCE_S = 30.0
# More than the queues on the way can hold, yet a flood cannot keep `poll` from returning.
_MOST_AT_ONCE = 1000

# Called with None when the plant side has done what was asked, or else with why not.
Done = Callable[[str | None], None]


class PlantBusy(Exception):
    """The plant side is held by another controller."""


class PlantClient:
    """`report` is given the kind and text of each change in the link or the plant side's state."""

    def __init__(
        self,
        scenario: Scenario,
        endpoint: str,
        report: Callable[[str, str], None],
        *,
        observer: bool = False,
        keys: Path | None = None,
    ) -> None:
        self.endpoint, self._keys, self._report = endpoint, keys, report
        self._hello = hello_for(scenario, observer=observer)
        self._period_s = scenario.period_s
        self._lease_s = scenario.link.silence_s + LEASE_GRACE_S
        # Long enough for the lease of a controller that has just died to come free.
        self._busy_patience_s = scenario.link.silence_s + 1.0
        self.welcome: Welcome | None = None
        self.armed = False
        self.fault: str | None = None
        self.finished = False
        self._busy_since = math.inf
        self._speak_at = self._heard_at = 0.0
        self._tick: int | None = None
        self._doubted_tick = math.inf
        self._answered: tuple[int, int, list[float]] | None = None
        self._sequence = 0
        self._malformed: str | None = None
        self._asked: dict[int, tuple[float, Done]] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        channel = connect(zmq.DEALER, self.endpoint, self._keys, immediate=True)
        self._channel = self._stack.enter_context(channel)
        self._heard_at = clock()
        return self

    def __exit__(self, *_: object) -> None:
        if self.welcome:
            self._channel.send(encode(Bye(self.welcome.boot, self.welcome.lease)))
        self._stack.close()

    def poll(self, timeout_s: float) -> Sample | None:
        """The newest sample not yet given, waiting no longer than this. May return early."""
        self._keep_alive(clock())
        newest = None
        wait_s = min(timeout_s, self._speak_at - clock())
        for _ in range(_MOST_AT_ONCE):
            if not self._channel.wait(wait_s):
                break
            wait_s = 0.0
            message = self._decode(self._channel.receive())
            if isinstance(message, Sample):
                newest = message if self._is_news(message) else newest
            elif message is not None:
                self._handle(message)
        if newest and self.welcome and newest.boot == self.welcome.boot:
            return newest
        return None

    def answer(self, sample: Sample, u: list[float]) -> None:
        self._answered = (sample.boot, sample.tick, u)
        if self.welcome and self._channel.send(
            encode(Command(sample.boot, self.welcome.lease, sample.tick, u))
        ):
            # Late enough that at 10 Hz the next command makes the heartbeat needless.
            self._speak_at = clock() + 1.2 * HEARTBEAT_S

    def request(self, action: Action, done: Done) -> None:
        if self.welcome is None:
            return done(f"no plant side answers at {self.endpoint}")
        self._sequence += 1
        self._asked[self._sequence] = (clock() + _REPLY_S, done)
        request = Request(self.welcome.boot, self.welcome.lease, self._sequence, action)
        self._channel.send(encode(request))
        return None

    def _keep_alive(self, now: float) -> None:
        if self._asked:
            for sequence in [each for each, (until, _) in self._asked.items() if now > until]:
                self._asked.pop(sequence)[1]("the plant side did not answer")
        if now < self._speak_at:
            return
        if now - self._heard_at > self._patience_s() and not self._channel.wait(0):
            self._reconnect()
        if self.welcome:
            self._channel.send(encode(Heartbeat(self.welcome.boot, self.welcome.lease)))
            self._speak_at = now + HEARTBEAT_S
        else:
            sent = self._channel.send(encode(self._hello))
            self._speak_at = now + (_HELLO_S if sent else _HELLO_S / 5)

    def _patience_s(self) -> float:
        if self.welcome is None:
            return self._lease_s
        return _LOCKSTEP_SILENCE_S if self.welcome.lockstep else self._lease_s + self._period_s

    def _reconnect(self) -> None:
        """After an oversized frame or a failed CURVE handshake, libzmq never retries by itself."""
        self._lose(self._malformed or "the plant side fell silent")
        self._malformed = None
        self._channel.socket.linger = 0
        self._stack.close()
        self.__enter__()

    def _lose(self, why: str) -> None:
        if self.welcome:
            self.welcome, self.armed, self._speak_at = None, False, 0.0
            self._report("disconnected", why)

    def _decode(self, data: bytes) -> ToDaemon | None:
        try:
            return decode_to_daemon(data)
        except VersionError as error:
            return Refusal("version", str(error))
        except Malformed as error:
            self._name_malformed(error.kind, str(error))
        except WireError:
            pass
        return None

    def _name_malformed(self, kind: str, problem: str) -> None:
        """Once until a sound sample comes, since an adapter makes the same mistake every tick."""
        if self._malformed is None:
            self._malformed = f"the plant side sent a malformed {kind}: {problem}"
            self._report("malformed", self._malformed)

    def _is_news(self, sample: Sample) -> bool:
        if self.welcome is None or sample.boot != self.welcome.boot:
            return False
        if problem := misfit(sample, len(self._hello.outputs), len(self._hello.inputs)):
            self._name_malformed("sample", problem)
            return False
        self._malformed = None
        now = clock()
        if self.welcome.lockstep:
            self._heard_at = now
            if self._answered and self._answered[:2] == (sample.boot, sample.tick):
                self._note_state(sample)
                self.answer(sample, self._answered[2])
                return False
        if self._tick is not None:
            if sample.tick <= self._tick:
                return False
            # A tick that has run ahead of the clock is believed once the next one bears it out.
            leap = sample.tick - self._tick > 2 + (now - self._heard_at) / self._period_s
            if leap and not self.welcome.lockstep and sample.tick <= self._doubted_tick:
                self._doubted_tick = sample.tick
                return False
        self._tick, self._heard_at, self._doubted_tick = sample.tick, now, math.inf
        self._note_state(sample)
        return True

    def _note_state(self, state: Sample | Status) -> None:
        if state.fault != self.fault:
            self.fault = state.fault
            if state.fault is None:
                self._report("cleared", "the plant side's fault is cleared")
            else:
                self._report("fault", f"the plant side tripped: {state.fault}")
        if state.armed != self.armed:
            self.armed = state.armed
            word = "armed" if state.armed else "disarmed"
            self._report(word, f"the plant side is {word}")

    def _handle(self, message: Welcome | Refusal | Status | Reply | Bye) -> None:
        if isinstance(message, Reply):
            if asked := self._asked.pop(message.sequence, None):
                asked[1](message.error)
        elif self.welcome is None:
            if isinstance(message, Welcome):
                self._join(message)
            elif isinstance(message, Refusal):
                self._refused(message)
        elif isinstance(message, Refusal) and message.reason == "lease":
            if message.lease in (None, self.welcome.lease):
                self._lose("the lease has ended")
        elif isinstance(message, Status) and message.boot == self.welcome.boot:
            self._note_state(message)
        elif isinstance(message, Bye) and message.boot == self.welcome.boot:
            self.finished = True

    def _join(self, welcome: Welcome) -> None:
        self.welcome, self._tick, self._busy_since = welcome, None, math.inf
        self._heard_at = clock()
        kind = "hardware" if welcome.hardware else "a simulated plant"
        pace = " in lock-step" if welcome.lockstep else ""
        self._report("connected", f"connected to {kind}{pace} at {self.endpoint}")

    def _refused(self, refusal: Refusal) -> None:
        text = f"{self.endpoint}: {refusal.detail or refusal.reason}"
        if refusal.reason in ("version", "mismatch"):
            raise InputError(text)
        if refusal.reason == "busy":
            now = self._heard_at = clock()
            self._busy_since = min(self._busy_since, now)
            if now - self._busy_since > self._busy_patience_s:
                raise PlantBusy(text)
