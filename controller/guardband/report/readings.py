"""Each signal of a running loop as a card, with its set point, limits and unit."""

import math
from collections.abc import Iterator

from guardband.replay.summary import Summary
from guardband.report.now import AMBER, RED, dead_sensors, discomfort, tone_of
from guardband.report.page import Card
from guardband.report.words import amount, moment, sum_of
from guardband.scenario.arrays import signal_row
from guardband.scenario.changes import constraints_in_force
from guardband.scenario.units import measured_states, unit_of, unit_of_limit, unit_of_sum


class Readings:
    """Unless `current`, no number is shown as if it were the present one."""

    def __init__(self, summary: Summary, mode: str, current: bool) -> None:
        self._summary, self._scenario, self._mode = summary, summary.scenario, mode
        self._current, self._dead = current, dead_sensors(summary)
        self._constraints = constraints_in_force(self._scenario, getattr(summary.last, "tick", 0))
        self._rows = summary.limits.rows

    def cards(self) -> list[Card]:
        return [*self._outputs(), *self._estimates(), *self._budgets(), *self._inputs()]

    def _outputs(self) -> Iterator[Card]:
        summary, scenario, reads = self._summary, self._scenario, measured_states(self._scenario)
        for index, name in enumerate(scenario.outputs):
            unit, names = unit_of(scenario, name), {name, reads.get(name, name)}
            notes, tone = self._aims([{each: 1.0} for each in sorted(names)], unit)
            if scenario.thermostat:
                notes.append(f"comfort band {_bounds(*scenario.thermostat.comfort, unit)}")
                tone = AMBER if discomfort(summary) else tone
            known = self._current and name not in self._dead
            value, at_s = summary.readings[index], summary.read_at_s[index]
            yield _card(name, value, unit, notes, tone, None if known else at_s)

    def _estimates(self) -> Iterator[Card]:
        """What has a set point or a limit, but no sensor of its own."""
        scenario, estimate = self._scenario, self._summary.latest("estimate")
        read = [*scenario.outputs, *measured_states(scenario).values()]
        shown = [{name: 1.0} for name in read]
        wanted = [{name: 1.0} for name in scenario.setpoint]
        for terms in wanted + [each.terms for each in self._constraints]:
            if terms not in shown:
                shown.append(terms)
                unit, value = unit_of_sum(scenario, terms), signal_row(scenario, terms) @ estimate
                name = f"{sum_of(terms)} (estimated)"
                yield self._estimated(name, float(value), unit, *self._aims([terms], unit))

    def _budgets(self) -> Iterator[Card]:
        summary, thermostat = self._summary, self._scenario.thermostat
        if self._scenario.control.law != "policy":
            return
        for row, name in enumerate(summary.header.limit_names):
            unit, left = unit_of_limit(self._scenario, name), summary.latest("margins")[row]
            notes = [f"of {amount(thermostat.budget, unit)}"] if thermostat else []
            yield self._estimated(f"{name} budget left", left, unit, notes, RED if left < 0 else "")

    def _inputs(self) -> Iterator[Card]:
        scenario, stale_s = self._scenario, None if self._current else self._summary.end_s
        applied = self._summary.latest("applied")
        for name, limits, value in zip(
            scenario.model.inputs, scenario.input_limits, applied, strict=True
        ):
            unit, manual = unit_of(scenario, name), self._mode == "manual"
            notes = [f"range {text}"] if (text := _bounds(limits.min, limits.max, unit)) else []
            notes += ["set by hand"] if manual else []
            yield _card(f"{name} (input)", value, unit, notes, AMBER if manual else "", stale_s)

    def _estimated(self, name: str, value: float, unit: str, notes: list[str], tone: str) -> Card:
        known = self._current and not self._dead
        return _card(name, value, unit, notes, tone, None if known else self._summary.end_s)

    def _aims(self, sums: list[dict[str, float]], unit: str) -> tuple[list[str], str]:
        """The set points and limits on any of these sums, and the tone of the worst."""
        notes = [
            f"set point {amount(value, unit, 6)}"
            for name, value in self._scenario.setpoint.items()
            if {name: 1.0} in sums
        ]
        tones = set()
        for each in (each for each in self._constraints if each.terms in sums):
            notes.append(f"{each.name}: {_bounds(each.min, each.max, unit)}")
            rows = self._rows.get(each.name, {})
            tones |= {tone_of(self._summary, row, self._mode) for row in rows}
        return notes, next((tone for tone in (RED, AMBER) if tone in tones), "")


def _card(
    name: str, value: float, unit: str, notes: list[str], tone: str, stale_s: float | None
) -> Card:
    """`stale_s` is the time of a value that no longer holds."""
    if stale_s is None and math.isfinite(value):
        return Card(name, amount(value, unit, 4), notes, tone)
    if stale_s is not None and math.isfinite(value):
        notes = [f"last {amount(value, unit, 4)}, at {moment(stale_s)}", *notes]
    return Card(name, "not known", notes, "unknown")


def _bounds(low: float | None, high: float | None, unit: str) -> str:
    if low is None:
        return "" if high is None else f"at most {amount(high, unit, 6)}"
    if high is None:
        return f"at least {amount(low, unit, 6)}"
    return f"{amount(low, '', 6)} to {amount(high, unit, 6)}"
