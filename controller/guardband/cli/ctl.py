"""guardband ctl"""

import math
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import typer

from guardband.cli.common import JsonOption, print_json
from guardband.cli.link_options import DaemonOption, KeysOption
from guardband.cli.named_values import named_values
from guardband.errors import InputError
from guardband.wire.orders import (
    Arming,
    Auto,
    Forecast,
    Limit,
    Look,
    Manual,
    Order,
    Recipe,
    Setpoint,
    State,
    Stop,
)

command = typer.Typer(
    help="Send an operator command to a running daemon.", no_args_is_help=True, add_completion=False
)


def _plain(name: str, order: Order, summary: str) -> None:
    def send(
        daemon: DaemonOption = None, keys: KeysOption = None, as_json: JsonOption = False
    ) -> None:
        _send(order, daemon, keys, as_json)

    command.command(name, help=summary)(send)


_plain("status", Look(), "Show the mode, readings, inputs, margins and counts.")
_plain("arm", Arming("arm"), "Let commands reach the plant.")
_plain("disarm", Arming("disarm"), "Apply the safe input until armed again.")
_plain("clear", Arming("clear"), "Clear a latched fault. The plant stays disarmed.")
_plain("stop", Stop(), "Apply the safe input, close the log and end the daemon.")


@command.command()
def setpoint(
    values: Annotated[list[str], typer.Argument(metavar="NAME=VALUE...")],
    daemon: DaemonOption = None,
    keys: KeysOption = None,
    as_json: JsonOption = False,
) -> None:
    """Move or add set points."""
    _send(Setpoint(named_values("setpoint", values)), daemon, keys, as_json)


@command.command()
def limit(
    name: Annotated[str, typer.Argument(help="A constraint or a joint group.")],
    low: Annotated[float | None, typer.Option("--min")] = None,
    high: Annotated[float | None, typer.Option("--max")] = None,
    risk: float | None = None,
    daemon: DaemonOption = None,
    keys: KeysOption = None,
    as_json: JsonOption = False,
) -> None:
    """Change a limit's min, max or risk."""
    if low is None and high is None and risk is None:
        raise InputError("limit: expected --min, --max or --risk")
    _check_finite({"--min": low, "--max": high, "--risk": risk})
    _send(Limit(name, low, high, risk), daemon, keys, as_json)


@command.command()
def manual(
    values: Annotated[list[str] | None, typer.Argument(metavar="[NAME=VALUE]...")] = None,
    daemon: DaemonOption = None,
    keys: KeysOption = None,
    as_json: JsonOption = False,
) -> None:
    """Set inputs by hand. Those not named stay where they are."""
    _send(Manual(named_values("manual", values)), daemon, keys, as_json)


@command.command()
def auto(
    over: Annotated[
        float | None,
        typer.Option(
            min=0,
            max=1e6,
            metavar="S",
            help="Fade from the manual input over this long.",
            show_default="2 s, or 10 ticks if longer",
        ),
    ] = None,
    daemon: DaemonOption = None,
    keys: KeysOption = None,
    as_json: JsonOption = False,
) -> None:
    """Hand control back to the law, with no bump."""
    _check_finite({"--over": over})
    _send(Auto(over), daemon, keys, as_json)


@command.command()
def forecast(
    name: Annotated[str, typer.Argument(help="A signal.")],
    file: Annotated[
        Path, typer.Argument(help="A CSV file of dates, or seconds from now, and values.")
    ],
    time_column: Annotated[str, typer.Option("--time", metavar="COLUMN")] = "1",
    value_column: Annotated[str, typer.Option("--value", metavar="COLUMN")] = "2",
    steps: Annotated[
        bool, typer.Option("--steps", help="Hold each value until the next, as for a tariff.")
    ] = False,
    daemon: DaemonOption = None,
    keys: KeysOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give a signal's values from now on."""
    from guardband.scenario.signals import CsvFile
    from guardband.tables.profiles import read_forecast

    pairs = read_forecast(CsvFile(str(file), time_column, value_column), time.time(), steps=steps)
    _send(Forecast(name, *pairs.T.tolist()), daemon, keys, as_json)


@command.command()
def recipe(
    action: Literal["start", "hold", "resume", "reset"],
    daemon: DaemonOption = None,
    keys: KeysOption = None,
    as_json: JsonOption = False,
) -> None:
    """Start the recipe from its beginning, hold its clock, resume it, or set it back to 0."""
    _send(Recipe(action), daemon, keys, as_json)


def _check_finite(values: Mapping[str, float | None]) -> None:
    for name, value in values.items():
        if value is not None and not math.isfinite(value):
            raise InputError(f"{name}: expected a finite number, got {value}")


def _send(order: Order, daemon: str | None, keys: Path | None, as_json: bool) -> None:
    from guardband.link.operator import Declined, send_order
    from guardband.link.process import printable

    try:
        state = send_order(order, daemon, keys)
    except Declined as error:
        if as_json:
            print_json({"error": str(error)})
        print(f"error: {printable(str(error))}", file=sys.stderr)
        raise typer.Exit(1) from None
    if as_json:
        print_json(state)
    elif isinstance(order, Stop):
        print(printable(f"{state.name}: stopping after {state.steps} steps. Log: {state.log}"))
    else:
        for label, text in _lines(state):
            if text:
                print(printable(f"{label:<10}{text}"))
    if isinstance(order, Limit):
        _note_schedule(order, state)


def _note_schedule(order: Limit, state: State) -> None:
    in_force = state.limits.get(order.name) or state.limits[order.name.rpartition(".")[0]]
    asked = {"min": order.min, "max": order.max, "risk": order.risk}
    if tighter := {key: x for key, x in in_force.items() if asked[key] not in (None, x)}:
        print(f"note: its schedule is tighter now, at {_listed(tighter)}", file=sys.stderr)


def _lines(state: State) -> list[tuple[str, str | None]]:
    kind = "hardware" if state.hardware else "simulated"
    link = (
        f"{kind}, {'armed' if state.armed else 'disarmed'}" if state.connected else "not connected"
    )
    limits = "; ".join(f"{name}: {_listed(values)}" for name, values in state.limits.items())
    return [
        ("daemon", f"{state.name} (process {state.pid})"),
        ("mode", state.mode),
        ("plant", f"{link}, at {state.endpoint}"),
        ("fault", state.fault),
        ("ticks", f"{state.steps} steps, {state.missed} missed, {state.late} late"),
        ("readings", _listed(state.outputs)),
        ("inputs", _listed(state.inputs)),
        ("set point", _listed(state.setpoint)),
        ("signals", _listed(state.signals)),
        (
            "forecasts",
            "; ".join(f"{n}: {f.trouble or 'up to date'}" for n, f in state.forecasts.items()),
        ),
        ("recipe", state.recipe and f"{state.recipe[0]}, at {state.recipe[1]:g} s"),
        ("limits", limits),
        ("margins", _listed(state.margins)),
        ("log", f"{state.log}, {state.dropped} records dropped"),
        ("log error", state.log_error),
    ]


def _listed(values: Mapping[str, float | None]) -> str:
    return ", ".join(
        f"{name} = {math.nan if value is None else value:.6g}" for name, value in values.items()
    )
