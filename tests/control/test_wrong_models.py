"""Gusts, and plants that are not what the scenario says."""

import numpy as np
import pytest
from msgspec.structs import replace

from guardband import Controller
from guardband.examples import example_path
from guardband.scenario import load_scenario
from tests.control.closed_loop import simulate
from tests.control.plants import PLANTS, limit, plant, stock, within

QUADROTOR = load_scenario(example_path("quadrotor"))
WIND = {"plant": "quadrotor", "parameters": {"wind_x": -1.5, "turbulence": 1.0}}


def gust(**kick):
    return {"gust": [{"at_s": 10, "kick": kick}]}


@pytest.mark.parametrize(
    "wrong",
    [
        {"noise_scale": 2},
        {"bias": {"speed": 0.1}},
        {"noise_time_s": 2},
        {"noise_degrees_of_freedom": 3},
        {"gain": 0.7},
        {"delay_s": 0.1},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_the_long_run_risk_holds(wrong):
    trace = simulate(stock("motor"), 2000, 30, **wrong)
    assert (trace.settled_rate() < 1.2).all()
    assert trace.x[1000:, :, 0].mean(0).min() > -0.3


@pytest.mark.parametrize(
    ("scenario", "kick"),
    [
        (stock("motor"), {"angle": -2}),
        (stock("planar-quadrotor"), {"vx": 2.5, "vy": 4}),
        (PLANTS["delayed-motor"][0], {"angle": -2}),
        (PLANTS["encoder-motor"][0], {"angle": -2}),
        (PLANTS["cart-pole-sensor"][0], {"x1": -1}),
    ],
)
def test_the_way_back_from_a_gust_holds_the_risk(scenario, kick):
    assert simulate(scenario, 180, 150, **gust(**kick)).holds_at_every_step(start=99)


@pytest.mark.parametrize(
    ("scenario", "wrong"),
    [
        (QUADROTOR, gust(vx=-0.5)),
        (QUADROTOR, gust(vx=-1.5)),
        (replace(QUADROTOR, model=replace(QUADROTOR.model, delay_s=0)), {}),
        (replace(QUADROTOR, initial=replace(QUADROTOR.initial, mean=[0.45, 0, 0.6, 0, 0, 0])), {}),
    ],
    ids=["nudged", "thrown", "lag-not-modelled", "starts-past-the-wall"],
)
def test_a_limit_that_cannot_be_met_does_not_tumble_the_quadrotor(scenario, wrong):
    trace = simulate(scenario, 200, 30, **WIND, **wrong)
    assert np.abs(trace.x[:, :, 4]).max() < 1
    assert np.abs(trace.x[-1, :, 0] - 0.5).max() < 1


@pytest.mark.parametrize("gain", [1, 1.3])
def test_a_quantised_sensor_cannot_hide_a_violation_inside_one_count(gain):
    """The count that reads 49.96 reaches 50.12, and there the innovations look quiet."""
    trace = simulate(stock("heater"), 4000, 20, plant="heater", gain=gain)
    assert trace.violated[1200:].mean() < 0.05


def test_the_margin_widens_says_so_and_relaxes_but_never_below_the_model():
    controller = Controller(stock("motor"))
    model, rng, x = controller.design.model, np.random.default_rng(0), np.zeros(2)
    backoffs, adaptive, events = [], [], []
    for scale in np.repeat([1, 3, 0.3], [500, 500, 3000]):
        decision = controller.step(x)
        x = model.A @ x + model.B @ decision.u + scale * rng.normal(size=2) * [1e-3, 2e-2]
        backoffs.append(decision.backoff[0])
        adaptive.append(decision.backoff_adaptive[0])
        events += decision.events
    stated = backoffs[499]
    assert 2.3 * stated < backoffs[999] < 5 * stated
    assert backoffs[-1] == pytest.approx(stated, rel=0.02)
    assert min(adaptive) >= 0
    assert any("end_stop is widened" in event for event in events)
    assert any("end_stop is relaxed to the stated" in event for event in events)


def test_inputs_weaker_than_stated_do_not_lock_the_plan_into_a_swing():
    trace = simulate(stock("planar-quadrotor"), 400, 30, gain=0.7)
    assert np.abs(trace.x[200:, :, 4]).max() < 0.8


def test_a_start_outside_a_limit_does_not_wind_the_margin_up():
    inside, outside = (stock("motor", initial={"mean": [angle, 0]}) for angle in (-4, 4))
    usual, after = (simulate(each, 300, 200).cost[150:].mean() for each in (inside, outside))
    assert after < 1.1 * usual


def test_a_full_band_gets_stiffer_feedback_when_the_noise_grows():
    band = [limit("x1", min=-0.3, max=0.3)]
    surge_tank = plant(1, 0.01, 1e-3, 0.01, 1, [0], band, "discrete")
    assert (simulate(surge_tank, 1500, 40, noise_scale=2).settled_rate() < 1.2).all()


def test_one_gust_behind_a_noisy_sensor_is_not_taken_for_a_wrong_model():
    door = {"gust": [{"at_s": 200, "kick": {"element": -10}}]}
    later = simulate(stock("heater"), 5000, 6, **door).x[3500:, :, 1]
    assert 49.85 < later.mean() < 50


def test_a_limit_that_is_lost_does_not_cost_another():
    ball = [[0, 1, 0, 0], [0, 0, -7, 0], [0, 0, 0, 1], [0, 0, 0, -10]], [[0], [0], [0], [15]]
    rows = [limit("x1", max=0.4), limit("x3", **within(0.15))]
    options = {"rate_hz": 50, "input": {"u1": within(5)}}
    outside = plant(*ball, [0, 1e-5, 0, 1e-4], [100, 1, 1, 0], 0.1, [0.8, 0, 0, 0], rows, **options)
    trace = simulate(outside, 150, 10)
    assert np.abs(trace.x[:, :, 2]).max() < 0.18
    assert trace.x[-1, :, 0].max() < 0.4


def test_a_gust_does_not_bring_forward_a_limit_that_tightens_later():
    later = [limit("angle", max=1, schedule=[{"at_s": 16, "max": -3}])]
    trace = simulate(stock("motor", constraint=later), 170, 30, **gust(speed=1))
    assert trace.x[120, :, 0].mean() > -0.5
    assert not trace.infeasible[:130].any()
