import json
import math

import numpy as np

from guardband.link.children import Children
from guardband.replay.playback import Playback
from guardband.runlog.arrays import load_log
from guardband.runlog.reader import open_log
from tests.runlog.making import Run, make_log
from tests.support import SCENARIOS, guardband


def play(tmp_path, source, *options):
    endpoint, again = f"ipc://{tmp_path}/p", tmp_path / "again.mcap"
    with Children() as children:
        plant = children.start("playback", source, "--endpoint", endpoint, *options)
        plant.wait_for("listening on")
        scenario = SCENARIOS / "planar-quadrotor.toml"
        result = guardband("run", scenario, "--endpoint", endpoint, "--log", again, "--json")
        assert (result.returncode, plant.wait(30)) == (0, 0)
    return json.loads(result.stdout), load_log(again).steps


def test_a_live_daemon_decides_as_the_logged_one_did(tmp_path):
    source = make_log(tmp_path / "a.mcap", 120)
    outcome, steps = play(tmp_path, source, "--fast")
    assert outcome["steps"] == 120
    np.testing.assert_allclose(steps.u, load_log(source).steps.u, atol=1e-9)


def test_at_a_chosen_speed_each_tick_carries_its_own_reading(tmp_path):
    source = make_log(tmp_path / "a.mcap", 100)
    _, steps = play(tmp_path, source, "--speed", "10")
    assert steps.time_s[-1] - steps.time_s[0] < 8
    np.testing.assert_array_equal(steps.y, load_log(source).steps.y[steps.tick])


def test_missed_ticks_and_late_readings_keep_their_place_in_time(tmp_path):
    with Run(tmp_path / "a.mcap", "heater") as run:
        run.steps(1, reading=[21.0])
        run.steps(1, reading=[22.0], missed=2, age=[3.0])
        run.steps(1, reading=[math.nan])
        run.steps(1, reading=[23.0])
    plant = Playback(open_log(run.log.path))
    first, gap, late, last, end = map(plant.read, [0, 1, 3, 5, 6])
    assert (first.y, gap.y, late.y, last.y, end) == ([21.0], [None], [22.0], [23.0], None)
    np.testing.assert_allclose(late.age_s, [0.3])
