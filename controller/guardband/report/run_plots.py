"""The plots of one run. All share a time axis, so zooming one zooms them all."""

import math
from typing import Any

import numpy as np

from guardband.model import Array
from guardband.replay.run_limits import StatedLimits
from guardband.replay.summary import FLAGS, Summary
from guardband.report.page import COLOURS, Html, label, plot

Trace = dict[str, Any]

BLUE, AMBER, GREEN, PINK, SKY, ORANGE, GREY = COLOURS
RED = "#c0281c"
_LANES = {
    "free": ("free", SKY),
    "constrained": ("constrained", AMBER),
    "infeasible": ("gave way", RED),
    "safe": ("safe input", RED),
    "saturated": ("input at a limit", GREY),
    "fault": ("sensor fault", ORANGE),
    "missed": ("missed tick", ORANGE),
    "undriven": ("law not driving", PINK),
}
_TIME_UNITS = (("days", 86400, 4), ("h", 3600, 3), ("min", 60, 10), ("s", 1, 0))


class RunPlots:
    def __init__(self, summary: Summary) -> None:
        self._summary, self._scenario = summary, summary.scenario
        start, end = (side[:, 0] for side in summary.signal("time_s"))
        self._unit, self._unit_s = next(
            (unit, size) for unit, size, least in _TIME_UNITS if end[-1] - start[0] >= least * size
        )
        # Lines break where the plant was away, rather than draw what nobody measured.
        longest_s = (2.5 + summary.stride) * self._scenario.period_s
        self._breaks = np.flatnonzero(start[1:] - end[:-1] > longest_s) + 1
        self._times = self._in_units(start)
        self._x = np.insert(self._times, self._breaks, self._in_units(end[self._breaks - 1]))
        self._range = self._in_units(np.array([start[0], end[-1] + self._scenario.period_s]))

    def limits(self) -> list[Html]:
        """Each constraint's value against its limits and their back-offs."""
        if not isinstance(self._summary.limits, StatedLimits):
            return []
        plots, row = [], 0
        for constraint in self._scenario.constraint:
            signs = [
                s for s, side in ((1, constraint.min), (-1, constraint.max)) if side is not None
            ]
            sides = {row + index: sign for index, sign in enumerate(signs)}
            traces = [trace for side in sides.items() for trace in self._guard_band(*side, row)]
            traces += self._line("value", row, _terms(constraint.terms), BLUE)
            traces.append(self._crossings(sides))
            plots.append(self._plot(constraint.name, traces, 250))
            row += len(sides)
        return plots

    def margins(self) -> list[Html]:
        plots = []
        for row, name in enumerate(self._summary.header.limit_names):
            budget = self._scenario.control.law == "policy"
            traces = self._line("margins", row, "budget left" if budget else "margin", BLUE)
            if not budget:
                traces += self._line("psi", row, "ψ", GREEN)
            traces.append(self._crossings({row: 1}, "margins"))
            low, high = (side[:, row] for side in self._summary.signal("margins"))
            axis = {"rangemode": "tozero", "zerolinecolor": RED, **_close_up(low, high)}
            plots.append(self._plot(name, traces, yaxis=axis))
        return plots

    def states(self) -> list[Html]:
        """A state and an output of one name share a plot."""
        outputs, states = self._scenario.outputs, self._scenario.model.states
        plots = []
        for name in dict.fromkeys([*outputs, *states]):
            traces = []
            if name in outputs:
                target = outputs.index(name)
                traces += self._line("y", target, "measured", BLUE, sparse=True)
            if name in states:
                target = len(outputs) + states.index(name)
                if self._scenario.measurement or self._summary.flags["fault"]:
                    traces += self._line("estimate", states.index(name), "estimate", GREEN)
            traces += self._line("setpoint", target, "set point", GREY, shape="hv", dash="dash")
            plots += [self._plot(name, traces)] * bool(traces)
        return plots

    def inputs(self) -> list[Html]:
        plots = []
        for index, name in enumerate(self._scenario.model.inputs):
            # What a sample reports as applied is what was in force up to it.
            traces = self._line("u", index, "law's command", AMBER, shape="hv")
            traces += self._line("applied", index, "applied", BLUE, shape="vh")
            limits = self._scenario.input_limits[index]
            low, high = (side[:, index] for side in self._summary.signal("applied"))
            near = _near([limits.min, limits.max], np.fmin.reduce(low), np.fmax.reduce(high))
            plots.append(self._plot(name, traces, shapes=list(map(_level, near))))
        return plots

    def timeline(self) -> Html:
        """A lane for each branch, flag and kind of event that occurred."""
        traces, happened = [], self._summary.signal("flags")[1] > 0
        for index, flag in enumerate(FLAGS):
            if happened[:, index].any():
                traces.append(self._lane(*_LANES[flag], happened[:, index]))
        events = self._summary.events
        for kind in dict.fromkeys(event.kind for event in events):
            chosen = [event for event in events if event.kind == kind]
            traces.append(
                {
                    "x": self._in_units(np.array([event.time_s for event in chosen])),
                    "y": [label(f"{kind} event")] * len(chosen),
                    "hovertext": [label(event.text[:120]) for event in chosen],
                    "hoverinfo": "x+text",
                    "cliponaxis": False,
                    "mode": "markers",
                    "marker": {"symbol": "diamond", "size": 8, "color": "#1c2430"},
                }
            )
        axis = {"type": "category", "autorange": "reversed", "fixedrange": True, "ticksuffix": "  "}
        height = 64 + 24 * len(traces)
        return self._plot(
            "", traces, height, yaxis=axis, showlegend=False, hovermode="closest", margin={"t": 12}
        )

    def timing(self) -> Html:
        longest = self._summary.signal("timing")[1] * 1e3
        names = ("compute", "sample late by", "sample to applied command")
        traces = [
            self._trace(longest[:, index], name, colour, {"width": 1})
            for index, (name, colour) in enumerate(zip(names, (BLUE, AMBER, GREEN), strict=True))
            if (longest[:, index] > 0).any()
        ]
        return self._plot("milliseconds", traces, yaxis={"rangemode": "tozero"})

    def _in_units(self, seconds: Array) -> Array:
        step = self._scenario.period_s * self._summary.stride / self._unit_s
        return np.round(seconds / self._unit_s, 1 - math.floor(math.log10(step)))

    def _plot(self, title: str, traces: list[Trace], height: int = 200, **layout: Any) -> Html:
        shared = {
            "title": {"text": label(title)},
            "meta": {"x": self._x},
            "xaxis": {"range": self._range, "ticksuffix": f" {self._unit}"},
            "hovermode": "x unified",
            "showlegend": True,
        }
        return plot(traces, shared | layout, height)

    def _trace(self, values: Array, name: str, colour: str, line: Trace) -> Trace:
        y = np.insert(_rounded(values), self._breaks, np.nan)
        return {"y": y, "name": label(name), "mode": "lines", "line": {"color": colour, **line}}

    def _line(
        self, signal: str, item: int, name: str, colour: str, sparse: bool = False, **line: Any
    ) -> list[Trace]:
        """Where thinned, a band from the least to the greatest value. Nothing if it is all NaN."""
        low, high = (side[:, item] for side in self._summary.signal(signal))
        if np.isnan(low).all():
            return []
        if self._summary.stride == 1:
            trace = self._trace(low, name, colour, {"width": 1.6, **line})
            # A slow sensor's readings have no neighbours to be joined to.
            dots = {"mode": "lines+markers", "marker": {"size": 3}}
            return [trace | dots if sparse and np.isnan(low).any() else trace]
        edge, same = {"width": 1, **line}, {"legendgroup": label(name)}
        return [
            self._trace(low, f"{name}, least", colour, edge) | same | {"showlegend": False},
            self._trace(high, name, colour, edge)
            | same
            | {"fill": "tonexty", "fillcolor": _tint(colour, 0.45)},
        ]

    def _guard_band(self, row: int, sign: int, first_row: int) -> list[Trace]:
        # Where thinned, the tightest limit of each stretch is the one drawn.
        limit, guard = (self._summary.signal(key)[sign > 0][:, row] for key in ("limit", "guard"))
        shown = {"showlegend": row == first_row}
        band = {"legendgroup": "back-off", "fill": "tonexty", "fillcolor": _tint(AMBER, 0.25)}
        return [
            self._trace(limit, "limit", RED, {"width": 1.6, "shape": "hv"})
            | shown
            | {"legendgroup": "limit"},
            self._trace(guard, "back-off", AMBER, {"width": 0.6, "shape": "hv"}) | shown | band,
        ]

    def _crossings(self, sides: dict[int, int], signal: str = "value") -> Trace:
        """Taken from the unrounded margins, so that the smallest crossing still shows."""
        times, values = [], []
        for row, sign in sides.items():
            crossed = self._summary.signal("margins")[0][:, row] < 0
            times.append(self._times[crossed])
            values.append(self._summary.signal(signal)[sign < 0][crossed, row])
        return {
            "x": np.concatenate(times),
            "y": _rounded(np.concatenate(values)),
            "name": "crossed",
            "mode": "markers",
            "marker": {"color": RED, "size": 6 if sum(map(len, times)) < 300 else 3},
        }

    def _lane(self, name: str, colour: str, on: np.ndarray) -> Trace:
        """Bars with an outline, so that a single step in a day is still a visible line."""
        edges = np.flatnonzero(np.diff(on, prepend=False, append=False))
        ends = self._summary.signal("time_s")[1][edges[1::2] - 1, 0] + self._scenario.period_s
        starts = self._times[edges[::2]]
        return {
            "type": "bar",
            "orientation": "h",
            "base": starts,
            "x": np.round(self._in_units(ends) - starts, 10),
            "y": [name] * len(starts),
            "width": 0.6,
            "offset": -0.3,
            "hoverinfo": "y",
            "marker": {"color": colour, "line": {"color": colour, "width": 1}},
        }


def _rounded(values: Array) -> Array:
    """To a ten-thousandth of their range, or finer, which keeps the page small."""
    finite = values[np.isfinite(values)]
    size = (
        float(max(finite.max() - finite.min(), 1e-5 * np.abs(finite).max())) if finite.size else 0
    )
    return np.round(values, 4 - math.floor(math.log10(size))) if 1e-200 < size < 1e200 else values


def _close_up(low: Array, high: Array) -> Trace:
    """A range that cuts off a long approach, which would flatten the rest, but no crossing."""
    known = np.isfinite(low) & np.isfinite(high)
    top = 2.5 * np.quantile(high[known], 0.7) if known.any() else 0
    if not 0 < top < high[known].max(initial=0) / 1.5:
        return {}
    bottom = min(low[known].min(), 0)
    return {"range": [bottom - 0.08 * (top - bottom), top]}


def _terms(terms: dict[str, float]) -> str:
    parts = [name if weight == 1 else f"{weight:g} {name}" for name, weight in terms.items()]
    return " + ".join(parts).replace("+ -", "− ") if len(parts) <= 3 else "value"


def _tint(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def _near(levels: list[float | None], low: float, high: float) -> list[float]:
    """A limit far from the signal would flatten it, so it is left out."""
    reach = high - low
    return [level for level in levels if level is not None and low - reach <= level <= high + reach]


def _level(y: float) -> Trace:
    line = {"color": GREY, "width": 1, "dash": "dot"}
    return {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": y, "y1": y, "line": line}
