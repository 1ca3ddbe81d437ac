import json
import random
import threading

import numpy as np
import pytest

from guardband import Controller
from guardband.daemon.orders import Orders
from guardband.errors import InputError
from guardband.link.endpoints import named_endpoint
from guardband.link.operator import Declined
from guardband.link.telemetry import Subscriber
from guardband.runlog.arrays import load_log
from guardband.runlog.writer import Rotation
from guardband.wire.orders import Arming, Auto, Limit, Look, Manual, Setpoint, Stop
from tests.daemon.running import daemon, replayed
from tests.link.rig import Peer, Recorder, served, tank
from tests.support import guardband, wait_until


@pytest.fixture
def rig(tmp_path):
    plant = Recorder(hardware=True)
    plant.pause_s = 0.002
    with served(plant, lockstep=True) as endpoint, daemon(tmp_path, endpoint) as running:
        running.plant = plant
        running.until(lambda state: state.steps)
        yield running


def test_changes_take_effect_are_logged_and_replay(rig):
    def settles(x, within=0.01):
        wait_until(lambda: abs(rig.plant.x - x) < within)

    assert rig.order(Arming("arm")).mode == "auto"
    settles(5)
    rig.order(Setpoint({"x": 3}))
    settles(3)
    assert rig.order(Limit("full", max=2, risk=0.01)).limits == {"full": {"max": 2, "risk": 0.01}}
    settles(1.95, within=0.04)
    rig.order(Manual({"u": 1}))
    settles(1)
    rig.order(Auto())
    rig.until(lambda state: state.mode == "auto")
    rig.order(Stop())
    assert rig.run.result(30).missed == 0
    wait_until(lambda: rig.plant.u == [0])
    log = load_log(rig.log)
    assert [event.text for event in log.events if event.kind == "operator"] == [
        f"operator: {text}"
        for text in (
            "arm",
            "setpoint x=3",
            "limit full max=2 risk=0.01",
            "manual u=1",
            "auto",
            "stop",
        )
    ]
    transfer = np.flatnonzero(log.steps.mode == "transfer")
    assert log.steps.sent[transfer[0], 0] == pytest.approx(1)
    assert log.steps.u[transfer[0], 0] > 2
    assert replayed(rig.log)["complete"]


@pytest.mark.parametrize(
    ("order", "words"),
    [
        (Setpoint({"X": 1}), 'did you mean "x"'),
        (Limit("full", risk=5), "risk"),
        (Limit("ful", max=1), 'did you mean "full"'),
        (Manual({"u": 50}), "at most"),
    ],
)
def test_a_bad_order_changes_nothing(rig, order, words):
    before = rig.order(Look())
    with pytest.raises(InputError, match=words):
        rig.order(order)
    after = rig.until(lambda state: state.steps > before.steps + 2)
    assert any("refused" in line for line in rig.said)
    assert (after.setpoint, after.limits, after.mode) == (
        before.setpoint,
        before.limits,
        "disarmed",
    )


def test_the_loop_runs_on_while_a_change_is_prepared_and_survives_its_failure(rig, monkeypatch):
    def slow_and_broken(*_):
        tick = rig.plant.tick
        wait_until(lambda: rig.plant.tick > tick + 20)
        raise ArithmeticError("overflow")

    monkeypatch.setattr("guardband.daemon.overrides.with_setpoint", slow_and_broken)
    with pytest.raises(Declined, match="overflow"):
        rig.order(Setpoint({"x": 3}))
    assert rig.order(Look()).setpoint == {"x": 5}


@pytest.mark.parametrize("stop", [{"type": "arming", "action": "disarm"}, {"type": "stop"}])
def test_a_stop_goes_ahead_of_waiting_orders_and_needs_no_token(rig, monkeypatch, stop):
    prepare, release = Orders._prepare, threading.Event()
    monkeypatch.setattr(Orders, "_prepare", lambda *given: release.wait(30) and prepare(*given))
    rig.order(Arming("arm"))
    wait_until(lambda: rig.plant.u[0] > 0)
    endpoint = named_endpoint(rig.name, "ctl")
    with Peer(endpoint) as other, Peer(endpoint) as operator:
        for order in (
            {"type": "setpoint", "values": {"x": 3}},
            {"type": "manual", "values": {"u": 9}},
            {"type": "arming", "action": "arm"},
            {"type": "look"},
        ):
            other.send({"type": "ask", "version": 1, "order": {"type": "look"}})
            token = other.expect("answer")["token"]
            other.send({"type": "ask", "version": 1, "order": order, "token": token})
        other.expect("answer")
        operator.send({"type": "ask", "version": 1, "order": stop})
        assert operator.expect("answer")["error"] is None
        wait_until(lambda: rig.plant.u == [0])
        writes = len(rig.plant.writes)
        release.set()
        errors = [other.expect("answer")["error"] for _ in range(3)]
    if stop["type"] == "stop":
        assert errors == ["the daemon is stopping"] * 3
    else:
        assert errors == [None, *["a later disarm went ahead of this order"] * 2]
    assert not any(u[0] for u in rig.plant.writes[writes:])


def test_only_so_many_orders_may_wait_and_a_disarm_is_not_one_of_them(rig, monkeypatch):
    prepare, release = Orders._prepare, threading.Event()
    monkeypatch.setattr(Orders, "_prepare", lambda *given: release.wait(30) and prepare(*given))
    with Peer(named_endpoint(rig.name, "ctl")) as peer:
        for _ in range(17):
            peer.send({"type": "ask", "version": 1, "order": {"type": "look"}})
            order, token = {"type": "setpoint", "values": {"x": 3}}, peer.expect("answer")["token"]
            peer.send({"type": "ask", "version": 1, "order": order, "token": token})
        assert "16 orders are waiting" in peer.expect("answer")["error"]
        assert not rig.order(Arming("disarm")).armed
        release.set()


def test_a_disarm_that_comes_during_a_step_lets_no_later_command_through(tmp_path, monkeypatch):
    step, take, taken, writes = Controller.step, Orders.take, threading.Event(), []

    def slow_step(*arguments, **options):
        writes.append(len(plant.writes))
        taken.wait(30)
        return step(*arguments, **options)

    monkeypatch.setattr(Orders, "take", lambda *given: (take(*given), taken.set())[0])
    with (
        served(plant := Recorder(), lockstep=True) as endpoint,
        daemon(tmp_path, endpoint) as rig,
        Peer(named_endpoint(rig.name, "ctl")) as operator,
    ):
        wait_until(lambda: plant.u[0] > 0)
        monkeypatch.setattr(Controller, "step", slow_step)
        wait_until(lambda: writes)
        operator.send(
            {"type": "ask", "version": 1, "order": {"type": "arming", "action": "disarm"}}
        )
        assert not operator.expect("answer")["state"]["armed"]
    assert sum(u[0] > 0 for u in plant.writes[writes[0] :]) == 1


def test_status_shows_the_limit_in_force_and_no_order_erases_the_schedule(tmp_path):
    limit = {"name": "full", "terms": {"x": 1}, "max": 2, "risk": 0.05}
    scenario = tank(constraint=[limit | {"schedule": [{"at_s": 1, "max": 0.5}]}])
    with (
        served(Recorder(), lockstep=True) as endpoint,
        daemon(tmp_path, endpoint, scenario) as rig,
    ):
        assert rig.until(lambda state: state.steps > 10).limits["full"]["max"] == 0.5
        shown = [rig.order(Limit("full", max=x)).limits["full"]["max"] for x in (1.8, 0.2, 1.9, 3)]
        result = guardband("ctl", "limit", "full.max", "--max", 1.8, "--daemon", rig.name)
    assert shown == [0.5, 0.2, 0.5, 3]
    assert "its schedule is tighter now, at max = 0.5" in result.stderr


def test_a_file_begun_after_a_change_replays_alone(tmp_path):
    plant, rotation = Recorder(), Rotation(every_s=0.1)
    plant.pause_s = 0.002
    with (
        served(plant, lockstep=True) as endpoint,
        daemon(tmp_path, endpoint, rotation=rotation) as rig,
    ):
        rig.until(lambda state: state.steps)
        rig.order(Setpoint({"x": 3}))
        files = len(list(tmp_path.iterdir()))
        wait_until(lambda: len(list(tmp_path.iterdir())) > files + 2)
    assert replayed(sorted(tmp_path.glob("*.0*.mcap"))[-2])["steps"] > 0
    assert replayed(rig.log)["complete"]


def test_a_trip_needs_clear_and_then_arm(rig):
    rig.order(Arming("arm"))
    rig.plant.fault = "too hot"
    assert rig.until(lambda state: state.mode == "fault").fault == "too hot"
    rig.plant.fault = None
    with pytest.raises(Declined, match="too hot"):
        rig.order(Arming("arm"))
    assert rig.order(Arming("clear")).mode == "disarmed"
    assert rig.plant.u == [0]
    rig.order(Arming("arm"))
    wait_until(lambda: rig.plant.u[0] > 0)
    assert not rig.order(Arming("disarm")).armed
    assert rig.plant.u == [0]


def test_a_replayed_or_garbled_order_is_refused(rig):
    with Peer(named_endpoint(rig.name, "ctl")) as peer:

        def ask(order, **fields):
            peer.send({"type": "ask", "version": 1, "order": order} | fields)
            return peer.expect("answer")

        arm = {"type": "arming", "action": "arm"}
        assert ask(arm)["error"]
        token = ask({"type": "look"})["token"]
        assert ask(arm, token=token)["state"]["armed"]
        rig.order(Arming("disarm"))
        assert "sent before" in ask(arm, token=token)["error"]
        assert "protocol 2" in ask(arm, version=2)["error"]
        for seed in range(30):
            peer.send(random.Random(seed).randbytes(seed))
            assert peer.expect("answer")["bad_input"]
    assert not rig.order(Look()).armed


def test_a_viewer_that_joins_late_gets_steps_and_the_scenario(rig):
    seen = {}
    with Subscriber(rig.name) as viewer:

        def both():
            while data := viewer.receive(0):
                message = json.loads(data)
                seen[message["type"]] = message
            return {"step", "pulse"} <= set(seen)

        wait_until(both)
    assert seen["pulse"]["scenario"]["setpoint"] == {"x": 5}
    assert len(seen["step"]["margins"]) == len(seen["pulse"]["limit_names"]) == 1


def test_the_ctl_command(rig):
    def ctl(*words):
        return guardband("ctl", *words, "--daemon", rig.name)

    assert "disarmed" in ctl("status").stdout
    assert json.loads(ctl("setpoint", "x=-1.5", "--json").stdout)["setpoint"] == {"x": -1.5}
    assert [ctl("setpoint", word).returncode for word in ("x=nan", "x", "y=1")] == [2, 2, 2]
    assert ctl("stop").returncode == 0
    rig.run.result(30)
    assert ctl("status").returncode == 1
