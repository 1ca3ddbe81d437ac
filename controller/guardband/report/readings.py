"""Each signal of a running loop as a card, with its set point, limits and unit."""

import math
from collections.abc import Iterator

from guardband.replay.summary import Summary
from guardband.report.now import AMBER, RED, dead_sensors, discomfort, tone_of
from guardband.report.page import Card
from guardband.report.words import amount, moment, sum_of
from guardband.scenario.arrays import signal_row
from guardband.scenario.schema import Constraint
from guardband.scenario.stages import stages
from guardband.scenario.units import measured_states, unit_of, unit_of_limit, unit_of_sum
from guardband.wire.orders import State


class Readings:
    """Unless `current`, no number is shown as if it were the present one."""

    def __init__(self, summary: Summary, state: State, current: bool) -> None:
        self._summary, self._scenario, self._state = summary, summary.scenario, state
        self._current, self._dead = current, dead_sensors(summary)
        scenario, tick = self._scenario, state.tick or 0
        self._constraints = [
            [form for at_s, form in stages(each) if at_s <= tick * scenario.period_s][-1]
            for each in scenario.constraint
        ]
        self._rows = summary.limits.rows

    def cards(self) -> list[Card]:
        found = [*self._outputs(), *self._estimates(), *self._budgets(), *self._inputs()]
        if self._current and (recipe := self._state.recipe):
            found.append(
                Card(
                    "recipe",
                    recipe[0],
                    [f"its clock reads {moment(recipe[1], self._scenario)}"],
                    "",
                )
            )
        return found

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
            yield self._card(name, value, unit, notes, tone, None if known else at_s)

    def _estimates(self) -> Iterator[Card]:
        """What has a set point or a limit, but no sensor of its own."""
        summary, scenario = self._summary, self._scenario
        read = [*scenario.outputs, *measured_states(scenario).values(), *scenario.model.inputs]
        shown, applied = [{name: 1.0} for name in read], summary.latest("applied")
        wanted = [{name: 1.0} for name in scenario.setpoint]
        for terms in wanted + [each.terms for each in self._constraints if each.terms]:
            if terms not in shown:
                shown.append(terms)
                on_states = signal_row(scenario, terms)
                value = on_states @ summary.latest("estimate")
                value += applied @ [terms.get(name, 0) for name in scenario.model.inputs]
                name, unit = (
                    sum_of(terms) + " (estimated)" * bool(on_states.any()),
                    unit_of_sum(scenario, terms),
                )
                yield self._estimated(name, float(value), unit, *self._aims([terms], unit))
        for each in (
            each for each in self._constraints if each.expression and each.name in self._rows
        ):
            value, unit = summary.latest("value")[min(self._rows[each.name])], ""
            yield self._estimated(
                f"{each.name} (estimated)", value, unit, *self._against([each], unit)
            )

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
            unit, manual = unit_of(scenario, name), self._state.mode == "manual"
            notes = [f"range {text}"] if (text := _bounds(limits.min, limits.max, unit)) else []
            notes += self._aims([{name: 1.0}], unit)[0] + ["set by hand"] * manual
            yield self._card(
                f"{name} (input)", value, unit, notes, AMBER if manual else "", stale_s
            )

    def _card(
        self, name: str, value: float, unit: str, notes: list[str], tone: str, stale_s: float | None
    ) -> Card:
        """`stale_s` is the time of a value that no longer holds."""
        if stale_s is None and math.isfinite(value):
            return Card(name, amount(value, unit, 4), notes, tone)
        if stale_s is not None and math.isfinite(value):
            notes = [f"last {amount(value, unit, 4)}, at {moment(stale_s, self._scenario)}", *notes]
        return Card(name, "not known", notes, "unknown")

    def _estimated(self, name: str, value: float, unit: str, notes: list[str], tone: str) -> Card:
        known = self._current and not self._dead
        return self._card(name, value, unit, notes, tone, None if known else self._summary.end_s)

    def _aims(self, sums: list[dict[str, float]], unit: str) -> tuple[list[str], str]:
        """The set points and limits on any of these sums, and the tone of the worst."""
        setpoints = self._state.setpoint.items()
        notes = [f"set point {amount(x, unit, 6)}" for name, x in setpoints if {name: 1.0} in sums]
        limits, tone = self._against([x for x in self._constraints if x.terms in sums], unit)
        return notes + limits, tone

    def _against(self, constraints: list[Constraint], unit: str) -> tuple[list[str], str]:
        notes, tones = [], set()
        for each in constraints:
            limit, rows = self._state.limits.get(each.name, {}), self._rows.get(each.name, {})
            notes.append(f"{each.name}: {_bounds(limit.get('min'), limit.get('max'), unit)}")
            tones |= {tone_of(self._summary, row, self._state.mode) for row in rows}
        return notes, next((tone for tone in (RED, AMBER) if tone in tones), "")


def _bounds(low: float | None, high: float | None, unit: str) -> str:
    if low is None:
        return "" if high is None else f"at most {amount(high, unit, 6)}"
    if high is None:
        return f"at least {amount(low, unit, 6)}"
    return f"{amount(low, '', 6)} to {amount(high, unit, 6)}"
