"""The plots of one run."""

import numpy as np

from guardband.model import Array, Flags
from guardband.replay.summary import FLAGS, Summary
from guardband.report.lines import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PINK,
    RED,
    SKY,
    Lines,
    Trace,
    drawn_elsewhere,
    filled,
    rounded,
)
from guardband.report.page import Html, in_unit, label
from guardband.report.words import subject_of
from guardband.scenario.units import measured_states, unit_of, unit_of_limit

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
_SHADE = {
    "y0": 0,
    "y1": 1,
    "yref": "paper",
    "fillcolor": GREY,
    "opacity": 0.15,
    "line": {"width": 0},
}
_RIGHT = {
    "overlaying": "y",
    "side": "right",
    "showgrid": False,
    "fixedrange": True,
    "rangemode": "tozero",
    "tickmode": "auto",
}
# More would be a blur, and slow to draw.
_MOST_SHADED = 100


class RunPlots:
    def __init__(self, summary: Summary, lines: Lines) -> None:
        self._summary, self._scenario, self._lines = summary, summary.scenario, lines
        self._policy = self._scenario.control.law == "policy"
        self._prices = self._scenario.cost.price if self._scenario.cost else {}
        self.dear = self._dear_hours()

    def limits(self) -> list[Html]:
        """Each constraint's value against its limits and their back-offs."""
        plots, rows = [], self._summary.limits.rows
        for each in (each for each in self._scenario.constraint if each.name in rows):
            sides, unit = rows[each.name], unit_of_limit(self._scenario, each.name)
            first = min(sides)
            traces = [trace for side in sides.items() for trace in self._guard_band(*side, first)]
            traces += self._lines.line("value", first, subject_of(each), BLUE)
            traces.append(self._crossings(sides))
            plots.append(self._lines.plot(each.name, traces, unit, 240, shapes=self.dear))
        return plots

    def margins(self) -> list[Html]:
        plots, lines, thermostat = [], self._lines, self._scenario.thermostat
        for row, name in enumerate(self._summary.header.limit_names):
            axis: Trace = {"rangemode": "tozero", "zerolinecolor": RED}
            if self._policy:
                traces = lines.line("margins", row, "budget left", BLUE)
                traces += lines.levels([thermostat.budget] if thermostat else [], "budget")
            else:
                traces = lines.line("margins", row, "margin", BLUE)
                traces += lines.line("psi", row, "ψ", GREEN)
                axis |= _close_up(*(side[:, row] for side in self._summary.signal("margins")))
            traces += [self._crossings({row: 1}, "margins"), self._least(row)]
            plots.append(lines.plot(name, traces, unit_of_limit(self._scenario, name), yaxis=axis))
        return plots

    def states(self) -> list[Html]:
        """An output shares its plot with the state that it reads."""
        scenario, lines = self._scenario, self._lines
        outputs, states, reads = scenario.outputs, scenario.model.states, measured_states(scenario)
        pairs: list[tuple[str | None, str | None]] = [(name, reads.get(name)) for name in outputs]
        pairs += [(None, name) for name in states if name not in reads.values()]
        plots = []
        for output, state in pairs:
            traces, targets = [], []
            if output is not None:
                traces += self._comfort_band()
                traces += lines.line("y", outputs.index(output), "measured", BLUE, sparse=True)
                targets.append(outputs.index(output))
            if state is not None:
                if scenario.measurement or self._summary.flags["fault"]:
                    traces += lines.line("estimate", states.index(state), "estimate", GREEN)
                if state != output:
                    targets.append(len(outputs) + states.index(state))
            for target in targets:
                traces += lines.line("setpoint", target, "set point", GREY, shape="hv", dash="dash")
            if traces:
                name = output or state or ""
                plots.append(lines.plot(name, traces, unit_of(scenario, name)))
        return plots

    def inputs(self) -> list[Html]:
        plots, lines = [], self._lines
        for index, name in enumerate(self._scenario.model.inputs):
            # What a sample reports as applied is what was in force up to it.
            traces = lines.line("u", index, "law's command", AMBER, shape="hv")
            if self._scenario.control.law == "filter":
                traces = lines.line("proposed", index, "proposed", PINK, shape="hv") + traces
            traces += lines.line("applied", index, "applied", BLUE, shape="vh")
            limits = self._scenario.input_limits[index]
            low, high = (side[:, index] for side in self._summary.signal("applied"))
            near = _near([limits.min, limits.max], np.fmin.reduce(low), np.fmax.reduce(high))
            traces += lines.levels(near, "input limit")
            layout: Trace = {"shapes": self.dear}
            if isinstance(price := self._prices.get(name), str):
                column = list(self._scenario.signal).index(price)
                tariff = lines.line("signals", column, f"{price} (right)", ORANGE, shape="hv")
                traces += [trace | {"yaxis": "y2"} for trace in tariff]
                layout["yaxis2"] = _RIGHT | in_unit(unit_of(self._scenario, price))
            plots.append(lines.plot(name, traces, unit_of(self._scenario, name), 240, **layout))
        return plots

    def signals(self) -> list[Html]:
        """Those that are plotted nowhere else, and the bill."""
        scenario, lines = self._scenario, self._lines
        plots = [
            lines.plot(name, lines.line("signals", index, "value", BLUE), unit_of(scenario, name))
            for index, name in enumerate(scenario.signal)
            if name not in (*drawn_elsewhere(scenario), *scenario.outputs, *self._prices.values())
        ]
        if self._summary.bill is not None:
            plots.append(lines.plot("bill", lines.line("bill", 0, "so far", BLUE), ""))
        return plots

    def timeline(self) -> Html:
        """A lane for each branch, flag and kind of event that occurred."""
        lines, happened = self._lines, self._summary.signal("flags")[1] > 0
        traces = [
            _bars(*_LANES[flag], *self._stretches(happened[:, index]))
            for index, flag in enumerate(FLAGS)
            if happened[:, index].any()
        ]
        away = [lines.ends[lines.breaks - 1], lines.starts[lines.breaks]]
        if self._summary.waited_until_s > lines.ends[-1]:
            away = [np.append(away[0], lines.ends[-1]), np.append(away[1], lines.range[1])]
        if away[0].size:
            traces.append(_bars("no sample", RED, *away))
        events = self._summary.events
        for kind in dict.fromkeys(event.kind for event in events):
            chosen = [event for event in events if event.kind == kind]
            traces.append(
                {
                    "x": [event.time_s for event in chosen],
                    "y": [label(f"{kind} event")] * len(chosen),
                    "hovertext": [label(event.text[:120]) for event in chosen],
                    "hoverinfo": "x+text",
                    "cliponaxis": False,
                    "mode": "markers",
                    "marker": {"symbol": "diamond", "size": 8, "color": INK},
                }
            )
        axis = {"type": "category", "autorange": "reversed"}
        height = 52 + 24 * len(traces)
        return lines.plot("", traces, "", height, yaxis=axis, showlegend=False, hovermode="closest")

    def timing(self) -> list[Html]:
        longest = self._summary.signal("timing")[1] * 1e3
        names = ("compute", "sample late by", "sample to applied command")
        traces = [
            self._lines.trace(longest[:, index], name, colour, width=1)
            for index, (name, colour) in enumerate(zip(names, (BLUE, AMBER, GREEN), strict=True))
            if (longest[:, index] > 0).any()
        ]
        return [self._lines.plot("", traces, "ms", yaxis={"rangemode": "tozero"})] if traces else []

    def _dear_hours(self) -> list[Trace]:
        """Shading for where some price is in the upper half of its range."""
        prices = self._prices.values()
        columns = [index for index, name in enumerate(self._scenario.signal) if name in prices]
        high = self._summary.signal("signals")[1][:, columns]
        dear = (high > (np.fmin.reduce(high) + np.fmax.reduce(high)) / 2).any(axis=1)
        stretches = list(zip(*self._stretches(dear), strict=True))
        shapes = [_SHADE | {"x0": start, "x1": end} for start, end in stretches]
        return shapes if len(shapes) <= _MOST_SHADED else []

    def _guard_band(self, row: int, sign: int, first_row: int) -> list[Trace]:
        # Where thinned, the tightest limit of each stretch is the one drawn.
        limit, guard = (self._summary.signal(key)[sign > 0][:, row] for key in ("limit", "guard"))
        shown = {"showlegend": row == first_row}
        return [
            self._lines.trace(limit, "limit", RED, shape="hv") | shown | {"legendgroup": "limit"},
            self._lines.trace(guard, "back-off", AMBER, width=0.6, shape="hv")
            | shown
            | {"legendgroup": "back-off"}
            | filled(AMBER, 0.25),
        ]

    def _comfort_band(self) -> list[Trace]:
        if not (self._policy and self._scenario.thermostat):
            return []
        low, high = (np.full(len(self._lines.starts), x) for x in self._scenario.thermostat.comfort)
        return self._lines.band(low, high, "comfort band", GREEN, width=0)

    def _crossings(self, sides: dict[int, int], signal: str = "value") -> Trace:
        """Taken from the unrounded margins, so that the smallest crossing still shows."""
        times, values = [], []
        for row, sign in sides.items():
            crossed = self._summary.signal("margins")[0][:, row] < 0
            times.append(self._lines.starts[crossed])
            values.append(self._summary.signal(signal)[sign < 0][crossed, row])
        return {
            "x": np.concatenate(times),
            "y": rounded(np.concatenate(values)),
            "name": "crossed",
            "mode": "markers",
            "marker": {"color": RED, "size": 6 if sum(map(len, times)) < 300 else 3},
        }

    def _least(self, row: int) -> Trace:
        """The least margin that the table gives, if it is not older than the plot."""
        margin, time_s = self._summary.limits.least(row)
        shown = np.isfinite(margin) and time_s >= self._summary.signal("time_s")[0][0, 0]
        return {
            "x": [time_s] if shown else [],
            "y": [margin] if shown else [],
            "name": "least",
            "mode": "markers",
            "cliponaxis": False,
            "marker": {"symbol": "circle-open", "color": INK, "size": 12, "line": {"width": 2}},
        }

    def _stretches(self, on: Flags) -> tuple[Array, Array]:
        """When each stretch of points that are `on` starts and ends. A break ends one too."""
        lines, joined = self._lines, on[1:] & on[:-1]
        joined[lines.breaks - 1] = False
        first, last = on & ~np.append(False, joined), on & ~np.append(joined, False)
        return lines.starts[first], lines.ends[last]


def _bars(name: str, colour: str, starts: Array, ends: Array) -> Trace:
    """With an outline, so that a single step in a day is still a visible line."""
    return {
        "type": "bar",
        "orientation": "h",
        "base": starts,
        "x": np.round(ends - starts, 10),
        "y": [name] * len(starts),
        "width": 0.6,
        "offset": -0.3,
        "hoverinfo": "y",
        "marker": {"color": colour, "line": {"color": colour, "width": 1}},
    }


def _close_up(low: Array, high: Array) -> Trace:
    """A range that cuts off a long approach, but neither a crossing nor the latest value."""
    known = np.isfinite(low) & np.isfinite(high)
    top = max(2.5 * np.quantile(high[known], 0.7), 1.2 * high[known][-1]) if known.any() else 0
    if not 0 < top < high[known].max(initial=0) / 1.5:
        return {}
    bottom = min(low[known].min(), 0)
    return {"range": [bottom - 0.08 * (top - bottom), top]}


def _near(levels: list[float | None], low: float, high: float) -> list[float]:
    """A limit far from the signal would flatten it, so it is left out."""
    reach = high - low
    return [level for level in levels if level is not None and low - reach <= level <= high + reach]
