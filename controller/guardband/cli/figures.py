"""`guardband figures`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guardband.cli.common import JsonOption, console, print_json, scenario_path
from guardband.cli.verify import ClusterOption, JobsOption, SeedOption, StepsOption
from guardband.errors import InputError

if TYPE_CHECKING:
    from guardband.verify.sweep import Sweep

command = typer.Typer(
    help="Redraw the paper's figures, or map violation against risk and penalty.",
    invoke_without_command=True,
)

OutputOption = Annotated[Path, typer.Option("--output", "-o", help="The HTML page to write.")]
RunsOption = Annotated[int, typer.Option(help="Runs for each figure or point.")]


@command.callback()
def paper(
    context: typer.Context,
    output: OutputOption = Path("paper-figures.html"),
    penalty: Annotated[float, typer.Option(help="λ, which the paper does not give.")] = 1000,
    runs: RunsOption = 500,
    seed: SeedOption = 0,
    json: JsonOption = False,
) -> None:
    """With no command: the three figures of Zhai, Vamvoudakis and Hugues (2023)."""
    if context.invoked_subcommand:
        if any(context.params[str(each.name)] != each.default for each in context.command.params):
            raise InputError("figures: expected the options after `map`, not before it")
        return
    from guardband.report.figures import write_paper_page
    from guardband.report.verify_progress import verify_points
    from guardband.verify import VerifyOptions
    from guardband.verify.paper import STEPS, figure_points

    options = VerifyOptions(runs, STEPS, seed, judge="long-run", trace=True, advise=False)
    done = verify_points(figure_points(penalty, seed), options, console(stderr=True))
    _finish(done, output, json, lambda: write_paper_page(output, done, penalty))


@command.command("map")
def violation_map(
    scenario: Annotated[
        str | None,
        typer.Argument(help="A scenario file or an example.", show_default="the paper's"),
    ] = None,
    output: OutputOption = Path("violation-map.html"),
    risks: Annotated[str, typer.Option(help="Between commas.")] = "0.01,0.05,0.1,0.2,0.3,0.45",
    penalties: Annotated[str, typer.Option(help="λ, between commas.")] = "10,100,1e3,1e4,1e6",
    runs: RunsOption = 1000,
    steps: StepsOption = None,
    seed: SeedOption = 0,
    jobs: JobsOption = 1,
    cluster: ClusterOption = None,
    json: JsonOption = False,
) -> None:
    """Map the paper's law's violations against risk and λ, beside the default law's."""
    from guardband.report.figures import write_map_page
    from guardband.report.verify_progress import verify_points
    from guardband.scenario import load_scenario
    from guardband.verify import VerifyOptions
    from guardband.verify.paper import STEPS, map_points, paper_scenario

    if scenario is None and steps is None:
        steps = STEPS
    options = VerifyOptions(
        runs, steps, seed, judge="long-run", jobs=jobs, cluster=cluster, advise=False
    )
    base = load_scenario(scenario_path(scenario)) if scenario else paper_scenario()
    done = verify_points(map_points(base, risks, penalties), options, console(stderr=True))
    _finish(done, output, json, lambda: write_map_page(output, done))
    if failure := done[-1][1].failure:
        raise InputError(failure)


def _finish(done: "Sweep", output: Path, json: bool, write_page: Callable[[], None]) -> None:
    """The figures come first, so that a page that cannot be written does not lose them."""
    from guardband.report.verify_text import print_sweep
    from guardband.verify.sweep import sweep_to_dict

    if json:
        print_json({"page": output, **sweep_to_dict(done)})
    else:
        print_sweep(done, console())
    write_page()
    if not json:
        print(f"Plots: {output}")
