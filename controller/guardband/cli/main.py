"""The `guardband` command. Only the module of the command asked for is imported."""

import io
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from guardband import __version__
from guardband.errors import InputError

# Each module in this package exports `command`: a function, or a Typer of subcommands.
COMMANDS = {
    "Try": {
        "demo": "Run a simulated plant and the daemon together.",
        "init": "Write a commented scenario to edit.",
    },
    "Model and check": {
        "record": "Run a step or pseudo-random test and log it.",
        "identify": "Fit a model to a recording and write a scenario.",
        "design": "Show the gains, poles and back-offs of a scenario.",
        "verify": "Check the risk by Monte Carlo.",
        "figures": "Redraw the paper's figures, or map violation against risk and penalty.",
        "learn": "Find the best policy under a chance constraint on cumulative cost.",
    },
    "Run": {
        "run": "Run the controller daemon.",
        "sim": "Run a simulated plant.",
        "bridge": "Connect real devices on serial ports or a network.",
        "ctl": "Send an operator command to a running daemon.",
        "watch": "Serve a live page and Prometheus metrics.",
        "mqtt": "Show a daemon in Home Assistant, and pass it prices and weather.",
        "keys": "Make the keys for a link between two hosts.",
    },
    "Test with devices": {
        "emulate": "Serve an emulated device on a pseudo-terminal or on loopback.",
        "hil": "Run daemon, bridge and emulators together, and pass or fail.",
    },
    "Read logs": {
        "replay": "Recompute every decision in a log.",
        "report": "Write a log's report as one HTML file.",
        "export": "Write a log as CSV.",
        "mend": "Close a log that was cut short, so that any MCAP tool reads it.",
        "playback": "Play a log back as a plant to a live daemon.",
    },
}


def _show_version(asked: bool) -> None:
    if asked:
        print(f"guardband {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """State a limit and a risk, and get that risk at the least cost."""


def _listed_only() -> None:
    """Stands in the help's list for a command that was not asked for."""


def build_app(asked: str | None) -> typer.Typer:
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_options)
    for panel, summaries in COMMANDS.items():
        for name, summary in summaries.items():
            loaded = (
                import_module(f"guardband.cli.{name}").command if name == asked else _listed_only
            )
            if isinstance(loaded, typer.Typer):
                app.add_typer(loaded, name=name)
            else:
                app.command(name, short_help=summary, rich_help_panel=panel)(loaded)
    return app


def _run(asked: str | None) -> None:
    try:
        try:
            build_app(asked)(prog_name="guardband")
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except OSError as error:
        # What is still buffered would fail again as Python exits, and change the status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        where = f"{error.filename}: " if error.filename else ""
        raise InputError(f"{where}{error.strerror or error}") from None


def main() -> None:
    # The matrices are small: BLAS threads only add jitter and fight the loop for a core.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    asked = next((word for word in sys.argv[1:] if not word.startswith("-")), None)
    try:
        _run(asked)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
