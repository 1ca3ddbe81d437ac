"""A run's summary in words and table cells, the same on a page and in the terminal."""

import math

from guardband.confidence import TOLERANCE, Verdict, overall
from guardband.replay.run_limits import CONFIDENCE, LimitResult
from guardband.replay.summary import Summary
from guardband.report.alarms import alarms
from guardband.report.words import amount, count, listed, moment, money, percent, span
from guardband.scenario.units import unit_of, unit_of_limit


def conclusion(summary: Summary, results: list[LimitResult]) -> tuple[Verdict, str, str]:
    """The verdict, its headline, and the grounds for it. The headline says what it covers."""
    verdict, headline, grounds = _conclusion(summary, results)
    scope = []
    if summary.omitted and summary.steps:
        start, end = (moment(x, summary.scenario) for x in (summary.start_s, summary.end_s))
        scope.append(f"from {start} to {end}")
    if any(result.judged for result in results) and alarms(summary):
        scope.append("while the law drove")
    if scope:
        headline = f"{', '.join(scope).capitalize()}: {headline[0].lower()}{headline[1:]}"
    return verdict, headline, grounds


def _conclusion(summary: Summary, results: list[LimitResult]) -> tuple[Verdict, str, str]:
    if not summary.steps:
        return "undecided", "No steps", "The controller took no sample from a plant."
    if summary.header.purpose == "record":
        return "undecided", "A recording", "No law drove the plant, so there is no risk to judge."
    if not results:
        return "undecided", "No limits to judge", "The scenario states no constraint."
    if not any(result.judged for result in results):
        return "undecided", *_unjudged(summary, results)
    verdict = overall(result.verdict for result in results)
    deciding = [result for result in results if result.verdict == verdict]
    deciding.sort(key=lambda result: -result.rate.estimate / (result.risk or 1))
    shown = [result for result in deciding[:2] if result.violations] or deciding[:1]
    grounds = " ".join(_grounds(summary, result) for result in shown)
    if verdict == "violated":
        return verdict, f"The risk was exceeded: {listed([r.name for r in deciding])}", grounds
    if verdict == "holds":
        return verdict, "The stated risk held", grounds
    grounds += " To test the scenario over many runs, use guardband verify."
    if any(result.rate.estimate > (1 + TOLERANCE) * (result.risk or 1) for result in deciding):
        return verdict, "Above the stated risk so far, but that may be chance", grounds
    if any(result.violations for result in results):
        return verdict, "In line with the stated risk; a longer run is needed to prove it", grounds
    return verdict, "No limit was crossed; a longer run is needed to prove the risk", grounds


def _unjudged(summary: Summary, results: list[LimitResult]) -> tuple[str, str]:
    outside = [f"{r.name} at {count(r.outside, 'step')}" for r in results if r.outside]
    seen = f"Crossed: {listed(outside)}." if outside else "No crossing was seen."
    if not summary.driven:
        return "The law did not drive the plant", f"So its risk is not judged. {seen}"
    return (
        "The risk is not judged",
        f"A budget or a risk over a span is judged by whole windows. {seen}",
    )


def _grounds(summary: Summary, result: LimitResult) -> str:
    judged = count(result.judged, result.unit)
    if result.violations and result.name not in summary.limits.undriven:
        depth = amount(-result.least_margin, unit_of_limit(summary.scenario, result.name))
        judged += f", by {depth} at worst"
    crossed = f"“{result.name}” was crossed in {result.violations:,} of {judged}"
    if result.gross:
        return f"{crossed}, and too far for chance."
    return (
        f"{crossed}; "
        f"the long-run rate is {_bounds(result)}, against a risk of {percent(result.risk or 0)}."
    )


def _bounds(result: LimitResult) -> str:
    # A lower bound far below the upper one is as good as zero.
    lower, upper = result.rate.lower, result.rate.upper
    return f"{percent(lower if lower > upper / 1000 else 0)} to {percent(upper)}"


def _rate(result: LimitResult) -> str:
    # Behind a sensor the rate is a mean of chances, which may come to far less than one step.
    return percent(result.rate.estimate if result.rate.estimate * result.judged >= 0.5 else 0)


def limit_table(
    summary: Summary, results: list[LimitResult], *, narrow: bool = False
) -> tuple[list[str], list[list[str]]]:
    def least(result: LimitResult) -> str:
        when = "" if narrow else f" at {moment(result.least_at_s, summary.scenario)}"
        margin = amount(result.least_margin, unit_of_limit(summary.scenario, result.name))
        return f"{margin}{when}" if math.isfinite(result.least_margin) else "–"

    crossed = f"{summary.limits.unit.capitalize()}s crossed"
    rate = "Estimated rate" if summary.limits.estimated and not narrow else "Rate"
    header = ["Limit", "Risk", crossed, rate, f"{CONFIDENCE:.0%} bounds", "Least margin"]
    rows = [
        [
            result.name,
            "–" if result.risk is None else percent(result.risk),
            f"{result.violations:,} of {result.judged:,}"
            + f" {result.unit}s" * (result.unit != summary.limits.unit),
            _rate(result) if result.judged else "–",
            _bounds(result) if result.judged else "–",
            least(result),
            result.verdict,
        ]
        for result in results
    ]
    return [*header, "Verdict"], rows


def method(summary: Summary) -> str:
    text = (
        f"A risk holds when its upper bound is at most {1 + TOLERANCE:g} times the stated risk, "
        "and is exceeded when its lower bound is above it."
    )
    if summary.limits.unit == "step":
        text += " The bounds allow for the correlation between steps."
    if summary.limits.estimated:
        text += (
            " Crossings are those of the estimate; the rate and its bounds are for the true "
            "state, allowing for the estimate's error as the model gives it."
        )
    if undriven := summary.steps - summary.driven:
        text += f" Not judged: {count(undriven, 'step')} that the law did not drive."
    return text


def key_figures(summary: Summary) -> list[tuple[str, str]]:
    flags, steps = summary.flags, max(summary.steps, 1)
    length_s = summary.end_s - summary.start_s + summary.scenario.period_s * bool(summary.steps)
    of_law = [
        ("of steps constrained", percent(flags["constrained"] / steps)),
        ("steps gave way", f"{flags['infeasible']:,}"),
    ]
    if summary.scenario.control.law == "policy":
        of_law = []
    if summary.bill is not None:
        of_law.append(("on the bill", money(summary.bill)))
    for name, error in summary.rms_errors.items():
        if isinstance(summary.scenario.setpoint.get(name), str):
            of_law.append((f"RMS error of {name}", amount(error, unit_of(summary.scenario, name))))
    return [
        (f"steps in {span(length_s)}", f"{summary.steps:,}"),
        ("ticks missed", f"{summary.missed:,}"),
        *of_law,
        ("sensor faults", f"{flags['fault']:,}"),
        ("median compute time", span(summary.compute.quantile(0.5))),
    ]


def gaps(summary: Summary) -> list[str]:
    """What the summary does not cover."""
    found = [f"The log is incomplete. {problem}." for problem in summary.problems[:10]]
    if len(summary.problems) > len(found):
        found.append(f"{len(summary.problems) - len(found):,} more gaps: see `guardband replay`.")
    if (omitted := summary.omitted) and omitted.steps:
        found.append(
            f"This is an excerpt. It leaves out {count(omitted.steps, 'step')}, "
            f"with {omitted.outside:,} outside a limit."
        )
    elif omitted:
        found.append("This is an excerpt. The run has other files, which were not read.")
    return found


def warnings(summary: Summary) -> list[str]:
    found = gaps(summary)
    if gave_way := summary.flags["infeasible"]:
        found.append(f"At {count(gave_way, 'step')} no input could hold every risk.")
    if blind := summary.flags["safe"]:
        found.append(f"For want of a reading, {count(blind, 'step')} took the safe input.")
    if summary.header.purpose == "resimulation":
        found.append("This is a re-simulation, not a record of what a plant did.")
    return found
