"""run, sim and demo as real processes."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest

from guardband.link.children import Children
from guardband.link.endpoints import private_endpoint, runtime_folder
from guardband.link.keys import make_keys
from guardband.link.operator import send_order
from guardband.link.telemetry import Subscriber
from guardband.runlog.arrays import load_log
from guardband.wire.orders import Look
from tests.daemon.running import replayed, saved
from tests.link.rig import loopback
from tests.support import GUARDBAND, guardband, wait_until


def demo(folder, *arguments):
    result = guardband("demo", *arguments, "--json", cwd=folder)
    assert result.returncode == 0, result.stderr
    summary = json.loads(result.stdout)
    return summary | {"log": folder / summary["log"], "shown": result.stderr}


def test_the_bare_demo_flies_8_s_in_real_time_and_replays(tmp_path):
    result = demo(tmp_path, "--duration", 8)
    # An overloaded machine may miss a tick; none may go uncounted.
    assert result["steps"] + result["missed"] == 80
    assert result["steps"] > 60
    assert "margin" in result["shown"]
    assert (tmp_path / result["report"]).stat().st_size > 10_000
    assert replayed(result["log"])["steps"] == result["steps"]
    assert load_log(result["log"]).steps.time_s[-1] > 7


def test_lockstep_repeats_exactly_and_a_log_is_never_overwritten(tmp_path):
    arguments = [saved(tmp_path), "--fast", "--duration", 30, "--log"]
    first, second = (demo(tmp_path, *arguments, name) for name in ("a.mcap", "b.mcap"))
    assert (first["steps"], first["missed"]) == (300, 0)
    assert np.array_equal(load_log(first["log"]).steps.u, load_log(second["log"]).steps.u)
    again = guardband("demo", *arguments, "a.mcap", cwd=tmp_path)
    assert (again.returncode, "never overwritten" in again.stderr) == (2, True)


def test_a_log_named_with_a_slash_is_a_folder_and_a_demo_keeps_no_state(tmp_path, state_home):
    log = demo(tmp_path, saved(tmp_path), "--fast", "--duration", 1, "--log", "new/")["log"]
    assert log.parent == tmp_path / "new"
    assert not list(state_home.iterdir())


def test_the_thermostat_policy_runs_with_time_quickened(tmp_path):
    result = demo(tmp_path, "thermostat", "--duration", 3600)
    assert result["steps"] == replayed(result["log"])["steps"] > 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["demo", "quadroter"], 'did you mean "quadrotor"'),
        (["demo", "missing.toml"], "No such file"),
        (["demo", "--duration", "nan"], "--duration"),
        (["run", "heater", "--arm", "--shadow"], "--arm"),
        (["run", "heater", "--state", "/dev/null/state"], "--no-state"),
        (["run", "heater", "--endpoint", "/tmp/plant"], "expected ipc://"),
    ],
)
def test_bad_input_is_named_and_leaves_no_log(tmp_path, arguments, words):
    result = guardband(*arguments, cwd=tmp_path)
    assert (result.returncode, words in result.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_with_no_peer_ends_the_run_and_closes_the_log(tmp_path, number):
    with Children() as children:
        options = ["--endpoint", private_endpoint("plant"), "--log", tmp_path / "a.mcap"]
        run = children.start("run", saved(tmp_path), *options, "--cpu", 4095, "--json")
        run.wait_for("waiting for the plant side")
        run.process.send_signal(number)
        assert run.wait(30) == 0
    assert json.loads(run.stdout)["steps"] == 0
    assert "cannot pin to CPU 4095" in run.stderr
    assert load_log(tmp_path / "a.mcap").complete


def test_a_step_of_the_wall_clock_changes_nothing(tmp_path, monkeypatch):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    if library is None:
        pytest.skip("libfaketime is not installed")
    offset, endpoint = tmp_path / "offset", private_endpoint("plant")
    offset.write_text("+0")
    monkeypatch.setenv("LD_PRELOAD", str(library))
    monkeypatch.setenv("FAKETIME_TIMESTAMP_FILE", str(offset))
    monkeypatch.setenv("FAKETIME_NO_CACHE", "1")
    monkeypatch.setenv("FAKETIME_DONT_FAKE_MONOTONIC", "1")
    # With this fix of libfaketime's on, every timed wait returns at once and each thread spins.
    monkeypatch.setenv("FAKETIME_FORCE_MONOTONIC_FIX", "0")
    with Children() as children:
        children.start("sim", saved(tmp_path), "--endpoint", endpoint).wait_for("listening")
        options = ["--endpoint", endpoint, "--name", "stepped", "--log", tmp_path / "a.mcap"]
        run = children.start("run", saved(tmp_path), *options)
        run.wait_for("connected")
        for step in ("-2d", "+400d"):
            (tmp_path / "next").write_text(step)
            (tmp_path / "next").replace(offset)
            steps = send_order(Look(), "stepped").steps
            wait_until(lambda steps=steps: send_order(Look(), "stepped").steps > steps + 3)
    log = load_log(tmp_path / "a.mcap")
    assert [event.kind for event in log.events].count("link") == 1
    assert np.ptp(log.steps.time_s - log.steps.tick / 10) < 1


def test_a_killed_demo_leaves_no_process(tmp_path):
    command = [*GUARDBAND, "demo", saved(tmp_path), "--duration", "600"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as parent:
        try:
            assert any("margin" in line for line in parent.stderr)
            children = psutil.Process(parent.pid).children()
        finally:
            parent.kill()

    def ended(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert len(children) == 2
    wait_until(lambda: all(map(ended, children)))


def test_all_three_sockets_work_over_tcp_with_keys(tmp_path):
    make_keys(tmp_path)
    path, plant, ctl, telemetry = saved(tmp_path), loopback(), loopback(), loopback()
    with Children() as children:
        children.start("sim", path, "--endpoint", plant, "--keys", tmp_path / "plant")
        sockets = ["--endpoint", plant, "--ctl", ctl, "--telemetry", telemetry]
        run = children.start(
            "run", path, *sockets, "--keys", tmp_path / "controller", "--log", tmp_path
        )
        run.wait_for("connected")
        with Subscriber(telemetry, tmp_path / "viewer") as viewer:
            wait_until(lambda: b'"step"' in (viewer.receive(0.1) or b""))
        stop = guardband("ctl", "stop", "--daemon", ctl, "--keys", tmp_path / "operator")
        assert (stop.returncode, run.wait(30)) == (0, 0)


@pytest.mark.parametrize("command", ["run", "sim"])
def test_systemd_is_told_of_readiness_life_and_stopping(tmp_path, command):
    address = runtime_folder() / f"notify-{os.getpid()}"
    environment = os.environ | {"NOTIFY_SOCKET": str(address), "WATCHDOG_USEC": "200000"}
    arguments = [command, saved(tmp_path), "--endpoint", private_endpoint("plant")]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(address))
        systemd.settimeout(60)
        with subprocess.Popen([*GUARDBAND, *arguments], cwd=tmp_path, env=environment) as process:
            try:
                heard = [systemd.recv(100) for _ in range(3)]
            finally:
                process.terminate()
            while (last := systemd.recv(100)) == b"WATCHDOG=1":
                pass
    address.unlink()
    assert [*heard, last] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1", b"STOPPING=1"]
    assert process.returncode == 0
