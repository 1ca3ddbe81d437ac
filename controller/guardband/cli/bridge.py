"""guardband bridge"""

import sys
import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from guardband.cli.common import JsonOption, ScenarioArgument, print_json, scenario_path
from guardband.cli.device_options import FaultOption, TruthOption, build_rig
from guardband.cli.link_options import (
    CpuOption,
    EndpointOption,
    FastOption,
    KeysOption,
    PriorityOption,
    SeedOption,
)
from guardband.errors import InputError

if TYPE_CHECKING:
    from guardband.scenario import Scenario
    from guardband_bridge.bus import Bus


def command(
    scenario: ScenarioArgument,
    endpoint: EndpointOption = None,
    port: Annotated[
        list[str] | None,
        typer.Option(metavar="[OLD=]NEW", help="Use this port in place of the scenario's."),
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Read and time each device; drive nothing.")
    ] = False,
    safe: Annotated[
        bool, typer.Option("--safe", help="Write the safe input to each device, and exit.")
    ] = False,
    emulate: Annotated[
        bool, typer.Option("--emulate", help="Drive emulated devices, and open no port.")
    ] = False,
    fast: FastOption = False,
    seed: SeedOption = 0,
    faults: FaultOption = None,
    truth: TruthOption = None,
    keys: KeysOption = None,
    priority: PriorityOption = None,
    cpu: CpuOption = None,
    as_json: JsonOption = False,
) -> None:
    """Connect real devices by cable or network. It starts disarmed: see `guardband run --arm`."""
    if not emulate and (fast or faults or truth):
        raise InputError("--fast, --fault and --truth need --emulate")
    if safe and (check or emulate):
        raise InputError("--safe goes with neither --check nor --emulate")
    from guardband.link.process import background_stderr, set_realtime, stop_on_signals

    with ExitStack() as stack:
        stop = stack.enter_context(stop_on_signals())
        from guardband.link.server import PlantServer
        from guardband.scenario import load_scenario
        from guardband_bridge.assembly import with_ports
        from guardband_bridge.plant import DevicePlant
        from guardband_bridge.safety.timing import require_speed
        from guardband_bridge.service import RealPlant
        from guardband_bridge.workers import left_unsafe, secure_all

        loaded = with_ports(load_scenario(scenario_path(scenario)), port or [])
        say = stack.enter_context(background_stderr())
        plant: DevicePlant
        if emulate:
            from guardband_bridge.emulators.bench import Bench

            plant = Bench(loaded, build_rig(stack, loaded, seed, faults or [], truth), seed)
        else:
            plant = RealPlant(loaded, say)
        if check:
            return _check(plant.buses, loaded, stop, as_json)
        if safe:
            secure_all(plant.buses)
        else:
            require_speed(plant.buses, loaded)
            for note in plant.notes():
                say(f"note: {note}")
            set_realtime(priority, cpu)
            # The socket first: a second bridge must fail before it touches a device.
            server = PlantServer(plant, loaded, endpoint, lockstep=fast, keys=keys, say=say)
            with server, plant.running(stop):
                server.run(stop)
    unsafe = left_unsafe(plant.buses)
    if as_json:
        interlock = plant.interlock
        latency = {"median": interlock.latency_s(0.5), "p99": interlock.latency_s(0.99)}
        print_json(
            {"safe": not unsafe, "fault": interlock.fault, "problems": unsafe, "latency_s": latency}
        )
    elif safe and not unsafe:
        print("every device is safe")
    if unsafe:
        print(*(f"error: {line}" for line in unsafe), sep="\n", file=sys.stderr)
        raise typer.Exit(1)


def _check(buses: "list[Bus]", scenario: "Scenario", stop: threading.Event, as_json: bool) -> None:
    from guardband.link.process import printable
    from guardband_bridge.check import check

    report = check(buses, scenario, stop)
    if as_json:
        print_json(report)
    else:
        print(*map(printable, report.lines()), sep="\n")
    if not report.ok:
        raise typer.Exit(1)
