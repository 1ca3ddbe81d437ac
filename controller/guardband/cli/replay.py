"""guardband replay"""

import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guardband.cli.common import JsonOption, console, print_json
from guardband.cli.log_options import AloneOption, LogsArgument
from guardband.errors import InputError

if TYPE_CHECKING:
    from guardband.replay.recompute import Replay
    from guardband.runlog.reader import Log
    from guardband.scenario import Scenario


def command(
    logs: LogsArgument,
    scenario: Annotated[
        Path | None,
        typer.Option(metavar="OTHER", help="Show where this tuning would have decided otherwise."),
    ] = None,
    resimulate: Annotated[
        bool,
        typer.Option("--resimulate", help="Close the loop, under the log's disturbances."),
    ] = False,
    new_log: Annotated[
        str | None,
        typer.Option(
            "--log",
            metavar="FILE",
            help="Keep the re-simulation as a log, to report on.",
        ),
    ] = None,
    page: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Draw both runs on this page."),
    ] = None,
    alone: AloneOption = False,
    as_json: JsonOption = False,
) -> None:
    """Recompute every decision in a log. Exits 1 if any differs, or if another law wrote it."""
    from guardband.replay.recompute import replay, require_decisions
    from guardband.runlog.reader import open_log
    from guardband.scenario import load_scenario

    if resimulate and not scenario:
        raise InputError("--resimulate: expected --scenario too, with the tuning to try")
    if (new_log or page) and not resimulate:
        raise InputError(f"{'--log' if new_log else '--output'}: expected only with --resimulate")
    log = open_log(logs, alone=alone)
    require_decisions(log)
    if scenario is None:
        result = _show(replay(log), "replay", as_json)
    elif resimulate:
        result = _resimulate(log, load_scenario(scenario), new_log, page, as_json)
    else:
        from guardband.replay.whatif import compare_decisions

        result = _show(compare_decisions(log, load_scenario(scenario)), "decisions", as_json)
    raise typer.Exit(1 if result.mismatches or not result.compared else 0)


def _show(result: "Replay", shows: str, as_json: bool, **more: object) -> "Replay":
    from guardband.report.replay_words import replay_lines

    if as_json:
        print_json(asdict(result) | {"shows": shows} | more)
    else:
        print("\n".join(replay_lines(result, shows)))
    return result


def _resimulate(
    log: "Log", other: "Scenario", new_log: str | None, page: Path | None, as_json: bool
) -> "Replay":
    from guardband.replay.summary import summarise
    from guardband.replay.whatif import resimulate
    from guardband.report.terminal import print_limits
    from guardband.report.whatif import write_whatif_page
    from guardband.runlog.reader import open_log

    with tempfile.TemporaryDirectory() as folder:
        result, costs, path = resimulate(log, other, new_log or Path(folder))
        again = open_log(path)
        summaries = {"logged": summarise(log), "resimulated": summarise(again)}
    if page:
        runs = list(summaries.values())
        write_whatif_page(page, [log.scenario, again.scenario], runs, costs, result.notes)
    sides = {
        side: {
            "cost": cost,
            "bill": summary.bill,
            "rms_errors": summary.rms_errors,
            "limits": list(map(asdict, summary.limits.results())),
        }
        for (side, summary), cost in zip(summaries.items(), costs, strict=True)
    }
    _show(result, "resimulation", as_json, log=new_log and path, report=page, **sides)
    if not as_json:
        for (side, summary), cost in zip(summaries.items(), costs, strict=True):
            figures = {"mean stage cost": cost, "bill": summary.bill}
            figures |= {f"RMS error of {name}": x for name, x in summary.rms_errors.items()}
            known = ", ".join(f"{name} {x:.4g}" for name, x in figures.items() if x is not None)
            print(f"\n{side.capitalize()}: {known}".rstrip(": "))
            print_limits(summary, console())
        if page:
            print(f"Report: {page}")
    return result
