from dataclasses import replace as replaced

import numpy as np
import pytest
from msgspec.structs import replace

from guardband.build import build_controller, load_policy
from guardband.errors import InputError
from guardband.examples import example_path
from guardband.link.children import Children
from guardband.link.endpoints import private_endpoint
from guardband.policy.learning.files import read_thermostat
from guardband.policy.learning.learn import learn
from guardband.policy.learning.thermostat import learn_thermostat, rooms_from_recording
from guardband.policy.room import Rooms, physical_room
from guardband.policy.thermostat import build_model, try_on_rooms
from guardband.runlog.arrays import load_log
from guardband.scenario import load_scenario
from tests.policy.rooms import hysteresis_recording, run_room
from tests.support import guardband

EXAMPLE = example_path("thermostat")
SPEC = read_thermostat(EXAMPLE)[0]
SHIPPED = load_policy(EXAMPLE.with_name("thermostat-policy.json"))


def test_the_shipped_policy_holds_its_risk_and_costs_what_it_says():
    bill, risk = run_room(SHIPPED, 20_000)
    assert 0.02 < risk < 0.05
    assert bill == pytest.approx(-SHIPPED.value, rel=0.02)


@pytest.mark.parametrize("guard", [True, False])
def test_only_the_guard_keeps_cooling_a_hot_room(guard):
    spec = replace(SPEC, guard=guard, bins=16, budget=0.7)
    model = build_model(spec, physical_room(spec), "room")
    commands = np.array(model.signals.commands)[learn(model.problem, gap=0.005).policy]
    hot = commands[model.signals.states_of([24.001, 25, 40])]
    assert (hot == 5.6).all() if guard else hot[-1] == 0


def test_a_heater_is_guarded_against_a_cold_room():
    room = replace(SPEC.room, heats=True, ambient=10, cop=1)
    spec = replace(SPEC, room=room, levels=[0, 5, 10], bins=24)
    policy = learn_thermostat(spec, monotone="increasing").policy
    commands = np.array(policy.signals.commands)[policy.policy]
    assert commands[policy.signals.states_of([15, 20.99, 24.01])].tolist() == [10, 10, 0]


@pytest.mark.parametrize("minutes", [1, 10, 15, 30])
def test_the_fit_is_not_biased_by_feedback_or_by_the_rate_of_logging(tmp_path, minutes):
    path = hysteresis_recording(tmp_path / "room.csv", 40, 0, minutes)
    fitted, true = rooms_from_recording(SPEC, path, 0), physical_room(SPEC)
    for key in ("alpha", "offset", "gain", "noise"):
        draws, wanted = getattr(fitted, key), getattr(true, key)[0]
        assert abs(draws[0] - wanted) < 4 * draws.std() + 0.01 * abs(wanted), key


@pytest.mark.parametrize("sensor", [0, 0.2])
def test_the_likely_rooms_cover_the_true_one_whatever_the_sensors_noise(tmp_path, sensor):
    true, errors = replaced(physical_room(SPEC), sensor_noise=np.array([sensor])), []
    for seed in range(15):
        path = hysteresis_recording(tmp_path / "room.csv", 3, seed, sensor=sensor)
        fitted = vars(rooms_from_recording(SPEC, path, 0))
        errors.append([(v[0] - getattr(true, key)[0]) / v.std() for key, v in fitted.items()])
    assert np.abs(np.mean(errors, axis=0)).max() < 0.8
    assert np.std(errors, axis=0).max() < 1.5


def test_a_policy_is_tried_on_noisy_readings_and_charged_for_the_truth():
    room = replaced(physical_room(SPEC), sensor_noise=np.array([0.2]))
    risk = (try_on_rooms(SHIPPED, room, 22.5, 10_000, 0) > SPEC.budget).mean(axis=2).max()
    assert risk == pytest.approx(run_room(SHIPPED, 10_000, 0.2)[1], abs=0.015)


def test_the_solver_is_told_of_the_sensors_noise_and_of_every_likely_room():
    def spread(**values):
        pair = {key: np.repeat(value, 2) for key, value in vars(physical_room(SPEC)).items()}
        rooms = Rooms(**pair | {key: pair[key] + np.array(v) for key, v in values.items()})
        model = build_model(SPEC, rooms, "room")
        row = model.problem.transition[20, 3, 1:-1]
        return np.sqrt(np.cov(model.signals.edges[1:], aweights=row, bias=True))

    assert spread(sensor_noise=[0.3, 0.3]) > 1.3 * spread()
    assert spread(offset=[0, 0.6]) > 1.3 * spread()


def test_three_days_of_data_give_a_policy_that_holds_the_risk(tmp_path):
    path = hysteresis_recording(tmp_path / "room.csv", 3, 0, sensor=0.1)
    policy = learn_thermostat(SPEC, data=path, monotone="increasing", time_limit=250).policy
    bill, risk = run_room(policy, 20_000, 0.1)
    assert risk < 0.05
    assert bill < 1.03 * run_room(SHIPPED, 20_000)[0]


@pytest.mark.parametrize(("rows", "words"), [(5, "whole steps"), (100, "must vary")])
def test_a_poor_recording_is_not_enough_data(tmp_path, rows, words):
    lines = [f"{900 * row},{22 + row % 3},0" for row in range(rows)]
    (tmp_path / "room.csv").write_text("\n".join(["time,temperature,power", *lines]))
    solution = learn_thermostat(SPEC, data=tmp_path / "room.csv").solution
    assert solution.status == "undecided"
    assert solution.message.startswith("not enough data")
    assert words in solution.message


def test_from_init_to_verify_replay_and_learning_from_the_log(tmp_path):
    def run(*arguments):
        result = guardband(*arguments, cwd=tmp_path, timeout=280)
        assert result.returncode == 0, result.stderr + result.stdout
        return result.stdout

    run("init", "thermostat")
    scenario = tmp_path / "thermostat.toml"
    run("demo", scenario, "--fast", "--duration", 2 * 86400, "--log", "days.mcap")
    scenario.write_text(scenario.read_text().replace("budget = 0.5 ", "budget = 0.8 "))
    with pytest.raises(InputError, match=r"thermostat.budget: .* learned for another value"):
        build_controller(load_scenario(scenario))
    run("learn", scenario, "--data", "days.mcap", "--monotone", "increasing")
    assert "Policy: thermostat" in (tmp_path / "thermostat-policy.html").read_text()
    assert '"verdict":"holds"' in run("verify", scenario, "--json")
    (tmp_path / "thermostat-policy.json").unlink()
    assert '"mismatches":0' in run("replay", "days.mcap", "--json")


def test_verify_finds_a_room_noisier_than_the_policy_was_learned_for(tmp_path):
    scenario = tmp_path / "noisy.toml"
    text = EXAMPLE.read_text().replace("noise = 0.3 }", "noise = 0.45 }")
    scenario.write_text(
        text.replace("thermostat-policy.json", str(EXAMPLE.with_name("thermostat-policy.json")))
    )
    result = guardband("verify", scenario, "--json", cwd=tmp_path)
    assert result.returncode == 1
    assert '"verdict":"violated"' in result.stdout


BOARD = """
[control]
law = "policy"
policy = "board.json"

[thermostat]
comfort = [39, 41]
budget = 0.02
risk = 0.05
tariff = 1
levels = [0, 25, 50]
step_s = 10
bins = 20

[thermostat.room]
resistance = 0.77
capacitance = 0.054
ambient = 21
noise = 0.3
heats = true
"""


def test_a_policy_runs_through_the_bridge(tmp_path):
    scenario, log = tmp_path / "board.toml", tmp_path / "board.mcap"
    scenario.write_text(example_path("tclab-rig").read_text() + BOARD)
    assert guardband("learn", scenario, "--monotone", "increasing").returncode == 0
    link = ["--endpoint", private_endpoint("plant")]
    with Children() as children:
        children.start("bridge", scenario, "--emulate", "--fast", *link).wait_for("listening on")
        result = guardband("run", scenario, "--arm", "--duration", 600, "--log", log, *link)
    assert result.returncode == 0, result.stderr
    steps = load_log(log).steps
    assert steps.y[0, 0] < 25
    assert np.nanmean(steps.y[-200:]) == pytest.approx(40, abs=1.5)
    assert set(steps.u[:, 0]) <= {0, 25, 50}
