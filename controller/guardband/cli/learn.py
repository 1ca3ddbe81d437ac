"""guardband learn"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from guardband.cli.common import JsonOption, console, print_json

if TYPE_CHECKING:
    from guardband.policy.solution import Progress

_PAPER = "The paper's method"


def command(
    problem: Annotated[
        Path, typer.Argument(metavar="PROBLEM", help="An MDP (.json) or a thermostat (.toml).")
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the policy here, and its plots beside it."),
    ] = None,
    time_limit: Annotated[float, typer.Option(help="Seconds; the best so far is kept.")] = 60.0,
    data: Annotated[
        Path | None, typer.Option(help="Estimate the dynamics from a CSV file or a log.")
    ] = None,
    trust_estimate: Annotated[
        bool, typer.Option("--trust-estimate", help="Make no allowance for the data's error.")
    ] = False,
    budget_aware: Annotated[
        bool, typer.Option("--budget-aware", help="Let the policy see the budget left.")
    ] = False,
    monotone: Annotated[
        Literal["increasing", "decreasing"] | None,
        typer.Option(help="Only policies whose action moves this way with the state."),
    ] = None,
    gap: Annotated[float, typer.Option(help="Stop within this share of the upper bound.")] = 0.0,
    seed: Annotated[int, typer.Option(help="For whatever is sampled.")] = 0,
    method: Annotated[
        Literal["bounds", "paper"], typer.Option(help="`paper` simulates every policy.")
    ] = "bounds",
    samples: Annotated[
        int, typer.Option(help="N, for each state and action.", rich_help_panel=_PAPER)
    ] = 1000,
    trajectories: Annotated[
        int, typer.Option(help="M, for each policy.", rich_help_panel=_PAPER)
    ] = 1000,
    horizon: Annotated[
        int | None, typer.Option(help="T, the last step simulated.", rich_help_panel=_PAPER)
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Find the best policy under a chance constraint on cumulative cost."""
    from guardband.policy.learning.files import check_destination, write_policy
    from guardband.policy.learning.job import read_job, simulated_costs
    from guardband.report import policy as report

    job = read_job(problem, data)
    output = output or job.policy_file
    if output:
        check_destination(output)
    with _progress_display() as show:
        learned = job.run(
            time_limit=time_limit,
            method=method,
            monotone=monotone,
            budget_aware=budget_aware,
            gap=gap,
            trust_estimate=trust_estimate,
            samples=samples,
            trajectories=trajectories,
            horizon=horizon,
            seed=seed,
            progress=show,
        )
    if not as_json:
        for line in report.lines(learned):
            console().print(line, soft_wrap=True)
    written: dict[str, Path | None] = {"policy_file": None, "report": None}
    if output and learned.policy and learned.problem:
        write_policy(output, learned.policy)
        page = output.with_name(output.name.removesuffix(".json") + ".html")
        costs = learned.costs or simulated_costs(learned.problem, learned.policy)
        report.write_policy_page(page, learned, costs)
        written = {"policy_file": output, "report": page}
        console(stderr=as_json).print(f"wrote {output} and {page}", soft_wrap=True)
    if as_json:
        print_json(report.as_json(learned) | written)
    if not learned.policy:
        raise typer.Exit(1)


@contextmanager
def _progress_display() -> "Iterator[Callable[[Progress], None]]":
    """A live line on a terminal, and elsewhere a line every few seconds."""
    errors = console(stderr=True)
    every_s = 0.1 if errors.is_terminal else 5.0
    started = time.monotonic()
    due = started + every_s

    def show(progress: "Progress") -> None:
        nonlocal due
        if (now := time.monotonic()) < due:
            return
        due = now + every_s
        line = f"{now - started:.0f} s: {progress}"
        status.update(line) if errors.is_terminal else errors.print(line, soft_wrap=True)

    with errors.status("loading the solver (the first use compiles it)") as status:
        yield show
