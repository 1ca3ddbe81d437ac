"""The loop's side of a log. No call here waits for the disk, so none can delay a tick."""

import threading
import time
import uuid
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from guardband import __version__
from guardband.runlog.records import (
    AUTO,
    Change,
    Checkpoint,
    End,
    Entry,
    Event,
    Header,
    Numbers,
    Reset,
    Step,
    Told,
    encode,
)
from guardband.runlog.sink import Abandoned, Rotation, Sink
from guardband.scenario import Scenario, scenario_to_dict

if TYPE_CHECKING:
    from guardband.control.decision import Decision
    from guardband.interface import AnyController
    from guardband.model import Array

    Vector = Sequence[float | None] | Array

__all__ = ["LogWriter", "Rotation"]

# With the thread's nap, this keeps what SIGKILL can take under a second.
FLUSH_S = 0.7
NAP_S = 0.05
PATIENCE_S = 2.0
QUEUE_BYTES = 16_000_000
# The thread gives up the interpreter after this many records, about 0.1 ms of work.
SLICE = 16


class LogWriter:
    """Queues records for a thread to write. When the queue is full they are dropped and counted.

    Tell it of each step, reset and change of the controller straight after making it.
    """

    def __init__(
        self,
        path: str | Path | None,
        scenario: Scenario,
        controller: "AnyController | None" = None,
        *,
        rotation: Rotation | None = None,
        purpose: str = "run",
        queue_bytes: int = QUEUE_BYTES,
    ) -> None:
        self.lockstep = False
        self.dropped = 0
        self._scenario, self._controller, self._capacity = scenario, controller, queue_bytes
        self.header = Header(
            time_s=0.0,
            version=__version__,
            run=uuid.uuid4().hex,
            part=0,
            started_ns=time.time_ns(),
            purpose=purpose,
            scenario=scenario_to_dict(scenario),
            limit_names=controller.limit_names if controller else [],
            gains=controller.gains() if controller else None,
            law_version=controller.law_version if controller else 1,
            parameter_names=controller.parameter_names if controller else [],
        )
        self._sink = Sink(path, scenario.name, self.header, rotation or Rotation())
        self.path = self._sink.path
        self._queue: deque[tuple[type[Entry], float, bytes]] = deque()
        # Each counter has one thread that writes it, so none needs a lock.
        self._queued = self._bytes_in = self._bytes_out = 0
        self._rotations_asked = self._rotations_made = 0
        self._gap = 0
        self._time_s, self._clock = 0.0, time.monotonic()
        self._stepped = False
        self._end: End | None = None
        self._wake = threading.Event()
        self._checkpoint()
        self._thread = threading.Thread(target=self._write, name="log", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(f"error: {kind.__name__}" if kind else "stopped")

    @property
    def error(self) -> str | None:
        """Why the disk is not taking records just now."""
        stalled = f"{self.path}: the disk is not keeping up" if self._gap else None
        return self._sink.error or stalled

    def step(
        self,
        tick: int,
        y: "Vector",
        applied: "Vector | None",
        decision: "Decision | None",
        *,
        sent: "Vector | None" = None,
        mode: str = AUTO,
        missed: int = 0,
        age: "Vector | None" = None,
        proposed: "Vector | None" = None,
        late_s: float = 0.0,
        compute_s: float = 0.0,
        latency_s: float | None = None,
        time_s: float | None = None,
    ) -> Step:
        """`y`, `applied`, `missed` and `age` are exactly what the controller was given.

        In lock-step, `time_s` sets the log's clock.
        """
        if time_s is not None:
            self._time_s = time_s
        elif self.lockstep and self._stepped:
            self._time_s += (1 + missed) * self._scenario.period_s
        self._stepped = True
        step = Step(
            self.now(),
            tick,
            _numbers(y) or [],
            _numbers(applied),
            missed,
            _numbers(age),
            mode,
            _numbers(sent),
            round(late_s, 7),
            round(compute_s, 7),
            latency_s and round(latency_s, 7),
        )
        step.proposed = _numbers(proposed)
        if decision:
            _fill(step, decision)
        self._put(step)
        for text in decision.events if decision else ():
            self.event("controller", text)
        # Only here is it certain that the controller's state is the one that the log has reached.
        if self._gap:
            # Waiting for an empty queue makes one long gap rather than many short ones.
            if not self._queue:
                self._checkpoint()
        elif self._rotations_made < self._rotations_asked:
            self._rotations_made += 1
            self._append(Header, step.time_s, b"")
            self._checkpoint()
        return step

    def reset(self, tick: int = 0) -> None:
        self._put(Reset(self.now(), tick))

    def resumed(self) -> None:
        """The controller took up a state that no earlier record leads to."""
        if not self._gap:
            self._checkpoint()

    def told(self, told: Told) -> None:
        told.time_s = self.now()
        self._put(told)

    def changed(self, scenario: Scenario) -> None:
        self._scenario = scenario
        self._put(Change(self.now(), scenario_to_dict(scenario)))

    def event(self, kind: str, text: str) -> Event:
        # Paths and device replies can hold lone surrogates, which JSON cannot.
        event = Event(self.now(), kind, text.encode(errors="backslashreplace").decode())
        self._put(event)
        return event

    def close(self, reason: str = "stopped") -> None:
        """Wait for as long as the disk makes progress. What it never took counts as dropped."""
        if self._end:
            return
        self._end = End(self.now(), reason, dropped=self._gap)
        self._wake.set()
        stored = -1
        while self._thread.is_alive() and stored < self._sink.stored:
            stored = self._sink.stored
            self._thread.join(PATIENCE_S)
        self._sink.abandoned = True
        self.dropped += self._queued - self._sink.stored

    def now(self) -> float:
        """The `time_s` of a record made now."""
        clock = time.monotonic()
        if not self.lockstep:
            self._time_s += clock - self._clock
        self._clock = clock
        return round(self._time_s, 6)

    def _put(self, record: Entry) -> None:
        if self._gap or not self._has_room():
            self._gap += 1
            self.dropped += 1
        else:
            self._append(type(record), record.time_s, encode(record))

    def _append(self, kind: type[Entry], time_s: float, data: bytes) -> None:
        self._queue.append((kind, time_s, data))
        self._queued += kind is not Header
        self._bytes_in += len(data)

    def _has_room(self) -> bool:
        # Lock-step has no deadline, so it waits for a disk that works rather than outrun it.
        while self.lockstep and self._backed_up() and not self._sink.error:
            if time.monotonic() - self._clock > 5 * PATIENCE_S:
                return False
            self._wake.set()
            time.sleep(0.002)
        return self._bytes_in - self._bytes_out < self._capacity

    def _backed_up(self) -> bool:
        return (
            len(self._queue) > 64 * SLICE or self._bytes_in - self._bytes_out > self._capacity / 2
        )

    def _checkpoint(self) -> None:
        snapshot = self._controller.snapshot() if self._controller else None
        record = Checkpoint(self.now(), scenario_to_dict(self._scenario), snapshot, self._gap)
        self._append(Checkpoint, record.time_s, encode(record))
        self._gap = 0

    def _write(self) -> None:
        try:
            self._sink.open()
            self._sink.close(self._write_until_end())
        except Abandoned:
            self._sink.release()

    def _write_until_end(self) -> End:
        sink, flushed, rotations = self._sink, 0.0, 0
        while True:
            end = self._end
            for _ in range(min(SLICE, len(self._queue))):
                kind, time_s, data = self._queue.popleft()
                self._bytes_out += len(data)
                if kind is Header:
                    sink.rotate(time_s)
                    rotations += 1
                else:
                    sink.add(kind, time_s, data)
            if sink.full:
                self._rotations_asked = rotations + 1
            if time.monotonic() - flushed >= FLUSH_S:
                flushed = time.monotonic()
                sink.flush()
            if end and not self._queue:
                return end
            self._wake.wait(1e-5 if self._queue else NAP_S)
            self._wake.clear()


def _numbers(values: Any) -> Numbers | None:
    """A list as it stands, or an array's."""
    return cast("Numbers | None", values.tolist() if hasattr(values, "tolist") else values)


def _fill(step: Step, decision: "Decision") -> None:
    step.u = decision.u.tolist()
    step.estimate = decision.estimate.tolist()
    step.mean = decision.mean.tolist()
    step.psi = decision.psi.tolist()
    step.margins = decision.margins.tolist()
    step.backoff = decision.backoff.tolist()
    step.backoff_noise = decision.backoff_noise.tolist()
    step.backoff_parameters = decision.backoff_parameters.tolist()
    step.backoff_adaptive = decision.backoff_adaptive.tolist()
    step.parameters = decision.parameters.tolist()
    step.deviations = decision.deviations.tolist()
    step.signals = decision.signals.tolist() or None
    step.branch = int(decision.branch)
    step.saturated = bool(decision.saturated)
    step.fault = bool(decision.fault)
