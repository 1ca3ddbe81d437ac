"""The plant side, driven over real sockets by plain pyzmq and msgpack."""

import math
import random
import threading

import pytest

from guardband.errors import InputError
from guardband.link.audience import MOST_LISTENERS
from guardband.link.endpoints import private_endpoint
from guardband.link.plant import Reading
from guardband.link.server import serve
from tests.link.rig import HELLO, Peer, Recorder, served, tank
from tests.support import wait_until

PATIENT = {"link": {"hold_s": 60}}


def terms(trips=None, **limits):
    return {"input_limits": [{"min": 0, "max": 10, "safe": 0} | limits], "trips": trips or {}}


def test_lockstep_advances_on_each_command_and_repeats_a_sample_on_a_heartbeat():
    plant = Recorder()
    with served(plant, lockstep=True) as endpoint, Peer(endpoint) as peer:
        assert peer.join()["lockstep"]
        assert peer.expect("sample")["tick"] == 0
        peer.say("command", tick=0, u=[99])
        sample = peer.expect("sample")
        assert (sample["tick"], sample["applied"], sample["y"]) == (1, [10], [1])
        peer.say("command", tick=0, u=[5])
        peer.say("heartbeat")
        assert peer.expect("sample") == sample
        peer.say("bye")
        wait_until(lambda: plant.u == [0])


@pytest.mark.parametrize(
    ("change", "reason", "words"),
    [
        ({"inputs": ["v"]}, "mismatch", "inputs"),
        ({"outputs": ["x", "z"]}, "mismatch", "outputs"),
        ({"rate_hz": 20}, "mismatch", "rate_hz"),
        (terms(trips={"x": {"max": 60}}), "mismatch", "trip.x.max: the plant side has none"),
        (terms(safe=1), "mismatch", "input.u.safe: the plant side has 0, the controller 1;"),
        (terms(max=5), "mismatch", "input.u.max: the plant side has 10, the controller 5;"),
        (terms(max_rate=5), "mismatch", "input.u.max_rate"),
        ({"version": 2}, "version", "protocol 2"),
    ],
)
def test_the_handshake_names_what_differs(change, reason, words):
    with served(Recorder()) as endpoint, Peer(endpoint) as peer:
        peer.send(HELLO | change)
        refusal = peer.expect("refusal")
    assert refusal["reason"] == reason
    assert words in refusal["detail"]


def test_an_observer_and_a_recordings_controller_may_have_other_limits():
    plant = Recorder()
    with served(plant) as endpoint, Peer(endpoint) as peer:
        assert peer.join(observer=True, **terms(max=5))["lease"] == 0
        plant.recorded = True
        assert peer.join(**terms(max=5))["lease"] > 0


def sampled_under_full_drive(plant, ticks, **tables):
    """The last sample of a lock-step run, and the error of a `clear` after it."""
    with served(plant, tank(**tables), lockstep=True) as endpoint, Peer(endpoint) as peer:
        peer.join()
        peer.say("request", sequence=1, action="arm")
        peer.expect("reply")
        for tick in range(ticks):
            peer.say("command", tick=tick, u=[10])
            sample = peer.expect("sample")
        peer.say("request", sequence=2, action="clear")
        return sample, peer.expect("reply")["error"]


@pytest.mark.parametrize("hardware", [True, False])
@pytest.mark.parametrize(
    ("y", "words", "lasts"),
    [
        (150.0, "x is 150, above trip.x.max = 70", True),
        (None, "no reading for 1.6 s: x", True),
        (0.0, "x does not answer u", False),
    ],
)
def test_any_plant_trips_as_the_bridge_does(hardware, y, words, lasts):
    plant = Recorder(hardware)
    plant.read = lambda tick: Reading([y if tick else 0.0])
    sample, error = sampled_under_full_drive(plant, 30, trip={"x": {"max": 70}})
    assert words in sample["fault"]
    assert (sample["armed"], sample["applied"], plant.u) == (False, [0], [0])
    assert [10] in plant.writes
    assert (error is not None) == lasts


@pytest.mark.parametrize(
    ("hardware", "recorded", "trip", "trips"),
    [(True, False, {}, True), (False, False, {}, False), (False, True, {"x": {"max": -1}}, False)],
)
def test_only_hardware_trips_unasked_and_a_recording_never(hardware, recorded, trip, trips):
    plant = Recorder(hardware)
    plant.recorded, plant.read = recorded, lambda tick: Reading([0.0])
    sample, _ = sampled_under_full_drive(plant, 30, trip=trip)
    assert (sample["fault"] is not None) == trips


def test_a_trip_that_a_plant_cannot_keep_and_a_reading_of_the_wrong_length_are_refused():
    plant, endpoint = Recorder(hardware=True), private_endpoint("plant")
    scenario = tank(trip={"case": {"max": 1}}, device=[{"read": {"case": "T2"}}])
    with pytest.raises(InputError, match=r"trip\.case: only the bridge"):
        serve(plant, scenario, endpoint)
    plant.read = lambda tick: Reading([1.0, 2.0])
    with pytest.raises(InputError, match="expected 1 in `y`, one for each output, got 2"):
        serve(plant, tank(), endpoint)


def test_a_second_controller_is_told_so_and_an_observer_only_sees():
    plant = Recorder()
    with (
        served(plant, tank(**PATIENT), lockstep=True) as endpoint,
        Peer(endpoint) as first,
        Peer(endpoint) as second,
    ):
        first.join()
        second.send(HELLO)
        assert second.expect("refusal")["reason"] == "busy"
        assert second.join(observer=True)["lease"] == 0
        second.send({"type": "command", **first.ids, "tick": 0, "u": [7]})
        assert second.expect("refusal")["reason"] == "lease"
        first.say("command", tick=0, u=[2])
        assert second.expect("sample")["applied"] == [2]
    assert [7] not in plant.writes


def test_observers_are_bounded():
    with served(Recorder()) as endpoint:
        peers = [Peer(endpoint) for _ in range(MOST_LISTENERS + 1)]
        for peer in peers[:-1]:
            peer.join(observer=True)
        peers[-1].send(HELLO | {"observer": True})
        assert peers[-1].expect("refusal")["reason"] == "busy"
        for peer in peers:
            peer.socket.close()


def test_a_new_controller_gets_a_sample_at_once_however_slow_the_rate():
    with served(Recorder(hardware=True), tank(rate_hz=1e-3)) as endpoint, Peer(endpoint) as peer:
        peer.join(rate_hz=1e-3)
        assert not peer.expect("sample")["armed"]


def test_garbage_floods_and_oversized_messages_change_nothing():
    plant, rng = Recorder(), random.Random(0)
    with served(plant, lockstep=True) as endpoint, Peer(endpoint) as peer, Peer(endpoint) as noisy:
        peer.join()
        for _ in range(3000):
            noisy.send(rng.randbytes(rng.randrange(40)))
        noisy.socket.send_multipart([b"a", b"b", b"c"])
        noisy.send(bytes(1_000_000))
        for u in ([math.nan], [], [1, 2], [None]):
            peer.say("command", tick=0, u=u)
        peer.say("command", tick=0, u=[4])
        wait_until(lambda: plant.tick == 1)
    assert [u for u in plant.writes if u != [0]] == [[4]]


def test_a_plant_that_raises_still_gets_the_safe_input():
    class Breaks(Recorder):
        def read(self, tick):
            return super().read(tick) if tick == 0 else 1 / 0

    def drive():
        peer.join()
        peer.say("command", tick=0, u=[4])

    plant, endpoint = Breaks(), private_endpoint("plant")
    with Peer(endpoint) as peer:
        thread = threading.Thread(target=drive)
        thread.start()
        with pytest.raises(ZeroDivisionError):
            serve(plant, tank(), endpoint, lockstep=True)
        thread.join()
    assert plant.writes[-2:] == [[4], [0]]
