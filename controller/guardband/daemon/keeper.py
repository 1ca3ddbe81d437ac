"""When a session's state is saved. No call here waits for the disk, except `close`."""

from collections import deque
from pathlib import Path

from guardband.daemon.session import Session
from guardband.daemon.state_file import PATIENCE_S, Kept, StateWriter
from guardband.link.client import Done
from guardband.link.ticker import clock
from guardband.scenario import Scenario

_EVERY_S = 60.0
_LEAST_S = 1.0
# A crash loses the inputs since the last save, so those must be a small share of the dead time.
_SAVES_IN_DEAD_TIME = 30


def saving_interval_s(scenario: Scenario) -> float:
    """In plant time. A dead time that is shorter than a restart holds nothing worth saving."""
    delay_s = scenario.model.delay_s
    if delay_s < _LEAST_S:
        return _EVERY_S
    return min(max(delay_s / _SAVES_IN_DEAD_TIME, _LEAST_S), _EVERY_S)


class Keeper:
    """Saves at each change of the standing orders, at intervals and at the end, if given a path."""

    def __init__(self, path: Path | None, session: Session) -> None:
        self._writer, self._session = path and StateWriter(path), session
        scenario = session.controller.scenario
        self._every = saving_interval_s(scenario) * scenario.rate_hz
        self._orders, self._due = session.standing(), 1.0
        self._waiting: deque[tuple[int, float, Done]] = deque()
        self._failing = False

    def save(self, done: Done) -> None:
        """`done` is called once the state is on the disk, or else with why it is not."""
        if self._writer:
            self._waiting.append((self._put(self._writer), clock() + PATIENCE_S, done))
        else:
            done(None)

    def tend(self) -> None:
        if not self._writer:
            return
        session, error = self._session, self._writer.error
        if session.tally.steps >= self._due or session.standing() != self._orders:
            self._put(self._writer)
        if error and not self._failing:
            session.journal.event("state", f"warning: {error}; a restart would forget")
        self._failing = error is not None
        self._call_back(self._writer, clock())

    def close(self) -> None:
        if not self._writer:
            return
        # A daemon that was refused the lease must leave the holder's state alone.
        if self._session.tally.steps and self._session.ending != "busy":
            self._put(self._writer)
        self._writer.close()
        self._call_back(self._writer, float("inf"))

    def _put(self, writer: StateWriter) -> int:
        session = self._session
        self._orders = session.standing()
        if session.tally.steps:
            self._due = session.tally.steps + self._every
        return writer.put(Kept(self._orders, session.law_state()))

    def _call_back(self, writer: StateWriter, now: float) -> None:
        while self._waiting:
            number, deadline, done = self._waiting[0]
            saved = writer.written >= number
            if not saved and now < deadline:
                return
            self._waiting.popleft()
            done(None if saved else writer.error or "the disk is not keeping up")
