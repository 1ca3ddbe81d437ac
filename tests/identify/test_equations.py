"""A user's own equations, fitted to recordings of plants whose constants are known."""

import json
import tomllib
from dataclasses import replace

import numpy as np
import pytest

from guardband.cli.identify import command
from guardband.errors import InputError
from guardband.examples import example_path
from guardband.identify import grey_findings
from guardband.identify.binding import read_for
from guardband.identify.grey_box import fit_equations
from guardband.identify.model import identify
from guardband.identify.recording import Columns, read_recording
from guardband.identify.writing import scenario_text
from guardband.report.identify_equations import write_fit_page
from guardband.scenario import load_scenario, scenario_from_dict
from guardband.scenario.arrays import model_arrays
from tests.identify.bills import bill_ratio
from tests.identify.fits import written
from tests.identify.physics import house, oven, recorded, run
from tests.identify.plants import balanced, lags, single, switching
from tests.support import guardband

OVEN, HOUSE = (load_scenario(example_path(name)) for name in ("oven", "house"))
TRUE_OVEN = {"watts": 2200, "load": 500, "leak": 1.6}


def lag(rate="(gain * u - T) / tau", model=None, **tables):
    """One state, with neither its noise nor a sensor stated."""
    model = {"states": ["T"], "inputs": ["u"], "equations": {"T": rate}} | (model or {})
    plain = {"rate_hz": 1, "model": model, "parameter": {"gain": 1, "tau": 50}}
    return scenario_from_dict(plain | tables)


def lagged(seed=0, delay=0, **options):
    """A gain of 2 and a lag of 20 s."""
    _, u, y = single([2], lags(20), delay, **{"rows": 300} | options).record(seed)
    return recorded(1.0, u.T, y.T - 20, ["u"])


def values(found):
    return {name: each.value for name, each in found.parameters.items()}


RIGHT = pytest.approx({"gain": 2, "tau": 20}, rel=0.03)


def test_the_command_fits_an_oven_to_two_recordings(tmp_path):
    for name, start in (("cold.csv", (25, 25)), ("hot.csv", (400, 150))):
        each = oven(**TRUE_OVEN, seed=len(name), rows=900, start=start)
        table = np.c_[each.time_s, each.u, each.y]
        np.savetxt(tmp_path / name, table, "%g", ",", header="Time (s),Power (%),TC1", comments="")
    words = "cold.csv hot.csv --time time --output TC1 -o fit.toml --report fit.html --json"
    result = guardband("identify", "--model", example_path("oven"), *words.split(), cwd=tmp_path)
    answer, scenario = json.loads(result.stdout), load_scenario(tmp_path / "fit.toml")
    for name, true in TRUE_OVEN.items():
        assert answer["parameters"][name]["value"] == pytest.approx(true, rel=0.05)
        assert scenario.parameter[name].value == answer["parameters"][name]["value"]
        assert scenario.parameter[name].std == pytest.approx(0.2 * true, rel=0.1)
    assert (answer["unsure"], answer["warnings"]) == ([], [])
    assert answer["prediction_rms"][0] < 0.35 < answer["fit_rms"][0] < 1
    assert scenario.measurement.noise_covariance == [pytest.approx(0.09, rel=0.1)]
    assert scenario.model.noise_covariance[0] == pytest.approx(0.01, rel=0.7)
    for key in ("signal", "setpoint", "constraint", "cost", "input", "initial", "units"):
        assert getattr(scenario, key) == getattr(OVEN, key)
    assert "free run" in (tmp_path / "fit.html").read_text()


def test_a_week_of_a_house_gives_the_true_models_bill():
    """The benchmark runs more houses, for longer."""
    assert bill_ratio(seed=0, days=2) == pytest.approx(1, abs=0.03)


def test_noise_keeps_the_form_in_which_it_was_stated():
    fitted = fit_equations(HOUSE, [house(0.18, 0.8, 0.005)]).scenario()
    assert scenario_from_dict(tomllib.loads(scenario_text(fitted, [], explained=False))) == fitted
    assert (model := fitted.model).noise_covariance is None
    assert model.noise_per_second[0] == pytest.approx(0.01 / 900, rel=0.3)


def test_the_errors_are_as_large_as_it_says():
    found = [fit_equations(lag(), [lagged(seed, drift=(0.1, 0.95))]) for seed in range(12)]
    for name, true in (("gain", 2), ("tau", 20)):
        off = [(each.parameters[name].value - true) / each.parameters[name].error for each in found]
        assert 0.3 < np.median(np.abs(off)) < 1.2
        assert np.sum(np.abs(off) < 2) >= 10


def test_it_says_which_parameters_the_data_cannot_tell_apart():
    rate = "(volts * amps * u - T) / tau + 1e-9 * draught"
    guesses = {"volts": 1.5, "amps": 1, "tau": 30, "draught": 1}
    found = fit_equations(lag(rate, parameter=guesses), [lagged()])
    assert found.unsure == [["volts", "amps"], ["draught"]]
    together, alone = grey_findings.warnings(found)
    assert "cannot tell volts and amps apart" in together
    assert "little of draught" in alone
    for std in (0, 0.01):
        known = guesses | {"volts": {"value": 4, "std": std}}
        found = fit_equations(lag(rate, parameter=known), [lagged()])
        assert (found.unsure, values(found)["amps"]) == ([["draught"]], pytest.approx(0.5, 0.02))
        assert found.scenario().parameter["volts"].std < 0.02


def test_wrong_equations_and_a_contradicted_value_are_warned_of():
    stated = lag(parameter={"gain": {"value": 1, "std": 0.05}, "tau": 20})
    texts = " ".join(grey_findings.warnings(fit_equations(stated, [lagged(delay=6, rows=1500)])))
    assert "not quite these equations" in texts
    texts = " ".join(grey_findings.warnings(fit_equations(stated, [lagged()])))
    assert "of its std from the stated value" in texts


def test_a_dead_time_a_signed_constant_and_the_clock():
    recording = lagged(delay=4.5)
    ramp = -0.01 * (recording.time_s - 20)
    guesses = {"gain": 1, "tau": 50, "creep": {"value": 0.01, "std": 0.02}}
    stated = lag("(gain * u + creep * t - T) / tau", {"delay_s": 4.5}, parameter=guesses)
    found = fit_equations(stated, [replace(recording, y=recording.y + ramp[:, None])])
    assert values(found) == pytest.approx({"gain": 2, "tau": 20, "creep": -0.01}, rel=0.04)


def test_gaps_and_missing_readings():
    recording = lagged(rows=500, dropped=range(200, 290))
    time_s, y = np.delete(np.arange(500.0), range(200, 290)), recording.y.copy()
    y[::3] = np.nan
    assert values(fit_equations(lag(), [replace(recording, time_s=time_s, y=y)])) == RIGHT


def test_readings_with_no_noise():
    found = fit_equations(lag(), [lagged(noise=0)])
    assert (values(found), grey_findings.warnings(found)) == (RIGHT, [])


def test_a_discrete_model_that_steps_twice_a_row():
    rate, model = "T + (gain * u - T) * (1 - exp(-0.5 / tau))", {"time": "discrete"}
    assert values(fit_equations(lag(rate, model, rate_hz=2), [lagged()])) == RIGHT
    with pytest.raises(InputError, match="a discrete model needs a row every 1 to 10"):
        fit_equations(lag(rate, model, rate_hz=2.5), [lagged()])


def test_a_constant_of_the_sensors_own():
    recording = lagged()
    sensor = {
        "outputs": ["ohms"],
        "noise_covariance": 0,
        "equations": {"ohms": "cold * exp(T / 4)"},
    }
    stated = lag(measurement=sensor, parameter={"gain": 1, "tau": 50, "cold": 80})
    found = fit_equations(stated, [replace(recording, y=100 * np.exp(recording.y / 4))])
    assert values(found) == pytest.approx({"gain": 2, "tau": 20, "cold": 100}, rel=0.03)


def test_an_unstable_plant_under_feedback(tmp_path):
    _, u, y = balanced([[0.5]], [[0.1]], [[1]], 1)
    found = fit_equations(lag("gain * u + T / tau"), [recorded(1.0, u.T, y.T, ["u"])])
    assert values(found) == pytest.approx({"gain": 0.1, "tau": 2}, rel=0.03)
    write_fit_page(found, [], [], tmp_path / "fit.html")  # whose free run overflows


def test_a_pendulum_from_a_guess_that_swings_out_of_step():
    rng = np.random.default_rng(0)
    u = switching(rng, 600, 40)
    x = run(lambda x, u: [x[1], 3 * u - 9 * np.sin(x[0]) - 0.1 * x[1]], [1, 0], u, 0.05, 0, rng)
    equations = {"a": "w", "w": "push * u - weight * sin(a) - drag * w"}
    stated = lag(
        model={"states": ["a", "w"], "equations": equations, "noise_covariance": [0, 1e-10]},
        measurement={"outputs": ["T"], "C": [[1, 0]], "noise_covariance": 1},
        parameter={"push": 1, "weight": 1, "drag": 0.01},
        rate_hz=20,
    )
    found = fit_equations(
        stated, [recorded(0.05, [u], [x[:, 0] + rng.normal(0, 0.01, 600)], ["u"])]
    )
    assert values(found) == pytest.approx({"push": 3, "weight": 9, "drag": 0.1}, rel=0.03)
    assert found.W[0, 0] == 0


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        (lag(parameter={"gain": 0, "tau": 1}), "parameter.gain: a guess of 0 has no size"),
        (lag("u - k * T", parameter={"k": {"value": 1, "std": 0}}), "whose std is not 0"),
        (lag(model={"delay_s": 290}), "expected 20 readings after model.delay_s"),
        (lag("gain * u + exp(tau * t)"), "do not stay finite"),
    ],
)
def test_equations_that_cannot_be_fitted(stated, message):
    with pytest.raises(InputError, match=message):
        fit_equations(stated, [lagged()])


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"disturbances": ["sun=4", "outdoor=a"]}, None),
        ({"disturbances": ["sun=b"]}, 'unknown column "outdoor"'),
        ({"disturbances": ["a", "b"]}, 'expected NAME=COL, got "a"; the model has outdoor, sun'),
        ({"inputs": ["a", "b"]}, "--input: heat is given twice"),
    ],
)
def test_columns_are_bound_to_the_models_names(tmp_path, columns, message):
    (path := tmp_path / "data.csv").write_text("t,temperature,a,b,heat\n0,1,2,3,4\n")
    if message:
        with pytest.raises(InputError, match=message):
            read_for(HOUSE, path, Columns("t", **columns))
    else:
        assert read_for(HOUSE, path, Columns("t", **columns)).u.tolist() == [[4, 2, 3]]


def test_a_log_brings_its_own_signals(tmp_path):
    text = example_path("house").read_text() + "[simulation]\nparameters = { leak = 0.2 }"
    (tmp_path / "house.toml").write_text(text)
    words = "demo house.toml --fast --duration 100000 --log a.mcap"
    assert guardband(*words.split(), cwd=tmp_path).returncode == 0
    found = fit_equations(HOUSE, [read_for(HOUSE, tmp_path / "a.mcap", Columns())])
    assert values(found)["leak"] == pytest.approx(0.2, rel=0.1)
    scenario = written(identify(read_recording(tmp_path / "a.mcap", Columns()), order=1))
    assert model_arrays(scenario).disturbances == ["outdoor", "sun"]
    assert (scenario.signal, scenario.constraint[0].min) == (HOUSE.signal, "coldest")


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (2, {}, "several with --model"),
        (1, {"model": example_path("oven"), "highest": ["T=1"]}, "leave those options out"),
        (1, {"model": example_path("motor")}, r"with \[model.equations\] and"),
    ],
)
def test_options_that_do_not_go_together(tmp_path, files, options, message):
    with pytest.raises(InputError, match=message):
        command([tmp_path / "a.csv"] * files, **options)
