"""What a fit hands to the law: disturbances as signals, and parameters with their deviations."""

import json
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from guardband import Controller
from guardband.cli.identify import command
from guardband.errors import InputError
from guardband.identify import findings
from guardband.identify.fitted import Fitted
from guardband.identify.model import identify
from guardband.identify.recording import Columns, read_recording
from guardband.scenario import load_scenario, scenario_from_dict
from guardband.scenario.arrays import model_arrays
from guardband.scenario.schema import Control, Initial
from tests.control.real_plants import fly, hot_end
from tests.identify.fits import FILES, fit, fitted, written
from tests.identify.physics import recorded, run
from tests.identify.plants import Case, balanced, lags, single


def disturbed(time_s, u, y, **options):
    """The last input is the disturbance."""
    recording = recorded(time_s[1], u.T, y.T, ["u"], ["d"])
    return identify(recording, **options)


def test_the_weather_is_read_and_never_commanded(tmp_path, capfd):
    text = (FILES / "house.csv").read_text().replace("outdoor", "Outdoor (°C)")
    (tmp_path / "house.csv").write_text(text)
    columns = {"inputs": ["heater"], "disturbances": ["Outdoor (°C)"], "outputs": ["room"]}
    command([tmp_path / "house.csv"], "t", **columns, scenario=tmp_path / "h.toml", as_json=True)
    answer, scenario = json.loads(capfd.readouterr().out), load_scenario(tmp_path / "h.toml")
    assert answer["gain"] == [[pytest.approx(0.02, rel=0.05)]]
    assert answer["disturbance_gain"] == [[pytest.approx(1, rel=0.25)]]
    assert (scenario.model.inputs, scenario.outputs) == (["heater"], ["room", "Outdoor (°C)"])
    outdoor = scenario.signal["Outdoor (°C)"]
    assert outdoor.points == [(0, pytest.approx(12.44, abs=0.01))]
    assert (outdoor.error.std, outdoor.error.time_s) == (4.24, 5 * 3600)
    scenario = structs.replace(scenario, setpoint={"room": 20}, initial=Initial())
    cold, mild = (Controller(scenario).step([20, reading]).u[0] for reading in (0, 15))
    assert cold > mild


def test_sun_that_was_not_recorded_leaves_the_weathers_gain_in_its_interval():
    columns = Columns("t", ["u"], ["y"], disturbances=["outdoor"])
    found = identify(read_recording(FILES / "house-with-sun.csv", columns))
    response = found.outputs[0].response
    assert response.delays_s.max() < found.grid.period_s
    assert abs(found.gain[0, 1] - 1) < 2 * response.gain_error[1]
    assert any(
        "from outdoor" in text and "Record for longer" in text for text in findings.warnings(found)
    )


def test_a_disturbance_does_not_share_the_inputs_dead_time():
    case = Case([[([2], lags(20), 8), ([1], lags(20), 2)]], rows=500)
    time_s, u, y = case.record()
    scenario = written(disturbed(time_s, u - u[0], y))
    model = model_arrays(scenario)
    assert model.delay_s == pytest.approx(8, abs=0.2)
    # A path's mean delay is its lag and its dead time together.
    inverse = np.linalg.inv(model.A)
    gain, moment = ((model.C @ each @ model.E).item() for each in (-inverse, inverse @ inverse))
    assert (gain, moment / gain) == pytest.approx((1, 22), rel=0.03)
    assert scenario.setpoint["T"] == pytest.approx(y.mean(), abs=0.3)


def test_a_plant_that_only_its_disturbance_moves_is_refused():
    with pytest.raises(InputError, match="no input has an effect"):
        disturbed(*Case([[None, ([1], lags(20), 0)]], rows=300).record(), order=1)


def test_a_joint_model_takes_a_disturbance_as_a_matrix():
    time_s, u, y = balanced([[0.05]], [[0.1]], [[1]], 1, rows=600)
    d = np.repeat(np.random.default_rng(1).normal(size=(60, 1)), 10, 0)
    model = written(disturbed(time_s, np.c_[u - 3 * d, d], y, order=1)).model
    assert (model.disturbances, model.E[0][0] / model.B[0][0]) == (["d"], pytest.approx(3, 0.05))


@pytest.mark.parametrize(
    ("case", "values"),
    [
        ("two lags", {"gain_u0": 2, "lag": 30, "lag2": 8}),
        ("inverse response", {"gain_u0": 2, "fast_u0": -1.2, "lag": 25, "lag2": 8}),
        ("step at the first row", {"gain_u0": 2, "lag": 60}),
        ("oscillating", {"gain_u0": 1, "lag": 1 / 0.3, "damping": 0.15}),
        ("integrating with a lag", {"slope_u0": 0.05, "lag": 10}),
    ],
)
def test_the_parameters_are_the_plants_own_and_cover_their_errors(case, values):
    found, scenario = fitted(case), written(fitted(case))
    assert scenario.parameter.keys() == {f"y0_{name}" for name in (*values, "load")}
    assert "y0_offset" not in scenario.model.states
    for name, value in values.items():
        stated, error = scenario.parameter[f"y0_{name}"], found.model.parameters[f"y0_{name}"].error
        assert abs(stated.value - value) < 3 * error < 0.2 * abs(value)
        assert stated.std == pytest.approx(0.2 * abs(value), rel=0.1)
    gain = next(iter(values.values()))
    assert scenario.parameter["y0_load"].std == pytest.approx(0.2 * gain / 2, rel=0.1)


def test_a_poor_test_widens_the_deviations_beyond_the_floor():
    found = fit(*single([2], lags(60), step_at=10, rows=100, noise=0.15).record(), order=1)
    alone, floored = (written(found, uncertainty=share).parameter for share in (0, 0.05))
    for name, true in (("y0_gain_u0", 2), ("y0_lag", 60)):
        assert abs(alone[name].value - true) < 2 * alone[name].std
        wanted = np.hypot(alone[name].std, 0.05 * alone[name].value)
        assert floored[name].std == pytest.approx(wanted, rel=0.05)


def test_only_a_gain_may_be_of_either_sign():
    assert Fitted(10, 30, 10).stated(0.2).std < 5 < Fitted(10, 30, 10, signed=True).stated(0.2).std


def test_a_large_fit_is_written_as_matrices_that_cover_its_least_sure_gain():
    def large(*dead_times):
        paths = [[([1], lags(20, 5), late) for late in dead_times]] * 3
        return fit(*Case(paths, rows=400, hold=8).record(), order=2)

    assert written(large(0, 4), matrices=True).model.uncertainty == 0
    found = large(0, 0, 0)
    assert written(found).model.A
    unsure = replace(
        found.model, parameters=found.model.parameters | {"g": Fitted(1, 0.3, 1, True)}
    )
    assert written(replace(found, model=unsure)).model.uncertainty == 0.36


def test_the_matrices_are_the_equations_and_suit_the_papers_law():
    named, plain = (written(fitted("two sensors"), matrices=each) for each in (False, True))
    for key in ("A", "B", "offset"):
        np.testing.assert_allclose(
            getattr(model_arrays(named), key), getattr(plain.model, key), 1e-6, 1e-9
        )
    Controller(structs.replace(plain, control=Control("paper", 1)))


def test_a_rigs_cap_stays_hard_and_its_uncertainty_is_kept():
    found = fitted("first order")
    model = {"states": ["y0"], "inputs": ["u0"], "uncertainty": 0.1}
    limits = [{"terms": {"u0": 1}, "max": 0.9}, {"expression": "y0**2", "max": 900, "risk": 0.1}]
    rig = scenario_from_dict({"model": model, "rate_hz": 1, "constraint": limits})
    logged = replace(found, recording=replace(found.recording, rig=rig))
    scenario = written(logged, max={"y0": 22}, risk={"": 0.01})
    assert (scenario.caps, len(scenario.constraint)) == (rig.caps, 2)
    assert scenario.parameter["y0_lag"].std == pytest.approx(2, rel=0.05)


def test_columns_may_bear_any_name():
    recording = replace(fitted("two lags").recording, inputs=["t_lag"], outputs=["t"])
    scenario = written(identify(recording, order=2))
    assert "t_lag_" in scenario.parameter
    assert pytest.approx(fitted("two lags").model.B, rel=0.05) == model_arrays(scenario).B


def test_the_law_integrates_a_dead_times_states_by_the_cheap_method():
    """They have no noise, and the furthest barely moves in a step."""
    chain = {f"x{k}": f"(x{k + 1} - x{k}) / lag" for k in range(6)} | {"x6": "(u - x6) / lag"}
    model = {"states": [*chain], "inputs": ["u"], "equations": chain}
    tables = {"parameter": {"lag": 1}, "cost": {"Q": 1, "R": 1}, "input": {"u": {"max": 1}}}
    scenario = scenario_from_dict({"model": model | {"noise_covariance": 0}, **tables})
    assert Controller(scenario).design.parameters.step.function.n_instructions() < 20_000


def test_a_hot_end_from_one_quiet_test_rides_out_a_fan():
    """No worse than a gentle PI, which is 2 °C low for 90 s and never over the limit."""
    rng, power, quiet = np.random.default_rng(0), np.repeat([0, 0.4, 0], [20, 800, 600]), hot_end()
    sensor = run(lambda x, u: quiet(x, [u], 0), [22, 22], power, 0.5, 0, rng, 1)[:, 1]
    found = identify(recorded(0.5, [power], [sensor + rng.normal(0, 0.21, len(power))], ["power"]))
    scenario = written(found, setpoint={"T": 200}, max={"T": 205, "power": 1}, risk={"": 0.01})
    flight = fly(scenario, hot_end(), [22, 22], 1200, runs=2, read=lambda x: x[1:], noise=[0, 0])
    assert flight.x[:, 1].max() < 205
    assert (flight.x[600:, 1] < 198).sum(0).max() * scenario.period_s <= 90


def test_a_kiln_from_a_test_at_300_never_pushes_on_while_outside_at_1000():
    def rates(x, u, t):
        element, chamber, sensor = x
        loss = 0.0245 * (chamber - 20) + 1.34e-11 * ((chamber + 273) ** 4 - 293**4)
        door = 4 if 30_000 <= t < 30_180 else 1
        return [(u[0] - element) / 428, (element - door * loss) / 377, (chamber - sensor) / 90]

    found = identify(read_recording(FILES / "kiln-at-300.csv", Columns("time", ["power"], ["T"])))
    scenario = written(found, setpoint={"T": 1000}, min={"power": 0}, max={"T": 1010, "power": 100})
    flight = fly(
        scenario, rates, [0, 20, 20], 4600, runs=1, read=lambda x: x[2:], noise=[0, 0.02, 0]
    )
    reading, power = flight.x[:, 2, 0], flight.u[:, 0, 0]
    outside = np.flatnonzero(reading[:-1] > 1012) + 1
    assert flight.flagged[outside].all()
    assert len(outside) * scenario.period_s < 600
    assert (power[outside] < 59).all()
    assert reading[[2990, -1]] == pytest.approx(1000, abs=3)
