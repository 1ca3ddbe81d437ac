"""guardband emulate"""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guardband.cli.common import JsonOption, print_json, scenario_path
from guardband.cli.device_options import FaultOption, TruthOption, build_rig
from guardband.cli.link_options import DurationOption, SeedOption
from guardband.errors import InputError

if TYPE_CHECKING:
    from guardband.scenario import Scenario


def command(
    device: Annotated[
        str,
        typer.Argument(
            metavar="DEVICE",
            help="tclab, tclab-1.01, tclab-leonardo, modbus, modbus-tcp, omron-e5c, watlow-pm, "
            "delta-vfd, odrive, board or mqtt; or a scenario, for all of its devices.",
        ),
    ],
    scenario: Annotated[
        str | None, typer.Option(metavar="FILE", help="Put this scenario's plant behind it.")
    ] = None,
    link: Annotated[
        Path | None, typer.Option(metavar="PATH", help="Give the pseudo-terminal this name.")
    ] = None,
    port: Annotated[
        str | None, typer.Option(help="Serve on this real port, address or broker instead.")
    ] = None,
    reset_on_open: Annotated[
        bool, typer.Option("--reset-on-open", help="As an Uno: restart when the port is opened.")
    ] = False,
    faults: FaultOption = None,
    seed: SeedOption = 0,
    duration: DurationOption = None,
    truth: TruthOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve an emulated device, and print its port. `--fault -` reads faults from stdin."""
    if duration is not None and not duration > 0:
        raise InputError(f"--duration: expected more than 0 seconds, got {duration:g}")
    from guardband.link.process import stop_on_signals

    with ExitStack() as stack:
        stop = stack.enter_context(stop_on_signals())
        from guardband_bridge.emulators import cable, terminals

        loaded, scripted = _scenario(device, scenario), [f for f in faults or [] if f != "-"]
        rig = build_rig(stack, loaded, seed, scripted, truth, real_time=True)
        emulate = cable.with_leonardos if device == "tclab-leonardo" else cable.emulator_for
        served = terminals.plug_in(
            stack, rig, seed, link, port, reset_on_open=reset_on_open, emulate=emulate
        )
        if "-" in (faults or []):
            terminals.take_faults_from_stdin(rig.script)
        paths = {stated: str(terminal.path) for stated, terminal in served.items()}
        if as_json:
            print_json({"port": next(iter(paths.values())), "ports": paths})
        else:
            print(*paths.values(), sep="\n", flush=True)
        terminals.serve(list(served.values()), stop, rig.now + (duration or float("inf")))


def _scenario(device: str, behind: str | None) -> "Scenario":
    from guardband.examples import example_path
    from guardband.scenario import load_scenario
    from guardband.scenario.table import unknown
    from guardband_bridge.emulators.catalogue import EXAMPLES, bare_tclab, wired_like

    if device not in EXAMPLES:
        try:
            path = scenario_path(device)
        except InputError:
            raise unknown("DEVICE", "device", device, EXAMPLES) from None
        if behind:
            raise InputError("--scenario: expected a device's name before it, not a scenario")
        return load_scenario(path)
    name = EXAMPLES[device]
    example = load_scenario(example_path(name)) if name else bare_tclab(device)
    return wired_like(load_scenario(scenario_path(behind)), example) if behind else example
