"""A check's result in words and table rows, for the terminal and the page alike."""

import shlex
from typing import Any

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table
from rich.text import Text

from guardband.confidence import Rate, Verdict
from guardband.report.terminal_tables import VERDICT_STYLES, print_whole
from guardband.report.words import count, percent
from guardband.verify.result import Cause, Cost, Result
from guardband.verify.sweep import Point, Sweep

Rows = tuple[list[str], list[list[str]]]

_ENDINGS = {
    "time": ", stopped by the time limit",
    "interrupted": ", interrupted",
    "failed": ", cut short",
}


def interval(rate: Rate | None) -> str:
    if rate is None:
        return ""
    return f"{percent(rate.estimate)}\n({percent(rate.lower)[:-1]}–{percent(rate.upper)[:-1]})"


def setting(result: Result) -> str:
    varied = f" with {count(len(result.varied), 'constant')} varied" if result.varied else ""
    return (
        f"{count(result.runs, 'run')} of {count(result.steps, 'step')}, {result.law} law, "
        f"{result.plant} plant{varied}, seed {result.seed}, {result.seconds:.1f} s"
        f"{_ENDINGS.get(result.stopped, '')}"
    )


def meaning(verdict: Verdict, result: Result) -> str:
    if not result.runs:
        return "Nothing was measured."
    if verdict == "undecided" and result.stopped == "unsettled":
        return "The loop did not settle, so the risk is not shown to hold."
    if verdict == "undecided" and all(found.verdict == "holds" for found in result.limits):
        return "The check was cut short."
    if not result.limits:
        return "There is no limit to break."
    when = " in the long run" if result.judge == "long-run" else " at any step"
    if not any(found.worst_step for found in result.limits):
        when = ""
    most = f"{1 + result.tolerance:g} times its risk (a tolerance of {100 * result.tolerance:g}%)"
    claim = {
        "holds": f"no limit is broken more often{when} than {most}",
        "violated": "a limit is broken more often than its risk",
        "undecided": f"the runs neither show a limit over its risk nor each within {most}",
    }[verdict]
    stretches = ", ".join(f"{start:g} to {end:g} s" for start, end in result.excuse)
    excused = stretches and f" Excused: {stretches}."
    return f"With {100 * result.confidence:g}% confidence, {claim}.{excused}"


def remarks(result: Result) -> list[str]:
    """The notes, which plants failed, and where the worst run is."""
    failures = [
        (f"“{f.name}” is broken at {shown(f.worst_at_s)} s", f.causes) for f in result.limits
    ]
    failures.append(("The loop does not settle", result.unsettled_causes))
    lines = [f"{failure} {_cause(cause)}." for failure, causes in failures for cause in causes]
    if result.worst_run:
        lines.append(f"To see the worst run: guardband report {shlex.quote(result.worst_run)}")
    return result.notes + lines


def _cause(cause: Cause) -> str:
    return (
        f"in {percent(cause.failing)} of plants with {cause.constant} "
        f"{'over' if cause.over else 'under'} {cause.cut:g}{' times the stated' * cause.relative}, "
        f"and in {percent(cause.others_failing)} of the rest"
    )


def costs(result: Result) -> list[str]:
    pairs = (("Cost a step", result.cost), ("Once settled", result.settled_cost))
    lines = [f"{caption}: {_cost(cost)}" for caption, cost in pairs if cost]
    lines += [f"RMS error of {name}: {error:.4g}" for name, error in result.rms_errors.items()]
    return lines if result.bill is None else [*lines, f"Bill for a run: {result.bill:.4g}"]


def _cost(cost: Cost) -> str:
    over = f" ({cost.over_lqr:.3g}× plain LQR)" if cost.over_lqr else ""
    return f"{cost.mean:.4g}{over}"


def finding_rows(result: Result) -> Rows:
    rows = [
        [
            found.name if found.kind == "limit" else f"{found.name} ({found.kind})",
            percent(found.risk),
            interval(found.worst_step),
            "" if found.worst_at_s is None else f"{found.worst_at_s:g}\N{NO-BREAK SPACE}s",
            interval(found.long_run),
            interval(found.any_in_run),
            found.verdict,
        ]
        for found in result.limits
    ]
    return ["Limit", "Risk", "Worst step", "At", "Long run", "Any in a run", "Verdict"], rows


def state_rows(result: Result) -> Rows:
    rows = [
        [
            state.name,
            *("{:.4g} to {:.4g}".format(*ends) for ends in (state.whole, state.second_half)),
            f"in {count(state.unsettled_runs, 'run')}" if state.unsettled_runs else "",
        ]
        for state in result.states
    ]
    return ["State", "Range", "In the second half", "Not settled"], rows


def shown(value: Any) -> str:
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def sweep_rows(sweep: Sweep) -> Rows:
    rows = []
    for point, result in sweep:
        values = [shown(value) for value in point.values.values()]
        cost = f"{result.cost.mean:.4g}" if result.cost else ""
        for found in result.limits:
            rates = [interval(found.worst_step or found.any_in_run), interval(found.long_run)]
            rows.append([*values, found.name, percent(found.risk), *rates, cost, found.verdict])
        if not result.limits:
            rows.append([*values, "", "", "", "", cost, result.verdict])
    keys = list(sweep[0][0].values)
    return [*keys, "Limit", "Risk", "Worst step", "Long run", "Cost", "Verdict"], rows


def where(point: Point) -> str:
    """What sets a point apart, to go before a message."""
    values = ", ".join(f"{key} = {shown(value)}" for key, value in point.values.items())
    return values and f"{values}: "


def sweep_notes(sweep: Sweep) -> list[str]:
    return [where(point) + note for point, result in sweep for note in remarks(result)]


def print_result(result: Result, console: Console) -> None:
    console.print(f"{result.scenario}: {setting(result)}", soft_wrap=True)
    if result.runs and result.limits:
        _print_table(finding_rows(result), console)
    if result.states:
        _print_table(state_rows(result), console)
    for line in (*costs(result), *remarks(result)):
        console.print(line, soft_wrap=True)
    print_verdict(result.verdict, result, console)


def print_sweep(sweep: Sweep, console: Console) -> None:
    _print_table(sweep_rows(sweep), console)
    for line in sweep_notes(sweep):
        console.print(line, soft_wrap=True)


def print_verdict(verdict: Verdict, result: Result, console: Console) -> None:
    line = Text.assemble((verdict, VERDICT_STYLES[verdict]), ". ", meaning(verdict, result))
    console.print(line, soft_wrap=True)


def _print_table(content: Rows, console: Console) -> None:
    header, rows = content
    table = Table(box=SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for title in header:
        table.add_column(Text(title.replace(".", ".\n")), overflow="fold", max_width=24)
    for *cells, last in rows:
        table.add_row(*map(Text, cells), Text(last, VERDICT_STYLES.get(last, "")))
    print_whole(table, console)
