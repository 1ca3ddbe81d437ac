"""guardband hil"""

import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from guardband.cli.common import JsonOption, ScenarioArgument, print_json, scenario_path
from guardband.cli.device_options import FaultOption
from guardband.cli.link_options import FastOption, SeedOption
from guardband.errors import InputError

_DEFAULT_S, _DEFAULT_FAST_TICKS = 30.0, 6000
_LIMITS = "Limits"


def command(
    scenario: ScenarioArgument,
    duration: Annotated[
        float | None,
        typer.Option(
            metavar="S", help="Seconds of plant time.", show_default="30, or 6000 ticks if --fast"
        ),
    ] = None,
    fast: FastOption = False,
    seed: SeedOption = 0,
    faults: FaultOption = None,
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
        typer.Option("--strict", help="Fail a risk that is undecided.", rich_help_panel=_LIMITS),
    ] = False,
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
    from guardband.hil.junit import junit_xml
    from guardband.hil.stand import Stand
    from guardband.hil.trial import Criteria, judge
    from guardband.link.children import Children
    from guardband.link.process import printable
    from guardband.scenario import load_scenario

    started_at, path = time.monotonic(), scenario_path(scenario)
    loaded = load_scenario(path)
    if junit and (junit.is_dir() or not junit.absolute().parent.is_dir()):
        raise InputError(f"{junit}: expected a file in a folder that exists")
    if junit and junit.is_file() and not _is_xml_or_empty(junit):
        raise InputError(f"{junit}: exists and is not XML; choose another name")
    if duration is None:
        duration = _DEFAULT_FAST_TICKS * loaded.period_s if fast else _DEFAULT_S
    controller = build_controller(loaded)
    latency_s = loaded.period_s if max_latency is None else max_latency
    criteria = Criteria(latency_s, max_missed, strict, expect_trip)
    with tempfile.TemporaryDirectory(prefix="guardband-") as name, Children() as children:
        folder = Path(name)
        stand = Stand(children, path, folder, fast=fast, seed=seed, faults=faults or [])
        # Sockets of its own, so that it cannot be taken for a daemon on real hardware.
        ctl, telemetry = (f"ipc://{folder / socket}" for socket in ("ctl", "telemetry"))
        options = Options(
            stand.endpoint,
            log or folder,
            duration,
            arm=True,
            until_armed=True,
            name=folder.name,
            ctl=ctl,
            telemetry=telemetry,
        )
        checks = judge(controller, stand, lambda: run_daemon(controller, options), criteria)
    passed = all(check.passed for check in checks)
    if as_json:
        print_json({"passed": passed, "checks": checks})
    else:
        for check in checks:
            print(printable(f"{'pass' if check.passed else 'FAIL'}  {check.name}: {check.detail}"))
    if junit:
        try:
            junit.write_bytes(junit_xml(loaded.name, checks, time.monotonic() - started_at))
        except OSError as error:
            raise InputError(f"{junit}: {error.strerror}") from None
    if not passed:
        raise typer.Exit(1)


def _is_xml_or_empty(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) in (b"<", b"")
