"""The Python interface, and the small cases that break other tools."""

import json
import pickle

import control
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from guardband import Controller, InputError
from guardband.control.decision import Branch
from guardband.scenario.from_arrays import scenario_from_arrays
from guardband.scenario.simulation import Simulation
from guardband_sim import build_plant
from tests.control.closed_loop import simulate
from tests.control.plants import PLANTS, limit, random_plant, stock, within
from tests.support import SCENARIOS


def scalar(A, B, Q=1, R=1, noise=1e-8, **tables):
    return Controller.from_arrays(A, B, Q=Q, R=R, noise_covariance=noise, **tables)


def drive(controller, steps, plant=None):
    plant, decisions = plant or build_plant(controller.scenario), []
    for _ in range(steps):
        decisions.append(controller.step(plant.measure()[0]))
        plant.step(decisions[-1].u)
    return decisions, plant


def commands(decisions):
    return np.array([decision.u for decision in decisions])


def test_with_no_limit_active_the_command_is_k_x():
    controller, x = Controller(stock("converter")), np.array([0.1, -0.1])
    decision = controller.step(x)
    assert decision.branch is Branch.FREE
    assert decision.u == pytest.approx(controller.design.lqr.K[:, :2] @ x, abs=1e-12)
    assert decision.margins == pytest.approx([2.7])


def test_an_unstable_plant_over_a_long_horizon():
    controller = scalar(1.5, 1, input={"u1": within(2)}, constraint=[limit("x1", max=10)])
    assert controller.step([1]).u == pytest.approx([-1.0867995], abs=1e-7)


@pytest.mark.parametrize("A", [0.9, 1.0, 1.5])
def test_nan_after_infeasibility(A):
    controller = scalar(A, 1, noise=1e-4, input={"u1": within(2)}, constraint=[limit("x1", max=1)])
    for x in (100, A * 100 - 2):
        far = controller.step([x])
        assert (far.u[0], far.saturated, far.branch) == (-2, True, Branch.INFEASIBLE)
    broken = controller.step([np.nan])
    assert broken.fault
    assert abs(broken.u[0]) <= 2
    x = 0.1
    for _ in range(40):
        good = controller.step([x])
        x = A * x + good.u[0]
        assert abs(x) < 1
    assert (good.branch, good.fault) == (Branch.FREE, False)
    assert x == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("name", ["motor", "heater"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e300, None])
@pytest.mark.parametrize("at", [0, 1, 900])
def test_a_reading_that_is_no_number_poisons_nothing(name, bad, at):
    controller = Controller(stock(name))
    _, plant = drive(controller, at)
    decision = controller.step([bad] * len(controller.scenario.outputs))
    assert decision.fault
    assert np.isfinite(decision.u).all()
    plant.step(decision.u)
    last = drive(controller, 30, plant)[0][-1]
    assert not last.fault
    assert last.estimate == pytest.approx(plant.state[0], abs=0.5)


def test_one_wild_reading_from_a_noisy_sensor_is_not_acted_on():
    controller = Controller(stock("heater"))
    before, plant = drive(controller, 2000)
    glitch = controller.step([-127.0])
    assert glitch.u == pytest.approx(before[-1].u, abs=2)
    assert drive(controller, 1, plant)[0][0].u == pytest.approx(before[-1].u, abs=2)


@pytest.mark.parametrize("name", ["motor", "heater"])
@pytest.mark.parametrize("count", [1, 3])
def test_absurd_but_finite_readings_leave_no_trace(name, count):
    controller = Controller(stock(name))
    _, plant = drive(controller, 1500)
    for _ in range(count):
        plant.step(controller.step([1e20] * len(controller.scenario.outputs)).u)
    last = drive(controller, 600, plant)[0][-1]
    assert last.estimate == pytest.approx(plant.state[0], abs=0.5)
    assert 0 < last.backoff[0] < 0.2
    assert abs(last.margins[0]) < 0.4


def test_a_silent_sensor_gives_the_safe_input_within_the_time_out():
    controller = Controller(stock("heater"))
    assert all(controller.step([np.nan]).branch is Branch.SAFE for _ in range(5))
    decisions, plant = drive(controller, 100)
    assert decisions[-1].u[0] == 100
    silent = [controller.step([np.nan]) for _ in range(25)]
    assert commands(silent)[:, 0].tolist() == [100] * 19 + [0] * 6
    assert "no reading of temperature" in silent[19].events[0]
    assert silent[18].backoff.all()
    assert not silent[19].backoff.any()
    back = drive(controller, 5, plant)[0]
    assert "control resumes" in back[0].events[0]
    assert back[-1].u[0] == 100


def test_one_silent_sensor_of_two_is_enough_for_the_safe_input():
    controller = Controller(stock("motor"))
    branches = [controller.step([-1, 0 if k < 3 else np.nan]).branch for k in range(30)]
    assert branches.index(Branch.SAFE) == 22
    assert set(branches[22:]) == {Branch.SAFE}


def test_a_late_reading_counts_as_it_would_have_on_time():
    scenario, _ = PLANTS["encoder-motor"]
    prompt, late, plant = Controller(scenario), Controller(scenario), build_plant(scenario)
    readings, u = [], [0.0]
    for k in range(60):
        readings.append(plant.measure()[0])
        on_time = prompt.step(readings[k] if k % 5 == 0 else [np.nan], u)
        if k % 5 == 3 and k > 3:
            delayed = late.step(readings[k - 3], u, age=[3])
            assert delayed.estimate == pytest.approx(on_time.estimate, abs=1e-9)
        else:
            late.step(readings[0] if k == 0 else [np.nan], u)
        u = on_time.u
        plant.step(u)


def test_missed_ticks_are_ticks_with_no_reading():
    told, stepped = Controller(stock("heater")), Controller(stock("heater"))
    for controller in (told, stepped):
        drive(controller, 50)
    for _ in range(3):
        stepped.step([np.nan], [40])
    assert told.step([21.7], [40], missed=3).estimate == pytest.approx(
        stepped.step([21.7], [40]).estimate
    )
    assert told.step([30], [0], missed=10**9).estimate[1] == pytest.approx(30, abs=0.2)


@pytest.mark.parametrize("sensor", [{}, {"C": 1, "sensor_covariance": 1e-8}])
@pytest.mark.parametrize("noise", [0, 1e-8])
def test_an_unknown_offset_is_taken_up(sensor, noise):
    controller, x = scalar(0.9, 0.1, noise=noise, setpoint={"x1": 1}, **sensor), 0.0
    for _ in range(1000):
        u = controller.step([x]).u[0]
        x = 0.9 * x + 0.1 * u - 0.02
    assert (x, u) == pytest.approx((1, 1.2), abs=1e-3)


def test_dead_time_that_would_destabilise_the_plain_gain():
    start = {"mean": [1], "covariance": 0}
    scenario = scalar(1, 0.1, Q=100, delay_s=0.3, initial=start).scenario
    assert abs(simulate(scenario, 60, 1).x[-1]) < 1e-3


def test_a_rate_limit():
    controller = scalar(1, 0.1, Q=100, input={"u1": {"max_rate": 1}})
    assert [controller.step([10]).u[0] for _ in range(2)] == pytest.approx([-0.1, -0.2])
    x = 10.0
    for _ in range(400):
        x += 0.1 * controller.step([x]).u[0]
    assert abs(x) < 1e-3


def test_a_restart_takes_over_a_hot_plant_without_overheating_it():
    first = Controller(stock("heater"))
    decisions, plant = drive(first, 650)
    second, hottest = Controller(first.scenario), 0
    u = decisions[-1].u
    for _ in range(1500):
        u = second.step(plant.measure()[0], u).u
        plant.step(u)
        hottest = max(hottest, plant.state[0, 1])
    assert 49.7 < plant.state[0, 1] <= hottest < 50.1


def test_set_points_and_limits_change_while_running():
    controller = Controller(stock("motor"))
    _, plant = drive(controller, 100)
    controller.set_setpoint(angle=-1)
    drive(controller, 60, plant)
    assert plant.state[0, 0] == pytest.approx(-1, abs=0.05)
    controller.set_setpoint(angle=3)
    controller.set_limit("end_stop", max=0.5, risk=0.001)
    decisions, _ = drive(controller, 100, plant)
    assert "resting at the nearest safe place, angle = 0.48" in decisions[0].events[0]
    assert min(decision.margins[0] for decision in decisions) > 0
    assert plant.state[0, 0] == pytest.approx(0.48, abs=0.02)


def test_limits_that_contradict_each_other_are_flagged_and_split():
    rows = [limit("x1", min=1), {**limit("x1", max=0), "name": "other"}]
    controller, x = scalar(1.1, 1, noise=1e-4, constraint=rows, input={"u1": within(3)}), 2.0
    for _ in range(50):
        decision = controller.step([x])
        x = 1.1 * x + decision.u[0]
    assert decision.branch is Branch.INFEASIBLE
    assert x == pytest.approx(0.5, abs=0.05)


def test_later_steps_do_not_overwrite_a_decision_and_reset_starts_afresh():
    controller = Controller.from_file(str(SCENARIOS / "motor.toml"))
    plant, decisions, seen = build_plant(controller.scenario), [], []
    for _ in range(200):
        decisions.append(controller.step(plant.measure()[0]))
        seen.append((decisions[-1].u.tolist(), decisions[-1].margins.tolist()))
        plant.step(decisions[-1].u)
    assert [(d.u.tolist(), d.margins.tolist()) for d in decisions] == seen
    controller.reset()
    assert commands(drive(controller, 200)[0]) == pytest.approx(commands(decisions), abs=1e-7)


@pytest.mark.parametrize("y", [1.0, [1.0], [1, 2, 3], ["a", "b"], [[1, 2], [3, 4]]])
def test_a_measurement_of_the_wrong_shape_is_refused(y):
    controller = Controller(stock("motor"))
    drive(controller, 105)
    with pytest.raises(InputError, match=r"expected 2 numbers \(angle, speed\)"):
        controller.step(y)


@pytest.mark.parametrize("name", ["cart-pole-sensor", "slew", "delayed-motor", "speed-limit"])
def test_a_restored_copy_decides_as_the_original_does(name):
    scenario, _ = PLANTS[name]
    original, plant, applied = Controller(scenario), build_plant(scenario), None
    copy = Controller(scenario, json.loads(json.dumps(original.gains())))
    for k in range(300):
        y, age = plant.measure()[0] + 0.02 * (k > 200), 2 * (100 < k < 120)
        if k % 37 == 0:
            copy.restore(json.loads(json.dumps(original.snapshot(), allow_nan=False)))
        decision, other = (each.step(y, applied, age=age) for each in (original, copy))
        for field in ("u", "margins", "psi", "backoff", "estimate", "mean", "parameters"):
            assert getattr(other, field) == pytest.approx(getattr(decision, field), abs=1e-5)
        assert (other.branch, other.saturated) == (decision.branch, decision.saturated)
        applied = decision.u
        plant.step(applied)


def test_a_snapshot_restores_only_into_its_own_model():
    snapshot = Controller(stock("motor")).snapshot()
    with pytest.raises(InputError, match="another model's"):
        Controller(stock("motor", model={"B": [[0], [0.5]]})).restore(snapshot)
    snapshot["learned"]["theta"] = [[1.0]]
    with pytest.raises(InputError, match="does not fit"):
        Controller(stock("motor")).restore(snapshot)


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_random_plants_keep_their_input_limits_and_do_not_diverge(seed):
    rng = np.random.default_rng(seed)
    n, m = int(rng.integers(1, 6)), int(rng.integers(1, 3))
    A, B = rng.normal(size=(n, n)), rng.normal(size=(n, m))
    A *= rng.uniform(0.5, 1.1) / np.abs(np.linalg.eigvals(A)).max()
    rate = {"max_rate": 30} if rng.random() < 0.5 else {}
    sensor = {"C": rng.normal(size=(2, n)), "sensor_covariance": 1e-5} if rng.random() < 0.5 else {}
    scenario = scenario_from_arrays(
        A,
        B,
        Q=1,
        R=10 ** rng.uniform(-2, 1),
        noise_covariance=1e-5,
        delay_s=rng.choice([0, 0.1, 0.25]),
        initial={"mean": 0.1 * rng.normal(size=n), "covariance": 1e-5},
        input={f"u{i + 1}": within(5, **rate) for i in range(m)},
        constraint=[limit(f"x{i + 1}", max=rng.uniform(-0.02, 0.2)) for i in range(min(n, 3))],
        **sensor,
    )
    controller = Controller(scenario)
    decisions, plant = drive(controller, 200)
    u = commands(decisions)
    assert np.abs(u).max() <= 5
    assert np.abs(np.diff(u, axis=0, prepend=0)).max() <= rate.get("max_rate", 100) / 10 + 1e-12
    assert np.abs(plant.state).max() < 50


def test_from_a_python_control_system():
    names = {"states": ["angle", "speed"], "inputs": ["volts"]}
    system = control.ss([[0, 1], [0, -0.5]], [[0], [0.4]], np.eye(2), 0, **names)
    options = {"Q": [20, 0.2], "R": 0.05, "noise_covariance": 1e-4}
    K, _, _ = control.dlqr(system.sample(0.05), np.diag([20, 0.2]), 0.05)
    for controller in (
        Controller.from_statespace(system, rate_hz=20, **options),
        Controller.from_statespace(system.sample(0.05), **options),
    ):
        assert controller.step([1, 2]).u == pytest.approx(-K @ [1, 2])
        assert controller.scenario.model.inputs == ["volts"]
    with pytest.raises(InputError, match="rate_hz: expected 20"):
        Controller.from_statespace(system.sample(0.05), rate_hz=10, **options)


def test_a_large_plant_has_one_factor_for_each_row_and_input_and_learns_them():
    scenario = random_plant(24, 4, 12)
    controller = Controller(scenario)
    weak = build_plant(replace(scenario, simulation=Simulation(gain=0.7)))
    decisions, plant = drive(controller, 100, weak)
    assert len(controller.parameter_names) == 24 + 4 + 4 + 24
    assert decisions[-1].parameters[24:28] == pytest.approx([0.7] * 4, abs=0.15)
    assert np.abs(plant.state).max() < 0.3


def test_an_unstable_plant_keeps_input_in_hand_for_a_set_point_out_of_reach():
    start = {"mean": [0], "covariance": 0}
    far = scalar(1.1, 1, noise=1e-6, setpoint={"x1": 50}, input={"u1": within(1)}, initial=start)
    assert 7 < simulate(far.scenario, 600, 20).x[-1].mean() < 10


def test_a_first_reading_that_shows_no_steady_state_gives_a_sane_estimate():
    sensor = {"outputs": ["count", "tacho"], "C": [[1, 0], [0, 1]], "noise_covariance": 1e-4}
    controller = Controller(stock("motor", measurement=sensor, initial=None))
    assert np.abs(controller.step([np.nan, 0.01]).estimate).max() < 1


def test_a_copy_carries_on_as_the_original_does_and_getting_ready_changes_nothing():
    controller = Controller(stock("motor"))
    _, plant = drive(controller, 50)
    copy = pickle.loads(pickle.dumps(controller))
    for _ in range(100):
        y = plant.measure()[0]
        u = controller.step(y).u
        copy.get_ready()
        assert copy.step(y).u == pytest.approx(u, abs=1e-6)
        plant.step(u)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda controller: controller.set_setpoint(angle="far"),
        lambda controller: controller.set_limit("speed", maxx=1),
        lambda controller: controller.set_limit("speed", max=None),
        lambda controller: controller.set_limit("speed.max", risk=0.1),
        lambda controller: controller.step([0, 0], missed=1.5),
        lambda controller: controller.batch(-1),
        lambda controller: stock("motor", model={"uncertainty": 20}),
        lambda controller: controller.batch(3).step(np.zeros((2, 3))),
    ],
)
def test_a_mistake_in_a_call_is_an_input_error(mistake):
    with pytest.raises(InputError):
        mistake(Controller(stock("motor")))


def test_a_change_may_use_any_name_that_the_logs_show():
    heater, motor = Controller(stock("heater")), Controller(stock("motor"))
    heater.set_setpoint(temperature=40)
    motor.set_limit("speed.max", max=1)
    assert (heater.scenario.setpoint, motor.scenario.constraint[1].max) == ({"temperature": 40}, 1)


def test_a_lazy_loop_still_comes_back_inside_a_limit_at_full_power():
    lazy = scalar(0.99, 0.1, R=1e3, input={"u1": within(2)}, constraint=[limit("x1", max=1)])
    x, used = 2.0, []
    while x > 1:
        used.append(lazy.step([x]).u[0])
        x = 0.99 * x + 0.1 * used[-1]
    assert used[:-1] == [-2] * 4
