"""The live page: how things stand now, and under it the report of what has been watched."""

from guardband.replay.live import Live
from guardband.report.ahead import plan_ahead
from guardband.report.now import conditions, is_current
from guardband.report.page import Html, cards, group, heading, paragraph, verdict
from guardband.report.readings import Readings
from guardband.report.run import event_list, plots, statistics
from guardband.report.words import count, moment
from guardband.runlog.records import AUTO


def live_parts(live: Live) -> list[Html]:
    """Always the same five groups, so that the script can hold one still and update the rest."""
    summary = live.summary()
    first, *others = conditions(live, summary)
    now = [verdict(*first), *(verdict(f"{tone} minor", *words) for tone, *words in others)]
    if not (summary and live.pulse):
        return [group(now, "now"), *(group([], x) for x in ("plots", "totals", "plots", "events"))]
    state, time_s = live.pulse.state, max(live.pulse.time_s, summary.end_s)
    current = is_current(live, summary)
    mode = f"{state.mode} mode" if live.up else "last heard"
    now.append(cards(Readings(summary, state, current).cards()))
    now.append(
        paragraph(
            f"{state.name} · {mode} · {moment(time_s, summary.scenario)} into the run", "note"
        )
    )
    totals = [heading("Since watching began"), *statistics(summary)]
    if state.dropped:
        totals.append(
            paragraph(f"The log has dropped {count(state.dropped, 'record')}.", "warning")
        )
    events = event_list(summary, newest_first=True)
    # In any other mode the law still plans, but the plant does not follow.
    plan = live.pulse.ahead if current and state.mode == AUTO else None
    ahead = plan_ahead(summary, plan, live.planned_at_s)
    return [group(now, "now"), ahead, group(totals, "totals"), plots(summary), events]
