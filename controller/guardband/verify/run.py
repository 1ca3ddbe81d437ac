"""Add batches of runs until there is a verdict."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import msgspec
import numpy as np
from scipy.special import ndtri

from guardband.build import build_controller
from guardband.confidence import Verdict, overall
from guardband.errors import InputError
from guardband.scenario import Scenario, with_setpoint
from guardband.scenario.limits import scenario_limits
from guardband.tables.profiles import with_files_read
from guardband.verify.experiment import Experiment, build_truth, run_events
from guardband.verify.failures import explained
from guardband.verify.judge import Judge, risks_by_step
from guardband.verify.options import VerifyOptions
from guardband.verify.plan import MAX_DEFAULT_STEPS, batches, natural_steps
from guardband.verify.result import Cost, Curves, Finding, Result, StateRange, Stopped
from guardband.verify.settling import BLOCKS, Watched
from guardband.verify.tally import Runs, Tally
from guardband.verify.workers import WorkersLostError, tallies

MAX_STEPS_TIMES_LIMITS = 5_000_000
# The bounds allow a look after every batch, but it takes time, so the runs must first grow.
_GROWTH_BETWEEN_LOOKS = 1.15
_PROGRESS_EVERY_S = 0.1
# Runs that have not settled begin again at twice the length, at most this often.
_DOUBLINGS = 4

# Told the runs finished, and about how much of the work that is.
Progress = Callable[[int, float], None]


def verify_scenario(
    scenario: Scenario, options: VerifyOptions | None = None, progress: Progress | None = None
) -> Result:
    """Ctrl-C or the loss of a worker ends the check early, and keeps the runs so far."""
    options = options or VerifyOptions()
    scenario = _as_population(with_files_read(scenario))
    # A mistake in the plant is refused here, not in a worker.
    plant = build_truth(scenario, options, Runs(0, 1))
    watched = Watched.of(scenario, plant.wiring, options.may_drift)
    mission = _mission(scenario, options)
    gains = build_controller(scenario).gains()
    limits, events = scenario_limits(scenario), run_events(scenario, gains)
    after_s = max([0, *(end for _, end in options.excuse), *(each[0] for each in options.mission)])
    needed = events.steps if events else natural_steps(scenario, gains, after_s)
    columns = len(limits.names) + len(limits.groups)
    least = needed if events else int(limits.over_steps.max(initial=1))
    lengths = _lengths(options.steps, needed, least, columns)
    clock, failure = _Clock(options, progress), None
    for steps in lengths:
        judge = Judge(limits, events, steps, scenario.period_s, options)
        if not judge.judged.any():
            raise InputError(f"--excuse: expected some of the {steps:,} steps to be left to judge")
        experiment = Experiment(scenario, gains, options, mission, watched, judge.judged)
        attempt = Tally.empty(
            steps, columns, len(events.names) if events else 0, len(watched.names)
        )
        try:
            stopped = _collect(experiment, judge, attempt, clock)
        except KeyboardInterrupt:
            stopped = "interrupted"
        except WorkersLostError as error:
            stopped, failure = "failed", str(error)
        if attempt.runs or steps == lengths[0]:
            last = experiment, judge, attempt
        if stopped != "unsettled":
            break
    experiment, judge, tally = last
    result = _result(experiment, judge, tally, stopped, clock.elapsed_s, needed)
    return explained(replace(result, varied=[*plant.drawn], failure=failure), experiment, tally)


def _as_population(scenario: Scenario) -> Scenario:
    """A policy is learned for one plant, and has no model whose uncertainty could stand in."""
    if scenario.simulation.uncertainty is not None or scenario.control.law == "policy":
        return scenario
    stated = msgspec.structs.replace(scenario.simulation, uncertainty=scenario.model.uncertainty)
    return msgspec.structs.replace(scenario, simulation=stated)


def _mission(scenario: Scenario, options: VerifyOptions) -> dict[int, Scenario]:
    if options.mission and scenario.control.law == "policy":
        raise InputError("--setpoint: a policy has no set points")
    changes = {}
    for at_s, name, value in sorted(options.mission):
        scenario = with_setpoint(scenario, {name: value})
        changes[math.ceil(at_s * scenario.rate_hz - 1e-9)] = scenario
    return changes


def _lengths(stated: int | None, needed: int, least: int, columns: int) -> list[int]:
    """The steps in a run at each attempt."""
    most = MAX_STEPS_TIMES_LIMITS // max(columns, 1)
    steps = max(stated or min(needed, MAX_DEFAULT_STEPS, most), least)
    if steps > most:
        raise InputError(f"--steps: expected at most {most:,} with {columns} limits, got {steps:,}")
    return sorted({min(steps << n, most) for n in range(1 if stated else 1 + _DOUBLINGS)})


@dataclass
class _Clock:
    """Keeps the time limit, and reports progress meanwhile."""

    options: VerifyOptions
    progress: Progress | None

    def __post_init__(self) -> None:
        self._started, self._reported_s = time.monotonic(), -math.inf

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    def out_of_time(self, runs: int, expected_runs: int) -> bool:
        elapsed_s = self.elapsed_s
        if self.progress and elapsed_s > self._reported_s + _PROGRESS_EVERY_S:
            self._reported_s = elapsed_s
            share = max(runs / expected_runs, elapsed_s / self.options.allowed_s)
            self.progress(runs, min(share, 0.99))
        return elapsed_s > self.options.allowed_s


def _collect(experiment: Experiment, judge: Judge, tally: Tally, clock: _Clock) -> Stopped:
    options, next_look = judge.options, 0.0
    plan = batches(experiment.scenario, options.runs)
    expected = options.runs or _runs_to_decide(judge)
    results = tallies(experiment, plan, options, lambda: clock.out_of_time(tally.runs, expected))
    with closing(results):
        for result in results:
            tally.add(result)
            if tally.runs == options.runs or (options.runs is None and tally.runs >= next_look):
                next_look = tally.runs * _GROWTH_BETWEEN_LOOKS
                verdict = overall(found.verdict for found in judge.findings(tally))
                if verdict != "violated" and not judge.settled(tally):
                    return "unsettled"
                if verdict != "undecided" or options.runs:
                    return "runs" if options.runs else "decided"
    return "time"


def _runs_to_decide(judge: Judge) -> int:
    """Roughly the runs that show `holds` where the smallest risk is spent in full."""
    risk = judge.least_risk or 0.5
    # The worst of many steps lies this many standard errors high, and its bound 3.6 more.
    errors = 3.6 - float(ndtri(1 / (judge.steps + 1)))
    return math.ceil((errors / judge.options.tolerance) ** 2 * (1 - risk) / max(risk, 1e-30))


def _result(
    experiment: Experiment,
    judge: Judge,
    tally: Tally,
    stopped: Stopped,
    seconds: float,
    needed: int,
) -> Result:
    scenario = experiment.scenario
    options, steps, findings = judge.options, judge.steps, judge.findings(tally)
    if not tally.runs:
        findings = [Finding(each.name, each.kind, each.risk, "undecided") for each in findings]
    curves = None
    if tally.trace:
        curves = Curves(
            tally.trace, tally.by_step[0] / tally.runs, risks_by_step(judge.limits, steps)
        )
    return Result(
        verdict=_verdict(findings, stopped),
        scenario=scenario.name,
        plant=_plant_name(scenario, options),
        varied=[],
        law=scenario.control.law,
        runs=tally.runs,
        steps=steps,
        seed=options.seed,
        judge=options.judge,
        excuse=options.excuse,
        tolerance=options.tolerance,
        confidence=options.confidence,
        stopped=stopped,
        limits=findings,
        states=_states(experiment.watched.names, tally),
        cost=_cost(tally, slice(0, 2), steps),
        settled_cost=_cost(tally, slice(1, 2), steps - steps // 2),
        rms_errors={k: math.sqrt(v / (tally.runs * steps)) for k, v in tally.squares.items()},
        bill=tally.bill / tally.runs if tally.bill else None,
        infeasible_rate=tally.infeasible / (tally.runs * steps) if tally.runs else None,
        unsettled_runs=tally.ranges.unsettled_runs,
        notes=_notes(judge, tally, findings, stopped, needed),
        seconds=seconds,
        steps_per_second=tally.runs * steps / seconds,
        curves=curves,
    )


def _plant_name(scenario: Scenario, options: VerifyOptions) -> str:
    if options.plant:
        return "own"
    name = scenario.simulation.plant
    return "equation" if name == "linear" and scenario.model.equations else name


def _verdict(findings: list[Finding], stopped: Stopped) -> Verdict:
    """A check that was cut short, or whose runs never settled, does not pass."""
    whole: Verdict = "holds" if stopped in ("decided", "runs") else "undecided"
    return overall([whole, *(finding.verdict for finding in findings)])


def _states(names: list[str], tally: Tally) -> list[StateRange]:
    ranges = tally.ranges
    ends = np.stack([ranges.low.T, ranges.high.T], axis=-1).tolist()
    return [
        StateRange(name, tuple(whole), tuple(late), int(unsettled))
        for name, (whole, late), unsettled in zip(names, ends, ranges.unsettled, strict=True)
        if tally.runs
    ]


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
    if tally.runs and judge.steps < BLOCKS:
        notes.append(f"A run of under {BLOCKS} steps cannot show that the loop settles.")
    elif not judge.settled(tally):
        notes.append(
            f"The loop had not come to rest by the end of {tally.ranges.unsettled_runs:,} runs."
        )
    if tally.infeasible > 0.01 * tally.runs * judge.steps:
        share = tally.infeasible / (tally.runs * judge.steps)
        notes.append(f"In {share:.1%} of steps no input could meet the limits.")
    return notes


def _advice(
    judge: Judge, tally: Tally, findings: list[Finding], stopped: Stopped, needed: int
) -> Iterator[str]:
    if stopped == "unsettled":
        yield "If it is only slow, raise --steps. If it is meant to drift, name it in --may-drift."
    elif overall(finding.verdict for finding in findings) == "undecided":
        more = "Leave out --runs" if stopped == "runs" else "Raise --time-limit"
        runs = float(f"{max(_runs_to_decide(judge), 2 * tally.runs):.2g}")
        yield f"A verdict may take {runs:,.0f} runs or more. {more}, or raise --tolerance."
    if judge.steps > (judge.options.steps or judge.steps):
        yield f"The runs were lengthened to the {judge.steps:,} steps that a risk spans."
    if judge.steps < needed:
        yield f"The verdict says nothing of later steps. To see them all, use --steps {needed}."
