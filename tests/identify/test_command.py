"""`guardband identify` as users call it, and the scenario that it writes."""

import json

import numpy as np
import pytest
from scipy import signal

from guardband import Controller
from guardband.errors import InputError
from guardband.identify.model import identify
from guardband.identify.recording import Columns, read_recording
from guardband.scenario import load_scenario
from tests.identify.fits import fit, fitted, written
from tests.identify.plants import CASES, Case, lags, single, write_csv
from tests.report.browser import open_page
from tests.support import guardband

HEATER, SENSOR = '[b]Heizung\\ "1"', "<img src=x onerror=alert(1)> °C"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A German spreadsheet's export, newest row first, fitted with every kind of goal."""
    folder = tmp_path_factory.mktemp("identify")
    t, u, y = single([20], lags(30, 6), 3, rows=600, drift=(0.2, 0.97), noise=0.1).record()
    rows = [
        f"01.03.2024 10:{int(time) // 60:02}:{int(time) % 60:02};{50 * power:.1f};{reading:.3f}"
        .replace(".", ",").replace("01,03,", "01.03.")
        for time, (power,), (reading,) in zip(t, u, y, strict=True)
    ]  # fmt: skip
    lines = ["Ofen 2", "", f"Zeit;{HEATER};{SENSOR}", *rows[::-1]]
    (folder / "data.csv").write_text("\r\n".join(lines), "utf-8-sig")
    result = guardband(
        *("identify", "data.csv", "--time", "zeit", "--input", HEATER, "--output", SENSOR),
        *("--max", f"{SENSOR}=35", "--setpoint", f"{SENSOR}=35", "--risk", "0.1"),
        *("--max", f"{HEATER}=100", "--max-rate", f"{HEATER}=20", "--safe", f"{HEATER}=0"),
        *("-o", "oven.toml", "--report", "fit.html", "--json"),
        cwd=folder,
    )
    assert result.returncode == 0, result.stderr
    (folder / "result.json").write_text(result.stdout)
    return folder


def test_the_result_is_one_json_object(folder):
    result = json.loads((folder / "result.json").read_text())
    assert result["gain"] == [[pytest.approx(0.4, rel=0.03)]]
    assert result["fit_rms"] == [pytest.approx(0.22, abs=0.06)]
    assert (result["order"], result["warnings"]) == ([2], [])


def test_the_scenario_has_the_goals_under_the_users_names(folder):
    scenario = load_scenario(folder / "oven.toml")
    (limit,), (heater,) = scenario.constraint, scenario.input_limits
    assert (scenario.name, scenario.rate_hz, scenario.setpoint) == ("oven", 1, {SENSOR: 35})
    assert (limit.terms, limit.max, limit.risk) == ({SENSOR: 1}, 35, 0.1)
    assert (heater.min, heater.max, heater.max_rate, heater.safe) == (0, 100, 20, 0)


@pytest.mark.parametrize(
    "words", ["design", "verify --runs 20 --steps 100", "demo --fast --duration 100"]
)
def test_the_scenario_runs_as_it_stands(folder, words):
    result = guardband(*words.split(), "oven.toml", "--json", cwd=folder)
    answer = json.loads(result.stdout)
    assert answer.get("verdict") in (None, "holds", "undecided")
    assert "verdict" in answer or result.returncode == 0


def test_the_page_draws_its_plots_and_keeps_names_as_text(folder):
    with open_page((folder / "fit.html").as_uri()) as page:
        page.wait_for_function("document.querySelectorAll('.js-plotly-plot').length == 4")
        assert page.locator("h2").first.inner_text() == SENSOR
        assert page.locator("main img").count() == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("-o kept.toml", "already exists"),
        ("-o data.csv --force", "this is the recording"),
        ("--max y9=1", '--max: unknown signal "y9"'),
        ("--setpoint y0", "--setpoint: expected NAME=NUMBER"),
    ],
)
def test_bad_flags_exit_2_and_lose_nothing(tmp_path, words, message):
    flags = write_csv(tmp_path / "data.csv", *CASES["short"].record())
    (tmp_path / "kept.toml").write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    result = guardband("identify", "data.csv", *flags, *words.split(), cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("t,u,y\n0,1,2\n", Columns(), "either --time or --period; its columns are"),
        ("t,u,y\n0,1,2\n", Columns("t", ["u"], ["U"]), "given twice"),
        ("t,u,y\n0,1,2\n5,1,2\n4,1,2\n", Columns("t", ["u"], ["y"]), "line 4.*goes back by 1 s"),
        ("t,u,y\n0,1,\n", Columns("t", ["u"], ["y"]), 'the output "y" has no values'),
        ("t,u,y\n0,1,9.9e37\n", Columns("t", ["u"], ["y"]), "reaches 9.9e"),
    ],
)
def test_recordings_that_cannot_be_used(tmp_path, text, columns, message):
    (tmp_path / "data.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_recording(tmp_path / "data.csv", columns)


def test_a_part_of_a_recording_knows_the_input_before_it(tmp_path):
    t, u, y = CASES["step"].record()
    write_csv(tmp_path / "data.csv", t, u + 5, y)
    part = read_recording(tmp_path / "data.csv", Columns("t", ["u0"], ["y0"])).between(40, 450)
    assert identify(part).gain[0, 0] == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize(
    ("goals", "message"),
    [
        ({"risk": {"": 0.1}}, "no limit to take it"),
        ({"max": {"y0": 21}, "risk": {"": 5}}, "5% is written 0.05"),
        ({"min": {"y0": 22}, "max": {"y0": 21}}, "y0: expected --min below --max"),
        ({"rate_hz": 0}, "rate_hz"),
    ],
)
def test_goals_that_make_no_sense(goals, message):
    with pytest.raises(InputError, match=message):
        written(fitted("first order"), **goals)


def test_set_points_that_the_inputs_cannot_meet_together_are_refused():
    with pytest.raises(InputError, match="nearest steady state"):
        written(fitted("two sensors"), setpoint={"y0": 21, "y1": 25})


@pytest.mark.parametrize("name", CASES)
def test_every_fit_gives_a_controller_that_starts_inside_its_limits(name):
    scenario = written(fitted(name))
    controller = Controller(scenario)
    u = controller.step(np.array(scenario.measurement.C) @ scenario.initial.mean).u
    assert all(
        each.min <= value <= each.max for each, value in zip(scenario.input_limits, u, strict=True)
    )


def test_two_integrators_on_one_input_can_still_be_controlled():
    case = Case([[([0.05], [1, 0], 0)], [([0.02], [8, 1, 0], 2)]], centre=0.5, rows=600)
    design = Controller(written(fit(*case.record()))).design
    assert abs(np.linalg.eigvals(design.model.closed_loop(design.lqr.K))).max() < 1


def tclab(folder, name, inputs, outputs):
    return identify(read_recording(folder / "tclab" / name, Columns("time", inputs, outputs)))


def test_a_real_step_test_and_its_model_on_a_real_sine_test(reference_data):
    found = tclab(reference_data, "nd_step50_run1.csv", ["Q1"], ["T1"])
    assert found.gain[0, 0] == pytest.approx(0.78, abs=0.04)
    assert found.fit_rms[0] <= 0.19
    sine = tclab(reference_data, "nd_sine_5min.csv", ["Q1"], ["T1"])
    assert sine.fit_rms[0] < 0.2
    assert sine.gain[0, 0] == pytest.approx(found.gain[0, 0], rel=0.1)
    # The room was cooler that day, so the run starts from that day's first reading.
    response, (u,), (y,) = found.outputs[0].response, sine.grid.u, sine.grid.y
    system = (np.trim_zeros(response.numerators[0][::-1], "f"), response.denominator[::-1])
    time_s = np.arange(len(u))
    run = np.interp(
        time_s - response.delays_s[0], time_s, signal.lsim(system, u, time_s, interp=False)[1]
    )
    error = np.sqrt(np.nanmean((y[0] + run - y) ** 2))
    print(f"step: {found.fit_rms}, sine: {sine.fit_rms}, step model on the sine test: {error:.2f}")
    assert error < 1


def test_two_real_heaters(reference_data):
    heaters, sensors = ["heater 1", "heater 2"], ["temperature 1", "temperature 2"]
    found = tclab(reference_data, "apm_mimo_3s.txt", heaters, sensors)
    assert (found.fit_rms < 0.3).all()
    assert abs(found.gain).argmax(1).tolist() == [0, 1]
    assert (np.diag(found.gain) > 0.15).all()
    assert found.gain[1, 0] > 0.05  # which only the first sensor's start from rest brings out
    assert abs(found.gain).max() < 1
