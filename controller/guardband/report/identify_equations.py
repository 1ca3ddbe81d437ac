"""A fit of a user's own equations: in the terminal, as data and as a page."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from guardband.identify.grey_box import Estimate
from guardband.model import Array
from guardband.report import page
from guardband.report.identify import Rows, through_time, trace
from guardband.scenario.units import unit_of

if TYPE_CHECKING:
    from rich.console import Console


def summary(found: Estimate) -> dict[str, Any]:
    return {
        "outputs": found.stated.sensed,
        "parameters": {
            name: {"value": each.value, "error": each.error}
            for name, each in found.parameters.items()
        },
        "unsure": found.unsure,
        "process_noise": np.sqrt(np.diag(found.W)),
        "sensor_noise": np.sqrt(found.sensor_variance),
        "fit_rms": _rms(found, found.free_run),
        "prediction_rms": _rms(found, found.predicted),
    }


@np.errstate(all="ignore")
def _rms(found: Estimate, fitted: Array) -> Array:
    squares = (found.y - fitted) ** 2
    return np.asarray(np.sqrt(squares.mean(1, where=np.isfinite(found.predicted))))


def headline(found: Estimate) -> str:
    return "; ".join(
        f"{Path(recording.source).name}: {grid.rows} periods of {grid.period_s:.4g} s"
        for recording, grid in zip(found.recordings, found.grids, strict=True)
    )


def _tables(found: Estimate) -> list[tuple[list[str], Rows]]:
    def rows(names: list[str], *keys: str) -> Rows:
        return [[name, *(f"{data[key][i]:.3g}" for key in keys)] for i, name in enumerate(names)]

    data, stated = summary(found), found.stated
    guesses = {name: getattr(each, "value", each) for name, each in stated.parameter.items()}
    constants = [
        [name, f"{guesses[name]:.4g}", f"{each.value:.4g} ± {2 * each.error:.2g}"]
        for name, each in found.parameters.items()
    ]
    errors = rows(stated.sensed, "fit_rms", "prediction_rms", "sensor_noise")
    return [
        (["Parameter", "Stated", "Fitted (95%)"], constants),
        (["Output", "Free run", "One step", "Sensor"], errors),
        (["State", "Noise a step"], rows(stated.model.states, "process_noise")),
    ]


def print_fit(found: Estimate, console: "Console") -> None:
    from guardband.report.terminal_tables import print_plain_table

    console.print(headline(found))
    for header, rows in _tables(found):
        console.print()
        print_plain_table(header, rows, console)
    console.print("\nErrors and noises are RMS.")


def write_fit_page(found: Estimate, warnings: list[str], notes: list[str], path: Path) -> None:
    verdict = ("undecided", "Fitted, with warnings") if warnings else ("holds", "The model fits")
    parts = [
        page.verdict(*verdict, "Errors and noises are RMS."),
        *(page.paragraph(text, "warning") for text in warnings),
        *(page.paragraph(text, "note") for text in notes),
        *(page.table(*each) for each in _tables(found)),
    ]
    time_s = np.cumsum([grid.period_s for grid in found.grids for _ in range(grid.rows)])
    for index, name in enumerate(found.stated.sensed):
        read = np.isfinite(found.predicted[index])
        t, y = time_s[read] - time_s[0], found.y[index, read]
        lines = [trace("recorded", t, y), trace("free run", t, found.free_run[index, read])]
        error = trace("error", t, y - found.predicted[index, read], line={"width": 1})
        axes = through_time(unit_of(found.stated, name))
        parts += [page.heading(name), page.plot(lines, axes)]
        parts.append(page.plot([error], axes, 200, "one-step error"))
    page.write_page(path, "Fitted equations", parts, headline(found))
