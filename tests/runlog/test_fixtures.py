"""Files that the first version wrote, which every later one must open."""

import numpy as np
import pytest

from guardband.build import build_controller
from guardband.replay.recompute import replay
from guardband.replay.summary import summarise
from guardband.report.run import report_parts
from guardband.runlog.arrays import load_log
from guardband.runlog.reader import open_log
from guardband.scenario import load_scenario
from tests.support import SCENARIOS, guardband

V1 = SCENARIOS.parent / "fixtures" / "v1"


@pytest.mark.parametrize("name", ["heater", "thermostat"])
def test_the_log_replays_and_reports_whole(name):
    result = replay(open_log(V1 / f"{name}.mcap"))
    assert (result.steps, result.complete) == (60, True)
    # The linear law has changed since, and the policy's has not.
    assert (result.compared, result.mismatches) == (name == "thermostat", 0)
    assert "60" in report_parts(summarise(open_log(V1 / f"{name}.mcap")))[2]


def test_replay_says_that_another_law_cannot_be_compared():
    result = guardband("replay", V1 / "heater.mcap")
    assert "60 steps read, but the decisions cannot be compared" in result.stdout
    assert result.returncode == 1


def test_each_field_keeps_its_meaning():
    log = load_log(V1 / "heater.mcap")
    steps = log.steps
    assert log.scenario == load_scenario(V1 / "heater.toml")
    assert steps.tick.tolist() == [*range(30), *range(32, 52), *range(10)]
    assert (steps.missed[30], steps.age[31, 0], steps.fault[32]) == (2, 1, True)
    assert np.flatnonzero(np.isnan(steps.y)).tolist() == [32]
    assert (steps.mode[45], steps.sent[45, 0], steps.applied[46, 0]) == ("manual", 10, 10)
    np.testing.assert_allclose(steps.margins[:, 0] + steps.estimate[:, 1], [50] * 33 + [22] * 27)
    assert "limit too_hot: max = 22" in [event.text for event in log.events]


def test_the_scenario_and_policy_still_command_what_they_did():
    controller = build_controller(load_scenario(V1 / "thermostat.toml"))
    steps = load_log(V1 / "thermostat.mcap").steps
    np.testing.assert_array_equal([controller.step(y).u for y in steps.y], steps.u)
