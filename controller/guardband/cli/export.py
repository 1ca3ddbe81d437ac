"""guardband export"""

import math
import sys
from pathlib import Path
from typing import Annotated

import typer

from guardband.cli.common import JsonOption, print_json
from guardband.cli.log_options import (
    AloneOption,
    FromOption,
    LogsArgument,
    ToOption,
    check_window,
    warn_of,
)
from guardband.errors import InputError


def command(
    logs: LogsArgument,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The CSV file, which must be new; - is standard output.",
            show_default="LOG as .csv",
        ),
    ] = None,
    events: Annotated[bool, typer.Option("--events", help="Write events, not steps.")] = False,
    start_s: FromOption = 0.0,
    end_s: ToOption = math.inf,
    alone: AloneOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a log as CSV, one row a step."""
    from guardband.replay.export import export_events, export_steps
    from guardband.runlog.reader import open_log

    check_window(start_s, end_s)
    if as_json and str(output) == "-":
        raise InputError("--json: standard output cannot hold the CSV too; name a file with -o")
    log, export = open_log(logs, alone=alone), export_events if events else export_steps
    path = output or log.files[0].with_suffix(".events.csv" if events else ".csv")
    if str(path) == "-":
        export(log, sys.stdout, start_s, end_s)
        return warn_of(log.problems)
    try:
        with path.open("x", encoding="utf-8", newline="") as file:
            export(log, file, start_s, end_s)
    except FileExistsError:
        raise InputError(f"{path}: already exists; choose another name with -o") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    warn_of(log.problems)
    if as_json:
        return print_json({"csv": path, "complete": log.complete, "problems": log.problems})
    return print(f"Wrote {path}")
