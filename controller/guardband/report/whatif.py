"""The page of `guardband replay --resimulate`: a logged run beside another tuning's."""

from pathlib import Path
from typing import Any

import numpy as np

from guardband.replay.summary import Summary
from guardband.replay.whatif import Costs
from guardband.report import run_words
from guardband.report.alarms import alarms
from guardband.report.lines import BLUE, GREY, ORANGE, RED, Lines, Trace
from guardband.report.page import (
    Html,
    group,
    heading,
    paragraph,
    section,
    table,
    verdict,
    write_page,
)
from guardband.report.replay_words import SHOWS
from guardband.report.run import ZOOM_HINT, subtitle
from guardband.report.words import amount, listed, money, percent
from guardband.scenario import Scenario
from guardband.scenario.differences import differences
from guardband.scenario.units import unit_of, unit_of_limit

_SIDES = ("logged", "what if")
_LONGEST_VALUE = 120


@np.errstate(all="ignore")
def write_whatif_page(
    path: Path, scenarios: list[Scenario], runs: list[Summary], costs: Costs, notes: list[str]
) -> None:
    """Each list has the logged run's first. `scenarios` are those that the runs began with."""
    changes = [(key, *map(_shown, values)) for key, *values in differences(*scenarios)]
    named = [f"{key} = {new}" if len(new) < 25 else key for key, _, new in changes]
    kind, risk, grounds = run_words.conclusion(runs[1], runs[1].limits.results())
    wrong = alarms(runs[1])
    warnings = [*(f"{alarm}." for alarm in wrong), *notes, *run_words.gaps(runs[0])]
    parts = [
        verdict("violated" if wrong else kind, _outcome(runs, costs), f"{risk}. {grounds}"),
        group(paragraph(text, "warning") for text in warnings),
        paragraph(SHOWS["resimulation"], "note"),
        heading("The change"),
        table(["Key", "Logged", "What if"], changes) if changes else paragraph("None."),
        heading("Cost"),
        table(["", "Logged", "What if"], _cost_rows(runs, costs)),
        *_risks(runs),
        *(_Plots(runs).parts() if runs[0].steps else ()),
    ]
    title = f"What if {listed(named)}" if named else "What if nothing were changed"
    write_page(path, title, parts, f"{scenarios[0].name} · {subtitle(runs[0])}")


def _shown(value: Any) -> str:
    if isinstance(value, bytes):
        return "a file's points"
    if isinstance(value, list | tuple):
        text = f"[{', '.join(map(_shown, value))}]"
    else:
        text = f"{value:.9g}" if isinstance(value, float) else str(value)
    return (
        "not set" if value is None else text[:_LONGEST_VALUE] + "…" * (len(text) > _LONGEST_VALUE)
    )


def _outcome(runs: list[Summary], costs: Costs) -> str:
    before, after = (sum(each.outside for each in run.limits.results()) for run in runs)
    crossings = f"{after:,} crossing{'s' * (after != 1)} against {before:,}"
    # The bill where there is one. With no cost either, the set points move.
    old, new = [run.bill for run in runs] if runs[0].bill else costs
    if not old or new is None:
        errors = [f"{name} is off by {new} RMS against {old}" for name, old, new in _errors(runs)]
        return ", with ".join([*errors[:1], crossings])
    change = round((new - old) / abs(old), 4)
    price = f"{percent(abs(change))} {'more' if change > 0 else 'less'}" if change else "the same"
    return f"It costs {price}, with {crossings}"


def _cost_rows(runs: list[Summary], costs: Costs) -> list[list[str]]:
    of_steps = ["–" if x is None else f"{x:.4g}" for x in costs]
    bills = ["–" if run.bill is None else money(run.bill) for run in runs]
    return [
        *[["Mean cost of a step, by the logged weights", *of_steps]] * any(costs),
        *[["Bill, at each run's own prices", *bills]] * any(run.bill for run in runs),
        *([f"RMS error of {name}", *errors] for name, *errors in _errors(runs)),
        ["Steps that gave way", *(f"{run.flags['infeasible']:,}" for run in runs)],
        ["Steps with an input at its limit", *(f"{run.flags['saturated']:,}" for run in runs)],
    ]


def _errors(runs: list[Summary]) -> list[list[str]]:
    """For each set point that both runs have: its name, and each run's error from its own."""
    return [
        [name, *(amount(run.rms_errors[name], unit_of(run.scenario, name)) for run in runs)]
        for name in runs[0].rms_errors
        if name in runs[1].rms_errors
    ]


def _risks(runs: list[Summary]) -> list[Html]:
    tables = [run_words.limit_table(run, run.limits.results()) for run in runs]
    rows = [
        [name, side, *cells]
        for side, (_, of_run) in zip(_SIDES, tables, strict=True)
        for name, *cells in of_run
    ]
    if not rows:
        return []
    names, header = [row[0] for row in rows], tables[0][0]
    rows.sort(key=lambda row: names.index(row[0]))
    note = f"Each run is judged by its own limits. {run_words.method(runs[1])}"
    return [heading("Risk"), table([header[0], "Run", *header[1:]], rows), paragraph(note, "note")]


class _Plots:
    def __init__(self, runs: list[Summary]) -> None:
        self._runs, self._lines = runs, [Lines(run) for run in runs]

    def parts(self) -> list[Html]:
        scenario = self._runs[0].scenario
        limits = {name: run.scenario for run in self._runs for name in run.limits.rows}
        return [
            paragraph(ZOOM_HINT, "note"),
            *section("Limits", "", [self._limit(*each) for each in limits.items()]),
            *section("Readings", "", self._signals("y", scenario.outputs, sparse=True)),
            *section("Inputs", "", self._signals("applied", scenario.model.inputs, shape="vh")),
        ]

    def _signals(self, signal: str, names: list[str], **style: Any) -> list[Html]:
        plots = []
        for index, name in enumerate(names):
            traces = [t for side in (0, 1) for t in self._line(side, signal, index, **style)]
            unit = unit_of(self._runs[0].scenario, name) or unit_of(self._runs[1].scenario, name)
            plots.append(self._lines[0].plot(name, traces, unit, 220))
        return plots

    def _limit(self, name: str, scenario: Scenario) -> Html:
        values: list[Trace] = []
        limits: list[list[Trace]] = [[], []]
        for side, run in enumerate(self._runs):
            if rows := run.limits.rows.get(name):
                values += self._line(side, "value", min(rows))
                limits[side] = [self._level(side, row, sign) for row, sign in rows.items()]
        old, new = ([trace["y"] for trace in each] for each in limits)
        if np.array_equal(old, new, equal_nan=True):
            limits = [[], [trace | {"name": "limit"} for trace in limits[1]]]
        levels = [t | {"showlegend": not i} for each in limits for i, t in enumerate(each)]
        return self._lines[0].plot(name, levels + values, unit_of_limit(scenario, name), 240)

    def _level(self, side: int, row: int, sign: int) -> Trace:
        lines, limit = self._lines[side], self._runs[side].signal("limit")[sign > 0][:, row]
        trace = lines.trace(
            limit, f"limit, {_SIDES[side]}", (GREY, RED)[side], shape="hv", dash="dot"
        )
        return trace | {"x": lines.x, "legendgroup": f"limit {side}"}

    def _line(self, side: int, signal: str, item: int, **style: Any) -> list[Trace]:
        """The two runs may be thinned differently, so each has its own times."""
        lines = self._lines[side]
        traces = lines.line(signal, item, _SIDES[side], (BLUE, ORANGE)[side], **style)
        return [trace | {"x": lines.x} for trace in traces]
