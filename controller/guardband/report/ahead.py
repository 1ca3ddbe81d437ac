"""The plan ahead, drawn on from what has just happened."""

from typing import Any

import numpy as np

from guardband.model import Array
from guardband.replay.summary import Summary
from guardband.report.lines import (
    BLUE,
    GREY,
    INK,
    RED,
    Lines,
    Trace,
    drawn_elsewhere,
    filled,
    rounded,
)
from guardband.report.page import Html, group, in_unit, plot, section
from guardband.report.words import span, time_unit
from guardband.scenario.units import measured_states, unit_of, unit_of_limit
from guardband.wire.ahead import Ahead, Numbers, Track

_NOW = {"type": "line", "x0": 0, "x1": 0, "y0": 0, "y1": 1, "yref": "paper"}


@np.errstate(all="ignore")
def plan_ahead(summary: Summary, ahead: Ahead | None, made_at_s: float | None = None) -> Html:
    """A plan may be a few steps older than the last step."""
    if ahead is None:
        return group([], "plots")
    note = (
        f"The next {span(ahead.lead_s[-1])}, counted from now. The band round a plan is its "
        "back-off, and that round a forecast is one standard deviation."
    )
    plots = _Plots(summary, ahead, 0 if made_at_s is None else summary.end_s - made_at_s)
    return group(section("The plan ahead", note, plots.all()), "plots")


class _Plots:
    def __init__(self, summary: Summary, ahead: Ahead, age_s: float) -> None:
        self._summary, self._ahead, self._lines = summary, ahead, Lines(summary)
        self._unit, size_s = time_unit(ahead.lead_s[-1])
        self._before = rounded((self._lines.x - summary.end_s) / size_s)
        self._after = rounded((np.array(ahead.lead_s) - age_s) / size_s)

    def all(self) -> list[Html]:
        scenario, ahead, plots = self._summary.scenario, self._ahead, []
        # A set point shares the plot of a limit on the same signal.
        setpoints = dict(ahead.setpoints)
        for each in (
            each for each in scenario.constraint if each.name in self._summary.limits.rows
        ):
            shared = [setpoints.pop(name) for name in list(setpoints) if each.terms == {name: 1}]
            traces = [*self._limit(each.name), *map(_setpoint, shared)]
            plots.append(self._plot(each.name, traces, unit_of_limit(scenario, each.name)))
        for name, track in setpoints.items():
            state, states = measured_states(scenario).get(name, name), scenario.model.states
            traces = self._so_far("estimate", states.index(state)) if state in states else []
            traces += [*_onward(track, "planned"), _setpoint(track)]
            plots.append(self._plot(name, traces, unit_of(scenario, name)))
        for index, (name, track) in enumerate(ahead.inputs.items()):
            traces = self._so_far("applied", index, shape="vh") + _onward(track, "planned")
            plots.append(self._plot(name, traces, unit_of(scenario, name)))
        for index, (name, track) in enumerate(ahead.signals.items()):
            if name not in drawn_elsewhere(scenario):
                traces = self._so_far("signals", index) + _onward(track, "expected")
                plots.append(self._plot(name, traces, unit_of(scenario, name)))
        return plots

    def _limit(self, name: str) -> list[Trace]:
        summary, sides = self._summary, self._summary.limits.rows[name]
        tracks = {
            sign: self._ahead.limits[summary.limits.names[row]] for row, sign in sides.items()
        }
        # Each side of a band has a back-off of its own.
        lower, upper = tracks.get(1) or tracks[-1], tracks.get(-1) or tracks[1]
        traces = self._so_far("value", min(sides)) + _onward(lower, "planned", upper.band)
        for row, sign in sides.items():
            before = self._lines.trace(summary.signal("limit")[sign > 0][:, row], "limit", RED)
            limit = _line([*before["y"], *(tracks[sign].aim or ())], "limit", RED, shape="hv")
            shown = {"showlegend": row == min(sides), "legendgroup": "limit"}
            traces.append(limit | shown | {"x": np.append(self._before, self._after)})
        return traces

    def _so_far(self, signal: str, item: int, **line: Any) -> list[Trace]:
        traces = self._lines.line(signal, item, "so far", BLUE, **line)
        return [trace | {"x": self._before} for trace in traces]

    def _plot(self, title: str, traces: list[Trace], unit: str) -> Html:
        # A long window must not squeeze out a short plan.
        shown = [max(self._before[0], -self._after[-1]), self._after[-1]]
        layout = {
            "meta": {"x": self._after, "axis": "ahead", "fit": True},
            "xaxis": in_unit(self._unit) | {"range": shown, "hoverformat": ".3~r"},
            "yaxis": in_unit(unit) | {"fixedrange": True},
            "shapes": [_NOW | {"line": {"color": INK, "width": 1}}],
            "hovermode": "x unified",
            "showlegend": True,
        }
        return plot(traces, layout, 220, title)


def _onward(track: Track, name: str, above: Numbers | None = None) -> list[Trace]:
    value, line = np.array(track.value, float), _line(track.value, name, BLUE, dash="dash")
    if not any(track.band or ()):
        return [line]
    low, high = value - np.array(track.band, float), value + np.array(above or track.band, float)
    return [
        _line(low, "band, least", BLUE, width=0) | {"showlegend": False},
        _line(high, "band", BLUE, width=0) | filled(BLUE, 0.2),
        line,
    ]


def _setpoint(track: Track) -> Trace:
    return _line(track.aim or [], "set point", GREY, dash="dot")


def _line(y: Numbers | Array, name: str, colour: str, **line: Any) -> Trace:
    style = {"color": colour, "width": 1.6, **line}
    return {"y": rounded(np.array(y, float)), "name": name, "mode": "lines", "line": style}
