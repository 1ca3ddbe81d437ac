"""What a daemon takes up from the one before."""

import json
import threading
import time
from collections import deque

import numpy as np
import pytest

from guardband.daemon import keeper, state_file
from guardband.daemon.overrides import Overrides, take_up
from guardband.daemon.state_file import default_folder, read_state, state_path
from guardband.errors import InputError
from guardband.examples import example_path
from guardband.link.children import Children
from guardband.link.endpoints import private_endpoint
from guardband.link.operator import Declined, send_order
from guardband.link.plant import Reading
from guardband.replay.recompute import replay
from guardband.runlog import disk
from guardband.runlog.arrays import load_log
from guardband.runlog.reader import open_log
from guardband.scenario import load_scenario
from guardband.wire.orders import Arming, Auto, Limit, Look, Manual, Setpoint
from tests.daemon.running import daemon, exchange, saved, welcome
from tests.link.rig import Peer, Recorder, served, tank
from tests.support import wait_until

FULL = {"name": "full", "terms": {"x": 1}, "max": 6, "risk": 0.05}


class Site:
    """One endpoint and one state folder, for daemons that come and go."""

    def __init__(self, folder):
        self.folder, self.endpoint = folder, private_endpoint("plant")
        self.file = state_path(folder / "state", tank(), self.endpoint, False)

    def daemon(self, scenario=None, **options):
        return daemon(self.folder, self.endpoint, scenario, state=self.file.parent, **options)

    def served(self, plant, scenario=None):
        plant.pause_s = 0.001
        return served(plant, scenario, self.endpoint, lockstep=True)

    def run(self, scenario=None, **options):
        """To the end of the duration. Gives the log, which must replay, and what was said."""
        with self.daemon(scenario, **options) as running:
            running.run.result(60)
        assert not replay(open_log(running.log)).mismatches
        return load_log(running.log).steps, "\n".join(running.said)

    def kept(self):
        return read_state(self.file, fresh=False)[0]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.mark.parametrize("hardware", [True, False])
def test_a_limit_a_set_point_and_a_disarm_outlast_a_kill(tmp_path, state_home, hardware):
    plant = Recorder(hardware)
    plant.pause_s = 0.001
    with served(plant, lockstep=True) as endpoint, Children() as children:

        def start():
            options = ["--arm", "--endpoint", endpoint, "--name", "kept", "--log", tmp_path]
            run = children.start("run", saved(tmp_path), *options)
            run.wait_for("connected")
            return run

        first = start()
        wait_until(lambda: plant.u[0] > 0)
        for order in (Limit("full", max=2), Setpoint({"x": 1}), Arming("disarm")):
            send_order(order, "kept")
        first.process.kill()
        first.wait()
        writes, second = len(plant.writes), start()
        state = wait_until(lambda: (s := send_order(Look(), "kept")).steps > 20 and s)
        assert (state.limits["full"]["max"], state.setpoint, state.armed) == (2, {"x": 1}, False)
        assert not any(u[0] for u in plant.writes[writes:])
        for words in ("the max of full, 2", "the set point of x, 1", "disarmed, despite --arm"):
            assert words in second.stderr
        send_order(Arming("arm"), "kept")
        wait_until(lambda: abs(plant.x - 1) < 0.01)
    assert len(list((state_home / "guardband").glob("tank.*.json"))) == 1


def test_an_order_is_confirmed_only_once_it_is_on_the_disk(site, monkeypatch):
    write = disk.write_whole
    monkeypatch.setattr(disk, "write_whole", lambda *given: (time.sleep(0.1), write(*given)))
    with site.served(Recorder()), site.daemon() as running:
        running.until(lambda state: state.steps)
        running.order(Setpoint({"x": 1}))
        assert site.kept().orders.overrides[0].value == 1
        running.order(Manual({"u": 3}))
        assert site.kept().orders.manual == {"u": 3}
        running.order(Arming("disarm"))
        assert (site.kept().orders.disarmed, site.kept().orders.manual) == (True, {"u": 0})
        running.order(Auto())
        running.order(Arming("arm"))
        assert (site.kept().orders.disarmed, site.kept().orders.manual) == (False, None)


def test_a_stalled_disk_delays_no_disarm_and_the_operator_is_told(site, monkeypatch):
    write, moving, plant = disk.write_whole, threading.Event(), Recorder()
    monkeypatch.setattr(disk, "write_whole", lambda *given: moving.wait(30) and write(*given))
    monkeypatch.setattr(keeper, "PATIENCE_S", 0.1)
    with site.served(plant), site.daemon() as running:
        running.until(lambda state: state.steps)
        with pytest.raises(Declined, match="in force, but a restart may forget it"):
            running.order(Arming("disarm"))
        assert plant.u == [0]
        moving.set()


def test_a_write_that_fails_is_reported_and_tried_again(site):
    with site.daemon() as running:
        (obstacle := site.file.with_suffix(".json.new")).mkdir()
        with pytest.raises(Declined, match=r"no plant side.*only the safe input.*Is a directory"):
            running.order(Arming("disarm"))
        assert any("a restart would forget" in line for line in running.said)
        obstacle.rmdir()
        wait_until(lambda: site.kept().orders.disarmed)


def test_a_disarm_outlasts_a_refused_arm_and_a_new_simulator_until_a_fresh_start(site):
    first, second = Recorder(), Recorder()
    with site.daemon() as running, site.served(first):
        running.until(lambda state: state.steps)
        running.order(Arming("disarm"))
        first.unready = "not yet"
        with pytest.raises(Declined, match="not yet"):
            running.order(Arming("arm"))
    with site.served(second):
        site.run(duration_s=2)
        assert not any(u[0] for u in second.writes)
        for fresh in (True, False):
            assert site.run(duration_s=2, fresh=fresh)[0].sent[-1, 0] > 0


def test_a_daemon_that_is_refused_the_lease_leaves_the_state_alone(site):
    with site.served(Recorder()), site.daemon() as first:
        first.until(lambda state: state.steps)
        first.order(Arming("disarm"))
        with site.daemon(fresh=True) as second:
            assert second.run.result(30).failure
        assert site.kept().orders.disarmed


@pytest.mark.parametrize(
    ("change", "sent"),
    [
        ({}, 3),
        ({"arm": True, "hardware": True}, 3),
        ({"hardware": True}, 0),
        ({"tick": 4000}, 0),
        ({"boot": 2}, 0),
        ({"fault": "too hot"}, 0),
        ({"most": 2}, 0),
    ],
)
def test_manual_mode_stands_and_its_input_does_while_it_is_not_stale(site, change, sent):
    with Peer(site.endpoint, bind=True) as plant, site.daemon() as running:
        welcome(plant)
        exchange(plant, 0)
        running.order(Manual({"u": 3}))
    scenario = tank(input={"u": {"min": 0, "max": change.get("most", 10)}})
    with (
        Peer(site.endpoint, bind=True) as plant,
        site.daemon(scenario, arm=change.get("arm", False)),
    ):
        welcome(plant, change.get("boot", 1), hardware=change.get("hardware", False))
        assert exchange(plant, change.get("tick", 20), fault=change.get("fault")) == sent
    assert site.kept().orders.manual == {"u": sent}


@pytest.mark.parametrize("hardware", [True, False])
def test_a_manual_input_that_was_set_while_disarmed_waits_for_the_arm(site, hardware):
    with site.served(plant := Recorder(hardware)):
        with site.daemon() as running:
            running.until(lambda state: state.steps)
            running.order(Arming("disarm"))
            running.order(Manual({"u": 3}))
        with site.daemon() as running:
            running.until(lambda state: state.steps > 3)
            running.order(Arming("arm"))
            wait_until(lambda: plant.u == [3])


def test_a_key_that_was_edited_in_the_file_wins_and_the_other_orders_stand():
    def after(**changes):
        overrides, said = take_up(tank(**stated | changes), entries)
        (limit,) = overrides.in_force.constraint
        dropped = sum(line.startswith("dropped") for line in said)
        return overrides.in_force.setpoint, limit.min, limit.max, limit.risk, dropped

    both = FULL | {"min": 1}
    sensor = {"outputs": ["level"], "C": [[1]], "noise_covariance": 1e-4}
    stated = {"constraint": [both], "measurement": sensor}
    entries = (
        Overrides(tank(**stated), tank(**stated))
        .with_setpoint({"x": 2})
        .with_setpoint({"level": 8})
        .with_limit("full.max", {"max": 9})
        .with_limit("full", {"min": 7, "risk": 0.01})
        .entries
    )
    assert after() == after(cost={"Q": 2, "R": 1}) == ({"level": 8}, 7, 9, 0.01, 0)
    assert after(setpoint={"x": 4}) == ({"x": 4}, 7, 9, 0.01, 1)
    assert after(constraint=[both | {"risk": 0.1}]) == ({"level": 8}, 7, 9, 0.1, 1)
    scheduled = both | {"schedule": [{"at_s": 1, "min": 2}]}
    assert after(constraint=[scheduled]) == ({"level": 8}, 1, 9, 0.01, 1)
    assert after(constraint=[both | {"max": 5}]) == ({"level": 8}, 1, 5, 0.05, 3)
    for other in ({"terms": {"x": 2}}, {"name": "other"}):
        assert after(constraint=[both | other]) == ({"level": 8}, 1, 6, 0.05, 3)


def test_a_state_file_that_is_cut_or_changed_anywhere_is_set_aside(site, monkeypatch):
    with site.daemon() as running:
        running.order(Setpoint({"x": 1}))
    monkeypatch.setattr(disk.os, "fsync", lambda _: None)
    data = site.file.read_bytes()
    cut = [data[:size] for size in range(len(data))]
    flipped = [data[:k] + bytes([data[k] ^ 0x40]) + data[k + 1 :] for k in range(len(data))]
    for damaged in (*cut, *flipped, data.replace(b"1.0", b"7.0"), b"[" * 100_000):
        site.file.write_bytes(damaged)
        kept, said = read_state(site.file, fresh=False)
        (aside,) = site.file.parent.glob("*.damaged")
        assert (aside.read_bytes(), aside.name in said[0]) == (damaged, True)
        assert kept.orders.disarmed
        assert site.kept() == kept
        aside.unlink()


def test_a_damaged_state_file_starts_the_daemon_disarmed(site):
    site.file.parent.mkdir()
    site.file.write_text('{"format": 1, "crc')
    with site.served(plant := Recorder(hardware=True)):
        _, said = site.run(duration_s=2, arm=True)
    assert "is damaged" in said
    assert not any(u[0] for u in plant.writes)


def test_a_newer_state_format_is_refused_and_left_as_it_is(site):
    site.file.parent.mkdir()
    site.file.write_text(text := json.dumps({"format": state_file.FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="state format 1, got 2"):
        site.kept()
    assert site.file.read_text() == text


def test_each_plant_side_has_a_file_of_its_own_in_the_folder_that_the_host_names(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/xdg")
    assert str(default_folder()) == "/xdg/guardband"
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/a:/var/lib/b")
    folder = default_folder()
    assert str(folder) == "/var/lib/a"
    sides = [(None, False), (None, True), ("tcp://a:1", False), ("tcp://b:1", False)]
    paths = {state_path(folder, tank(name="../up"), *side) for side in sides}
    assert [path.parent for path in paths] == [folder] * 4


class Slow(Recorder):
    """x' = 0.98 x + 0.02 u at 1 Hz, after 30 s."""

    def __init__(self):
        super().__init__()
        self.on_the_way, self.peak = deque([0.0] * 30), 0.0

    def read(self, tick):
        self.on_the_way.append(self.u[0])
        self.x = 0.98 * self.x + 0.02 * self.on_the_way.popleft()
        self.peak = max(self.peak, self.x)
        return Reading([self.x])


SLOW = tank(
    rate_hz=1,
    model={"time": "discrete", "states": ["x"], "inputs": ["u"], "A": 0.98, "B": [[0.02]]}
    | {"noise_covariance": 1e-4, "delay_s": 30},
    cost={"Q": 1, "R": 0.001},
    input={"u": {"min": 0, "max": 30}},
    constraint=[FULL | {"max": 5.2}],
)


def test_a_restart_within_the_dead_time_overshoots_no_more_than_no_restart(tmp_path):
    def peak(name, durations, **options):
        site, plant = Site(tmp_path / name), Slow()
        with site.served(plant, SLOW):
            for duration_s in durations:
                site.run(SLOW, duration_s=duration_s, **options)
        return plant.peak

    assert peak("kept", [20, 130]) == pytest.approx(peak("whole", [150]), abs=0.05)
    assert peak("forgotten", [20, 130], fresh=True) > 6


@pytest.mark.parametrize(("scenario", "ticks"), [(tank(), 600), (SLOW, 1)])
def test_the_law_is_saved_each_minute_and_more_often_under_dead_time(site, scenario, ticks):
    with Peer(site.endpoint, bind=True) as plant, site.daemon(scenario):
        welcome(plant)
        for tick in range(2 * ticks + ticks // 2 + 1):
            exchange(plant, tick)
        wait_until(lambda: (law := site.kept().law) and law.tick == 2 * ticks)


def test_a_snapshot_that_the_law_cannot_use_is_dropped_and_the_orders_stand(site, monkeypatch):
    def refuse(*_):
        raise InputError("it is of another law")

    with site.served(Recorder()):
        with site.daemon() as running:
            running.until(lambda state: state.steps)
            running.order(Setpoint({"x": 1}))
        monkeypatch.setattr("guardband.Controller.resume", refuse)
        steps, said = site.run(duration_s=10)
    assert "dropped what the law had learned: it is of another law" in said
    assert steps.y[-1, 0] == pytest.approx(1, abs=0.05)


def test_a_spent_budget_outlasts_a_restart_of_either_side(site):
    thermostat = load_scenario(example_path("thermostat"))
    left = []
    for boots in ([(1, 0)], [(1, 20), (2, 0)], [(3, 0)]):
        with Peer(site.endpoint, bind=True) as plant, site.daemon(thermostat) as running:
            for boot, first in boots:
                welcome(plant, boot)
                for tick in range(first, first + 20):
                    exchange(plant, tick, y=23.4)
                plant.say("refusal", reason="lease")
        assert not replay(open_log(running.log)).mismatches
        left += load_log(running.log).steps.margins[:, 0].tolist()
    # Each quarter of an hour at 0.4 °C over the band costs 0.1, discounted.
    assert left == pytest.approx(0.5 - 2 * (1 - 0.95 ** (np.arange(80) // 15 + 1)))


@pytest.mark.parametrize(
    ("hardware", "gain", "words"),
    [
        (False, 0.1, "took up what the law"),
        (False, 0.2, "model"),
        (True, 0.1, "as that was on a simulated plant"),
    ],
)
def test_what_was_learned_is_dropped_for_another_model_or_kind_of_plant(
    site, hardware, gain, words
):
    with site.served(Recorder()):
        site.run(duration_s=5)
    model = {"time": "discrete", "states": ["x"], "inputs": ["u"], "A": 0.9, "B": [[gain]]}
    with site.served(Recorder(hardware)):
        _, said = site.run(tank(model=model | {"noise_covariance": 1e-4}), duration_s=5)
    assert words in said
    assert ("dropped" in said) == (hardware or gain != 0.1)
