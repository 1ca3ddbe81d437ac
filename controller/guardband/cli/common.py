"""Arguments and output that the commands share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from guardband.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

ScenarioArgument = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A scenario file, or the name of an example.")
]
MayDriftOption = Annotated[
    list[str] | None,
    typer.Option(metavar="STATE", help="A state that need not settle. Repeatable."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def scenario_path(given: str) -> Path:
    """The file of that name if there is one, or else the example."""
    from guardband.examples import example_path

    path = Path(given)
    bare = given == path.stem
    return example_path(given) if bare and not path.is_file() else path


def print_json(result: Any) -> None:
    """Arrays and paths are written as lists and text."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    sys.stdout.flush()
    sys.stdout.buffer.write(msgspec.json.encode(result, enc_hook=plain) + b"\n")
    sys.stdout.buffer.flush()


def console(*, stderr: bool = False) -> "Console":
    """Markup is off, so that names from a user's file stay text."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def write_new(path: Path, text: str, *, force: bool = False) -> None:
    """Write a file that the user may go on to edit, and so never replace one unasked."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder; expected the name of a file")
    try:
        with path.open("w" if force else "x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path}: already exists; choose another name or pass --force") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
