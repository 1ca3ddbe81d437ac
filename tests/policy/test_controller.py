import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from guardband.build import build_controller, load_policy
from guardband.control.decision import Branch
from guardband.errors import InputError
from guardband.examples import example_path
from guardband.policy.file import policy_from_dict
from guardband.scenario import load_scenario, scenario_from_dict
from guardband.scenario.schema import Input

FIXTURE = Path(__file__).parents[1] / "data" / "fixtures" / "v1" / "policy.json"
SCENARIO = load_scenario(example_path("thermostat"))
HOT, COMFORTABLE = [25.0], [22.1]


def commands(controller, readings):
    return [controller.step(reading).u[0] for reading in readings]


def test_the_action_changes_once_a_step():
    readings = [HOT] + [COMFORTABLE] * 15
    assert commands(build_controller(SCENARIO), readings) == [5.6] * 15 + [0]


def test_the_margin_is_the_budget_left_and_is_renewed_each_window():
    controller = build_controller(SCENARIO)
    decisions = [controller.step([23.4]) for _ in range(1441)]
    left = [decisions[tick].margins[0] for tick in (0, 14, 15, 1439, 1440)]
    assert left == pytest.approx([0.4, 0.4, 0.305, 0.5 - 2 * (1 - 0.95**96), 0.4])
    assert [tick for tick, decision in enumerate(decisions) if decision.events] == [75]


def test_missed_steps_are_charged_and_do_not_shift_the_window():
    controller = build_controller(SCENARIO)
    controller.step([23.4])
    assert controller.step([23.4], missed=29).margins[0] == pytest.approx(0.305 - 0.09025)
    assert controller.step([23.4], missed=1409).margins[0] == pytest.approx(0.4)


@pytest.mark.parametrize("plant_tick", [0, 130])
def test_a_resumed_policy_goes_on_as_one_that_only_missed_the_ticks(plant_tick):
    steady, resumed = build_controller(SCENARIO), build_controller(SCENARIO)
    commands(steady, [[23.4]] * 100)
    resumed.reset(plant_tick)
    assert "is left" in resumed.resume(steady.snapshot(), 31 * 60)[0]
    expected = [steady.step([23.4], missed=30), *(steady.step([23.4]) for _ in range(1400))]
    for wanted in expected:
        decision = resumed.step([23.4])
        assert (decision.u, decision.margins) == (wanted.u, wanted.margins)


def test_a_budget_is_not_resumed_in_another_window_or_at_another_rate():
    spent = build_controller(SCENARIO)
    commands(spent, [[23.4]] * 100)
    for scenario, elapsed_s in ((SCENARIO, 1.5 * 86400), (replace(SCENARIO, rate_hz=1 / 30), 60)):
        resumed = build_controller(scenario)
        resumed.resume(spent.snapshot(), elapsed_s)
        assert resumed.step([23.4]).margins[0] == pytest.approx(0.4)


def test_a_silent_sensor_gives_the_safe_input():
    controller = build_controller(SCENARIO)
    first = controller.step([np.nan])
    assert (first.u[0], first.branch, first.fault) == (0, Branch.SAFE, True)
    readings = [HOT, [np.nan], [np.inf], [1e300], [np.nan], HOT]
    assert commands(controller, readings) == [5.6, 5.6, 5.6, 5.6, 0, 5.6]


def test_a_command_decided_before_a_silence_is_not_taken_up_after_it():
    readings = [HOT] + [[np.nan]] * 5 + [COMFORTABLE]
    assert commands(build_controller(SCENARIO), readings)[-1] == 0


def test_the_rate_limit_holds_from_the_input_really_applied():
    controller = build_controller(replace(SCENARIO, input={"power": Input(max_rate=2 / 60)}))
    assert commands(controller, [HOT] * 3) == pytest.approx([2, 4, 5.6])
    decision = controller.step(HOT, applied=[-1])
    assert (decision.u[0], decision.saturated) == (pytest.approx(1), True)


def test_gains_snapshots_and_batches_give_the_same_commands():
    readings = np.random.default_rng(0).normal(22.7, 0.8, (200, 1))
    first = build_controller(SCENARIO)
    batch = first.batch(2)
    expected = [batch.step(np.array([reading, HOT]))[0, 0] for reading in readings]
    found = commands(first, readings[:97])
    moved = replace(SCENARIO, control=replace(SCENARIO.control, policy="gone.json"))
    second = build_controller(moved, json.loads(json.dumps(first.gains())))
    second.restore(json.loads(json.dumps(first.snapshot(), allow_nan=False)))
    assert found + commands(second, readings[97:]) == expected


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"input": {"power": Input(max=5)}}, "commands 5.6, above 5"),
        ({"rate_hz": 1 / 400}, "whole number of ticks"),
        ({"setpoint": {"temperature": 20}}, "would ignore it"),
        ({"control": replace(SCENARIO.control, policy="gone.json")}, "guardband learn"),
    ],
)
def test_a_scenario_that_does_not_fit_the_policy_is_refused(change, words):
    with pytest.raises(InputError, match=words):
        build_controller(replace(SCENARIO, **change))


def test_a_version_1_policy_always_runs():
    model, control = {"states": ["s"], "inputs": ["a"]}, {"law": "policy", "policy": str(FIXTURE)}
    controller = build_controller(scenario_from_dict({"model": model, "control": control}))
    assert commands(controller, [[0], [1]]) == [1, 1]
    decision = controller.step([2])
    assert decision.u[0] == 0
    assert decision.margins[0] == pytest.approx(2.42 - 0.43 - 0.8 * 0.41 - 0.64 * 0.5)
    assert load_policy(FIXTURE).version == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 2, "new": 1}, "needs a newer guardband"),
        ({"format": None}, "not a policy file"),
        ({"policy": [1, 1, -1]}, "actions from 0 to 1"),
        ({"policy": [1, 1]}, "signals.edges"),
        ({"budget_table": {"points": [1], "runs": [[[1, 0]]] * 3}}, "places that rise from 0"),
    ],
)
def test_a_newer_or_damaged_policy_is_refused(change, words):
    with pytest.raises(InputError, match=words):
        policy_from_dict(json.loads(FIXTURE.read_text()) | change)


def test_a_policy_runs_without_numba_and_learn_says_how_to_get_it():
    script = f"""
import sys
sys.modules["numba"] = None
from guardband.cli.main import main
from guardband.build import build_controller
from guardband.scenario import load_scenario
print(build_controller(load_scenario({str(example_path("thermostat"))!r})).step([25]).u[0])
sys.argv = ["guardband", "learn", {str(FIXTURE.parents[2] / "mdp" / "tiny-3x2.json")!r}]
main()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.returncode) == ("5.6\n", 2)
    assert "pip install 'guardband[learn]'" in result.stderr
