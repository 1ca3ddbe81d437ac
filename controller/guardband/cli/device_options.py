"""What the commands that emulate devices share. Here the simulator's physics is handed over."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guardband.errors import InputError

if TYPE_CHECKING:
    from guardband.scenario import Scenario
    from guardband_bridge.emulators.rig import Rig

FaultOption = Annotated[
    list[str] | None,
    typer.Option(
        "--fault",
        metavar="KIND@START[+S][=VALUE]",
        help="A scripted fault: late, corrupt, partial, echo, silent, reset, unplug, sensor, "
        "detach or freeze; on a network also repeat or oversize. May be repeated.",
    ),
]
TruthOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Write the emulated plant's true state here, as JSON lines."),
]


def build_rig(
    stack: ExitStack,
    scenario: "Scenario",
    seed: int,
    faults: list[str],
    truth: Path | None,
    *,
    real_time: bool = False,
) -> "Rig":
    import time

    from msgspec.structs import replace

    from guardband_bridge.emulators.faults import Script
    from guardband_bridge.emulators.rig import SUBSTEPS, Rig
    from guardband_sim import build_plant

    # A device has no way to send a missing reading. It loses them through --fault.
    whole = replace(scenario, simulation=replace(scenario.simulation, dropout={}))
    physics = build_plant(whole, seed=seed, period_s=scenario.period_s / SUBSTEPS)
    start = time.monotonic() if real_time else 0.0
    script = Script(faults, start)
    try:
        file = stack.enter_context(truth.open("x", 1, "utf-8")) if truth else None
    except OSError as error:
        raise InputError(f"{truth}: {error.strerror}") from None
    return Rig(scenario, physics, script, start, file)
