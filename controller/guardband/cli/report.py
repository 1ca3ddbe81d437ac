"""guardband report"""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from guardband.cli.common import JsonOption, console, print_json
from guardband.cli.log_options import AloneOption, FromOption, LogsArgument, ToOption, check_window
from guardband.errors import InputError


def command(
    logs: LogsArgument,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The page.", show_default="LOG as .html"
        ),
    ] = None,
    start_s: FromOption = 0.0,
    end_s: ToOption = math.inf,
    alone: AloneOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a log's report as one HTML file that needs no network."""
    from guardband.replay.summary import summarise
    from guardband.report.alarms import alarms
    from guardband.report.run import write_report
    from guardband.report.run_words import conclusion
    from guardband.report.terminal import print_summary
    from guardband.runlog.reader import open_log

    check_window(start_s, end_s)
    log = open_log(logs, alone=alone)
    summary = summarise(log, start_s, end_s)
    cut = start_s > 0 or end_s < math.inf
    if cut and not summary.steps:
        raise InputError(f"{log.files[0]}: no step lies between {start_s:g} s and {end_s:g} s")
    # An excerpt must not replace the report of the whole run.
    stretch = f".{start_s:.12g}-{'end' if end_s == math.inf else f'{end_s:.12g}'}s" * cut
    part = ".part" * (log.partial and not log.header.part)
    path = output or log.files[0].with_suffix(f"{part}{stretch}.html")
    write_report(summary, path)
    if not as_json:
        print_summary(summary, console())
        print(f"Report: {path}")
        return
    results = summary.limits.results()
    verdict, headline, _ = conclusion(summary, results)
    print_json(
        {
            "report": path,
            "verdict": verdict,
            "headline": headline,
            "alarms": alarms(summary),
            "excerpt": summary.omitted is not None,
            "steps": summary.steps,
            "missed": summary.missed,
            "limits": list(map(asdict, results)),
            "complete": log.complete,
            "dropped": log.dropped,
            "problems": log.problems,
        }
    )
