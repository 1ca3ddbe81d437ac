"""guardband hil"""

import tempfile
import time
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from guardband.cli.common import (
    JsonOption,
    MayDriftOption,
    ScenarioArgument,
    print_json,
    scenario_path,
)
from guardband.cli.device_options import FaultOption
from guardband.cli.link_options import FastOption, SeedOption
from guardband.errors import InputError

_DEFAULT_S = 30.0
_LIMITS = "Limits"


def command(
    scenario: ScenarioArgument,
    duration: Annotated[
        float | None,
        typer.Option(
            metavar="S",
            help="Seconds of plant time.",
            show_default="30; with --fast, until decided",
        ),
    ] = None,
    fast: FastOption = False,
    seed: SeedOption = 0,
    faults: FaultOption = None,
    adapter: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="Test this simulated plant side, at {endpoint}."),
    ] = None,
    max_latency: Annotated[
        float | None,
        typer.Option(
            metavar="S",
            min=0,
            help="From reading to write, at the 99th percentile.",
            show_default="a period",
            rich_help_panel=_LIMITS,
        ),
    ] = None,
    max_missed: Annotated[
        float, typer.Option(min=0, max=1, help="As a share of ticks.", rich_help_panel=_LIMITS)
    ] = 0.02,
    strict: Annotated[
        bool,
        typer.Option(help="Whether a check that is undecided fails.", rich_help_panel=_LIMITS),
    ] = True,
    may_drift: MayDriftOption = None,
    expect_trip: Annotated[
        bool,
        typer.Option(
            "--expect-trip", help="Pass only if the bridge trips.", rich_help_panel=_LIMITS
        ),
    ] = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    log: Annotated[str | None, typer.Option(metavar="FILE", help="Keep the daemon's log.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Run daemon, bridge and emulated devices together, and pass or fail. Opens no real port."""
    from guardband.build import build_controller
    from guardband.daemon.loop import Options, run_daemon
    from guardband.hil import stand
    from guardband.hil.junit import junit_xml
    from guardband.hil.looks import LOOKS
    from guardband.hil.proposer import proposing
    from guardband.hil.trial import Criteria, Trial
    from guardband.link.children import Children
    from guardband.link.process import printable, stop_on_signals
    from guardband.scenario import load_scenario
    from guardband.verify.settling import Watched
    from guardband_sim import build_plant

    started_at, path = time.monotonic(), scenario_path(scenario)
    loaded = load_scenario(path)
    if junit and (junit.is_dir() or not junit.absolute().parent.is_dir()):
        raise InputError(f"{junit}: expected a file in a folder that exists")
    if junit and junit.is_file() and not _is_xml_or_empty(junit):
        raise InputError(f"{junit}: exists and is not XML; choose another name")
    if adapter and (fast or faults or expect_trip or max_latency is not None):
        raise InputError("--adapter: expected no --fast, --fault, --expect-trip or --max-latency")
    until_decided = fast and not (duration or expect_trip or loaded.control.law == "policy")
    if duration is None:
        duration = LOOKS[-1 if until_decided else 0] * loaded.period_s if fast else _DEFAULT_S
    controller = build_controller(loaded)
    loaded = controller.scenario  # with the points of any signal's file
    latency_s = loaded.period_s if max_latency is None else max_latency
    watched = Watched.of(loaded, build_plant(loaded).wiring, may_drift or [])
    criteria = Criteria(latency_s, max_missed, expect_trip, watched, until_decided)
    with (
        stop_on_signals() as stop,
        tempfile.TemporaryDirectory(prefix="guardband-") as name,
        Children() as children,
        ExitStack() as stack,
    ):
        folder = Path(name)
        # Sockets of its own, so that it cannot be taken for a daemon on real hardware.
        ends = ("plant", "ctl", "telemetry", "propose")
        plant, ctl, telemetry, propose = (f"ipc://{folder / end}" for end in ends)
        options = Options(
            plant,
            log or folder,
            duration,
            arm=not adapter,  # a simulator arms itself, and hardware must not be armed by a test
            until_armed=not adapter,
            name=folder.name,
            ctl=ctl,
            telemetry=telemetry,
            propose=propose,
            start_recipe=True,
        )
        if loaded.control.law == "filter":
            stack.enter_context(proposing(loaded, propose, seed))
        trial = Trial(controller, partial(run_daemon, options=options, stop=stop), stop, criteria)
        if adapter:
            stack.enter_context(stand.adapter(adapter, plant))
            checks = trial.on_adapter()
        else:
            rig = stand.Stand(
                children, path, folder, plant, fast=fast, seed=seed, faults=faults or []
            )
            checks = trial.on_emulators(rig)
    found = [asdict(check) | {"passed": check.passes(strict=strict)} for check in checks]
    passed = all(each["passed"] for each in found)
    if as_json:
        print_json({"passed": passed, "checks": found})
    else:
        for each in found:
            word = "pass" if each["passed"] else "FAIL"
            print(printable(f"{word}  {each['name']}: {each['detail']}"))
        if not passed and all(check.passes(strict=False) for check in checks):
            print("Nothing went wrong, but the run is too short to show it. Raise --duration.")
    if junit:
        try:
            junit.write_bytes(
                junit_xml(loaded.name, checks, time.monotonic() - started_at, strict=strict)
            )
        except OSError as error:
            raise InputError(f"{junit}: {error.strerror}") from None
    if not passed:
        raise typer.Exit(1)


def _is_xml_or_empty(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) in (b"<", b"")
