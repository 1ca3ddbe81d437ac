import json
import math
import os
import platform

import pytest
from msgspec.structs import replace

from guardband.replay.recompute import replay
from guardband.runlog.reader import open_log
from guardband.runlog.writer import LogWriter
from guardband.scenario import load_scenario, with_limit, with_setpoint
from guardband.scenario.schema import Control
from tests.runlog.making import Run, make_log, rewrite
from tests.support import SCENARIOS, guardband

NAMES = ["paper-quadrotor", "planar-quadrotor", "converter", "motor", "air-conditioner", "heater"]


@pytest.fixture(scope="module")
def flight(tmp_path_factory):
    return make_log(tmp_path_factory.mktemp("flight") / "a.mcap", 400)


@pytest.mark.parametrize("name", NAMES)
def test_an_eventful_run_replays_exactly(tmp_path, name):
    with Run(tmp_path / "a.mcap", name) as run:
        scenario = run.controller.scenario
        outputs = len(scenario.outputs)
        run.steps(60)
        run.steps(2, missed=3)
        run.steps(2, age=[1.0] * outputs)
        run.steps(1, reading=[math.inf] * outputs)
        run.steps(25, reading=[math.nan] * outputs)
        run.steps(5, manual=scenario.safe_input, mode="manual")
        run.change(with_limit(scenario, scenario.constraint[0].name, risk=0.01))
        run.steps(40)
        run.reset(3)
        run.steps(15)
    result = replay(open_log(run.log.path))
    assert (result.steps, result.mismatches, result.complete, result.notes) == (150, 0, True, [])


def test_the_papers_law_replays(tmp_path):
    scenario = load_scenario(SCENARIOS / "paper-quadrotor.toml")
    path = make_log(tmp_path / "a.mcap", 80, replace(scenario, control=Control("paper", 100.0)))
    assert replay(open_log(path)).mismatches == 0


@pytest.mark.parametrize("field", ["u", "estimate", "mean", "margins", "psi", "backoff"])
def test_a_small_change_to_any_logged_number_is_found(flight, tmp_path, field):
    def nudge(record):
        if record["type"] == "step" and record["tick"] in (123, 300):
            record[field][1] += 1e-4

    result = replay(open_log(rewrite(flight, tmp_path / "a.mcap", nudge)))
    first = result.first
    assert (result.mismatches, first.step, first.tick, first.field) == (2, 123, 123, field)
    assert first.logged - first.recomputed == pytest.approx(1e-4)


@pytest.mark.parametrize(("field", "value"), [("branch", 3), ("fault", True), ("u", None)])
def test_a_changed_flag_or_a_missing_command_is_found(flight, tmp_path, field, value):
    def change(record):
        if record["type"] == "step" and record["tick"] == 50:
            record[field] = value

    result = replay(open_log(rewrite(flight, tmp_path / "a.mcap", change)))
    assert (result.mismatches, result.first.field) == (1, field)


def test_a_change_that_was_not_logged_shows_as_a_difference(tmp_path):
    with Run(tmp_path / "a.mcap", "heater") as run:
        run.steps(20)
        run.controller.update(with_setpoint(run.controller.scenario, {"sensor": 21.5}))
        run.steps(20)
    assert replay(open_log(run.log.path)).first.tick == 20


def test_a_log_whose_gains_and_state_do_not_fit_is_read_whole_and_says_so(flight, tmp_path):
    def older(record):
        if record["type"] == "header":
            record.update(gains={"old": [1]})
        elif record["type"] == "checkpoint":
            record["snapshot"] = {"old": 2}
        elif record["type"] == "step":
            record["u"][0] += 0.1

    result = replay(open_log(rewrite(flight, tmp_path / "a.mcap", older)))
    assert (result.steps, result.mismatches, result.complete) == (400, 400, True)
    assert result.largest == pytest.approx({"thrust": 0.1, "torque": 0}, abs=1e-6)
    gains, state = result.notes
    assert "gains" in gains
    assert "state" in state


def test_the_command_names_the_first_difference_and_exits_1(flight, tmp_path):
    def nudge(record):
        if record["type"] == "step" and record["tick"] == 7:
            record["u"][1] = 0.0625

    result = guardband("replay", rewrite(flight, tmp_path / "a.mcap", nudge))
    assert result.returncode == 1
    assert "tick 7 (0.7 s), in the command for torque: logged 0.0625, recomputed" in result.stdout


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the kernel named is an x86 one")
def test_replay_agrees_on_another_blas_kernel(flight):
    other = os.environ | {"OPENBLAS_CORETYPE": "Prescott", "OPENBLAS_VERBOSE": "2"}
    result = guardband("replay", flight, "--json", env=other)
    if "Core: " not in result.stderr:
        pytest.skip("numpy does not use an OpenBLAS with several kernels")
    assert "Prescott" in result.stderr or "Katmai" in result.stderr
    answer = json.loads(result.stdout)
    assert (answer["steps"], answer["mismatches"], answer["complete"]) == (400, 0, True)
    assert result.returncode == 0


def test_a_recording_is_refused(tmp_path):
    LogWriter(tmp_path / "a.mcap", load_scenario(SCENARIOS / "heater.toml")).close()
    result = guardband("replay", tmp_path / "a.mcap")
    assert (result.returncode, "holds no decisions" in result.stderr) == (2, True)
