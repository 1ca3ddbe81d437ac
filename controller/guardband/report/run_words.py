"""A run's summary in words and table cells, the same on a page and in the terminal."""

import math

from guardband.confidence import TOLERANCE, Verdict, overall
from guardband.replay.run_limits import CONFIDENCE, LimitResult
from guardband.replay.summary import Summary
from guardband.report.words import count, moment, percent, span
from guardband.runlog.records import AUTO

_NAMED = 4


def conclusion(summary: Summary, results: list[LimitResult]) -> tuple[Verdict, str, str]:
    """The verdict, its headline, and the grounds for it."""
    if not summary.steps:
        return "undecided", "No steps", "The controller took no sample from a plant."
    if summary.header.purpose == "record":
        return "undecided", "A recording", "No law drove the plant, so there is no risk to judge."
    if not results:
        return "undecided", "No limits to judge", "The scenario states no constraint."
    if not results[0].judged:
        return "undecided", *_unjudged(summary, results)
    verdict = overall(result.verdict for result in results)
    unit = summary.limits.unit
    deciding = [result for result in results if result.verdict == verdict]
    deciding.sort(key=lambda result: -result.rate.estimate / (result.risk or 1))
    shown = [result for result in deciding[:2] if result.violations] or deciding[:1]
    grounds = " ".join(_grounds(result, unit) for result in shown)
    if verdict == "violated":
        return verdict, f"The risk was exceeded: {_listed([r.name for r in deciding])}", grounds
    if verdict == "holds":
        return verdict, "The stated risk held", grounds
    grounds += " To test the scenario over many runs, use guardband verify."
    if any(result.rate.estimate > (1 + TOLERANCE) * (result.risk or 1) for result in deciding):
        return verdict, "Above the stated risk so far, but that may be chance", grounds
    if any(result.outside for result in results):
        return verdict, "In line with the stated risk; a longer run is needed to prove it", grounds
    return verdict, "No limit was crossed; a longer run is needed to prove the risk", grounds


def _unjudged(summary: Summary, results: list[LimitResult]) -> tuple[str, str]:
    outside = [f"{r.name} at {count(r.outside, 'step')}" for r in results if r.outside]
    seen = f"Crossed: {_listed(outside)}." if outside else "No limit was crossed."
    if not summary.modes[AUTO]:
        return "The law did not drive the plant", f"So its risk is not judged. {seen}"
    return "The risk is not judged", f"A report judges a budget over whole windows. {seen}"


def _grounds(result: LimitResult, unit: str) -> str:
    if result.gross:
        return f"“{result.name}” was crossed by {-result.least_margin:.3g}, too far for chance."
    return (
        f"“{result.name}” was crossed in {result.violations:,} of {count(result.judged, unit)}; "
        f"the long-run rate is {_bounds(result)}, against a risk of {percent(result.risk or 0)}."
    )


def _bounds(result: LimitResult) -> str:
    # A lower bound far below the upper one is as good as zero.
    lower, upper = result.rate.lower, result.rate.upper
    return f"{percent(lower if lower > upper / 1000 else 0)} to {percent(upper)}"


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _NAMED} more" if len(items) > _NAMED else ""
    return ", ".join(items[:_NAMED]) + more


def limit_table(
    summary: Summary, results: list[LimitResult], *, narrow: bool = False
) -> tuple[list[str], list[list[str]]]:
    def least(result: LimitResult) -> str:
        when = "" if narrow else f" at {moment(result.least_at_s)}"
        return f"{result.least_margin:.3g}{when}" if math.isfinite(result.least_margin) else "–"

    crossed = f"{summary.limits.unit.capitalize()}s crossed"
    header = ["Limit", "Risk", crossed, "Rate", f"{CONFIDENCE:.0%} bounds", "Least margin"]
    rows = [
        [
            result.name,
            "–" if result.risk is None else percent(result.risk),
            f"{result.violations:,} of {result.judged:,}",
            percent(result.rate.estimate) if result.judged else "–",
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
    if undriven := summary.steps - summary.modes[AUTO]:
        text += f" Not judged: {count(undriven, 'step')} that the law did not drive."
    return text


def key_figures(summary: Summary) -> list[tuple[str, str]]:
    flags, steps = summary.flags, max(summary.steps, 1)
    length_s = summary.end_s - summary.start_s + summary.scenario.period_s * bool(summary.steps)
    return [
        (f"steps in {span(length_s)}", f"{summary.steps:,}"),
        ("ticks missed", f"{summary.missed:,}"),
        ("of steps constrained", percent(flags["constrained"] / steps)),
        ("steps gave way", f"{flags['infeasible']:,}"),
        ("sensor faults", f"{flags['fault']:,}"),
        ("median compute time", span(summary.compute.quantile(0.5))),
    ]


def warnings(summary: Summary) -> list[str]:
    found = [f"The log is incomplete. {problem}." for problem in summary.problems[:10]]
    if len(summary.problems) > len(found):
        found.append(f"{len(summary.problems) - len(found):,} more gaps: see `guardband replay`.")
    if faults := summary.event_counts["fault"]:
        found.append(f"The plant side reported faults: {count(faults, 'event')} in the log.")
    if gave_way := summary.flags["infeasible"]:
        found.append(f"At {count(gave_way, 'step')} no input could hold every risk.")
    if blind := summary.flags["safe"]:
        found.append(f"For want of a reading, {count(blind, 'step')} took the safe input.")
    if summary.header.purpose == "resimulation":
        found.append("This is a re-simulation, not a record of what a plant did.")
    return found
