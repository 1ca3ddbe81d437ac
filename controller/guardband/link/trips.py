"""The trips that every plant side keeps, whatever the controller says."""

import math
from collections.abc import Mapping, Sequence
from operator import sub

from guardband.link.parity import linear_model, relations, stated_model
from guardband.link.plant import Reading
from guardband.link.response import ResponseWatch
from guardband.scenario import Scenario
from guardband.scenario.hardware import Response, Trip

# Across a longer gap between ticks, nobody knows what the plant was given.
_MAX_SKIPPED_TICKS = 100


class Trips:
    """Judges each reading that has a `[trip]` table, and every output of hardware."""

    def __init__(self, scenario: Scenario, *, hardware: bool) -> None:
        self._scenario, self._safe = scenario, scenario.safe_input
        self._trips = dict.fromkeys(scenario.outputs if hardware else (), Trip()) | scenario.trip
        timeout_s = scenario.sensor_timeout_s
        # Early enough for the safe input to be in force when the time-out ends.
        self.stale_s = timeout_s - min(0.5, timeout_s / 4)
        self._watches: dict[str, ResponseWatch] = {}
        self._awaits_rest: dict[str, Response] = {}
        self._watch_responses()
        self._tick: int | None = None
        self._idle_s = 0.0
        # Each output's last value, and when that was read, in the time that the ticks count.
        self._newest: dict[str, tuple[float, float]] = {}
        self.unanswered: str | None = None

    def _watch_responses(self) -> None:
        scenario, least_s = self._scenario, {}
        model = linear_model(scenario) if self._trips else None
        for name, trip in self._trips.items():
            if isinstance(trip.response, Response):
                self._awaits_rest[name] = trip.response
                least_s[name] = trip.response.within_s
            elif trip.response is None:
                least_s[name] = 0.0
        if model:
            modelled = {name: least_s[name] for name in least_s if name in model.C}
            for name, relation in relations(scenario, model, modelled).items():
                self._watches[name] = ResponseWatch(relation, self._trips[name], scenario.period_s)
                self._awaits_rest.pop(name, None)

    def describe(self) -> list[str]:
        lines = [f"a reading older than {self.stale_s:g} s"]
        windows_s = {name: each.within_s for name, each in self._awaits_rest.items()}
        windows_s |= {name: watch.window_s for name, watch in self._watches.items()}
        for name, trip in self._trips.items():
            sides = (("below", trip.min), ("above", trip.max))
            lines += [f"{name} {side} {limit:g}" for side, limit in sides if limit is not None]
            if name in windows_s:
                lines.append(f"{name} not answering the drive, judged over {windows_s[name]:.3g} s")
        return lines

    def note(
        self, tick: int, reading: Reading, applied: Sequence[float], commanded: bool = True
    ) -> None:
        """Take a sample of the outputs, for `fault` to judge."""
        outputs, now = self._scenario.outputs, tick * self._scenario.period_s
        ages = [0.0] * len(outputs) if reading.age_s is None else reading.age_s
        fresh = {}
        for name, value, age_s in zip(outputs, reading.y, ages, strict=True):
            if name in self._trips and value is not None and math.isfinite(value):
                fresh[name] = float(value)
                self._newest[name] = (fresh[name], now - age_s)
        self.compare(tick, fresh, applied, commanded)

    def fault(self) -> str | None:
        now = (self._tick or 0) * self._scenario.period_s
        for name, (value, read_at) in self._newest.items():
            if stale := self.stale(now - read_at):
                return f"{stale}: {name}"
            if beyond := self.beyond(name, value):
                return beyond
        return self.unanswered

    def compare(
        self, tick: int, fresh: Mapping[str, float], applied: Sequence[float], commanded: bool
    ) -> None:
        """Compare a tick's new readings with the drive, and latch `unanswered`.

        A plant that is not `commanded` is not judged: a stop may brake it, or leave it where it is.
        """
        self._idle_s = 0.0 if commanded else self._idle_s + self._scenario.period_s
        skipped, self._tick = 0 if self._tick is None else tick - self._tick - 1, tick
        for name in self._awaits_rest.keys() & fresh.keys():
            self._watch_stated(name, fresh[name])
        drive = list(map(sub, map(float, applied), self._safe))
        for name, watch in self._watches.items():
            if skipped > _MAX_SKIPPED_TICKS or self._idle_s > watch.window_s:
                watch.reset()
            else:
                for _ in range(skipped):
                    watch.update(drive, None)
            symptom = watch.update(drive, fresh.get(name))
            if symptom and commanded and not self.unanswered:
                self.unanswered = (
                    f"{name} does not answer {watch.relation.main_input}: {symptom}; "
                    "has the sensor stuck or come loose, or the actuator failed?"
                )

    def _watch_stated(self, name: str, rest: float) -> None:
        scenario, response = self._scenario, self._awaits_rest.pop(name)
        model = stated_model(scenario, name, response, rest)
        if found := relations(scenario, model, {name: response.within_s}, exact=True):
            self._watches[name] = ResponseWatch(found[name], self._trips[name], scenario.period_s)

    def clear(self) -> None:
        self.unanswered = None
        for watch in self._watches.values():
            watch.reset()

    def stale(self, age_s: float) -> str | None:
        return f"no reading for {age_s:.1f} s" if age_s > self.stale_s else None

    def beyond(self, name: str, value: float) -> str | None:
        trip = self._trips.get(name)
        if trip and trip.max is not None and value > trip.max:
            return f"{name} is {value:g}, above trip.{name}.max = {trip.max:g}"
        if trip and trip.min is not None and value < trip.min:
            return f"{name} is {value:g}, below trip.{name}.min = {trip.min:g}"
        return None
