"""Plants and tests that a stable model, judged one row ahead, gets wrong."""

import json

import control
import numpy as np
import pytest
from scipy import signal

from guardband import Controller
from guardband.identify import findings
from guardband.identify.model import identify
from guardband.identify.recording import Columns, read_recording
from guardband.scenario import load_scenario
from tests.identify.fits import FILES, fit, written
from tests.identify.plants import balanced, lags, respond, single
from tests.identify.random_plants import judge
from tests.support import guardband

CART_POLE = (
    [[0, 1, 0, 0], [0, 0, -1, 0], [0, 0, 0, 1], [0, 0, 15, 0]],
    [[0], [1], [0], [-1.5]],
    [[1, 0, 0, 0], [0, 0, 1, 0]],
)
MASS = ([[0, 1], [0, 0]], [[0], [2]])


def from_file(name, inputs=("2",), outputs=("3",), **options):
    return identify(read_recording(FILES / name, Columns("1", inputs, outputs)), **options)


def run_on(plant, scenario, delay=0, steps=600):
    """The true outputs under the scenario's controller, from rest at zero."""
    plant, rng = control.ss(*plant, 0).sample(scenario.period_s), np.random.default_rng(1)
    controller, x, u, y = Controller(scenario), np.zeros(plant.nstates), [[0]] * delay, []
    for k in range(steps):
        y.append(plant.C @ x)
        u.append(controller.step(y[k] + 1e-3 * rng.standard_normal(plant.noutputs)).u)
        x = plant.A @ x + plant.B @ u[k]
    return np.array(y)


@pytest.mark.parametrize("order", [None, 2])
def test_a_double_integrator_with_a_zero(order):
    response = from_file("crash-integrator.csv", order=order).outputs[0].response
    assert response.integrators == 2
    assert response.numerators[0] == pytest.approx([0.002, 0.1], rel=0.5)


def test_a_first_order_plant_under_heavy_drift():
    found = from_file("crash-drift.csv")
    assert found.outputs[0].response.order == 1
    assert "3_drift" in written(found).model.states


def test_an_input_that_acts_in_its_own_row():
    response = from_file("same-row-input.csv").outputs[0].response
    assert response.gain[0] == pytest.approx(-15, rel=0.06)
    assert response.time_constants_s == pytest.approx([4.5], rel=0.06)


def test_feedback_is_not_taken_for_an_input_that_acts_in_its_own_row():
    case = single([2], lags(40), 7.75, rows=800, hold=60, drift=(0.15, 0.93), feedback=(0.3, 0.003))
    assert not any(fit(*case.record(seed)).grid.notes for seed in range(2))


@pytest.mark.parametrize(("name", "arx_error"), [("1", 0.40), ("2", 0.52)])
def test_curved_tanks_under_a_smooth_input_run_as_well_as_an_arx_model(name, arx_error):
    found = from_file(f"smooth-tanks-{name}.csv")
    assert found.gain[0, 0] == pytest.approx(3.4, rel=0.1)
    assert found.model.delay_s < found.grid.period_s
    assert found.fit_rms[0] < 1.1 * arx_error


@pytest.mark.parametrize("name", ["house.csv", "house-with-sun.csv"])
def test_the_weather_gets_no_dead_time_to_line_it_up(name):
    found = from_file(name, ["2", "3"], ["4"])
    assert found.outputs[0].response.delays_s.max() < found.grid.period_s


def test_a_real_dead_time_on_a_smooth_input_is_kept():
    rng = np.random.default_rng(0)
    u = signal.lfilter(*signal.butter(3, 0.05), rng.standard_normal(1000))
    y = respond([2], lags(10), 60, u) + 0.01 * rng.standard_normal(1000)
    found = fit(np.arange(1000.0), u[:, None], y[:, None])
    assert found.model.delay_s == pytest.approx(60, abs=2)


def test_the_command_fits_a_recorded_cart_and_pole(tmp_path):
    words = "--time t --input F --output x --output th -o cart.toml --report fit.html --json"
    result = guardband("identify", FILES / "cart-pole.csv", *words.split(), cwd=tmp_path)
    growth = max(real for real, _ in json.loads(result.stdout)["poles"][1])
    assert np.exp(0.02 * growth) == pytest.approx(1.079, abs=0.002)
    assert "unstable, doubling in" in result.stderr
    assert list(load_scenario(tmp_path / "cart.toml").setpoint) == ["x"]
    words = "demo cart.toml --fast --duration 10"
    assert guardband(*words.split(), cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("plant", "period_s", "delay"),
    [
        (CART_POLE, 0.02, 0),
        (CART_POLE, 0.02, 2),
        (([[0.05]], [[0.1]], [[1]]), 1, 4),
        (([[0, 1], [900, 0]], [[0], [30]], [[1, 0]]), 0.002, 0),
        ((*MASS, [[1, 0]]), 0.02, 0),
        ((*MASS, np.eye(2)), 0.02, 0),
    ],
    ids=["cart and pole", "late cart", "reactor", "levitation", "mass", "mass and its speed"],
)
def test_a_plant_recorded_under_feedback_is_held_by_its_scenario(plant, period_s, delay):
    time_s, u, y = balanced(*plant, period_s, delay)
    found = fit(time_s, u, y)
    growth = np.linalg.eigvals(plant[0]).real.max()
    poles = found.outputs[0].response.poles
    assert poles.real.max() == pytest.approx(growth, rel=0.05, abs=0 if growth else 0.2)
    assert found.model.delay_s == pytest.approx(delay * period_s, abs=1.1 * period_s)
    assert "does not settle" in " ".join(findings.warnings(found))
    target = float(0.5 * y[:, 0].std())
    trace = run_on(plant, written(found, setpoint={"y0": target}), delay)
    assert abs(trace[:, 0]).max() < 2 * target
    assert trace[-100:, 0].mean() == pytest.approx(target, rel=0.2)


def test_random_plants_run_as_well_as_arx_models_and_their_intervals_hold():
    """Ten of the benchmark's 200."""
    verdicts = [judge(seed) for seed in range(10)]
    assert sum(each.error <= 1.1 * each.arx for each in verdicts) >= 9
    assert sum(each.gain_held for each in verdicts) >= 8
