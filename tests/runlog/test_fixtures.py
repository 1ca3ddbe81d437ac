"""Files that the first version wrote, which every later one must open."""

import numpy as np
import pytest

from guardband import __version__
from guardband.build import build_controller
from guardband.replay.recompute import replay
from guardband.replay.summary import summarise
from guardband.report.run import report_parts
from guardband.runlog.arrays import load_log
from guardband.runlog.reader import open_log
from guardband.scenario import load_scenario
from tests.support import SCENARIOS

V1 = SCENARIOS.parent / "fixtures" / "v1"


@pytest.mark.parametrize("name", ["heater", "thermostat"])
def test_the_log_replays_and_reports_whole(name):
    result = replay(open_log(V1 / f"{name}.mcap"))
    assert (result.steps, result.complete) == (60, True)
    # A later law may decide otherwise, but only under a later version number.
    assert result.mismatches == 0 or result.version != __version__
    assert "60" in report_parts(summarise(open_log(V1 / f"{name}.mcap")))[2]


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
