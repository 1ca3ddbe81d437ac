"""What the law has learned against what was stated, and why it backs off from each limit."""

import numpy as np

from guardband.replay.parameters import Parameter
from guardband.replay.summary import BACKOFF_CAUSES, Summary
from guardband.report.lines import AMBER, BLUE, PINK, SKY, Lines
from guardband.report.page import Html, section, table
from guardband.report.words import amount, moment, span
from guardband.scenario.units import unit_of_limit

_CAUSES = (("stated noise", SKY), ("doubt about the model", AMBER), ("adaptation", PINK))
# Each plot slows the page; the table still has every parameter.
_MOST_PLOTTED = 4
# A cause with a smaller share of the back-off is written as zero.
_NEGLIGIBLE = 1e-3


def backoffs(summary: Summary, lines: Lines) -> list[Html]:
    """Nothing for a law that keeps no back-off, or a log that has no causes."""
    scenario, rows, plots = summary.scenario, [], []
    if scenario.control.law in ("policy", "lqr") or np.isnan(summary.signal("backoff_noise")).all():
        return []
    latest = np.column_stack([summary.latest(field) for field in BACKOFF_CAUSES])
    for row, name in enumerate(summary.header.limit_names):
        unit, whole = unit_of_limit(scenario, name), latest[row].sum()
        parts = np.where(abs(latest[row]) < _NEGLIGIBLE * whole, 0, latest[row])
        rows.append([name, *(amount(x, unit) for x in (*parts, whole))])
        causes = zip(BACKOFF_CAUSES, _CAUSES, strict=True)
        traces = [trace for field, cause in causes for trace in lines.line(field, row, *cause)]
        plots.append(lines.plot(name, traces, unit, yaxis={"rangemode": "tozero"}))
    note = (
        f"How far inside each limit the law aimed at {moment(summary.end_s, scenario)}. "
        "Adaptation is what it adds for more noise or more crossings than were stated."
    )
    header = ["Limit", *(cause.capitalize() for cause, _ in _CAUSES), "In all"]
    return section("Back-off by cause", note, plots, table(header, rows))


def learned(summary: Summary, lines: Lines) -> list[Html]:
    """Parameters that plainly differ from what was stated are the first to be plotted."""
    parameters, plots = summary.parameters, []
    chosen = sorted(parameters, key=lambda each: not each.drift)[:_MOST_PLOTTED]
    low, high = summary.signal("parameters_low")[0], summary.signal("parameters_high")[1]
    for each in sorted(chosen, key=lambda each: each.index):
        traces = lines.band(low[:, each.index], high[:, each.index], "learned", BLUE)
        plots.append(
            lines.plot(each.name, traces + lines.levels([each.stated], "stated"), each.unit)
        )
    note = (
        f"At {moment(summary.end_s, summary.scenario)}. × marks a factor on a term of the "
        "scenario's model. A load is a steady push on a state, which the model leaves out. "
        "± and the bands are three standard deviations."
    )
    found = table(["Parameter", "Stated", "Learned", "Finding"], map(_row, parameters))
    return section("What has been learned", note, plots, found)


def _row(each: Parameter) -> list[str]:
    if not each.drift:
        finding = "not shown to differ"
    elif each.kind == "load":
        finding = "a load is present"
    elif each.kind == "delay":
        finding = f"acts {span(abs(each.value))} {'sooner' if each.value < 0 else 'later'}"
    elif each.stated:
        change = each.value / each.stated - 1
        finding = f"{abs(change):.0%} {'smaller' if change < 0 else 'larger'}"
    else:
        finding = "not zero"
    value = f"{each.value:.3g} ± {amount(each.doubt, each.unit, 2)}"
    return [each.name, amount(each.stated, each.unit), value, finding]
