"""What went wrong in a run that the verdict on its risk leaves out."""

from guardband.replay.summary import Summary
from guardband.report.words import amount, count, moment, span
from guardband.scenario.units import unit_of_limit

_MODES = {
    "manual": "in manual",
    "transfer": "on the way back from manual",
    "disarmed": "while disarmed",
    "fault": "while tripped",
    "shadow": "under another controller",
}
_MOST_NAMED = 4


def alarms(summary: Summary) -> list[str]:
    """Sentences without their full stops, the gravest first."""
    found, scenario, outages = [], summary.scenario, summary.outages
    for name, worst in list(summary.limits.undriven.items())[:_MOST_NAMED]:
        depth, mode = amount(worst.depth, unit_of_limit(scenario, name)), worst.mode
        during = _MODES.get(mode, f"in {mode} mode")
        found.append(
            f"“{name}” was crossed by {depth} {during}, at {moment(worst.time_s, summary.scenario)}"
        )
    if fault := next((event for event in summary.events if event.kind == "fault"), None):
        found.append(f"At {moment(fault.time_s, summary.scenario)} {fault.text[:300]}")
    elif summary.modes["fault"]:
        found.append(f"The plant side was tripped for {count(summary.modes['fault'], 'step')}")
    if outages.count:
        times = f", in {outages.count:,} outages" * (outages.count > 1)
        length, start = span(outages.seconds), moment(outages.first_s, summary.scenario)
        found.append(f"The plant was lost for {length}{times}, from {start}")
    # A sensor may take a moment to give its first reading.
    if (blind_s := summary.flags["safe"] * scenario.period_s) > scenario.sensor_timeout_s:
        found.append(f"A sensor was dead, and the safe input was sent for {span(blind_s)}")
    return found
