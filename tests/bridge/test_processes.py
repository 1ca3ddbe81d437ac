"""The real commands as processes, on pseudo-terminals that these tests make."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import serial

from guardband.link.children import Children
from guardband.scenario import scenario_from_dict
from guardband_bridge.assembly import assemble
from guardband_bridge.emulators.cable import Cable
from guardband_bridge.safety import guardian
from guardband_bridge.safety.interlock import Interlock
from guardband_bridge.transports.serial_port import SerialPort
from guardband_bridge.workers import left_unsafe, secure_all
from tests.bridge.helpers import example, on_pty, parsed, patient, saved
from tests.bridge.stand import running
from tests.support import GUARDBAND, SCENARIOS, guardband, wait_until

# For the tests that wait for the hold to run out.
SHORT_HOLD_S = 1.0


@contextmanager
def heating(name, folder, hold_s=60, **options):
    with running(patient(name, hold_s), folder, **options) as stand:
        # With a short hold, a busy machine can stall the bridge on the way.
        wait_until(lambda: (stand.request("clear"), stand.request("arm"), stand.power)[-1] > 0)
        yield stand


def test_it_starts_disarmed_and_switches_off_what_was_left_on(tmp_path):
    with running(patient("tclab"), tmp_path, before=b"Q1 80\n") as stand:
        wait_until(lambda: stand.power == 0)
        stand.command_for(ticks=5)
        assert stand.power == 0
        stand.arm()
        wait_until(lambda: stand.power > 0)


def test_it_is_light(tmp_path):
    with heating("modbus-heater", tmp_path) as stand:
        process = psutil.Process(stand.bridge.process.pid)
        for each in (process, *process.children()):
            assert each.memory_info().rss < 40e6
            assert not any("numpy" in m.path or "scipy" in m.path for m in each.memory_maps())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_leaves_the_heater_off_and_no_guardian_behind(number, tmp_path):
    with heating("tclab", tmp_path) as stand:
        (child,) = psutil.Process(stand.bridge.process.pid).children()
        stand.bridge.process.send_signal(number)
        assert stand.bridge.wait(30) == 0
        assert (stand.power, child.is_running()) == (0, False)


def test_losing_the_daemon_gives_the_safe_input(tmp_path):
    with heating("modbus-heater", tmp_path, SHORT_HOLD_S) as stand:
        stand.fall_silent()
        wait_until(lambda: stand.power == 0)


@pytest.mark.parametrize("name", ["tclab", "omron-e5c"])
def test_the_guardian_switches_off_when_the_bridge_is_killed(name, tmp_path):
    with heating(name, tmp_path) as stand:
        stand.bridge.process.kill()
        stand.bridge.wait_for("guardian: the bridge died; the safe input is written", 30)
        assert stand.power == 0


def unit_setting(key):
    unit = Path(__file__).parents[2] / "deploy/systemd/guardband-bridge@.service"
    return re.search(rf"^{key}=(.*)", unit.read_text(encoding="utf-8"), re.MULTILINE)[1]


def test_the_guardian_outlives_what_systemd_sends_to_a_bridge_that_hangs(tmp_path):
    """systemd.kill(5): every process gets the signals, and none SIGKILL until the time-out."""
    assert unit_setting("KillMode") == "control-group"
    with heating("tclab", tmp_path) as stand:
        bridge = psutil.Process(stand.bridge.process.pid)
        (child,) = bridge.children()
        for each in (child, bridge):
            each.send_signal(signal.Signals[unit_setting("WatchdogSignal")])
        child.send_signal(signal.SIGTERM)
        stand.bridge.wait_for("guardian: the bridge died; the safe input is written", 30)
        assert stand.power == 0


def test_the_guardian_switches_off_when_the_bridge_freezes_and_it_wakes_tripped(tmp_path):
    with heating("tclab", tmp_path, 2 * SHORT_HOLD_S) as stand:
        stand.bridge.process.send_signal(signal.SIGSTOP)
        stand.bridge.wait_for("guardian: the bridge froze; the safe input is written", 30)
        wait_until(lambda: stand.power == 0)
        powers = stand.watch_power()
        stand.bridge.process.send_signal(signal.SIGCONT)
        stand.bridge.wait_for("fault: the bridge stalled", 30)
        stand.command_for(ticks=3)
        # A write that the freeze cut in two may still land, but the stop comes straight after.
        wait_until(lambda: stand.power == 0)
        assert sum(value > 0 for _, value in powers) <= 1


def test_the_guardian_of_a_frozen_bridge_keeps_trying_until_it_succeeds(monkeypatch):
    outcomes, (pipe_out, pipe_in) = [False, False, True], os.pipe()

    def rescue(scenario, fate, *, lock):
        if len(outcomes) == 1:
            os.close(pipe_in)
        return outcomes.pop(0)

    monkeypatch.setattr(guardian, "_rescue", rescue)
    os.write(pipe_in, b"!")
    guardian._watch(scenario_from_dict(patient("tclab", 0.2)), pipe_out)
    os.close(pipe_out)
    assert not outcomes


def test_a_dead_guardian_trips_and_is_replaced_on_clear(tmp_path):
    with heating("tclab", tmp_path) as stand:
        psutil.Process(stand.bridge.process.pid).children()[0].kill()
        stand.bridge.wait_for("fault: the guardian process is gone", 30)
        wait_until(lambda: stand.power == 0)
        stand.request("clear")
        stand.arm()
        wait_until(lambda: stand.power > 0)


def test_after_an_unplug_it_reconnects_stops_the_device_and_stays_disarmed(tmp_path):
    with heating("modbus-heater", tmp_path) as stand:
        stand.rig.script.add("unplug@0", time.monotonic())
        stand.bridge.wait_for("unplugged", 30)
        assert stand.power > 0
        stand.rig.script.faults = []
        wait_until(lambda: stand.power == 0)
        stand.command_for(ticks=3)
        assert stand.power == 0
        assert "latched" in stand.request("arm")


def test_another_program_that_ignores_the_lock_is_noticed(tmp_path):
    with heating("tclab", tmp_path) as stand:
        with serial.Serial(stand.port) as intruder:
            wait_until(lambda: intruder.write(b"Q1 77\n") and "fault: " in stand.bridge.stderr)
        wait_until(lambda: stand.power == 0)


def test_our_firmware_cuts_its_outputs_when_the_host_is_killed(chip, tmp_path):
    def under_simavr(rig):
        (bus,) = assemble(rig.scenario, SerialPort, Interlock())
        return Cable([chip(bus.devices[0].driver, rig)], rig, bus.port.line)

    with heating("board-heater", tmp_path, SHORT_HOLD_S, emulate=under_simavr) as stand:
        assert not psutil.Process(stand.bridge.process.pid).children()
        stand.bridge.process.kill()
        wait_until(lambda: stand.power == 0)


def test_safe_stops_a_running_device(tmp_path):
    with on_pty(patient("tclab")) as (rig, terminal):
        path = saved(patient("tclab"), tmp_path)
        with serial.Serial(str(terminal.path)) as port:
            port.write(b"Q1 80\nQ1 9")
            wait_until(lambda: rig.inputs["power"] == 80)
        # As the systemd unit runs it, with the options that the bridge had.
        words = unit_setting("ExecStopPost").partition(".toml")[2]
        words = words.replace("$BRIDGE_OPTIONS", f"--port {terminal.path} --priority 10").split()
        assert parsed(guardband("bridge", path, *words, "--json"))["safe"]
        assert rig.inputs["power"] == 0


def test_a_device_that_cannot_be_made_safe_is_reported(tmp_path):
    data = example("tclab", {"port": str(tmp_path / "gone")})
    buses = assemble(scenario_from_dict(data), SerialPort, Interlock())
    secure_all(buses, patience_s=0.1)
    (problem,) = left_unsafe(buses)
    assert problem.startswith("NOT SEEN TO BE SAFE")


def test_check_reads_and_times_and_writes_nothing(tmp_path):
    with on_pty(patient("omron-e5c")) as (_, terminal):
        path = saved(patient("omron-e5c") | {"rate_hz": 0.1}, tmp_path)
        result = guardband("bridge", path, "--port", terminal.path, "--check", "--json")
        report = json.loads(result.stdout)
        (device,) = report["devices"]
        # A busy machine makes the line look slow.
        assert all("too slow" in problem for problem in report["problems"])
        assert device["notes"] == ["write.power: the device now holds 0"]
        assert device["values"] == {"temperature": pytest.approx(21, abs=4)}
        assert device["round_trip_ms"] > 20
        assert not terminal.cable.emulators[0].writes


def test_check_refuses_a_device_that_is_slower_than_its_baud_rate():
    result = guardband("bridge", "modbus-heater", "--emulate", "--check", "--fault", "late@0=0.06")
    assert result.returncode == 1
    assert "too slow at 19200 baud: reading takes 74 ms" in result.stdout


def test_a_bridge_that_finds_a_leonardo_too_slow_says_so_and_leaves(tmp_path):
    with Children() as children:
        port = children.start("emulate", "tclab-leonardo").wait_for("tty0")
        path, endpoint = saved(patient("tclab"), tmp_path), f"ipc://{tmp_path}/plant"
        checked = guardband("bridge", path, "--port", port, "--check")
        result = guardband("bridge", path, "--port", port, "--endpoint", endpoint)
    assert (checked.returncode, "Leonardo takes" in checked.stdout) == (1, True)
    assert (result.returncode, "lower rate_hz below" in result.stderr) == (2, True)


def test_a_missing_port_is_bad_input(tmp_path):
    endpoint = f"ipc://{tmp_path}/plant"
    result = guardband("bridge", "tclab", "--port", tmp_path / "tty", "--endpoint", endpoint)
    assert (result.returncode, "no such port" in result.stderr) == (2, True)


def test_emulate_works_bare_and_takes_faults_from_stdin(tmp_path):
    link = tmp_path / "lab"
    command = [*GUARDBAND, "emulate", "tclab", "--link", link, "--fault", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as emulator:
        try:
            assert emulator.stdout.readline().decode().strip() == str(link)
            with serial.Serial(str(link), timeout=30) as port:
                port.write(b"VER\n")
                assert port.readline() == b"TCLab Firmware 2.0.1 Arduino Uno\r\n"
            emulator.stdin.write(b"unplug@0\n")
            emulator.stdin.flush()
            wait_until(lambda: not link.is_symlink())
        finally:
            emulator.terminate()
        assert emulator.wait(30) == 0


def test_emulate_serves_on_a_port_that_it_is_given():
    master, slave = os.openpty()
    with Children() as children, os.fdopen(master, "r+b", buffering=0) as host, os.fdopen(slave):
        children.start("emulate", "odrive", "--port", os.ttyname(slave)).wait_for("/dev/pts")
        host.write(b"r vbus_voltage\n")
        assert host.readline() == b"24.000000\r\n"


def test_a_scenario_with_no_device_can_be_put_behind_an_emulator():
    with Children() as children:
        emulator = children.start("emulate", "odrive", "--scenario", SCENARIOS / "motor.toml")
        with serial.Serial(emulator.wait_for("tty0"), timeout=30) as port:
            port.write(b"f 0\n")
            assert float(port.readline().split()[0]) == pytest.approx(-4 / 6.283, abs=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tclap"], 'did you mean "tclab"'),
        (["tclab", "--fault", "late"], "KIND@START"),
        (["tclab", "--link", __file__], "already exists"),
        (["odrive", "--scenario", "tclab"], 'no device with driver = "odrive"'),
    ],
)
def test_emulate_names_bad_input(arguments, message):
    result = guardband("emulate", *arguments)
    assert (result.returncode, message in result.stderr) == (2, True)
