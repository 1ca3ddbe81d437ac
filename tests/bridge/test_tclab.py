import threading
import time
from types import SimpleNamespace

import pytest
import serial
import tclab

from guardband.errors import InputError
from guardband.scenario import scenario_to_dict
from guardband_bridge.check import check
from guardband_bridge.emulators.cable import with_leonardos
from guardband_bridge.emulators.catalogue import bare_tclab
from guardband_bridge.errors import DeviceFault, LineError
from tests.bridge.helpers import Rehearsal, Tampered, example, on_pty


def ask(emulator, text):
    return emulator.receive(text.encode(), 0).decode().split("\r\n")[:-1]


@pytest.fixture
def lab():
    return Rehearsal(scenario_to_dict(bare_tclab("tclab")))


def test_the_pypi_client_drives_the_emulator(monkeypatch):
    with on_pty(scenario_to_dict(bare_tclab("tclab"))) as (rig, terminal):
        # It looks only among USB devices, and waits for an Uno to start.
        monkeypatch.setattr(tclab.tclab, "time", SimpleNamespace(sleep=lambda seconds: None))
        monkeypatch.setattr(tclab.tclab, "find_arduino", lambda port: (port, "Arduino Uno"))
        with tclab.TCLab(str(terminal.path)) as client:
            assert client.version == "TCLab Firmware 2.0.1 Arduino Uno"
            assert (client.Q1(62.5), client.Q2(150), client.LED(50)) == (62.5, 100, 50)
            assert rig.inputs == {"Q1": 62.5, "Q2": 100}
            client.P1 = 100
            assert client.scan() == pytest.approx((21, 21, 62.5, 100), abs=2)
        assert rig.inputs == {"Q1": 0, "Q2": 0}


def test_the_emulator_has_the_firmwares_traps(lab):
    emulator = lab.emulator
    assert (ask(emulator, "Q1 nan\n"), lab.u) == (["100.000"], [100, 0])
    assert (ask(emulator, "Q2B 30\n"), lab.u) == (["30.000"], [30, 0])
    assert (ask(emulator, "Q1 4") + ask(emulator, "X\n"), lab.u) == (["4.000"], [4, 0])
    assert ask(emulator, "SCAN\n")[2:] == ["4.000", "0.000"]
    assert (ask(emulator, "what\n"), lab.u) == (["WHAT"], [0, 0])
    assert ask(emulator, "A\nX\n") == ["Start", "Stop"]
    assert ask(emulator, "T1\n")[0] in ("20.584", "20.906", "21.228")


def test_the_driver_itself_refuses_nan(lab):
    with pytest.raises(DeviceFault, match="refused"):
        lab.bench.devices[0].driver.write({"Q1": float("nan")})
    assert not any(b"nan" in data for data in lab.sent)


def test_each_heater_gets_its_own_power(lab):
    lab.hold([10.0, 70.0], 0.5)
    assert lab.u == [10, 70]


def test_a_half_written_line_does_not_swallow_the_stop(lab):
    lab.hold([80.0, 0.0], 0.5)
    ask(lab.emulator, "Q1 9")
    lab.bench.devices[0].driver.stop()
    assert lab.u == [0, 0]


def test_a_silent_reset_is_seen_in_the_reported_power(lab):
    lab.hold([80.0, 0.0], 0.5)
    lab.emulator.reset(lab.bench.clock)
    lab.hold([80.0, 0.0], 0.2)
    assert "Q1 is 0, not the 80 last written" in lab.fault


def test_of_broken_lines_only_the_sound_one_is_used():
    rehearsal = Rehearsal("tclab", emulate=Tampered)
    broken = [b"\r\n", b"21.", b"2", b"2\r\n", b"nan\r\n", b"\xff\xfe\r\n", b"1e2\r\n"]

    def change(request, reply):
        return reply if request != b"T1\n" else broken.pop(0) if broken else b"21.5\r\n"

    rehearsal.emulator.change = change
    seen = [reading.y[0] for reading in rehearsal.hold([10.0], 1.4)]
    assert set(seen) == {None, 21.5}
    assert (broken, seen[-1], rehearsal.fault) == ([], 21.5, None)


def test_a_damaged_digit_is_not_believed():
    rehearsal = Rehearsal("tclab", emulate=Tampered)
    once = [b"91.228\r\n"]
    rehearsal.emulator.change = lambda ask, reply: once.pop() if ask == b"T1\n" and once else reply
    assert all(reading.y[0] is None or reading.y[0] < 25 for reading in rehearsal.hold([10.0], 1))
    assert (once, rehearsal.fault) == ([], None)


def test_a_late_power_is_not_taken_for_a_temperature():
    rehearsal = Rehearsal("tclab")
    seen = []
    for _ in range(10):
        rehearsal.inject("late@0+0.02=0.17")
        seen += [reading.y[0] for reading in rehearsal.hold([25.0], 0.7)]
    assert max(filter(None, seen)) < 24
    assert rehearsal.fault is None


def test_old_firmware_gets_only_the_commands_that_it_has():
    rehearsal = Rehearsal("tclab-1.01")
    rehearsal.hold([30.0], 2)
    rehearsal.hold(None, 2)
    assert rehearsal.bench.devices[0].identity == "TCLab Firmware Version 1.01"
    assert {data.split()[0] for data in rehearsal.sent} == {b"VER", b"T1", b"Q1", b"X"}


def test_the_old_firmwares_alarm_trips_and_its_number_is_no_reading():
    rehearsal = Rehearsal("tclab-1.01")
    sense = rehearsal.emulator.wiring.sense
    rehearsal.emulator.wiring.sense = lambda pin, idle: 104 if pin == "T2" else sense(pin, idle)
    seen = [reading.y[0] for reading in rehearsal.hold([30.0], 2)]
    assert "above 100 °C" in rehearsal.fault
    assert max(filter(None, seen)) < 25


def test_another_device_on_the_port_gets_nothing_but_the_question():
    odrive = Rehearsal("odrive").emulator
    rehearsal = Rehearsal("tclab", emulate=lambda driver, rig: odrive)
    rehearsal.hold([50.0], 1)
    assert set(rehearsal.sent) == {b"\nVER\n"}
    assert "not a TCLab's answer" in rehearsal.bench.not_ready()
    with pytest.raises(LineError):
        rehearsal.bench.devices[0].identify()


def test_an_uno_is_deaf_after_its_port_is_opened():
    with on_pty(example("tclab"), reset_on_open=True) as (_, terminal):
        terminal.cable.emulators[0].boot_s = 0.4
        opened_at = time.monotonic()
        with serial.Serial(str(terminal.path), timeout=0.1) as port:
            while not port.read(1):
                assert time.monotonic() < opened_at + 30
                port.write(b"VER\n")
        assert time.monotonic() - opened_at >= 0.4


def test_a_leonardo_is_driven_at_a_rate_that_it_can_keep():
    rehearsal = Rehearsal(example("tclab", rate_hz=4), emulate=with_leonardos)
    for tick in range(40):
        reading = rehearsal.step([power := 100.0 - tick % 2])
        assert (rehearsal.u, rehearsal.fault) == ([power], None)
        assert reading.y[0] is not None
    rehearsal.step(None)
    assert rehearsal.u == [0]
    assert check(rehearsal.bench.buses, rehearsal.scenario, threading.Event()).ok


def test_a_leonardo_is_refused_at_a_rate_that_it_cannot_keep():
    words = "too slow, as a Leonardo takes 10 ms a character: .* lower rate_hz below 4.55"
    with pytest.raises(InputError, match=words):
        Rehearsal("tclab", emulate=with_leonardos)
