"""Stuck and loose sensors, through the drivers and their emulators in virtual time."""

import pytest

from tests.bridge import false_trips
from tests.bridge.helpers import Rehearsal, example
from tests.bridge.true_trips import until_it_trips

STATED = {"input": "power", "change": 2, "within_s": 45}


@pytest.mark.parametrize(
    ("fault", "response"),
    [(fault, {}) for fault in ("freeze@0", "freeze@52", "detach@0", "detach@40", "detach@150")]
    + [("detach@300=600", {}), ("freeze@52", {"response": STATED})],
)
def test_a_heater_trips_before_it_is_at_60(response, fault):
    """At 52 s it is on its way up, and reads 37."""
    data = example("tclab", trip={"temperature": {"min": 0, "max": 70} | response})
    rehearsal = until_it_trips(data, fault, 600)
    assert "temperature does not answer power" in rehearsal.fault
    assert rehearsal.rig.physics.outputs[0, 0] < 60
    rehearsal.hold([100.0], 0.5)
    assert rehearsal.u == [0]


@pytest.mark.parametrize("fault", ["freeze@0", "freeze@60", "detach@0", "detach@100"])
def test_a_rig_with_no_model_trips_on_its_stated_response(fault):
    rehearsal = Rehearsal("tclab-rig", faults=[fault])
    rehearsal.hold([100.0], float(fault.partition("@")[2]) + 70)
    assert "temperature does not answer power" in rehearsal.fault


@pytest.mark.parametrize("data", [example("tclab-rig"), example("tclab", rate_hz=1, trip={})])
def test_a_heater_at_rest_or_at_its_ceiling_does_not_trip(data):
    rehearsal = Rehearsal(data | {"trip": {"temperature": {"response": STATED}}})
    rehearsal.hold([0.0], 200)
    rehearsal.hold([100.0], 900)
    for _ in range(3):
        rehearsal.hold([0.0], 3)
        rehearsal.hold([100.0], 80)
    rehearsal.hold([30.0], 900)
    assert rehearsal.fault is None


@pytest.mark.parametrize("name", ["odrive", "board-motor", "delta-vfd"])
def test_an_unplugged_encoder_or_a_stuck_speed_trips_within_seconds(name):
    rehearsal = until_it_trips(example(name), "freeze@3.5", 4)
    assert "does not answer" in rehearsal.fault


def test_the_trip_can_be_cleared_and_turned_off():
    rehearsal = Rehearsal("board-motor", faults=["freeze@0+6"])
    rehearsal.hold([-6.0], 2)
    assert "position does not answer voltage" in rehearsal.fault
    rehearsal.bench.clear()
    rehearsal.hold(None, 4)
    assert (rehearsal.fault, rehearsal.bench.not_ready()) == (None, None)
    off = Rehearsal(example("board-motor", trip={"position": {"response": "off"}}))
    off.inject("freeze@0")
    off.hold([12.0], 4)
    assert off.fault is None


def test_sound_plants_a_quarter_off_do_not_trip():
    found = list(false_trips.search(hours=2))
    assert sum(hours for _, _, hours, _ in found) >= 2
    assert [trip for *_, trips in found for trip in trips] == []
