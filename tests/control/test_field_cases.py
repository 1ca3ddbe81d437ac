"""Plants as engineers have them, each judged at every step from the first."""

import control
import numpy as np
import pytest

from guardband import Controller, InputError
from tests.control.closed_loop import holds_at_every_step, simulate
from tests.control.plants import limit, plant, stock
from tests.control.real_plants import fly, hot_end, motor, off_by_a_quarter


def test_motors_that_are_a_quarter_off_keep_off_their_end_stop():
    torque, friction, inertia = off_by_a_quarter(3, 300)
    flight = fly(
        stock("motor"), motor(torque / inertia, friction / inertia), [-4, 0], 120, runs=300
    )
    angle, speed = flight.x[:, 0], flight.x[:, 1]
    assert holds_at_every_step(np.stack([angle > 0, speed > 2], 2), [0.02, 0.05])
    assert (20 * angle**2 + 0.2 * speed**2 + 0.05 * flight.u[:, 0] ** 2).mean() < 24


@pytest.mark.parametrize("gain", [0.6, 0.85, 1.5])
def test_one_motor_that_is_off_holds_the_risk_by_itself(gain):
    flight = fly(stock("motor"), motor(gain), [-4, 0], 60, runs=300)
    assert holds_at_every_step(flight.x[:, 0, :, None] > 0, [0.02])


def test_a_fan_on_hot_ends_that_are_a_quarter_off():
    flight = fly(stock("fan"), hot_end(off_by_a_quarter(4, 40)), [22, 22], 1400, runs=40)
    assert flight.x[:, 1].max() < 205
    assert ((flight.x[600:, 1] - 200) ** 2).mean(0).max() < 0.3


def test_a_fan_on_a_hot_end_that_was_identified_without_it():
    scenario = stock("identified-hot-end")
    sensor = fly(
        scenario, hot_end(), [22, 22], 1400, runs=10, read=lambda x: x[1:], noise=[0, 0]
    ).x[:, 1]
    assert sensor.max() < 205
    assert (sensor[600:] < 198).sum(0).max() * scenario.period_s <= 90


def test_an_inverse_response_rests_just_under_its_limit():
    trace = simulate(stock("inverse-response"), 600, 60)
    assert trace.holds_at_every_step()
    assert np.abs(trace.x).max() < 1.5
    assert trace.x[300:, :, 0].mean() > 0.87


@pytest.mark.parametrize("seed", range(6))
def test_random_inverse_responses_do_too(seed):
    zero, slow, fast = np.random.default_rng(seed).uniform([0.3, 1.5, 0.3], [6, 6, 1.2])
    system = control.ss(control.tf([-zero, 1], np.polymul([slow, 1], [fast, 1])))
    scenario = plant(
        system.A,
        system.B,
        1e-5,
        system.C.T @ system.C,
        0.1,
        [0, 0],
        [limit("y1", max=1)],
        C=system.C,
        sensor_covariance=1e-3,
        setpoint={"y1": 1.2},
    )
    trace = simulate(scenario, 600, 20)
    output = trace.x @ system.C[0]
    assert trace.holds_at_every_step()
    assert np.abs(output).max() < 5
    assert 0.7 < output[400:].mean() < 1


def test_a_plant_with_a_zero_outside_the_circle_does_not_latch_outside_its_limit():
    trace = simulate(stock("latches-outside"), 2000, 12)
    assert trace.holds_at_every_step()
    assert trace.violated.mean() < 0.05


@pytest.mark.parametrize("friction", [0, 1])
@pytest.mark.parametrize("mass", [1.2, 2.0, 2.8])
def test_a_stage_of_unknown_mass_never_hits_its_stop(mass, friction):
    def rates(x, u, t):
        force = u[0] - 5 * x[1]
        # Coulomb's law, with the stage held once friction can stop it within the step.
        return [x[1], (force - np.clip(force + mass * x[1] / 1e-3, -friction, friction)) / mass]

    def orders(law, step):
        if step % 120 == 0:
            law.set_setpoint(position=0.099 if step % 240 == 0 else 0)

    position = fly(stock("stage"), rates, [0, 0], 1200, orders=orders, substeps=5).x[:, 0, 0]
    assert position.max() < 0.1
    assert position[119::120] == pytest.approx([0.099, 0] * 5, abs=2e-4)


def test_a_kiln_far_hotter_than_its_test_never_pushes_on_while_outside():
    def rates(x, u, t):
        element, chamber, sensor = x
        loss = 0.0245 * (chamber - 20) + 1.34e-11 * ((chamber + 273) ** 4 - 293**4)
        door = 4 if 30_000 <= t < 30_180 else 1
        return [(u[0] - element) / 428, (element - door * loss) / 377, (chamber - sensor) / 90]

    scenario = stock("identified-kiln")
    flight = fly(scenario, rates, [0, 20, 20], 4000, read=lambda x: x[2:], noise=[0, 0.02, 0])
    reading, power = flight.x[:, 2, 0], flight.u[:, 0, 0]
    outside = np.flatnonzero(reading[:-1] > 1012) + 1
    assert flight.flagged[outside].all()
    assert len(outside) * scenario.period_s < 600
    assert (power[outside] < 59).all()
    assert reading[[2990, -1]] == pytest.approx(1000, abs=8)


def test_a_pump_that_fouls_slowly_and_is_then_cleaned():
    def rates(x, u, t):
        gain = 1 - 0.5 * t / 30_000 if t < 30_000 else 1
        return [(4 * gain * u[0] - x[0]) / 600]

    options = {"C": 1, "sensor_covariance": 1e-5, "setpoint": {"x1": 1.5}, "rate_hz": 0.1}
    rows, pump = [limit("x1", min=1.2, max=1.8)], {"u1": {"min": 0, "max": 1}}
    tank = plant(-1 / 600, 4 / 600, 1e-6, 1, 1, [1.5], rows, input=pump, **options)
    level = fly(tank, rates, [1.5], 3600, runs=6).x[:, 0]
    assert np.abs(level - 1.5).max() < 0.3
    assert np.abs(level[100:3000] - 1.5).max() < 0.03
    assert np.abs(level[3120:] - 1.5).max() < 0.03


def test_a_heater_and_a_cooler_do_not_fight_when_the_weather_is_not_as_stated():
    both = {name: {"min": 0, "max": 1} for name in ("u1", "u2")}
    options = {"offset": [20 / 1800], "setpoint": {"x1": 16}, "input": both, "rate_hz": 1 / 30}
    room = plant(-1 / 1800, [[15 / 1800, -10 / 1800]], 1e-6, 1, 1, [16], [], **options)
    flight = fly(
        room, lambda x, u, t: [(14 - x[0] + 15 * u[0] - 10 * u[1]) / 1800], [16], 600, runs=4
    )
    assert flight.u[300:].mean((0, 2)) == pytest.approx([2 / 15, 0], abs=0.005)
    assert flight.x[300:].mean() == pytest.approx(16, abs=0.01)


def hover(noise):
    options = {"offset": [0, -9.81], "setpoint": {"x1": 0.15}, "rate_hz": 50}
    thrust, floor = {"u1": {"min": 0, "max": 12, "safe": 4.9}}, [limit("x1", 0.01, min=0)]
    return plant(
        [[0, 1], [0, 0]],
        [[0], [2]],
        [1e-8, noise],
        [10, 1],
        0.1,
        [0.15, 0],
        floor,
        input=thrust,
        **options,
    )


@pytest.mark.parametrize("stated_noise", [1e-5, 1e-4, 1e-3, 1e-2])
def test_a_hover_that_picks_up_a_payload_stays_off_the_floor(stated_noise):
    def rates(x, u, t):
        return [x[1], u[0] / (0.5 if t < 4 else 0.65) - 9.81]

    height = fly(hover(stated_noise), rates, [0.15, 0], 500, runs=20, noise=[1e-4, 3e-3]).x[:, 0]
    assert height.min() > 0
    assert height[300:].mean(0) == pytest.approx(
        np.full(20, 0.15), abs=max(0.03, stated_noise**0.5 / 2)
    )


def test_a_system_whose_input_reaches_its_output_at_once():
    system = control.ss(-1, 1, 1, 0.5, inputs="u", outputs="y")
    options = {"Q": 1, "R": 0.1, "noise_covariance": 1e-6, "sensor_covariance": 1e-6}
    law = Controller.from_statespace(
        system, setpoint={"y": 3}, constraint=[limit("y", max=3.2)], **options
    )
    sampled, x, y = system.sample(0.1), 0.0, [0.0]
    for _ in range(150):
        u = law.step([y[-1]]).u[0]
        x = sampled.A.item() * x + sampled.B.item() * u
        y.append(x + 0.5 * u)
    assert max(y) < 3.2
    assert (y[-1], u) == pytest.approx((3, 2), abs=1e-2)


def test_a_discrete_system_with_no_sample_time_is_asked_for_its_rate():
    system, options = control.ss(0.9, 1, 1, 0, dt=True), {"Q": 1, "R": 1, "noise_covariance": 1}
    with pytest.raises(InputError, match="rate_hz: missing"):
        Controller.from_statespace(system, **options)
    assert Controller.from_statespace(system, rate_hz=2, **options).scenario.rate_hz == 2
