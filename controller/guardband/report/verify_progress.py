"""Checks run one after another, under a progress bar on standard error."""

from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from guardband.errors import InputError
from guardband.report.verify_text import where
from guardband.verify import Result, VerifyOptions, verify_scenario
from guardband.verify.sweep import Point


def verify_points(
    points: Sequence[Point], options: VerifyOptions, console: Console
) -> list[tuple[Point, Result]]:
    """After Ctrl-C or the loss of a worker, the points that were begun."""
    done: list[tuple[Point, Result]] = []
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    # Drawn from this thread, since workers may be forked meanwhile.
    bar = Progress(
        *columns,
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task = bar.add_task("designing", total=len(points))

    def show(runs: int, share: float) -> None:
        place = f"{len(done) + 1} of {len(points)}: " if len(points) > 1 else ""
        text = f"{place}{runs:,} runs"
        bar.update(task, description=text, completed=len(done) + share, refresh=True)

    with bar:
        for point in points:
            try:
                done.append((point, verify_scenario(point.scenario, options, show)))
            except InputError as error:
                raise InputError(f"{where(point)}{error}") from None
            except KeyboardInterrupt:
                if not done:
                    raise
                break
            if done[-1][1].worst_run:
                options = replace(options, log=None)  # one is enough for a sweep
            if done[-1][1].stopped in ("interrupted", "failed"):
                break
    return done
