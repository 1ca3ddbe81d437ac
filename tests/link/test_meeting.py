"""A real daemon meets a plant side that differs from it, or that speaks badly."""

import pytest

from guardband.errors import InputError
from guardband.link.endpoints import private_endpoint
from guardband.runlog.arrays import load_log
from tests.daemon.running import daemon, exchange, welcome
from tests.link.rig import Peer, Recorder, served, tank

SAMPLE = {"tick": 0, "y": [0.0], "applied": [0.0]}


def test_a_trip_lowered_for_the_daemon_alone_is_refused(tmp_path):
    words = "trip.x.max: the plant side has 70, the controller 60"
    with (
        served(Recorder(), tank(trip={"x": {"max": 70}})) as endpoint,
        pytest.raises(InputError, match=words),
        daemon(tmp_path, endpoint, tank(trip={"x": {"max": 60}})) as running,
    ):
        running.run.result(60)


@pytest.mark.parametrize(
    ("sample", "words"),
    [
        ({"tick": 0, "y": [0.0]}, "missing required field `applied`"),
        (SAMPLE | {"y": [0.0, 1.0]}, "expected 1 in `y`, one for each output, got 2"),
        (SAMPLE | {"y": 0.0}, "$.y"),
        (SAMPLE | {"age_s": []}, "`age_s`"),
    ],
)
def test_a_malformed_sample_is_named_once(tmp_path, sample, words):
    endpoint = private_endpoint("plant")
    with Peer(endpoint, bind=True) as plant, daemon(tmp_path, endpoint) as running:
        welcome(plant)
        for _ in range(3):
            plant.say("sample", **sample)
        exchange(plant, 0)
    (text,) = [each.text for each in load_log(running.log).events if "malformed" in each.text]
    assert words in text
