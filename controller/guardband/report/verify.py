"""The pages of `guardband verify`."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from guardband.confidence import Verdict
from guardband.report.page import (
    Html,
    heading,
    label,
    paragraph,
    plot,
    table,
    verdict,
    write_page,
)
from guardband.report.verify_plots import LIMIT_LINE, axes, band_plot, line, rate_plot, with_bounds
from guardband.report.verify_text import (
    costs,
    finding_rows,
    meaning,
    remarks,
    setting,
    shown,
    state_rows,
    sweep_notes,
    sweep_rows,
)
from guardband.scenario import Scenario
from guardband.scenario.arrays import signal_row
from guardband.scenario.limits import scenario_limits
from guardband.scenario.units import unit_of, unit_of_limit
from guardband.verify.result import Curves, Result
from guardband.verify.sweep import Sweep
from guardband_sim import build_plant

# A browser slows down beyond this; the table still has every limit.
_MOST_PLOTTED = 16


def write_result_page(path: Path, scenario: Scenario, result: Result) -> None:
    parts = [
        verdict(result.verdict, result.verdict.capitalize(), meaning(result.verdict, result)),
        *(paragraph(note, "warning") for note in remarks(result)),
        table(*finding_rows(result)),
        table(*state_rows(result)),
        *map(paragraph, costs(result)),
        *_limit_plots(scenario, result),
    ]
    write_page(path, f"Monte Carlo check of {scenario.name}", parts, setting(result))


def _limit_plots(scenario: Scenario, result: Result) -> list[Html]:
    if (curves := result.curves) is None:
        return []
    limits, period_s, parts = scenario_limits(scenario), scenario.period_s, []
    stated = curves.trace.bounds
    closeness = (curves.rates / curves.risks).max(axis=0)
    for column in sorted((-closeness).argsort()[:_MOST_PLOTTED]):
        parts.append(heading(result.limits[column].name))
        if column < len(limits.names):
            title = f"Mean and bands of the first {curves.trace.runs:,} runs"
            drawn = (curves, column, period_s, stated[:, column])
            unit = unit_of_limit(scenario, limits.names[column])
            parts.append(band_plot(title, *drawn, unit=unit))
            # Beside a long approach, the bands are too thin to see.
            if curves.rates[result.steps // 2 :, column].any():
                settled = slice(len(stated) // 2, None)
                parts.append(
                    band_plot("The second half", *drawn, height=240, part=settled, unit=unit)
                )
        parts.append(rate_plot(f"Violations in all {result.runs:,} runs", curves, column, period_s))
    return parts + _state_plots(scenario, curves, len(limits.names))


def _state_plots(scenario: Scenario, curves: Curves, first_signal: int) -> list[Html]:
    """A fitted model has states that a physical plant has not, and so gives no value of."""
    parts, absent, wiring = [heading("States")], [], build_plant(scenario).wiring
    for signal, name in enumerate(scenario.model.states[:_MOST_PLOTTED], first_signal):
        if wiring.determines(signal_row(scenario, {name: 1})):
            drawn = (name, curves, signal, scenario.period_s, None)
            parts.append(band_plot(*drawn, height=240, unit=unit_of(scenario, name)))
        else:
            absent.append(name)
    if absent:
        note = f"Not drawn, as the simulated plant has no such state: {', '.join(absent)}."
        parts.append(paragraph(note, "note"))
    return parts


def write_sweep_page(path: Path, name: str, sweep: Sweep, found: Verdict) -> None:
    """The first swept key runs along each plot; the others' values make its lines."""
    first = sweep[0][1]
    key, *others = sweep[0][0].values
    lines: dict[str, list[tuple[Any, Result]]] = defaultdict(list)
    for point, result in sweep:
        suffix = "".join(f", {other} = {shown(point.values[other])}" for other in others)
        value = point.values[key]
        lines[suffix].append(
            (value if isinstance(value, int | float) else label(str(value)), result)
        )
    scale = _scale([x for each in lines.values() for x, _ in each])
    parts = [verdict(found, found.capitalize(), meaning(found, first)), table(*sweep_rows(sweep))]
    parts += [paragraph(note, "warning") for note in sweep_notes(sweep)]
    names = list(dict.fromkeys(limit.name for _, result in sweep for limit in result.limits))
    for limit in names[:_MOST_PLOTTED]:
        traces = [t for suffix, each in lines.items() for t in _rate_lines(limit, suffix, each)]
        parts.append(plot(traces, axes(key, "share of runs", type=scale), title=limit))
    cost_lines = [
        line(f"cost{suffix}", [x for x, _ in each], [r.cost and r.cost.mean for _, r in each], {})
        | {"mode": "lines+markers"}
        for suffix, each in lines.items()
    ]
    parts.append(plot(cost_lines, axes(key, type=scale), title="Mean cost of a step"))
    write_page(path, f"Sweep of {name}", parts, f"{len(sweep)} checks, seed {first.seed}")


def _rate_lines(limit: str, suffix: str, points: list[tuple[Any, Result]]) -> list[dict[str, Any]]:
    found = [(x, each) for x, r in points for each in r.limits if r.runs and each.name == limit]
    xs = [x for x, _ in found]
    worst = [rate for _, each in found if (rate := each.worst_step or each.any_in_run)]
    return [
        with_bounds(f"worst{suffix}", xs, worst),
        with_bounds(f"long run{suffix}", xs, [each.long_run for _, each in found if each.long_run]),
        line("risk", xs, [each.risk for _, each in found], LIMIT_LINE | {"shape": "linear"})
        | {"showlegend": not suffix},
    ]


def _scale(values: list[Any]) -> str:
    if any(isinstance(value, str | bool) for value in values):
        return "category"
    return "log" if 0 < 50 * min(values) <= max(values) else "linear"
