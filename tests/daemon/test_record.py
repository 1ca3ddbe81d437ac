"""`guardband record`: its plans, its guards, and its logs as `identify` reads them."""

import json
import threading
import tomllib

import numpy as np
import pytest

from guardband.daemon.record import Experiment
from guardband.daemon.record_plan import plan_test
from guardband.errors import InputError
from guardband.identify.building import build_scenario
from guardband.identify.goals import Goals
from guardband.identify.model import identify
from guardband.identify.recording import Columns, read_recording
from guardband.identify.rig import carried_over
from guardband.runlog.arrays import load_log
from guardband.scenario import load_scenario, scenario_from_dict
from guardband_sim import build_plant
from tests.support import SCENARIOS, guardband

RIG = """
name = "bench"
rate_hz = 0.5
model = { states = ["left", "right"], inputs = ["a", "b"] }
input.a = { min = 0, max = 100, safe = 0, max_rate = 10 }
input.b = { min = 0, max = 80, safe = 0 }
trip.left = { max = 90 }
simulation = { plant = "heater", signals = { left = "T1", right = "T2" } }
"""


def rig(**changes):
    return scenario_from_dict(tomllib.loads(RIG) | changes)


def planned(scenario, kind="prbs", duration_s=2000, low=None, high=None, hold_s=None):
    plan = plan_test(scenario, kind, duration_s, low or {}, high or {}, hold_s)
    return plan, np.array([plan.at(tick) for tick in range(round(duration_s * scenario.rate_hz))])


def played(scenario, steps, **plan):
    experiment = Experiment(scenario, planned(scenario, **plan)[0], threading.Event())
    plant, rows = build_plant(scenario), []
    for _ in range(steps):
        plant.step(u := experiment.step(plant.measure()[0]).u)
        rows.append([*u, *plant.outputs[0]])
    return experiment, np.array(rows)


def test_a_pseudo_random_test_starts_safe_goes_half_way_and_keeps_inputs_apart():
    _, u = planned(rig())
    assert not u[:20].any()
    assert [set(column) for column in u.T] == [{0, 50}, {0, 40}]
    assert abs(np.corrcoef(u.T)[0, 1]) < 0.1


def test_a_step_test_raises_each_input_once_at_its_own_time():
    _, u = planned(rig(), "step", high={"b": 70})
    moves = np.argwhere(np.diff(u, axis=0))
    assert (moves[:, 1].tolist(), u[-1].tolist()) == ([0, 1], [50, 70])
    assert moves[1, 0] - moves[0, 0] > 400


def test_an_input_that_runs_both_ways_is_tested_both_ways():
    assert set(planned(load_scenario(SCENARIOS / "motor.toml"), duration_s=60)[1][:, 0]) == {
        -6,
        0,
        6,
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"high": {"a": 101}}, "--high: expected a within 0 to 100"),
        ({"low": {"c": 1}}, 'unknown input "c"'),
        ({"low": {"a": 50}}, "expected two levels for a"),
        ({"duration_s": 10}, "--duration: expected 80 to"),
        ({"hold_s": 1500}, "--hold: expected up to"),
    ],
)
def test_plans_that_make_no_sense(options, message):
    with pytest.raises(InputError, match=message):
        planned(rig(), **options)


def test_an_input_without_limits_needs_a_level():
    with pytest.raises(InputError, match="give --high a=VALUE"):
        planned(rig(input={}))


def test_the_rate_limit_holds_on_the_way_up_and_down():
    moves = np.diff(played(rig(), 400)[1][:, 0])
    assert (moves.min(), moves.max()) == (-20, 20)


@pytest.mark.parametrize(
    "limit",
    [
        {"trip": {"left": {"max": 42}}},
        {"constraint": [{"terms": {"left": -2}, "min": -80, "risk": 0.1}]},
    ],
)
def test_the_test_pauses_short_of_a_limit_and_goes_on(limit):
    experiment, rows = played(rig(**limit), 900, kind="step")
    assert experiment.failure is None
    assert 39 < rows[:, 2].max() < 42
    assert 0 < experiment.paused_ticks < 600
    assert rows[-100:, 0].max() == 50


def test_nothing_is_driven_without_readings():
    experiment = Experiment(rig(), planned(rig(), "step")[0], threading.Event())
    assert not any(experiment.step([21, np.nan]).u.any() for _ in range(60))
    assert [experiment.step([21, 21]).u[0] for _ in range(3)] == [20, 40, 50]
    assert [experiment.step([np.nan, 21]).u[0] for _ in range(5)] == [50, 50, 50, 0, 0]


def record(folder, text, *words):
    (folder / "rig.toml").write_text(text)
    return guardband(
        "record", "rig.toml", "--sim", "--fast", "--log=test.mcap", "--json", *words, cwd=folder
    )


def test_a_trip_ends_the_test(tmp_path):
    gust = ", gust = [{ at_s = 100, kick = { left = 80 } }] }\n"
    result = record(tmp_path, RIG.rstrip()[:-1] + gust, "--duration=400", "--test=step")
    steps = load_log(tmp_path / "test.mcap").steps
    assert result.returncode == 1
    assert "above trip.left.max = 90" in json.loads(result.stdout)["failure"]
    assert (steps.sent[-1, 0], len(steps)) == (50, 51)


def test_the_test_itself_trips_for_a_plant_side_that_has_no_trips():
    stop = threading.Event()
    experiment = Experiment(rig(), planned(rig())[0], stop)
    assert not experiment.step([95, 21], [50, 40]).u.any()
    assert (experiment.failure, stop.is_set()) == ("left tripped at 95", True)


def test_a_recording_becomes_a_scenario_for_the_same_rig(tmp_path):
    assert record(tmp_path, RIG, "--duration=2400").returncode == 0
    recording = read_recording(tmp_path / "test.mcap", Columns())
    found = identify(recording)
    scenario, _ = build_scenario(found, Goals(max={"left": 40}), "other")
    for key in ("name", "rate_hz", "input", "trip", "simulation", "outputs"):
        assert getattr(scenario, key) == getattr(rig(), key)
    # The plant's own gain, from two runs that differ by a small step.
    plant = build_plant(
        rig(simulation=tomllib.loads(RIG)["simulation"] | {"noise_scale": 0}), 3, period_s=20
    )
    for _ in range(150):
        plant.step([[25, 20], [26, 20], [25, 21]])
    assert found.gain == pytest.approx((plant.outputs[1:] - plant.outputs[0]).T, abs=0.04)

    part, notes = carried_over(read_recording(tmp_path / "test.mcap", Columns(outputs=["RIGHT"])))
    assert (part.outputs, part.trip) == (["right"], {})
    assert "Left out the rig's devices" in notes[0]


def test_limits_on_a_measured_state_pass_to_its_output(tmp_path):
    text = (SCENARIOS / "heater.toml").read_text().replace("rate_hz = 10", "rate_hz = 1")
    assert record(tmp_path, text, "--duration=900").returncode == 0
    found = identify(read_recording(tmp_path / "test.mcap", Columns()))
    scenario, _ = build_scenario(found, Goals(risk={"": 0.01}), "other")
    (limit,) = scenario.constraint
    assert (limit.name, limit.terms, limit.max, limit.risk) == (
        "too_hot",
        {"temperature": 1},
        50,
        0.01,
    )
    assert scenario.setpoint == {"temperature": 50}
    assert found.gain[0, 0] == pytest.approx(0.769, rel=0.03)
    assert found.outputs[0].response.time_constants_s == pytest.approx([150, 15], rel=0.1)
