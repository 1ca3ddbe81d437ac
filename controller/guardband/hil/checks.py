"""The checks that a run passes or fails."""

from dataclasses import dataclass

import numpy as np

from guardband.confidence import TOLERANCE, Rate, RunningRates, Verdict, binomial_rate, verdict_of
from guardband.model import Array
from guardband.model.problem import Group
from guardband.policy.runner import Ledger
from guardband.runlog.arrays import Steps
from guardband.scenario import Scenario
from guardband.scenario.limits import scenario_limits
from guardband.verify.budget import BrokenBudgets
from guardband.verify.excursions import Excursions
from guardband.verify.settling import Extremes, Watched

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Check:
    name: str
    verdict: Verdict
    detail: str
    value: float | None = None
    limit: float | None = None

    def passes(self, *, strict: bool) -> bool:
        return self.verdict == "holds" or (self.verdict == "undecided" and not strict)


def plain_check(name: str, passed: bool, detail: str, *figures: float) -> Check:
    return Check(name, "holds" if passed else "violated", detail, *figures)


def risk_checks(
    scenario: Scenario,
    states: Array,
    inputs: Array,
    signals: Array,
    last_tick: int,
    confidence: float,
) -> list[Check]:
    """On the state at each tick: the rate of violations, and the worst of them."""
    limits = scenario_limits(scenario)
    ticks = np.arange(last_tick + 1 - len(states), last_tick + 1).clip(0)
    stages = limits.stage(ticks)
    margins = limits.margins(
        stages, states, inputs, np.column_stack([signals, ticks * scenario.period_s])
    )
    risks = limits.risk[stages].mean(axis=0)
    singles = [Group(name, [row], float(risks[row])) for row, name in enumerate(limits.names)]
    excursions, checks = Excursions(scenario, limits), []
    excursions.add(limits, ticks, margins, np.ones(len(ticks), bool))
    for group, depth in zip(singles + limits.groups, excursions.gross(), strict=True):
        rates, name = RunningRates(1), f"risk {group.name}"
        # A risk over a span has a trial for each whole span.
        span = int(max(limits.over_steps[group.rows[0]], 1))
        trials = len(ticks) // span
        rates.add(
            margins[: trials * span, group.rows]
            .reshape(trials, span * len(group.rows))
            .min(axis=1)[:, None]
        )
        unit = "ticks" if span == 1 else f"spans of {span} ticks"
        check = _rate_check(
            name, rates.rates(confidence)[0], group.risk, f"{trials} {unit}", confidence
        )
        if depth:
            detail = f"violated: crossed by {depth:.3g}, too far for chance"
            check = Check(name, "violated", detail, check.value, group.risk)
        checks.append(check)
    return checks


def settled_check(watched: Watched, states: Array) -> Check:
    extremes = Extremes(watched, states[0, :, None], len(states))
    for step, each in enumerate(states[:, :, None]):
        extremes.record(step, each)
    ranges = extremes.ranges()
    detail = ", ".join(
        f"{name} {low:.4g} to {high:.4g}" + " and not settled" * bool(unsettled)
        for name, low, high, unsettled in zip(
            watched.names, ranges.low[0], ranges.high[0], ranges.unsettled, strict=True
        )
    )
    return Check("settled", "undecided" if ranges.unsettled_runs else "holds", detail)


def budget_checks(budgets: BrokenBudgets, states: Array, steps: Steps) -> list[Check]:
    """On the true state at each tick. Each window that ended within the run is one trial."""
    policy, last_tick = budgets.policy, int(steps.tick[-1])
    ledger, broken = Ledger(policy, 1), []
    first_tick = last_tick + 1 - len(states)
    for step in range(
        first_tick // budgets.ticks_per_step, last_tick // budgets.ticks_per_step + 1
    ):
        tick = max(step * budgets.ticks_per_step, first_tick)
        truth = states[[tick - first_tick]] @ budgets.output_row
        sent = steps.sent[[np.searchsorted(steps.tick, tick)], 0]
        ledger.charge(step, truth, policy.signals.states_of(truth), policy.signals.actions_of(sent))
        if not (step + 1) % policy.window_steps:
            broken.append(ledger.broken[:, 0])
    window_ticks, checks = policy.window_steps * budgets.ticks_per_step, []
    for index, account in enumerate(policy.constraints):
        rate = binomial_rate(sum(bool(each[index]) for each in broken), len(broken), CONFIDENCE)
        trials = f"{len(broken)} windows of {window_ticks} ticks"
        checks.append(_rate_check(f"budget {account.name}", rate, account.risk, trials, CONFIDENCE))
    return checks


def _rate_check(name: str, rate: Rate, risk: float, trials: str, confidence: float) -> Check:
    verdict = verdict_of(rate.lower > risk, rate.upper <= risk * (1 + TOLERANCE))
    detail = (
        f"{verdict}: broken on {rate.estimate:.2%} of {trials} "
        f"({confidence:.0%} bounds {rate.lower:.2%} to {rate.upper:.2%}); the risk is {risk:.2%}"
    )
    return Check(name, verdict, detail, rate.estimate, risk)


def latency_check(median: float | None, p99: float | None, limit_s: float) -> Check:
    """From asking a device for a reading until it has taken the command that answers it."""
    if median is None or p99 is None:
        return plain_check("latency", False, "no command reached a device")
    detail = (
        f"{median * 1e3:g} ms from reading to write, {p99 * 1e3:g} ms at the 99th percentile; "
        f"the limit is {limit_s * 1e3:g} ms"
    )
    return plain_check("latency", p99 <= limit_s, detail, p99, limit_s)


def missed_check(steps: Steps, missed: int, late: int, limit: float) -> Check:
    blind, ticks = int(np.isnan(steps.y).any(axis=1).sum()), len(steps.y) + missed
    share = min(1.0, (missed + late + blind) / ticks)
    detail = (
        f"{share:.2%} of {ticks} ticks: {missed} had no step, {late} a late command and {blind} "
        f"no new reading; the limit is {limit:.2%}"
    )
    return plain_check("missed ticks", share <= limit, detail, share, limit)


def trip_check(fault: str | None, failure: str | None, *, expected: bool) -> Check:
    if expected:
        return plain_check("trip", fault is not None, fault or "none, though one was expected")
    return plain_check("no trip", not (fault or failure), fault or failure or "none")


def safe_check(scenario: Scenario, final: list[float], problems: list[str]) -> Check:
    """To within a device's rounding."""
    spans = [abs(each.max or 0) + abs(each.min or 0) or 1 for each in scenario.input_limits]
    is_safe = bool(
        np.all(np.abs(np.subtract(final, scenario.safe_input)) <= np.multiply(spans, 0.01))
    )
    found = ", ".join(
        f"{name} = {u:g}" for name, u in zip(scenario.model.inputs, final, strict=True)
    )
    return plain_check("safe at the end", is_safe, "; ".join([found, *problems]))
