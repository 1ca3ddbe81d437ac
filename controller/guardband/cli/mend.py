"""guardband mend"""

import sys

import typer

from guardband.cli.common import JsonOption, print_json
from guardband.cli.log_options import AloneOption, LogsArgument
from guardband.errors import InputError


def command(logs: LogsArgument, alone: AloneOption = False, as_json: JsonOption = False) -> None:
    """Close logs that were cut short, so that any MCAP tool reads them. Keeps each original."""
    from guardband.runlog.mend import mend
    from guardband.runlog.reader import log_files

    done, problems = [], []
    for file in dict.fromkeys(file for path in logs for file in log_files(path, alone)):
        try:
            done.append(mend(file))
        except InputError as error:
            problems.append(str(error))
    if as_json:
        print_json({"files": done, "problems": problems})
    else:
        for each in done:
            outcome = f"mended; the original is {each.original}" if each.original else "whole"
            print(f"{each.file}: {each.records:,} records, {outcome}")
    for problem in problems:
        print(f"error: {problem}", file=sys.stderr)
    if problems:
        raise typer.Exit(2)
