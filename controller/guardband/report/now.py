"""How a running loop stands now. "All is well" is only what is left when nothing else applies."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from guardband.control.decision import Branch
from guardband.replay.live import Live
from guardband.replay.summary import Summary
from guardband.report.words import amount, listed, moment, percent, span
from guardband.scenario.units import unit_of, unit_of_limit
from guardband.wire.orders import State

Tone = Literal["violated", "undecided", "holds"]
RED: Tone = "violated"
AMBER: Tone = "undecided"
GREEN: Tone = "holds"

# A larger share of recent ticks without a timely command is worth a warning.
_LOST_SHARE = 0.1
# Noise explains a crossing of up to this many of its standard deviations.
_NOISE_LIKE = 3.0
_MOST_NAMED = 4
_HAND_BACK = "To hand back, run “guardband ctl auto”."
_MODES = {
    "manual": ("Manual", f"An operator sets the input, and no limit is held. {_HAND_BACK}"),
    "transfer": ("Handing back from manual", "The limits are not held until the law has it all."),
    "disarmed": ("Disarmed", "The safe input is applied. To start, run “guardband ctl arm”."),
    "shadow": ("Shadow", "This daemon only watches, and sends no command."),
}


class Condition(NamedTuple):
    tone: Tone
    headline: str
    detail: str


def conditions(live: Live, summary: Summary | None) -> list[Condition]:
    """At least one, and the gravest first."""
    found = list(_conditions(live, summary))
    if live.trouble:
        found.append(Condition(AMBER, "A message could not be read", f"{live.trouble}."))
    if found or not summary:
        return sorted(found, key=lambda condition: condition.tone != RED)
    held = "every limit is kept" if summary.limits.names else "the scenario states no limit"
    return [Condition(GREEN, "All is well", f"The law drives the plant, and {held}.")]


def is_current(live: Live, summary: Summary) -> bool:
    """Whether the last step still says how the plant stands."""
    return live.up and not live.plant_lost and summary.last is not None


def _conditions(live: Live, summary: Summary | None) -> Iterator[Condition]:
    if not (live.pulse and summary):
        yield Condition(AMBER, "Waiting for a daemon", "Start one with “guardband run”.")
        return
    state = live.pulse.state
    if not live.up:
        yield Condition(
            RED,
            "The daemon is silent",
            f"Nothing has been heard for {span(live.silence_s)}, since "
            f"{moment(live.pulse.time_s, summary.scenario)}. If it has stopped, the plant side "
            "applies the safe input. Check the plant, then start “guardband run” again.",
        )
        return
    if live.plant_lost:
        yield _plant_lost(live, summary)
    if state.fault is not None:
        yield Condition(
            RED,
            "Tripped",
            f"The cause: {state.fault.rstrip('.')}. The safe input is applied. Remove the cause, "
            "then run “guardband ctl clear” and “guardband ctl arm”.",
        )
    if is_current(live, summary):
        yield from _of_plant(summary, state.mode)
        yield from _of_control(live, summary, state)
    elif not live.plant_lost:
        yield Condition(AMBER, "Waiting for the plant", f"No sample from {state.endpoint} yet.")
    if state.log_error:
        yield Condition(AMBER, "The log is not being written", f"{state.log_error}.")


def _plant_lost(live: Live, summary: Summary) -> Condition:
    since = (
        f" for {span(live.step_age_s)}, since {moment(summary.end_s, summary.scenario)}"
        if summary.last
        else ""
    )
    return Condition(
        RED,
        "The plant is lost",
        f"No sample has come{since}, so its state is not known. "
        "Check the plant, and the bridge or simulator.",
    )


def _of_plant(summary: Summary, mode: str) -> Iterator[Condition]:
    assert summary.last
    margins = summary.latest("margins")
    if summary.last.branch == Branch.SAFE:
        dead = dead_sensors(summary)
        cause = f"There is no reading of {listed(dead)}" if dead else "The law has no command"
        detail = f"{cause}, so the safe input is sent and no limit is held. Check the sensors."
        yield Condition(RED, "A sensor is dead" if dead else "No usable reading", detail)
        return
    if np.isnan(margins).any():
        yield Condition(RED, "A margin is not known", "The law has no estimate of the state.")
    outside = [(row, tone) for row in range(len(margins)) if (tone := tone_of(summary, row, mode))]
    for row, tone in sorted(outside, key=lambda each: each[1] != RED)[:_MOST_NAMED]:
        yield _outside(summary, row, tone)
    if beyond := discomfort(summary):
        unit = unit_of(summary.scenario, summary.scenario.outputs[0])
        detail = f"By {amount(beyond, unit)}, which is charged to the budget."
        yield Condition(AMBER, "Outside the comfort band", detail)


def _outside(summary: Summary, row: int, tone: Tone) -> Condition:
    name, since_s = summary.header.limit_names[row], summary.limits.outside_since[row]
    depth = amount(-summary.latest("margins")[row], unit_of_limit(summary.scenario, name))
    length = span(summary.end_s - since_s + summary.scenario.period_s)
    began = moment(since_s, summary.scenario)
    detail = f"For {length}, since {began}."
    if since_s == summary.start_s:
        detail = f"For at least {length}: it was so when watching began, at {began}."
    if summary.scenario.control.law == "policy":
        return Condition(tone, f"Over the budget for {name} by {depth}", detail)
    if tone == AMBER:
        detail += " Noise can explain this much, and the stated risk allows it now and then."
    return Condition(tone, f"Outside {name} by {depth}", detail)


def _of_control(live: Live, summary: Summary, state: State) -> Iterator[Condition]:
    if state.mode == "manual" and summary.scenario.control.law == "filter":
        yield Condition(AMBER, "Manual", f"The filter checks the operator's input. {_HAND_BACK}")
    elif state.mode not in ("auto", "fault"):
        yield Condition(AMBER, *_MODES.get(state.mode, (state.mode, "The law is not driving.")))
    elif summary.header.purpose == "record":
        yield Condition(AMBER, "Recording", "A test signal drives the plant, and not the law.")
    elif state.mode == "auto" and summary.last and summary.last.branch == Branch.INFEASIBLE:
        detail = "No input can hold every risk, so the law breaks the limits as little as it can."
        yield Condition(AMBER, "Giving way", detail)
    if stale := [f"{name}: {x.trouble}" for name, x in state.forecasts.items() if x.trouble]:
        yield Condition(AMBER, "A signal is out of date", f"{listed(stale)}.")
    if live.lost_share > _LOST_SHARE:
        detail = f"In the last few seconds, {percent(live.lost_share)} had no command in time."
        yield Condition(AMBER, "Ticks are being missed", detail)
    if over := [each.name for each in summary.limits.results() if each.verdict == "violated"]:
        detail = f"Crossed too often since watching began: {listed(over)}."
        yield Condition(AMBER, "The risk has been exceeded", detail)


def tone_of(summary: Summary, row: int, mode: str) -> Tone | None:
    """None inside the limit. The law spends its risk on purpose, so a shallow crossing is amber."""
    margin = summary.latest("margins")[row]
    if not (summary.last and margin < 0):
        return None
    filtered = mode == "manual" and summary.scenario.control.law == "filter"
    held = (mode == "auto" or filtered) and summary.last.branch != Branch.INFEASIBLE
    return AMBER if held and -margin <= _NOISE_LIKE * summary.limits.noise[row] else RED


def dead_sensors(summary: Summary) -> list[str]:
    """While the safe input is sent, the outputs that the last step had no reading of."""
    if not (summary.last and summary.last.branch == Branch.SAFE):
        return []
    readings = zip(summary.scenario.outputs, summary.latest("y"), strict=True)
    return [name for name, reading in readings if np.isnan(reading)]


def discomfort(summary: Summary) -> float:
    """How far a thermostat's reading is outside its comfort band."""
    if not (thermostat := summary.scenario.thermostat):
        return 0.0
    (low, high), reading = thermostat.comfort, float(summary.readings[0])
    return max(0.0, low - reading, reading - high)
