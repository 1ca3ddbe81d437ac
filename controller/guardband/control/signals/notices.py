"""What an operator should know of the signals. Nothing here shapes a command."""

from dataclasses import dataclass

import numpy as np

from guardband.control.decision import Event, EventKind
from guardband.control.signals.timeline import Timeline
from guardband.control.state import Future
from guardband.design.offline import Design

# A forecast is short if it covers under this share of the plan, and late after so many of its
# usual intervals. A recipe that waits again within so many ticks is not worth a word.
_SHORT, _LATE, _QUIET_TICKS = 0.25, 2.5, 100


@dataclass(frozen=True)
class Standing:
    """How a signal's forecast or reading stands. `trouble` is None while all is well."""

    age_s: float | None
    ends_in_s: float | None
    trouble: str | None


class SignalReporter:
    """It remembers what it has said, so that it says each thing once."""

    def __init__(self, design: Design, timeline: Timeline) -> None:
        self._design, self._timeline = design, timeline
        self._horizon_s = sum(design.grid.spans) * design.model.stated.period_s
        self._said: dict[str, str | None] = {}
        self._waited_at = -np.inf

    def standings(self, future: Future) -> dict[str, Standing]:
        """For each signal that is forecast or measured."""
        timeline, now_s, found = self._timeline, self._timeline.now_s(future), {}
        for index, signal in enumerate(self._design.task.signals):
            forecast, left_s = future.forecast(signal.name), timeline.ends_s(future, index) - now_s
            age_s, trouble = forecast and now_s - forecast.issued_s, None
            if left_s <= 0:
                trouble = "its forecast has run out" if forecast else "it has no forecast"
            elif left_s < _SHORT * self._horizon_s:
                trouble = "its forecast ends well before the plan does"
            elif forecast:
                lasts_s = signal.error.time_s if signal.error else 0
                if now_s - forecast.issued_s > (
                    max(_LATE * forecast.interval_s, lasts_s) or np.inf
                ):
                    trouble = "its forecast is late"
            if signal.measured:
                silent_s = now_s - future.read_s[0, timeline.measured.index(index)]
                if silent_s > self._design.task.sensor_timeout_s:
                    trouble = "it has no reading"
            if signal.measured or np.isfinite(left_s):
                ends_in_s = left_s if np.isfinite(left_s) else None
                found[signal.name] = Standing(age_s if forecast else None, ends_in_s, trouble)  # type: ignore[arg-type]
        return found

    def report(self, future: Future) -> list[Event]:
        events = []
        for name, standing in self.standings(future).items():
            if standing.trouble != self._said.get(name):
                widens = name in self._design.model.stated.disturbances and standing.trouble
                text = f"{name}: {standing.trouble or 'it is up to date again'}"
                events.append(
                    Event(EventKind.FORECAST, text + ", so the margins widen" * bool(widens))
                )
                self._said[name] = standing.trouble
        if future.recipe == "running" and future.waits[0]:
            if future.tick - self._waited_at > _QUIET_TICKS:
                text = f"the recipe waits at {future.recipe_s[0]:g} s for the plant to catch up"
                events.append(Event(EventKind.RECIPE, text))
            self._waited_at = future.tick
        return events
