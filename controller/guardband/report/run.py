"""The report of a run, which is also the body of the live page."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from guardband.replay.summary import Summary
from guardband.report import run_words
from guardband.report.page import (
    Html,
    group,
    heading,
    paragraph,
    table,
    tiles,
    verdict,
    write_page,
)
from guardband.report.run_plots import RunPlots
from guardband.report.words import moment, span


def write_report(summary: Summary, path: str | Path) -> None:
    header, scenario = summary.header, summary.scenario
    started = datetime.fromtimestamp(header.started_ns / 1e9, UTC)
    subtitle = (
        f"Started {started:%Y-%m-%d %H:%M:%S} UTC · {scenario.rate_hz:.4g} Hz · "
        f"{scenario.control.law} law · guardband {header.version}"
    )
    write_page(path, scenario.name, report_parts(summary), subtitle)


@np.errstate(all="ignore")
def report_parts(summary: Summary) -> list[Html]:
    results = summary.limits.results()
    parts = [
        verdict(*run_words.conclusion(summary, results)),
        group(paragraph(warning, "warning") for warning in run_words.warnings(summary)),
        tiles(run_words.key_figures(summary)),
    ]
    if summary.steps:
        if results:
            parts.append(table(*run_words.limit_table(summary, results)))
            parts.append(paragraph(run_words.method(summary), "note"))
        parts += _plots(summary)
    return parts + _events(summary)


def _plots(summary: Summary) -> list[Html]:
    plots = RunPlots(summary)
    hint = "Drag to zoom every plot; double-click to go back."
    if summary.stride > 1:
        hint += (
            f" Each point spans the least and greatest of {summary.stride:,} steps, so no "
            "crossing is hidden. The options --from and --to report a stretch in full."
        )
    psi = "ψ is the planned margin, less the back-off. " * (
        summary.scenario.control.law != "policy"
    )
    sections = (
        ("Limits", "The band is the back-off that the law keeps from a limit. ", plots.limits()),
        (
            "Margins",
            f"Seen close up; below zero is outside. {psi}",
            plots.margins(),
        ),
        ("States", "", plots.states()),
        ("Inputs", "", plots.inputs()),
        ("Branch and events", "", [plots.timeline()]),
        ("Timing", _timing(summary), [plots.timing()]),
    )
    parts = []
    for title, note, figures in sections:
        if figures:
            parts += [heading(title), paragraph(note + hint, "note"), group(figures, "grid")]
            hint = ""
    return parts


def _timing(summary: Summary) -> str:
    return " ".join(
        f"{name}: median {span(times.quantile(0.5))}, 99% within "
        f"{span(times.quantile(0.99))}, longest {span(times.longest)}."
        for name, times in (("Compute", summary.compute), ("Lateness", summary.late))
        if times.longest
    )


def _events(summary: Summary) -> list[Html]:
    events, total = summary.events, summary.event_counts.total()
    rows = ([moment(event.time_s), event.kind, event.text[:300]] for event in events)
    note = "" if events else "None."
    if total > len(events):
        note = f"The first and last of each kind, of {total:,}; `export --events` gives all."
    listed = [table(["Time", "Kind", "What happened"], rows)] * bool(events)
    return [heading("Events"), paragraph(note, "note"), group(listed)]
