"""The pages of `guardband figures`."""

from pathlib import Path
from typing import Any

from guardband.report.page import Html, heading, paragraph, plot, table, write_page
from guardband.report.verify_plots import LIMIT_LINE, axes, band_plot, line, with_bounds
from guardband.report.verify_text import interval, shown, sweep_rows
from guardband.report.words import percent
from guardband.scenario import Scenario
from guardband.scenario.limits import scenario_limits
from guardband.verify.result import Finding, Result
from guardband.verify.sweep import Sweep

_CAPTIONS = {
    "1": "Algorithm 1, with no chance constraint",
    "2a": "Algorithm 2 at a risk of 0.2",
    "2b": "Algorithm 2 at a risk of 0.45",
    "3": "Algorithm 2 with a limit that varies at random between 0.05 and 0.1",
}
_LIMITED_STATE = "x3"


def write_paper_page(path: Path, sweep: Sweep, penalty: float) -> None:
    parts = [
        paragraph(
            'After Zhai, Vamvoudakis and Hugues, "Safe Stochastic Model-based Policy Iteration '
            'with Chance Constraints" (2023). The paper gives no discount, start, exact noise or '
            f"penalty; these runs take them from the paper-quadrotor example, with λ = {penalty:g}."
        ),
        table(*sweep_rows(sweep)),
    ]
    for point, result in sweep:
        figure = point.values["figure"]
        parts.append(heading(f"Figure {figure}: {_CAPTIONS[figure]}"))
        parts += _state_plots(point.scenario, result, only_limited=figure == "3")
    first = sweep[0][1]
    write_page(path, "The paper's figures", parts, f"{first.runs:,} runs each, seed {first.seed}")


def _state_plots(scenario: Scenario, result: Result, only_limited: bool) -> list[Html]:
    if (curves := result.curves) is None:
        return []
    limits, period_s, states = scenario_limits(scenario), scenario.period_s, scenario.model.states
    limit = limits.g[limits.stage(curves.trace.ticks), 0]
    rate = interval(result.limits[0].long_run)
    parts = [
        paragraph(f"Below the limit in the second half of a run: {rate}."),
        band_plot(_LIMITED_STATE, curves, 0, period_s, limit, bands=[75]),
    ]
    for signal, name in enumerate(states, len(limits.names)):
        if name != _LIMITED_STATE and not only_limited:
            parts.append(band_plot(name, curves, signal, period_s, None, [75], height=170))
    return parts


def write_map_page(path: Path, sweep: Sweep) -> None:
    """The rate shown for a scenario with several limits is that of the worst."""
    results = {(p.values["risk"], p.values["penalty"]): result for p, result in sweep}
    risks = sorted({risk for risk, _ in results})
    penalties = list(dict.fromkeys(penalty for _, penalty in results))
    by_law = {
        "default law" if penalty is None else f"λ = {shown(penalty)}": [
            results.get((risk, penalty)) for risk in risks
        ]
        for penalty in penalties
    }
    rate_lines, cost_lines = [], []
    for law, row in by_law.items():
        done = [result for result in row if result]
        rates = [_worst(result).long_run for result in done]
        costs = [result.settled_cost and result.settled_cost.mean for result in done]
        rate_lines.append(with_bounds(law, risks, [rate for rate in rates if rate]))
        cost_lines.append(line(law, risks, costs, {}) | {"mode": "lines+markers"})
    rate_lines.append(line("as asked", risks, risks, LIMIT_LINE | {"shape": "linear"}))
    asked = {"tickformat": "~%"}
    parts = [
        _heat_map(by_law, risks),
        plot(rate_lines, axes("risk asked", "share of steps", **asked), 420, "Violation"),
        plot(
            cost_lines,
            axes("risk asked", **asked) | {"yaxis": {"type": "log"}},
            title="Cost of a step",
        ),
        table(*sweep_rows(sweep)),
    ]
    first = sweep[0][1]
    subtitle = f"{first.scenario}: the second half of {first.runs:,} runs each, seed {first.seed}"
    write_page(path, "Violation against risk and penalty", parts, subtitle)


def _heat_map(by_law: dict[str, list[Result | None]], risks: list[float]) -> Html:
    rates = [[_long_run(_worst(r)) if r else None for r in row] for row in by_law.values()]
    trace: dict[str, Any] = {
        "type": "heatmap",
        "x": [percent(risk) for risk in risks],
        "y": list(by_law),
        "z": [
            [rate and rate / risk for rate, risk in zip(row, risks, strict=True)] for row in rates
        ],
        "text": [["" if rate is None else percent(rate) for rate in row] for row in rates],
        "texttemplate": "%{text}",
        "hoverinfo": "skip",
        "zmin": 0,
        "zmax": 3,
        "colorscale": [[0, "#56b4e9"], [1 / 3, "#f7f7f7"], [1, "#d55e00"]],
        "colorbar": {"title": {"text": "× risk"}},
    }
    return plot([trace], axes("risk asked", type="category"), 420, "Share of steps in violation")


def _worst(result: Result) -> Finding:
    return max(result.limits, key=_long_run)


def _long_run(finding: Finding) -> float:
    return finding.long_run.estimate if finding.long_run else 0.0
