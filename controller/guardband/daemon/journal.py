"""Where the daemon's news goes: the log, the telemetry socket and standard error."""

from collections import deque

from guardband.link.process import Say
from guardband.link.telemetry import Publisher
from guardband.link.ticker import clock
from guardband.runlog.records import Event, Step
from guardband.runlog.writer import LogWriter

_QUIET_S = 60.0
# A new viewer is told this many of the first events, and of the last. All must fit its queue.
_RECAPPED = 40


class Journal:
    """None of the three can make the loop wait."""

    def __init__(self, log: LogWriter, telemetry: Publisher, say: Say) -> None:
        self.log, self.telemetry, self.say = log, telemetry, say
        self._log_error: str | None = None
        self._quiet_until: dict[str, float] = {}
        self._first_events: list[Event] = []
        self._last_events: deque[Event] = deque(maxlen=_RECAPPED)
        self._last_step: list[Step] = []

    def event(self, kind: str, text: str) -> None:
        self._publish(self.log.event(kind, text))
        self.say(text)

    def stepped(self, step: Step, events: tuple[str, ...]) -> None:
        """Pass on a step that is in the log already, and the controller's events with it."""
        self.telemetry.publish(step)
        self._last_step = [step]
        for text in events:
            self._publish(Event(step.time_s, "controller", str(text)))
            self._say_rarely("controller", text)

    def warn(self, kind: str, text: str) -> None:
        self._publish(self.log.event(kind, text))
        self._say_rarely(kind, f"warning: {text}")

    def recap(self, viewers: set[bytes]) -> None:
        """No viewer can connect in time for the start, and a slow plant's next step is far off."""
        for record in (*self._first_events, *self._last_events, *self._last_step):
            self.telemetry.publish(record, viewers)

    def _publish(self, event: Event) -> None:
        self.telemetry.publish(event)
        full = len(self._first_events) >= _RECAPPED
        (self._last_events if full else self._first_events).append(event)

    def _say_rarely(self, kind: str, text: str) -> None:
        """For news that can come at every tick, all of which is in the log."""
        if clock() >= self._quiet_until.get(kind, 0.0):
            self._quiet_until[kind] = clock() + _QUIET_S
            self.say(text)

    def watch_disk(self) -> None:
        error = self.log.error
        if bool(error) != bool(self._log_error):
            dropped = f"{self.log.dropped} records dropped so far"
            self.say(f"warning: {error}; control goes on" if error else f"log recovered; {dropped}")
        self._log_error = error
