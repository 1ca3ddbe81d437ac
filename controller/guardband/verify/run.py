"""Add batches of runs until there is a verdict."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from scipy.special import ndtri

from guardband.build import build_controller
from guardband.confidence import Verdict, overall
from guardband.errors import InputError
from guardband.scenario import Scenario
from guardband.scenario.limits import scenario_limits
from guardband.verify.experiment import Experiment, run_events
from guardband.verify.judge import Judge, risks_by_step
from guardband.verify.options import VerifyOptions
from guardband.verify.plan import MAX_DEFAULT_STEPS, batches, natural_steps
from guardband.verify.result import Cost, Curves, Finding, Result, Stopped
from guardband.verify.tally import Tally
from guardband.verify.workers import WorkersLostError, tallies
from guardband_sim import build_plant

MAX_STEPS_TIMES_LIMITS = 5_000_000
# The bounds allow a look after every batch, but it takes time, so the runs must first grow.
_GROWTH_BETWEEN_LOOKS = 1.15
_PROGRESS_EVERY_S = 0.1

# Told the runs finished, and about how much of the work that is.
Progress = Callable[[int, float], None]


def verify_scenario(
    scenario: Scenario, options: VerifyOptions | None = None, progress: Progress | None = None
) -> Result:
    """Ctrl-C or the loss of a worker ends the check early, and keeps the runs so far."""
    options = options or VerifyOptions()
    build_plant(scenario)  # a mistake in [simulation] is refused here, not in a worker
    gains = build_controller(scenario).gains()
    limits, events = scenario_limits(scenario), run_events(scenario, gains)
    needed = events.steps if events else natural_steps(scenario, gains)
    columns = len(limits.names) + len(limits.groups)
    most = MAX_STEPS_TIMES_LIMITS // max(columns, 1)
    steps = options.steps or min(needed, MAX_DEFAULT_STEPS, most)
    if events:
        steps = max(steps, needed)
    if steps > most:
        raise InputError(f"--steps: expected at most {most:,} with {columns} limits, got {steps:,}")
    judge = Judge(limits, events, steps, scenario.period_s, options)
    experiment = Experiment(scenario, gains, steps, options.seed, options.trace)
    tally = Tally.empty(steps, columns, len(events.names) if events else 0)
    clock = _Clock(tally, options, options.runs or _runs_to_decide(judge), progress)
    try:
        stopped, failure = _collect(experiment, judge, tally, clock), None
    except KeyboardInterrupt:
        stopped, failure = "interrupted", None
    except WorkersLostError as error:
        stopped, failure = "failed", str(error)
    result = _result(scenario, judge, tally, stopped, clock.elapsed_s, needed)
    return replace(result, failure=failure)


@dataclass
class _Clock:
    """Keeps the time limit, and reports progress meanwhile."""

    tally: Tally
    options: VerifyOptions
    expected_runs: int
    progress: Progress | None

    def __post_init__(self) -> None:
        self._started, self._reported_s = time.monotonic(), -math.inf

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    def out_of_time(self) -> bool:
        elapsed_s, runs = self.elapsed_s, self.tally.runs
        if self.progress and elapsed_s > self._reported_s + _PROGRESS_EVERY_S:
            self._reported_s = elapsed_s
            share = max(runs / self.expected_runs, elapsed_s / self.options.allowed_s)
            self.progress(runs, min(share, 0.99))
        return elapsed_s > self.options.allowed_s


def _collect(experiment: Experiment, judge: Judge, tally: Tally, clock: _Clock) -> Stopped:
    options, next_look = judge.options, 0.0
    plan = batches(experiment.scenario, options.runs)
    with closing(tallies(experiment, plan, options, clock.out_of_time)) as results:
        for result in results:
            tally.add(result)
            if options.runs is None and tally.runs >= next_look:
                next_look = tally.runs * _GROWTH_BETWEEN_LOOKS
                if overall(found.verdict for found in judge.findings(tally)) != "undecided":
                    return "decided"
    return "runs" if tally.runs == options.runs else "time"


def _runs_to_decide(judge: Judge) -> int:
    """Roughly the runs that show `holds` where the smallest risk is spent in full."""
    risks: list[float] = risks_by_step(judge.limits, judge.steps).min(axis=0).tolist()
    risk = min(risks + (judge.events.risks if judge.events else []), default=0.5)
    # The worst of many steps lies this many standard errors high, and its bound 3.6 more.
    errors = 3.6 - float(ndtri(1 / (judge.steps + 1)))
    return math.ceil((errors / judge.options.tolerance) ** 2 * (1 - risk) / max(risk, 1e-30))


def _result(
    scenario: Scenario, judge: Judge, tally: Tally, stopped: Stopped, seconds: float, needed: int
) -> Result:
    options, steps, findings = judge.options, judge.steps, judge.findings(tally)
    curves = None
    if tally.trace:
        curves = Curves(tally.trace, tally.by_step / tally.runs, risks_by_step(judge.limits, steps))
    return Result(
        verdict=_verdict(tally, findings),
        scenario=scenario.name,
        plant=scenario.simulation.plant,
        law=scenario.control.law,
        runs=tally.runs,
        steps=steps,
        seed=options.seed,
        judge=options.judge,
        tolerance=options.tolerance,
        confidence=options.confidence,
        stopped=stopped,
        limits=findings,
        cost=_cost(tally, slice(0, 2), steps),
        settled_cost=_cost(tally, slice(1, 2), steps - steps // 2),
        infeasible_rate=tally.infeasible / max(tally.runs * steps, 1),
        diverged_runs=tally.diverged,
        notes=_notes(judge, tally, findings, stopped, needed),
        seconds=seconds,
        steps_per_second=tally.runs * steps / seconds,
        curves=curves,
    )


def _verdict(tally: Tally, findings: list[Finding]) -> Verdict:
    """A plant that runs away where no limit looks is not said to hold."""
    if not tally.runs:
        return "undecided"
    verdict = overall(finding.verdict for finding in findings)
    lost = tally.diverged > tally.runs * min((finding.risk for finding in findings), default=0)
    return "undecided" if lost and verdict == "holds" else verdict


def _cost(tally: Tally, halves: slice, steps: int) -> Cost | None:
    if tally.paired_costs is None:
        return None
    mean = float(tally.cost[halves].sum()) / (tally.runs * steps)
    ours, plain = (float(costs[halves].sum()) for costs in tally.paired_costs)
    if not math.isfinite(mean):
        return None
    if not (0 < plain < math.inf and ours > 0):
        return Cost(mean, None, None)
    return Cost(mean, mean * plain / ours, ours / plain)


def _notes(
    judge: Judge, tally: Tally, findings: list[Finding], stopped: Stopped, needed: int
) -> list[str]:
    notes = []
    if not findings:
        notes.append("The scenario has no limits, so there is no risk to check.")
    if not tally.runs:
        notes.append("No batch of runs had finished, so nothing was measured.")
    if judge.options.advise:
        notes += _advice(judge, tally, findings, stopped, needed)
    if tally.diverged:
        notes.append(f"The state grew without bound in {tally.diverged:,} runs.")
    if tally.infeasible > 0.01 * tally.runs * judge.steps:
        share = tally.infeasible / (tally.runs * judge.steps)
        notes.append(f"In {share:.1%} of steps no input could meet the limits.")
    return notes


def _advice(
    judge: Judge, tally: Tally, findings: list[Finding], stopped: Stopped, needed: int
) -> Iterator[str]:
    if overall(finding.verdict for finding in findings) == "undecided":
        more = "Leave out --runs" if stopped == "runs" else "Raise --time-limit"
        runs = float(f"{max(_runs_to_decide(judge), 2 * tally.runs):.2g}")
        yield f"A verdict may take {runs:,.0f} runs or more. {more}, or raise --tolerance."
    if judge.steps > (judge.options.steps or judge.steps):
        yield f"The runs were lengthened to the {needed:,} steps that a budget needs."
    if judge.steps < needed:
        yield (
            f"The plant may not have settled by step {judge.steps:,}, and the verdict says "
            f"nothing of later steps. To see it all, use --steps {needed}."
        )
