"""guardband run"""

import signal
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from guardband.cli.common import JsonOption, ScenarioArgument, print_json, scenario_path
from guardband.cli.link_options import (
    CpuOption,
    DurationOption,
    EndpointOption,
    KeysOption,
    LogOption,
    PriorityOption,
)
from guardband.errors import InputError

_LOGS, _SOCKETS, _STATE = "Log files", "Operators and viewers", "What a restart keeps"


def command(
    scenario: ScenarioArgument,
    endpoint: EndpointOption = None,
    log: LogOption = None,
    duration: DurationOption = None,
    arm: Annotated[
        bool, typer.Option("--arm", help="Arm hardware, once, when it is ready.")
    ] = False,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Compute and log, but drive nothing.")
    ] = False,
    keys: KeysOption = None,
    priority: PriorityOption = None,
    cpu: CpuOption = None,
    state: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            help="Keep the operator's orders and what the law has learned here.",
            show_default="$STATE_DIRECTORY, or else $XDG_STATE_HOME/guardband",
            rich_help_panel=_STATE,
        ),
    ] = None,
    fresh: Annotated[
        bool,
        typer.Option("--fresh", help="Start from the scenario alone.", rich_help_panel=_STATE),
    ] = False,
    no_state: Annotated[
        bool,
        typer.Option("--no-state", help="Neither read nor keep a state.", rich_help_panel=_STATE),
    ] = False,
    rotate_seconds: Annotated[
        float, typer.Option(help="Begin a new file this often.", rich_help_panel=_LOGS)
    ] = 3600,
    rotate_mb: Annotated[
        float, typer.Option(help="Begin a new file at this size.", rich_help_panel=_LOGS)
    ] = 2000,
    keep_files: Annotated[
        int | None, typer.Option(help="Delete all but this many files.", rich_help_panel=_LOGS)
    ] = None,
    keep_mb: Annotated[
        float | None, typer.Option(help="Delete old files past this size.", rich_help_panel=_LOGS)
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            help="What `ctl` and `watch` call this daemon.",
            show_default="the scenario's name",
            rich_help_panel=_SOCKETS,
        ),
    ] = None,
    ctl: Annotated[
        str | None, typer.Option(metavar="E", help="Take orders here.", rich_help_panel=_SOCKETS)
    ] = None,
    telemetry: Annotated[
        str | None, typer.Option(metavar="E", help="Publish steps here.", rich_help_panel=_SOCKETS)
    ] = None,
    propose: Annotated[
        str | None,
        typer.Option(metavar="E", help="Take a filter's proposals here.", rich_help_panel=_SOCKETS),
    ] = None,
    start_recipe: Annotated[
        bool, typer.Option("--start-recipe", help="Start the recipe at once, unless it has begun.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run the controller daemon. A simulator needs no --arm; hardware does."""
    # Until the loop takes these over there is nothing to close.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))

    from guardband.build import build_controller
    from guardband.daemon.loop import Options, run_daemon
    from guardband.daemon.state_file import default_folder
    from guardband.link.process import printable, set_realtime
    from guardband.runlog.writer import Rotation
    from guardband.scenario import load_scenario

    if state and no_state:
        raise InputError("--no-state: it keeps nothing, so leave out --state")
    options = Options(
        endpoint=endpoint,
        log=log,
        duration_s=duration,
        arm=arm,
        shadow=shadow,
        rotation=Rotation(rotate_seconds, rotate_mb, keep_files, keep_mb),
        name=name,
        ctl=ctl,
        telemetry=telemetry,
        propose=propose,
        start_recipe=start_recipe,
        keys=keys,
        state=None if no_state else state or default_folder(),
        fresh=fresh,
    )
    controller = build_controller(load_scenario(scenario_path(scenario)))
    set_realtime(priority, cpu)
    outcome = run_daemon(controller, options)
    if as_json:
        print_json(asdict(outcome))
    else:
        print(outcome)
    if outcome.failure:
        print(f"error: {printable(outcome.failure)}", file=sys.stderr)
        raise typer.Exit(1)
