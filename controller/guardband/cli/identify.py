"""guardband identify"""

import math
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from guardband.cli.common import JsonOption, console, print_json, write_new
from guardband.cli.named_values import named_values
from guardband.errors import InputError

if TYPE_CHECKING:
    from guardband.identify.goals import Goals
    from guardband.identify.recording import Columns
    from guardband.scenario import Scenario

_DATA, _FIT, _GOALS = "Reading the data", "Fitting", "The scenario"
Names = list[str] | None


def _option(name: str, metavar: str | None, text: str, panel: str, **more: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel, **more)


def _goal(name: str, text: str) -> Any:
    return _option(name, "NAME=VALUE", text, _GOALS)


def command(
    data: Annotated[
        list[Path],
        typer.Argument(metavar="DATA", help="A CSV file or a guardband log; several with --model."),
    ],
    time: Annotated[str | None, _option("--time", "COL", "The column of times.", _DATA)] = None,
    period: Annotated[
        float | None, _option("--period", "S", "Seconds between rows, in place of --time.", _DATA)
    ] = None,
    inputs: Annotated[
        Names,
        _option("--input", "COL", "An input's name, number or entity; repeat for more.", _DATA),
    ] = None,
    outputs: Annotated[
        Names, _option("--output", "COL", "An output; repeat for more.", _DATA)
    ] = None,
    disturbances: Annotated[
        Names,
        _option("--disturbance", "COL", "What acts on the plant but cannot be commanded.", _DATA),
    ] = None,
    value: Annotated[
        str | None, _option("--value", "COL", "The column of the entities' values.", _DATA)
    ] = None,
    states: Annotated[
        Names, _option("--state", "WORD=NUMBER", "A word's value, as on=1 has.", _DATA)
    ] = None,
    time_unit: Annotated[
        str | None,
        _option("--time-unit", "UNIT", "ms, s, min, h or d, if not in the header.", _DATA),
    ] = None,
    dates: Annotated[
        Literal["dmy", "mdy"] | None, _option("--dates", None, "How to read 01/02/2024.", _DATA)
    ] = None,
    decimal: Annotated[
        str | None, _option("--decimal", "MARK", "How to read 1,234.", _DATA)
    ] = None,
    start: Annotated[float, _option("--from", "S", "Skip this many seconds.", _DATA)] = 0,
    end: Annotated[float | None, _option("--to", "S", "Stop at this many seconds.", _DATA)] = None,
    before: Annotated[
        Names, _option("--before", "NAME=VALUE", "An input until the first row; else 0.", _FIT)
    ] = None,
    order: Annotated[
        int | None,
        _option("--order", "N", "Poles for each output; else chosen.", _FIT, min=1, max=8),
    ] = None,
    model: Annotated[
        Path | None,
        _option("--model", "SCENARIO", "Fit the parameters of this scenario's equations.", _FIT),
    ] = None,
    scenario: Annotated[
        Path | None, typer.Option("-o", "--scenario", metavar="SCENARIO", help="Write a scenario.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the fit's plots as an HTML page.")
    ] = None,
    setpoint: Annotated[Names, _goal("--setpoint", "Where to hold an output.")] = None,
    lowest: Annotated[Names, _goal("--min", "An output's or input's lower limit.")] = None,
    highest: Annotated[Names, _goal("--max", "An output's or input's upper limit.")] = None,
    risk: Annotated[
        Names,
        _option(
            "--risk", "[NAME=]P", "The chance, per step, of passing a limit; else 0.05.", _GOALS
        ),
    ] = None,
    safe: Annotated[Names, _goal("--safe", "An input's value when control is lost.")] = None,
    max_rate: Annotated[Names, _goal("--max-rate", "An input's largest change a second.")] = None,
    rate: Annotated[
        float | None, _option("--rate", "HZ", "The control rate; else the recording's.", _GOALS)
    ] = None,
    uncertainty: Annotated[
        float | None,
        _option(
            "--uncertainty",
            "SHARE",
            "How much the plant may change later; else 0.2.",
            _GOALS,
            min=0,
            max=1,
        ),
    ] = None,
    matrices: Annotated[
        bool, _option("--matrices", None, "Write A and B in place of equations.", _GOALS)
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the scenario file.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Fit a model and its noise to a recording, and write a scenario that runs as it stands."""
    from guardband.identify.goals import Goals
    from guardband.identify.recording import Columns

    goals = Goals(
        named_values("--setpoint", setpoint),
        named_values("--min", lowest),
        named_values("--max", highest),
        named_values("--risk", risk, bare=True),
        named_values("--safe", safe),
        named_values("--max-rate", max_rate),
        rate,
        uncertainty,
        matrices,
    )
    words = named_values("--state", states)
    columns = Columns(
        time,
        inputs or (),
        outputs or (),
        time_unit,
        dates,
        decimal,
        period,
        value,
        words,
        disturbances or (),
    )
    for each in data:
        if scenario and scenario.exists() and each.exists() and scenario.samefile(each):
            raise InputError(f"{scenario}: this is the recording; choose another name")
    job = _Job(columns, (start, math.inf if end is None else end), scenario, force, report, as_json)
    if model:
        if goals != Goals(uncertainty=uncertainty) or order or before:
            raise InputError(
                "--model: the scenario states its own limits, set points, rate and order, and "
                "each recording's start is fitted; leave those options out"
            )
        job.fit_equations(model, data, uncertainty)
    elif len(data) > 1:
        raise InputError("DATA: expected one recording, or several with --model")
    else:
        job.fit_response(data[0], goals, order, named_values("--before", before))


@dataclass(frozen=True)
class _Job:
    """What to read, and what to write."""

    columns: "Columns"
    span_s: tuple[float, float]
    scenario: Path | None
    force: bool
    report: Path | None
    as_json: bool

    def fit_response(
        self, data: Path, goals: "Goals", order: int | None, before: dict[str, float]
    ) -> None:
        from guardband.identify import findings
        from guardband.identify.building import build_scenario
        from guardband.identify.model import identify
        from guardband.identify.recording import read_recording
        from guardband.report import identify as shown

        recording = read_recording(data, self.columns).between(*self.span_s)
        goals = goals.spelled_as(recording)
        found = identify(recording, order=order, before=before)
        warnings, notes = findings.warnings(found), findings.notes(found)
        if self.scenario:
            built, more = build_scenario(found, goals, self.scenario.stem)
            warnings += more
            self._write(built, shown.sentences(found), warnings, notes, explained=True)
        self._show(shown, found, warnings, notes)

    def fit_equations(self, model: Path, data: list[Path], uncertainty: float | None) -> None:
        from guardband.identify import grey_findings
        from guardband.identify.binding import read_for
        from guardband.identify.grey_box import fit_equations
        from guardband.report import identify_equations as shown
        from guardband.scenario import load_scenario

        stated = load_scenario(model)
        recordings = [read_for(stated, each, self.columns).between(*self.span_s) for each in data]
        found = fit_equations(stated, recordings)
        warnings, notes = grey_findings.warnings(found), grey_findings.notes(found)
        preface = [f"{model.name}, fitted by `guardband identify` to {shown.headline(found)}."]
        self._write(found.scenario(uncertainty), preface, warnings, notes, explained=False)
        self._show(shown, found, warnings, notes)

    def _write(
        self,
        built: "Scenario",
        preface: list[str],
        warnings: list[str],
        notes: list[str],
        *,
        explained: bool,
    ) -> None:
        from guardband.identify.writing import scenario_text

        if self.scenario:
            preface = preface + [f"Warning: {text}" for text in warnings] + notes
            text = scenario_text(built, preface, explained=explained)
            write_new(self.scenario, text, force=self.force or _is_empty(self.scenario))

    def _show(
        self, shown: ModuleType, found: object, warnings: list[str], notes: list[str]
    ) -> None:
        if self.report:
            shown.write_fit_page(found, warnings, notes, self.report)
        screen = console(stderr=self.as_json)
        shown.print_fit(found, screen)
        for text in [*notes, *(f"warning: {text}" for text in warnings)]:
            screen.print(text, soft_wrap=True)
        written = " and ".join(str(path) for path in (self.scenario, self.report) if path)
        last = f"Wrote {written}." if self.scenario else "Add -o FILE to write a scenario."
        screen.print(last, soft_wrap=True)
        if self.as_json:
            more = {"warnings": warnings, "notes": notes, "scenario": self.scenario}
            print_json(shown.summary(found) | more)


def _is_empty(path: Path) -> bool:
    return path.is_file() and not path.stat().st_size
