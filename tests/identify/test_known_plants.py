"""Fits against plants whose truth is known, and the controllers built on those fits."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs
from scipy import signal
from scipy.linalg import solve_discrete_are, solve_discrete_lyapunov

from guardband import Controller
from guardband.identify import findings
from guardband.scenario.compile import compile_model
from guardband_sim import build_plant
from tests.identify.fits import fit, fitted, written
from tests.identify.plants import CASES, Case, lags, respond, ringing, single, switching


@pytest.mark.parametrize("name", CASES)
def test_gain_and_free_run(name):
    case, found = CASES[name], fitted(name)
    gain = np.array([output.response.gain for output in found.outputs])
    assert abs(gain - case.gain).max() <= case.tolerance * abs(case.gain).max()
    assert np.isinf(found.gain).any() == ("integrating" in name)
    noise = np.linalg.norm([case.noise, case.drift[0], case.quantum / 12**0.5])
    assert (found.fit_rms < 1.15 * noise + 1e-3).all()


@pytest.mark.parametrize("name", [n for n in CASES if CASES[n].noise <= 0.03])
def test_the_written_model_answers_a_step_as_the_plant_does(name):
    """Through the scenario's text and the simulator, so that scaling and dead times count."""
    case, scenario = CASES[name], written(fitted(name))
    scenario = structs.replace(
        scenario,
        model=structs.replace(scenario.model, noise_covariance=0),
        initial=structs.replace(scenario.initial, covariance=0),
    )
    for index in range(len(scenario.model.inputs)):
        plant, trace = build_plant(scenario, runs=2), []
        for _ in range(200):
            trace.append(plant.outputs[1] - plant.outputs[0])
            plant.step(np.outer([0, 1], np.eye(len(scenario.model.inputs))[index]))
        for row, got in zip(case.paths, np.transpose(trace), strict=True):
            true = respond(*row[index], np.ones(200)) if row[index] else np.zeros(200)
            allowed = 0.15 if case.drift[0] else 0.05
            assert np.sqrt(np.mean((got - true) ** 2)) <= allowed * max(abs(true).max(), 1)


@pytest.mark.parametrize(
    ("name", "order", "delays", "time_constants"),
    [
        ("first order", 1, [0], [20]),
        ("dead time", 1, [7.25], [20]),
        ("long dead time", 1, [90], [4]),
        ("two lags", 2, [3], [30, 8]),
        ("inverse response", 2, [2], [25, 8]),
        ("starts mid-run", 1, [30], [40]),
        ("step at the first row", 1, [11], [60]),
        ("gaps", 1, [4], [20]),
        ("distillation column", 2, [1, 3], [21, 16.7]),
    ],
)
def test_order_dead_time_and_lags(name, order, delays, time_constants):
    response = fitted(name).outputs[0].response
    assert response.order == order
    assert response.delays_s == pytest.approx(delays, abs=0.25)
    assert response.time_constants_s == pytest.approx(time_constants, rel=0.05)


@pytest.mark.parametrize("name", ["dead time", "oscillating", "integrating with a lag"])
def test_the_written_model_has_the_plants_level(name):
    scenario = written(fitted(name))
    model = compile_model(scenario)
    drift = model.A @ scenario.initial.mean + model.offset - scenario.initial.mean
    assert abs(drift).max() < 1e-3  # under no input, which is where each plant balances
    assert "integrating" in name or scenario.initial.mean[0] == pytest.approx(20, abs=0.01)


def test_feedback_is_noticed_and_only_feedback():
    noticed = {name for name in CASES if any(o.checks.feedback for o in fitted(name).outputs)}
    assert noticed == {"closed loop", "closed loop, integrating"}


def test_good_data_bring_no_warning():
    clean = ["dead time", "two lags", "oscillating", "step", "no noise", "distillation column"]
    assert [findings.warnings(fitted(name)) for name in clean] == [[]] * len(clean)


@pytest.fixture(scope="module")
def noisy_first_order():
    """x' = 0.95 x + 0.1 u + w and y = x + v, every 2 s, with W = 0.01 and V = 0.04."""
    rng = np.random.default_rng(0)
    u = 5 * switching(rng, 5000, 30)
    x = signal.lfilter([0, 1], [1, -0.95], 0.1 * u + 0.1 * rng.standard_normal(5000))
    return fit(2.0 * np.arange(5000), u[:, None], (x + 0.2 * rng.standard_normal(5000))[:, None])


def test_process_and_sensor_noise_are_told_apart(noisy_first_order):
    model = compile_model(written(noisy_first_order))
    assert model.W[0, 0] == pytest.approx(0.01, rel=0.15)
    assert model.V.item() == pytest.approx(0.04, rel=0.1)
    prior = solve_discrete_are([[0.95]], [[1]], [[0.01]], [[0.04]]).item()
    error = noisy_first_order.outputs[0].prediction_rms
    assert error == pytest.approx(np.sqrt(prior + 0.04), rel=0.03)


def test_noise_is_restated_at_another_rate(noisy_first_order):
    def resting_variance(rate_hz):
        model = compile_model(written(noisy_first_order, rate_hz=rate_hz))
        return solve_discrete_lyapunov(model.A, model.W)[0, 0]

    assert resting_variance(10) == pytest.approx(resting_variance(0.5), rel=1e-3)


@pytest.mark.parametrize(
    "name",
    [
        "long dead time",
        "inverse response",
        "barely damped",
        "coloured noise",
        "quantised",
        "closed loop",
        "distillation column",
        "three inputs",
        "two sensors",
    ],
)
def test_the_controller_holds_its_risk_on_the_true_plant(name):
    case, found, steps, runs = CASES[name], fitted(name), 700, 20
    setpoint = written(found).setpoint
    limit = setpoint["y0"]
    side, sign = ("max", 1) if limit > 20 else ("min", -1)
    batch = Controller(written(found, setpoint=setpoint, **{side: {"y0": limit}})).batch(runs)
    pulse, rng = np.eye(1, steps)[0], np.random.default_rng(1)
    pulses = np.array([[respond(*path, pulse) for path in row] for row in case.paths])
    size, pole = case.drift
    white = rng.standard_normal((steps, runs, len(pulses)))
    y = 20 + signal.lfilter([size * np.sqrt(1 - pole**2)], [1, -pole], white, axis=0)
    u = np.zeros((steps, runs, pulses.shape[1]))
    for k in range(steps):
        y[k] += np.tensordot(u[:k][::-1], pulses[:, :, 1 : k + 1], ([0, 2], [2, 1]))
        read = y[k] + case.noise * rng.standard_normal(y[k].shape)
        u[k] = batch.step(np.round(read / case.quantum) * case.quantum if case.quantum else read)
    past = sign * (y[..., 0] - limit)
    rates = (past > 0).mean(0)
    assert rates.mean() - 3 * rates.std() / np.sqrt(runs) < 0.05
    assert past[steps // 2 :].mean() > -3 * (size + case.noise + case.quantum)


@pytest.mark.parametrize(
    ("case", "time_constants"),
    [
        (single([2], lags(400, 60), 30, hold=300), [400, 60]),
        (single([1], ringing(0.3, 0.15), 5, hold=4), [22.2, 22.2]),
        (single([600, 2], lags(600, 2), 1, hold=200), [600, 2]),
    ],
    ids=["slow", "fast", "both"],
)
def test_a_long_record_keeps_its_slow_and_fast_parts(case, time_constants):
    response = fit(*replace(case, rows=20_000).record()).outputs[0].response
    assert response.gain == pytest.approx(case.gain[0], rel=0.01)
    assert response.time_constants_s == pytest.approx(time_constants, rel=0.1)


def test_a_long_record_tells_two_similar_lags_apart():
    paths = [[([1.4], lags(70), 4), ([0.5], lags(110), 11)]]
    case = Case(paths, rows=100_000, hold=60, noise=0.05, drift=(0.05, 0.98))
    assert fit(*case.record()).gain == pytest.approx(case.gain, abs=0.03)


def test_a_long_record_tells_a_lag_from_dead_time():
    case = single([1.4], lags(70, 13), 9, rows=100_000, hold=60, noise=0.05, drift=(0.05, 0.98))
    assert fit(*case.record()).outputs[0].response.time_constants_s == pytest.approx([70, 13], 0.1)
