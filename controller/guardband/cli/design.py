"""guardband design"""

from typing import TYPE_CHECKING, Any

from guardband.cli.common import JsonOption, ScenarioArgument, console, print_json, scenario_path

if TYPE_CHECKING:
    from rich.table import Table

_WIDEST_MATRIX = 6


def command(scenario: ScenarioArgument, as_json: JsonOption = False) -> None:
    """Run the offline stage, and show the gains, the poles and each limit's back-off."""
    from guardband.controller import Controller
    from guardband.design.description import describe

    controller = Controller.from_file(scenario_path(scenario))
    result = {"name": controller.scenario.name, **describe(controller.design)}
    if as_json:
        print_json(result)
    else:
        _show(result)


def _table(title: str, header: list[str], rows: list[list[Any]]) -> "Table":
    from rich import box
    from rich.table import Table

    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, min_width=len(title))
    for index, name in enumerate(header):
        table.add_column(name, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(f"{cell:.5g}" if isinstance(cell, float) else str(cell) for cell in row))
    return table


def _matrix(title: str, rows: list[str], columns: list[str], values: Any) -> "Table | str":
    if len(rows) < len(columns):
        rows, columns, values = columns, rows, values.T
        title += " (transposed)"
    if len(columns) > _WIDEST_MATRIX:
        return f"{title}: {len(rows)} by {len(columns)}; --json prints it.\n"
    shown = values * (abs(values) > 1e-12 * abs(values).max()) + 0.0
    return _table(title, ["", *columns], [[n, *row] for n, row in zip(rows, shown, strict=True)])


def _show(result: dict[str, Any]) -> None:
    out, states, inputs = console(), result["gain_columns"], result["inputs"]
    out.print(
        f"{result['name']}: policy iteration converged in {result['iterations']} iterations\n"
    )
    out.print(_matrix("K, of u = K x", inputs, states, result["K"]))
    out.print(_matrix("P", states, states, result["P"]))
    if result["feedback"] is not None:
        title = "Gain on the noise, since a limit binds at rest"
        out.print(_matrix(title, inputs, states, result["feedback"]))
    if result["filter_gain"] is not None:
        out.print(
            _matrix("Filter gain", result["states"], result["outputs"], result["filter_gain"])
        )
    poles = [f"{re:.5g}" + (f" ± {im:.5g}j" if im else "") for re, im in result["poles"] if im >= 0]
    out.print(f"Closed-loop poles: {', '.join(poles)}")
    out.print(f"Spectral radius: {result['spectral_radius']:.6g}")
    if result["horizon_s"] is not None:
        out.print(f"Horizon: {result['horizon_s']:g} s")
    if result["limits"]:
        keys = ["name", "limit", "risk", "sigma", "backoff", "mean_within", "binds_at_rest"]
        header = ["Limit", "At", "Risk", "Spread", "Back-off", "Mean stays within", "Binds at rest"]
        rows = [[limit[key] for key in keys] for limit in result["limits"]]
        out.print()
        out.print(
            _table("Limits", header, [[*row[:-1], "yes" if row[-1] else "no"] for row in rows])
        )
    for notice in result["notices"]:
        out.print(f"Note: {notice}.")
