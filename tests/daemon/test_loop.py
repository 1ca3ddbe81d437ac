"""The daemon against the real plant side, and against one played by hand."""

import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from guardband import Controller
from guardband.errors import InputError
from guardband.link.endpoints import private_endpoint
from guardband.link.operator import Declined
from guardband.link.server import PlantServer
from guardband.runlog.arrays import load_log
from guardband.wire.messages import Request
from guardband.wire.orders import Arming
from tests.daemon.running import daemon, exchange, replayed, welcome
from tests.link.rig import Peer, Recorder, served, tank
from tests.support import wait_until

PATIENT = tank(link={"hold_s": 60})


@pytest.fixture
def plant():
    endpoint = private_endpoint("plant")
    with Peer(endpoint, bind=True) as peer:
        peer.endpoint = endpoint
        yield peer


def test_the_plant_in_the_manual_closes_the_loop(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/wire-protocol.md").read_text(encoding="utf-8")
    code, endpoint = re.search(r"```python\n(.*?)```", manual, re.S)[1], private_endpoint("plant")
    with subprocess.Popen([sys.executable, "-c", code, endpoint]) as process:
        try:
            with daemon(tmp_path, endpoint) as running:
                assert running.run.result(60).steps == 50
            assert process.wait(30) == 0
        finally:
            process.kill()
    assert load_log(running.log).steps.y[-1, 0] == pytest.approx(5, abs=0.01)


def test_gaps_ages_missing_readings_and_restarts_reach_the_law_and_replay(tmp_path, plant):
    with daemon(tmp_path, plant.endpoint) as running:
        welcome(plant)
        first = exchange(plant, 0)
        assert exchange(plant, 0) == first
        exchange(plant, 4, age_s=[0.2])
        assert math.isfinite(exchange(plant, 5, y=None))
        assert math.isfinite(exchange(plant, 6, y=math.inf))
        plant.say("refusal", reason="lease")
        welcome(plant, boot=2)
        assert exchange(plant, 0) == first
    steps = load_log(running.log).steps
    assert steps.tick.tolist() == [0, 4, 5, 6, 0]
    assert steps.missed.tolist() == [0, 3, 0, 0, 0]
    assert steps.fault.tolist() == [False, False, True, True, False]
    assert steps.age[1, 0] == pytest.approx(2)
    assert replayed(running.log)["steps"] == 5


def test_an_absurd_applied_input_or_a_failed_step_does_not_end_the_run(
    tmp_path, plant, monkeypatch
):
    step = Controller.step

    def fails_after_a_gap(self, y, applied, missed=0, **more):
        decision = step(self, y, applied, missed=missed, **more)
        if missed:
            raise np.linalg.LinAlgError("not positive definite")
        return decision

    monkeypatch.setattr(Controller, "step", fails_after_a_gap)
    with daemon(tmp_path, plant.endpoint) as running:
        welcome(plant)
        first = exchange(plant, 0)
        exchange(plant, 1, applied=7.6e20)
        assert exchange(plant, 3) == pytest.approx(first)
    assert load_log(running.log).steps.applied[:, 0].tolist() == [2, 2, 2]
    assert replayed(running.log)["steps"] == 3


def test_a_restarted_daemon_finds_the_schedule_where_the_plant_is(tmp_path, plant):
    limit = {"terms": {"x": 1}, "max": 6, "risk": 0.05, "schedule": [{"at_s": 10, "max": 3}]}
    with daemon(tmp_path, plant.endpoint, tank(constraint=[limit])) as running:
        welcome(plant)
        exchange(plant, 500, y=1.0)
    assert load_log(running.log).steps.margins[0, 0] == pytest.approx(2)


def test_bad_old_and_foreign_samples_get_no_command(tmp_path, plant):
    with daemon(tmp_path, plant.endpoint, PATIENT) as running:
        welcome(plant, lockstep=False)
        exchange(plant, 5)
        good = {"tick": 6, "y": [1], "applied": [2]}
        for bad in (
            {"tick": 4},
            {"tick": 2**40},
            {"y": [1, 2]},
            {"applied": [math.nan]},
            {"boot": 9},
        ):
            plant.say("sample", **good | bad)
        plant.send(b"\xc1")
        plant.socket.send_multipart([*plant.address, b"two", b"frames"])
        exchange(plant, 6)
    assert load_log(running.log).steps.tick.tolist() == [5, 6]


def test_the_link_comes_back_after_an_oversized_message(tmp_path, plant):
    with daemon(tmp_path, plant.endpoint):
        welcome(plant, lockstep=False)
        exchange(plant, 0)
        plant.send(bytes(1_000_000))
        first = plant.address
        wait_until(lambda: plant.expect("hello") and plant.address != first)
        welcome(plant, lockstep=False)
        exchange(plant, 30)


def test_each_silent_period_is_logged(tmp_path, plant):
    with daemon(tmp_path, plant.endpoint, duration_s=0.5) as running:
        welcome(plant, lockstep=False)
        exchange(plant, 0)
        outcome = running.run.result(30)
    assert (outcome.steps, outcome.missed) == (1, 4)
    assert any("no sample for" in event.text for event in load_log(running.log).events)


def test_hardware_that_claims_to_be_armed_still_needs_arm(tmp_path, plant):
    with daemon(tmp_path, plant.endpoint):
        welcome(plant, hardware=True)
        assert exchange(plant, 0, armed=True) == 0


def test_a_stray_refusal_does_not_cost_an_armed_daemon_its_plant(tmp_path, plant):
    with daemon(tmp_path, plant.endpoint, arm=True):
        welcome(plant, hardware=True)
        exchange(plant, 0)
        plant.say("reply", sequence=1)
        plant.say("refusal", reason="lease", lease=6)
        assert exchange(plant, 1) > 0
        plant.say("refusal", reason="lease")
        welcome(plant, hardware=True)
        assert exchange(plant, 2) > 0


def test_a_request_that_gets_no_reply_is_given_up(tmp_path):
    class Deaf(PlantServer):
        def _obey(self, peer, message):
            if not isinstance(message, Request):
                super()._obey(peer, message)

    with (
        served(Recorder(), tank(rate_hz=50), server=Deaf) as endpoint,
        daemon(tmp_path, endpoint, tank(rate_hz=50)) as running,
    ):
        running.until(lambda state: state.steps)
        with pytest.raises(Declined, match="did not answer"):
            running.order(Arming("disarm"))


def test_a_newer_plant_side_and_another_scenario_are_refused(tmp_path, plant):
    with pytest.raises(InputError, match="protocol 2"), daemon(tmp_path, plant.endpoint) as running:  # noqa: PT012
        welcome(plant, version=2)
        running.run.result(30)
    with (
        served(Recorder(), tank(rate_hz=5)) as endpoint,
        pytest.raises(InputError, match="rate_hz"),
        daemon(tmp_path, endpoint) as running,
    ):
        running.run.result(30)


def test_arm_waits_for_readings_and_is_spent_once_used(tmp_path):
    first, second = Recorder(hardware=True), Recorder(hardware=True)
    first.unready = "no reading yet"
    endpoint = private_endpoint("plant")
    with daemon(tmp_path, endpoint, arm=True) as running:
        with served(first, endpoint=endpoint, lockstep=True):
            running.until(lambda state: state.steps > 5)
            assert not any(u[0] for u in first.writes)
            first.unready = None
            wait_until(lambda: first.u[0] > 0)
        with served(second, endpoint=endpoint, lockstep=True):
            wait_until(lambda: (second.tick or 0) > 20)
    assert not any(u[0] for u in second.writes)
    assert "not armed: no reading yet" in running.said


def test_a_run_that_waits_to_be_armed_gives_up_with_the_reason(tmp_path):
    plant = Recorder(hardware=True)
    plant.unready = "no reading yet"
    with (
        served(plant, lockstep=True) as endpoint,
        daemon(tmp_path, endpoint, arm=True, until_armed=True) as running,
    ):
        outcome = running.run.result(60)
    assert (outcome.steps, "no reading yet" in outcome.failure) == (0, True)


def test_a_second_daemon_leaves_and_a_shadow_drives_nothing(tmp_path):
    plant = Recorder()
    with served(plant, PATIENT) as endpoint, daemon(tmp_path, endpoint) as first:
        first.until(lambda state: state.steps)
        with daemon(tmp_path, endpoint, tank(setpoint={"x": 0}), shadow=True) as shadow:
            with daemon(tmp_path, endpoint) as second:
                outcome = second.run.result(30)
            shadow.until(lambda state: state.steps > 5)
    assert (outcome.steps, "holds the lease" in outcome.failure) == (0, True)
    steps = load_log(shadow.log).steps
    assert set(steps.mode) == {"shadow"}
    assert np.isnan(steps.sent).all()
    assert (steps.applied[-1] > 1).all()
    assert (steps.u[-1] < 1).all()
    replayed(shadow.log)
