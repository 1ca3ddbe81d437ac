"""A run's signals as plotly traces through time. Times are in seconds until they are plotted."""

import math
from typing import Any

import numpy as np

from guardband.model import Array
from guardband.replay.summary import Summary
from guardband.report.page import COLOURS, SECONDS, Html, in_unit, label, plot
from guardband.report.words import in_hours
from guardband.scenario import Scenario

Trace = dict[str, Any]

BLUE, AMBER, GREEN, PINK, SKY, ORANGE, GREY = COLOURS
RED, INK = "#c0281c", "#1c2430"


class Lines:
    """Every plot made here shares one time axis, so zooming one zooms them all."""

    def __init__(self, summary: Summary) -> None:
        self._summary, period_s = summary, summary.scenario.period_s
        start, end = (side[:, 0] for side in summary.signal("time_s"))
        self._hours = in_hours(summary.scenario)
        self._digits = 1 - math.floor(math.log10(period_s))
        # Lines break where the plant was away, rather than draw what nobody measured.
        gaps, point_s = np.diff(start), summary.stride * period_s
        usual_s = max(point_s, float(np.median(gaps)) if len(gaps) > 2 else 0)
        self.breaks = np.flatnonzero(gaps > 2 * usual_s + 1.5 * period_s) + 1
        # When each point's stretch of steps starts and ends.
        self.starts = start.round(self._digits)
        self.ends = np.minimum(end + period_s, start + 2 * usual_s).round(self._digits)
        self.x = np.insert(self.starts, self.breaks, self.starts[self.breaks - 1])
        self.range = [self.starts[0], max(end[-1] + period_s, summary.waited_until_s)]

    def plot(
        self, title: str, traces: list[Trace], unit: str, height: int = 190, **layout: Any
    ) -> Html:
        traces = [x | {key: self._time(x[key]) for key in x.keys() & {"x", "base"}} for x in traces]
        shapes = layout.pop("shapes", ())
        unit_of_time = in_unit("h" if self._hours else "s")
        shared = {
            "meta": {"x": self._time(self.x), "axis": "run"},
            "xaxis": SECONDS | unit_of_time | {"range": self._time(self.range)},
            "shapes": [x | {end: self._time(x[end]) for end in ("x0", "x1")} for x in shapes],
            "yaxis": in_unit(unit) | {"fixedrange": True} | layout.pop("yaxis", {}),
            "hovermode": "x unified",
            "showlegend": True,
        }
        return plot(traces, shared | layout, height, title)

    def _time(self, seconds: Any) -> Any:
        return (np.array(seconds, float) / 3600).round(4) if self._hours else seconds

    def trace(self, values: Array, name: str, colour: str, **line: Any) -> Trace:
        y = np.insert(rounded(values), self.breaks, np.nan)
        style = {"color": colour, "width": 1.6, **line}
        return {"y": y, "name": label(name), "mode": "lines", "line": style}

    def line(
        self, signal: str, item: int, name: str, colour: str, sparse: bool = False, **line: Any
    ) -> list[Trace]:
        """Where thinned, a band from the least to the greatest value. Nothing if it is all NaN."""
        low, high = (side[:, item] for side in self._summary.signal(signal))
        if np.isnan(low).all():
            return []
        if not np.array_equal(low, high, equal_nan=True):
            return self.band(low, high, name, colour, **line)
        trace = self.trace(low, name, colour, **line)
        # A slow sensor's readings have no neighbours to be joined to.
        dots = {"mode": "lines+markers", "marker": {"size": 3}}
        return [trace | dots if sparse and np.isnan(low).any() else trace]

    def band(self, low: Array, high: Array, name: str, colour: str, **line: Any) -> list[Trace]:
        edge, same = {"width": 1, **line}, {"legendgroup": label(name)}
        return [
            self.trace(low, f"{name}, least", colour, **edge) | same | {"showlegend": False},
            self.trace(high, name, colour, **edge) | same | filled(colour, 0.35),
        ]

    def levels(self, values: list[float], name: str, colour: str = GREY) -> list[Trace]:
        """Level lines across the plot, under one entry in the legend."""
        if not values:
            return []
        return [
            {
                "x": [x for _ in values for x in (*self.range, None)],
                "y": [y for value in values for y in (value, value, None)],
                "name": label(name),
                "mode": "lines",
                "hoverinfo": "skip",
                "line": {"color": colour, "width": 1.2, "dash": "dot"},
            }
        ]


def drawn_elsewhere(scenario: Scenario) -> set[float | str]:
    """A signal that is a set point or a limit is plotted with what it bounds."""
    sides = (each.bounds(side) for each in scenario.chance_constraints for side in ("min", "max"))
    return set(scenario.setpoint.values()).union(*sides)


def filled(colour: str, opacity: float) -> Trace:
    """Shades the space between a trace and the one before it."""
    red, green, blue = bytes.fromhex(colour[1:])
    return {"fill": "tonexty", "fillcolor": f"rgba({red},{green},{blue},{opacity})"}


def rounded(values: Array) -> Array:
    """To a ten-thousandth of their range, or finer, which keeps the page small."""
    finite = values[np.isfinite(values)]
    size = (
        float(max(finite.max() - finite.min(), 1e-5 * np.abs(finite).max())) if finite.size else 0
    )
    return np.round(values, 4 - math.floor(math.log10(size))) if 1e-200 < size < 1e200 else values
