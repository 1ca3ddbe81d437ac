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
from guardband.scenario.limits import scenario_limits
from guardband.verify.result import Result
from guardband.verify.sweep import Sweep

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
            parts.append(band_plot(title, *drawn))
            # Beside a long approach, the bands are too thin to see.
            if curves.rates[result.steps // 2 :, column].any():
                settled = slice(len(stated) // 2, None)
                parts.append(band_plot("The second half", *drawn, height=240, part=settled))
        parts.append(rate_plot(f"Violations in all {result.runs:,} runs", curves, column, period_s))
    parts.append(heading("States"))
    for signal, name in enumerate(scenario.model.states[:_MOST_PLOTTED], len(limits.names)):
        parts.append(band_plot(name, curves, signal, period_s, None, height=240))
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
        parts.append(plot(traces, axes(limit, key, "share of runs", type=scale)))
    cost_lines = [
        line(f"cost{suffix}", [x for x, _ in each], [r.cost and r.cost.mean for _, r in each], {})
        | {"mode": "lines+markers"}
        for suffix, each in lines.items()
    ]
    parts.append(plot(cost_lines, axes("Mean cost of a step", key, type=scale)))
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
