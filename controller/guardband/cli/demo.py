"""guardband demo"""

import itertools
from dataclasses import asdict
from pathlib import Path

import typer

from guardband.cli.common import JsonOption, ScenarioArgument, console, print_json, scenario_path
from guardband.cli.link_options import DurationOption, FastOption, LogOption, SeedOption


def command(
    scenario: ScenarioArgument = "eight",
    duration: DurationOption = None,
    fast: FastOption = False,
    log: LogOption = None,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
) -> None:
    """Run a simulated plant and the daemon as two processes, then write a report."""
    from guardband.daemon.demo import Demo
    from guardband.daemon.margin_view import MarginView
    from guardband.link.process import stop_on_signals
    from guardband.scenario import load_scenario

    path, progress = scenario_path(scenario), console(stderr=True)
    demo = Demo(path, load_scenario(path), duration, fast, seed, log)
    pace = "in lock-step" if fast else "with time quickened" if demo.quickened else "in real time"
    progress.print(f"{demo.scenario.name}: {demo.scenario.rate_hz:.4g} Hz, {pace}. Ctrl-C stops.")
    with stop_on_signals() as stop, MarginView(progress, demo.scenario, demo.length_s) as view:
        outcome = demo.run(view.show, stop)
    if outcome is None:
        raise typer.Exit
    report = _report(outcome.log, to_stderr=as_json) if outcome.steps else None
    if as_json:
        print_json(asdict(outcome) | {"report": report})
    else:
        print(f"{outcome}\nReport: {report}" if report else outcome)
    if outcome.failure:
        progress.print(f"error: {outcome.failure}")
        raise typer.Exit(1)


def _report(log: Path, *, to_stderr: bool) -> Path:
    from guardband.replay.summary import summarise
    from guardband.report.run import write_report
    from guardband.report.terminal import print_summary
    from guardband.runlog.reader import open_log

    summary = summarise(open_log(log))
    print_summary(summary, console(stderr=to_stderr))
    names = (log.with_name(f"{log.stem}{f'-{n}' * bool(n)}.html") for n in itertools.count())
    path = next(name for name in names if not name.exists())
    write_report(summary, path)
    return path
