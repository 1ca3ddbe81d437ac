"""The report of a run, whose parts are also the body of the live page."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from guardband.replay.summary import Summary
from guardband.report import run_words
from guardband.report.alarms import alarms
from guardband.report.learning import backoffs, learned
from guardband.report.lines import Lines
from guardband.report.page import (
    Html,
    group,
    heading,
    paragraph,
    section,
    table,
    tiles,
    verdict,
    write_page,
)
from guardband.report.run_plots import RunPlots
from guardband.report.words import moment, span

ZOOM_HINT = "Drag sideways on a plot to zoom them all."


def write_report(summary: Summary, path: str | Path) -> None:
    title = summary.scenario.name + ": an excerpt" * bool(summary.omitted)
    write_page(path, title, report_parts(summary), subtitle(summary))


def subtitle(summary: Summary) -> str:
    header, scenario = summary.header, summary.scenario
    started = datetime.fromtimestamp(header.started_ns / 1e9, UTC)
    return (
        f"Started {started:%Y-%m-%d %H:%M:%S} UTC · {scenario.rate_hz:.4g} Hz · "
        f"{scenario.control.law} law · guardband {header.version}"
    )


def report_parts(summary: Summary) -> list[Html]:
    return [*statistics(summary), plots(summary), event_list(summary)]


@np.errstate(all="ignore")
def statistics(summary: Summary) -> list[Html]:
    results = summary.limits.results()
    banners = [("violated", alarm, "") for alarm in alarms(summary)]
    first, *others = [*banners, run_words.conclusion(summary, results)]
    parts = [
        group([verdict(*first), *(verdict(f"{kind} minor", *words) for kind, *words in others)]),
        group(paragraph(warning, "warning") for warning in run_words.warnings(summary)),
        tiles(run_words.key_figures(summary)),
    ]
    if summary.steps and results:
        parts.append(table(*run_words.limit_table(summary, results)))
        judged = any(result.judged for result in results)
        parts.append(paragraph(run_words.method(summary) if judged else "", "note"))
    return parts


@np.errstate(all="ignore")
def plots(summary: Summary) -> Html:
    if not summary.steps:
        return group([], "plots")
    lines = Lines(summary)
    drawn, hint = RunPlots(summary, lines), ZOOM_HINT
    if drawn.dear:
        hint += " The dear hours are shaded grey."
    if summary.stride > 1:
        hint += (
            f" Each point spans the least and greatest of {summary.stride:,} steps, so no "
            "crossing is hidden. To see a stretch in full, use report --from and --to."
        )
    margins = ("Margins", "Below zero is outside. ψ is the planned margin, less the back-off.")
    if summary.scenario.control.law == "policy":
        margins = ("Budget", "Below zero it is overspent. Each window begins with a whole one.")
    parts = [
        paragraph(hint, "note"),
        *section("Limits", "The band is the back-off that the law keeps.", drawn.limits()),
        *section(*margins, drawn.margins()),
        *section("States", "", drawn.states()),
        *section("Inputs", "", drawn.inputs()),
        *section("Signals and bill", "", drawn.signals()),
        *backoffs(summary, lines),
        *learned(summary, lines),
        *section("Branch and events", "", [drawn.timeline()]),
        *section("Timing", _timing(summary), drawn.timing()),
    ]
    return group(parts, "plots")


def _timing(summary: Summary) -> str:
    return " ".join(
        f"{name}: median {span(times.quantile(0.5))}, 99% within "
        f"{span(times.quantile(0.99))}, longest {span(times.longest)}."
        for name, times in (("Compute", summary.compute), ("Lateness", summary.late))
        if times.longest
    )


def event_list(summary: Summary, newest_first: bool = False) -> Html:
    events, total = summary.events[:: -1 if newest_first else 1], summary.event_counts.total()
    rows = (
        [moment(event.time_s, summary.scenario), event.kind, event.text[:300]] for event in events
    )
    note = "" if events else "None."
    if total > len(events):
        note = f"The first and last of each kind, of {total:,}; `export --events` gives all."
    listed = [table(["Time", "Kind", "What happened"], rows)] * bool(events)
    return group([heading("Events"), paragraph(note, "note"), *listed], "events")
