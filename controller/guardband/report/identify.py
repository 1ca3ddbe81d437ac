"""A fit shown to its user: in the terminal, as data and as a page."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from guardband.identify.residuals import LAGS
from guardband.identify.result import Identified, Output
from guardband.model import Array
from guardband.report import page
from guardband.report.words import amount
from guardband.scenario.units import per, unit_of

if TYPE_CHECKING:
    from rich.console import Console

Rows = list[list[str]]

_PATH_HEADER = ["Output", "Input", "Gain (95%)", "Dead time", "Time constants"]
_FIT_HEADER = ["Output", "Order", "Free run", "One step", "Sensor", "White", "Independent"]
_LEGEND = (
    "Free-run error, one-step error and sensor noise are RMS. One-step errors should be white and "
    "independent of the inputs; the largest correlation is in brackets."
)
_PER = ("", " per s", " per s²")
_MOST_POINTS = 4000


def summary(found: Identified) -> dict[str, Any]:
    """Matrices are [output, input]. JSON has no infinity, so an integrator's gain becomes null."""
    outputs, count = found.outputs, len(found.recording.inputs)
    responses, paths = [o.response for o in outputs], dict[str, Any]()
    for kind, part in (("", slice(count)), ("disturbance_", slice(count, None))):
        paths |= {
            f"{kind}gain": found.gain[:, part].tolist(),
            f"{kind}gain_error": [r.gain_error[part] for r in responses],
            f"{kind}slope": [r.gain[part] if r.integrators else None for r in responses],
            f"{kind}dead_time_s": [r.delays_s[part] for r in responses],
        }
    return {
        "inputs": found.recording.inputs,
        "outputs": found.recording.outputs,
        "period_s": found.grid.period_s,
        "disturbances": found.recording.disturbances,
        **paths,
        "integrators": [o.response.integrators for o in outputs],
        "poles": [np.c_[o.response.poles.real, o.response.poles.imag] for o in outputs],
        "parameters": {
            name: {"value": each.value, "error": each.error}
            for name, each in found.model.parameters.items()
        },
        "time_constants_s": [o.response.time_constants_s for o in outputs],
        "order": [o.response.order for o in outputs],
        "held_back_rms": [o.held_back_rms for o in outputs],
        "fit_rms": found.fit_rms,
        "prediction_rms": [o.prediction_rms for o in outputs],
        "sensor_noise": np.sqrt(found.model.sensor_variance),
        "residuals": [
            {
                "white": o.checks.white,
                "lag_1_correlation": o.checks.with_itself[0],
                "ljung_box_p": o.checks.whiteness_p,
                "free_of_inputs": o.checks.independent,
                "feedback": o.checks.feedback,
            }
            for o in outputs
        ],
    }


def headline(found: Identified) -> str:
    grid = found.grid
    return f"{Path(found.recording.source).name}: {grid.rows} periods of {grid.period_s:.4g} s"


def sentences(found: Identified) -> list[str]:
    """The fit in words, for the top of the scenario."""
    texts = [f"Fitted by `guardband identify` to {headline(found)}."]
    for output, name, gain, delay, lags in _path_rows(found):
        texts.append(f"{name} to {output}: gain {gain}; dead time {delay}; time constants {lags}.")
    return texts + [f"{o.name}: {_kind(found)} error {o.fit_rms:.3g} RMS." for o in found.outputs]


def _kind(found: Identified) -> str:
    return "one-step" if found.joint else "free-run"


def print_fit(found: Identified, console: "Console") -> None:
    from guardband.report.terminal_tables import print_plain_table

    console.print(headline(found))
    for header, rows in ((_PATH_HEADER, _path_rows(found)), (_FIT_HEADER, _fit_rows(found))):
        console.print()
        print_plain_table(header, rows, console)
    console.print(f"\n{_LEGEND}")
    console.print("Error on held-back data by order, where a higher one must be clearly better:")
    for output in found.outputs:
        console.print(f"  {output.name}: {_by_order(output)}")


def write_fit_page(found: Identified, warnings: list[str], notes: list[str], path: Path) -> None:
    errors = ", ".join(f"{o.name} {amount(o.fit_rms, _unit(found, o.name))}" for o in found.outputs)
    kind, words = (
        ("undecided", "Fitted, with warnings") if warnings else ("holds", "The model fits")
    )
    parts = [
        page.verdict(kind, words, f"{_kind(found).capitalize()} error, RMS: {errors}."),
        *(page.paragraph(text, "warning") for text in warnings),
        *(page.paragraph(text, "note") for text in notes),
        page.table(_PATH_HEADER, _path_rows(found)),
        page.table(_FIT_HEADER, _fit_rows(found)),
        page.paragraph(_LEGEND),
    ]
    for output, y in zip(found.outputs, found.grid.y, strict=True):
        parts += _output_plots(found, output, y[output.rows])
    time_s = np.arange(found.grid.rows) * found.grid.period_s
    parts.append(page.heading("Inputs"))
    for name, u in zip(found.recording.drives, found.grid.u, strict=True):
        steps = trace("applied", time_s, u, line={"shape": "hv"})
        parts.append(page.plot([steps], through_time(_unit(found, name)), 200, name))
    page.write_page(path, "Identified model", parts, headline(found))


def _path_rows(found: Identified) -> Rows:
    rows = []
    for output in found.outputs:
        response = output.response
        lags = [_mode(pole) for pole in sorted(response.poles, key=abs) if pole.imag >= 0]
        for index, name in enumerate(found.recording.drives):
            gain = f"{response.gain[index]:.4g} ± {2 * response.gain_error[index]:.2g}"
            gain = f"{gain} {per(_unit(found, output.name), _unit(found, name))}".strip()
            shown = [gain + _PER[response.integrators], f"{response.delays_s[index]:.3g} s"]
            cells = [*shown, ", ".join(lags)] if index in response.acting else ["0", "-", "-"]
            rows.append([output.name, name, *cells])
    return rows


def _mode(pole: complex) -> str:
    if not pole:
        return "integrator"
    if pole.real > 0:
        return f"unstable, doubling in {np.log(2) / pole.real:.3g} s"
    damping = -pole.real / abs(pole)
    if not pole.imag:
        return f"{1 / abs(pole):.3g} s"
    if damping > 0.7:
        return f"{1 / abs(pole):.3g} s twice"
    return f"period {2 * np.pi / pole.imag:.3g} s with damping {damping:.2g}"


def _fit_rows(found: Identified) -> Rows:
    def judged(passed: bool, correlations: Array) -> str:
        return f"{'yes' if passed else 'no'} ({abs(correlations).max():.2f})"

    return [
        [
            o.name,
            str(o.response.order),
            "-" if found.joint else amount(o.fit_rms, _unit(found, o.name)),
            amount(o.prediction_rms, _unit(found, o.name)),
            amount(variance**0.5, _unit(found, o.name)),
            judged(o.checks.white, o.checks.with_itself),
            judged(o.checks.independent, o.checks.with_inputs[:, LAGS + 1 :]),
        ]
        for o, variance in zip(found.outputs, found.model.sensor_variance, strict=True)
    ]


def _by_order(output: Output) -> str:
    return ", ".join(f"{order}: {error:.3g}" for order, error in output.held_back_rms.items())


def _output_plots(found: Identified, output: Output, y: Array) -> Iterator[page.Html]:
    time_s, checks = output.rows * found.grid.period_s, output.checks
    unit = _unit(found, output.name)
    yield page.heading(output.name)
    traces = [
        trace("recorded", time_s, y, line={"color": page.COLOURS[-1], "width": 1}),
        trace(f"{_kind(found)} fit", time_s, output.fitted, line={"color": page.COLOURS[0]}),
    ]
    yield page.plot(traces, through_time(unit))
    error = trace("error", time_s, y - output.fitted, line={"width": 1})
    yield page.plot([error], through_time(unit), 200, f"{_kind(found)} error")
    yield page.paragraph(
        "Correlation of the one-step errors with themselves and with the inputs' moves. Chance "
        "leaves the shaded band once in a hundred; at negative lags, feedback does. "
        f"Error on held-back data, by order: {_by_order(output)}."
    )
    lags = np.arange(-LAGS, LAGS + 1.0)
    bars = [
        trace(
            "itself", lags[LAGS + 1 :][: len(checks.with_itself)], checks.with_itself, type="bar"
        ),
        *(
            trace(name, lags, row, type="bar")
            for name, row in zip(found.recording.drives, checks.with_inputs, strict=True)
        ),
    ]
    band = {
        "type": "rect",
        "xref": "paper",
        "x0": 0,
        "x1": 1,
        "y0": -checks.band,
        "y1": checks.band,
    }
    shade = {"fillcolor": page.COLOURS[-1], "opacity": 0.15, "line": {"width": 0}}
    yield page.plot(bars, _axes("lag (periods)", "correlation") | {"shapes": [band | shade]}, 220)


def _unit(found: Identified, name: str) -> str:
    return unit_of(found.recording.rig, name) if found.recording.rig else ""


def through_time(unit: str) -> dict[str, Any]:
    return {"xaxis": page.SECONDS, "yaxis": page.in_unit(unit), "showlegend": True}


def _axes(across: str, up: str) -> dict[str, Any]:
    titles = {"xaxis": across, "yaxis": page.label(up)}
    return {axis: {"title": {"text": text}} for axis, text in titles.items()} | {"showlegend": True}


def trace(name: str, x: NDArray[Any], y: Array, **style: Any) -> dict[str, Any]:
    """A long signal keeps the lowest and highest point of each stretch."""
    if (width := 2 * len(y) // _MOST_POINTS) > 2:
        stretches = np.pad(y, (0, -len(y) % width), "edge").reshape(-1, width)
        extremes = np.c_[stretches.argmin(1), stretches.argmax(1)]
        kept = np.unique(extremes + width * np.arange(len(extremes))[:, None])
        x, y = x[kept], y[kept]
    return {"name": page.label(name), "x": x, "y": y, "mode": "lines", **style}
