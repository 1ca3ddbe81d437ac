"""Plots of Monte Carlo runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from guardband.confidence import Rate
from guardband.model import Array
from guardband.report.page import COLOURS, SECONDS, Html, in_unit, label, plot
from guardband.verify.result import Curves
from guardband.verify.tally import MAX_TRACE_POINTS

LIMIT_LINE = {"color": "#d62728", "dash": "dot", "width": 2, "shape": "hv"}
# A band's quantiles, by their places in QUANTILES, and its shade.
_BANDS = {95: (0, 3, "rgba(0,114,178,0.12)"), 75: (1, 2, "rgba(0,114,178,0.25)")}


def axes(x: str, y: str = "", **x_axis: Any) -> dict[str, Any]:
    """A layout. With a `y` title, that axis is a share and starts at zero."""
    share = {"title": {"text": y}, "tickformat": "~%", "rangemode": "tozero"}
    return {
        "xaxis": {"title": {"text": label(x)}, **x_axis},
        "yaxis": share if y else {},
    }


def line(name: str, x: Any, y: Any, style: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"name": label(name), "x": x, "y": y, "mode": "lines", "line": style, **more}


def band_plot(
    title: str,
    curves: Curves,
    signal: int,
    period_s: float,
    limit: Array | None,
    bands: Sequence[int] = (95, 75),
    height: int = 320,
    part: slice = slice(None),
    unit: str = "",
) -> Html:
    """A signal's mean, the bands that hold most of the runs, and its limit."""
    trace, traces = curves.trace, []
    time_s, edges = trace.ticks[part] * period_s, trace.quantiles[part, signal]
    for share in bands:
        low, high, shade = _BANDS[share]
        name, group = f"{share}% of runs", {"legendgroup": share, "hoverinfo": "skip"}
        traces += [
            line(name, time_s, edges[:, low], {"width": 0}, showlegend=False, **group),
            line(name, time_s, edges[:, high], {"width": 0}, fill="tonexty", **group)
            | {"fillcolor": shade},
        ]
    traces.append(line("mean", time_s, trace.mean[part, signal], {"color": COLOURS[0], "width": 2}))
    if limit is not None:
        traces.append(line("limit", time_s, limit[part], LIMIT_LINE))
    return plot(traces, axes("time", **SECONDS) | {"yaxis": in_unit(unit)}, height, title)


def rate_plot(title: str, curves: Curves, column: int, period_s: float) -> Html:
    """The share of runs in violation at each step. A long run is thinned to its worst steps."""
    rates, risks = curves.rates[:, column], curves.risks[:, column]
    pieces = np.array_split(np.arange(len(rates)), min(len(rates), MAX_TRACE_POINTS))
    steps = np.array([piece[(rates[piece] / risks[piece]).argmax()] for piece in pieces])
    time_s = (steps + 1) * period_s
    traces = [
        line("in violation", time_s, rates[steps], {"color": COLOURS[0], "width": 1.5}),
        line("risk", time_s, risks[steps], LIMIT_LINE),
    ]
    return plot(traces, axes("time", "share of runs", **SECONDS), 240, title)


def with_bounds(name: str, x: Sequence[Any], rates: Sequence[Rate]) -> dict[str, Any]:
    errors = {
        "array": [rate.upper - rate.estimate for rate in rates],
        "arrayminus": [rate.estimate - rate.lower for rate in rates],
        "thickness": 1,
    }
    return line(name, x, [rate.estimate for rate in rates], {}, error_y=errors) | {
        "mode": "lines+markers"
    }
