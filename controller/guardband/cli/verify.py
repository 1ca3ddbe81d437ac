"""`guardband verify`."""

from pathlib import Path
from typing import Annotated

import typer

from guardband.cli.common import (
    JsonOption,
    MayDriftOption,
    ScenarioArgument,
    console,
    print_json,
    scenario_path,
)
from guardband.errors import InputError

SeedOption = Annotated[int, typer.Option(help="The same seed gives the same answer.")]
JobsOption = Annotated[int, typer.Option(help="Cores to use; 0 for all.")]
ClusterOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]
StepsOption = Annotated[
    int | None, typer.Option(help="Steps in a run.", show_default="until the loop settles")
]


def command(
    scenario: ScenarioArgument,
    runs: Annotated[
        int | None, typer.Option(help="Exactly this many runs.", show_default="until a verdict")
    ] = None,
    steps: StepsOption = None,
    seed: SeedOption = 0,
    tolerance: Annotated[
        float, typer.Option(help="How far above its risk a rate may be and still hold.")
    ] = 0.25,
    confidence: Annotated[float, typer.Option(help="Of each interval and the verdict.")] = 0.95,
    long_run: Annotated[
        bool,
        typer.Option("--long-run", help="Pass on the settled rate, unless a step is violated."),
    ] = False,
    excuse: Annotated[
        list[str] | None,
        typer.Option(metavar="FROM:TO", help="Seconds whose steps are not judged. Repeatable."),
    ] = None,
    may_drift: MayDriftOption = None,
    time_limit: Annotated[
        float | None,
        typer.Option(
            metavar="S", help="Seconds a check may take.", show_default="120 without --runs"
        ),
    ] = None,
    plant: Annotated[
        str | None,
        typer.Option(
            help="linear, quadrotor, heater, tcl or motor; or your own, as FILE.py:NAME, "
            "MODULE:NAME or gym:ID.",
            show_default="the scenario's own",
        ),
    ] = None,
    setpoint: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE@S", help="Move a set point in mid-run. Repeatable."),
    ] = None,
    log: Annotated[
        str, typer.Option(metavar="FILE", help="For the worst run, if it fails.")
    ] = "logs/",
    sets: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a scenario key. Repeatable."),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B,C", help="Check each value. Repeat it for a grid."),
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option("--plot", "-o", metavar="FILE", help="Write the plots as an HTML page."),
    ] = None,
    jobs: JobsOption = 0,
    cluster: ClusterOption = None,
    # It asks for what is now the default, and scripts still pass it.
    strict: Annotated[bool, typer.Option("--strict", hidden=True)] = False,
    json: JsonOption = False,
) -> None:
    """Check the risk by Monte Carlo, through the same step as the daemon. Exits 0 if it holds."""
    from guardband.confidence import overall
    from guardband.report import verify as pages
    from guardband.report.verify_progress import verify_points
    from guardband.report.verify_text import print_result, print_sweep, print_verdict
    from guardband.scenario import load_scenario
    from guardband.verify import VerifyOptions
    from guardband.verify.sweep import sweep_points, sweep_to_dict

    loaded, own = load_scenario(scenario_path(scenario)), ":" in (plant or "")
    options = VerifyOptions(
        runs=runs,
        steps=steps,
        seed=seed,
        tolerance=tolerance,
        confidence=confidence,
        judge="long-run" if long_run else "every-step",
        excuse=tuple(map(_stretch, excuse or [])),
        may_drift=tuple(may_drift or []),
        plant=plant if own else None,
        mission=tuple(map(_move, setpoint or [])),
        log=log,
        time_limit_s=time_limit,
        jobs=jobs,
        cluster=cluster,
        trace=bool(plot and not sweep),
    )
    changes = [*([f"simulation.plant={plant}"] if plant and not own else []), *(sets or [])]
    points = sweep_points(loaded, changes, sweep or [])
    done = verify_points(points, options, console(stderr=True))
    point, result = done[0]
    verdict = overall(each.verdict for _, each in done)
    if len(done) < len(points):
        verdict = overall([verdict, "undecided"])
    if json:
        print_json({"verdict": verdict, **sweep_to_dict(done)} if sweep else result.to_dict())
    elif sweep:
        print_sweep(done, console())
        print_verdict(verdict, result, console())
    else:
        print_result(result, console())
    if plot and sweep:
        pages.write_sweep_page(plot, loaded.name, done, verdict)
    elif plot:
        pages.write_result_page(plot, point.scenario, result)
    if failure := done[-1][1].failure:
        console(stderr=True).print(failure, soft_wrap=True)
    if verdict != "holds":
        raise typer.Exit(1)


def _move(text: str) -> tuple[float, str, float]:
    name, _, rest = text.rpartition("=")
    try:
        value, at_s = map(float, rest.split("@"))
    except ValueError:
        raise InputError(f"--setpoint: expected NAME=VALUE@SECONDS, got {text!r}") from None
    return at_s, name, value


def _stretch(text: str) -> tuple[float, float]:
    try:
        start, end = map(float, text.split(":"))
    except ValueError:
        raise InputError(f"--excuse: expected seconds as FROM:TO, got {text!r}") from None
    return start, end
