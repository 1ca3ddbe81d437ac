"""Options of the commands that open sockets."""

from pathlib import Path
from typing import Annotated

import typer

DurationOption = Annotated[
    float | None, typer.Option(metavar="S", help="Stop after this many seconds of plant time.")
]
# Text, since a Path forgets the slash that says "a folder".
LogOption = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="A new log file, or a folder for one.",
        show_default="in ./logs",
    ),
]
FastOption = Annotated[bool, typer.Option("--fast", help="Lock-step: no waiting, and repeatable.")]
SeedOption = Annotated[int, typer.Option(min=0, help="Seed of the simulated noise.")]
EndpointOption = Annotated[
    str | None,
    typer.Option(
        metavar="E",
        help="The plant side's socket: ipc://PATH or tcp://HOST:PORT.",
        show_default="a private socket named after the scenario",
    ),
]
DaemonOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The daemon's name, or its socket as ipc://PATH or tcp://HOST:PORT.",
        show_default="your only running daemon",
    ),
]
KeysOption = Annotated[
    Path | None,
    typer.Option(metavar="FOLDER", help="This role's folder from `guardband keys`, for TCP."),
]
PriorityOption = Annotated[
    int | None, typer.Option(min=1, max=99, help="Run at this real-time (SCHED_FIFO) priority.")
]
CpuOption = Annotated[int | None, typer.Option(min=0, max=4095, help="Run on this CPU only.")]
