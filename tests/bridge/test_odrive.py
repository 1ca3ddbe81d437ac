import math
import threading

import pytest

from guardband.errors import InputError
from guardband_bridge.check import check
from guardband_bridge.drivers.odrive import with_checksum
from guardband_bridge.emulators.cable import emulator_for
from guardband_bridge.errors import DeviceFault
from tests.bridge.helpers import DEVICES, Rehearsal, Tampered, example


def lines(rehearsal):
    return [line for line in b"".join(rehearsal.sent).split(b"\n") if line]


CONTROL, MOTOR = "axis0.controller.config.", "axis0.motor.config."
LIMITER = {f"{CONTROL}enable_torque_mode_vel_limit": 1}


def set_to(settings=None, version=(0, 5, 6)):
    def emulate(driver, rig):
        emulator = emulator_for(driver, rig)
        emulator.saved |= settings or {}
        emulator.version = version
        return emulator

    return emulate


def test_checksums_match_the_firmwares():
    assert with_checksum(b"f 0") == b"f 0*118"
    assert with_checksum(b"0.000000 0.000000") == b"0.000000 0.000000*32"


def test_every_line_but_the_first_question_has_a_checksum_and_ends_in_a_bare_line_feed():
    rehearsal = Rehearsal("odrive")
    rehearsal.hold([0.02], 0.5)
    rehearsal.hold(None, 0.5)
    assert all(line == with_checksum(line.split(b"*")[0]) for line in lines(rehearsal)[2:])
    assert lines(rehearsal)[:2] == [b"i", b"i"]


def test_the_watchdog_is_on_before_the_motor_is():
    rehearsal = Rehearsal("odrive")
    rehearsal.step([0.02])
    said = [line.split(b"*")[0] for line in lines(rehearsal)]
    assert said.index(b"w axis0.config.enable_watchdog 1") < said.index(
        b"w axis0.requested_state 8"
    )
    assert rehearsal.emulator.properties["axis0.config.watchdog_timeout"] == 0.45


def test_the_watchdog_is_fed_between_slow_ticks():
    rehearsal = Rehearsal(example("odrive", rate_hz=0.5))
    rehearsal.hold([0.01], 6)
    assert (rehearsal.u, rehearsal.fault) == ([0.01], None)


def test_reading_does_not_feed_the_watchdog():
    rehearsal = Rehearsal("odrive")
    rehearsal.step([0.02])
    rehearsal.bench.interlock.alive_until = float("inf")
    with pytest.raises(DeviceFault, match="watchdog ran out"):  # noqa: PT012
        for _ in range(100):
            rehearsal.bench.devices[0].read()
    assert rehearsal.u == [0]


def test_a_stop_drops_the_torque_that_v_0_0_would_keep():
    rehearsal = Rehearsal(example("odrive", {"write": {"torque": "axis0.velocity"}}))
    rehearsal.step([0.02])
    emulator = rehearsal.emulator
    emulator.receive(b"v 0 1 0.5\nv 0 0\n", rehearsal.bench.clock)
    assert emulator.set_points["axis0.torque"] == 0.5
    rehearsal.step(None)
    assert set(emulator.set_points.values()) == {0}
    assert emulator.properties["axis0.current_state"] == 1


def test_zeros_without_an_encoder_are_no_reading():
    rehearsal = Rehearsal("odrive")
    rehearsal.inject("sensor@0")
    assert all(reading.y == [None, None] for reading in rehearsal.hold(None, 0.5))
    assert "axis0.error is 0x100" in rehearsal.fault


def test_nan_is_neither_sent_nor_read():
    rehearsal = Rehearsal("odrive", emulate=Tampered)
    with pytest.raises(DeviceFault, match="refused"):
        rehearsal.bench.devices[0].driver.write({"torque": float("nan")})
    nan = with_checksum(b"nan 0.000000") + b"\r\n"
    no_error = with_checksum(b"0") + b"\r\n"
    rehearsal.emulator.change = lambda ask, reply: nan + no_error if ask[:1] == b"f" else reply
    assert all(reading.y == [None, None] for reading in rehearsal.hold(None, 0.5))


def test_a_bad_checksum_and_a_good_command_both_get_silence_so_a_stop_is_checked():
    rehearsal = Rehearsal("odrive")
    rehearsal.step([0.02])
    emulator = rehearsal.emulator
    assert emulator.receive(b"c 0 1*0\n", rehearsal.bench.clock) == b""
    assert rehearsal.u == [0.02]
    receive, lost = emulator.receive, []

    def lose_the_first_stop(data, now):
        if b"requested_state 1" in data and not lost:
            lost.append(data)
            data = data.replace(b"*", b"*1")
        return receive(data, now)

    emulator.receive = lose_the_first_stop
    rehearsal.hold(None, 0.2)
    assert lost
    assert (rehearsal.u, emulator.properties["axis0.error"]) == ([0], 0)


@pytest.mark.parametrize("name", [name for name in DEVICES if name != "odrive"])
def test_no_driver_erases_an_odrive_that_is_on_its_port_by_mistake(name):
    odrive = Rehearsal("odrive").emulator
    rehearsal = Rehearsal(name, emulate=lambda driver, rig: odrive)
    rehearsal.hold(None, 10)
    assert not odrive.erased
    assert rehearsal.bench.not_ready() is not None
    odrive.receive(b"\nserial?\n", 0)
    assert odrive.erased


@pytest.mark.parametrize("version", [(0, 5, 2), (0, 5, 3), (0, 5, 4), (0, 6, 9)])
def test_other_firmware_is_refused_by_name(version):
    words = "its firmware is {}.{}.{}; expected 0.5.5 or 0.5.6".format(*version)
    with pytest.raises(InputError, match=words):
        Rehearsal("odrive", emulate=set_to(version=version))


def test_the_emulator_has_the_old_firmwares_faults():
    rehearsal = Rehearsal("odrive", emulate=set_to(version=(0, 5, 5)))
    assert rehearsal.bench.devices[0].identity == "ODrive 0.5.5 on 24.0 V"
    emulator, now = rehearsal.emulator, rehearsal.bench.clock
    rehearsal.inject("sensor@0")
    for revision, reply in ((2, b"0d"), (3, b"0d"), (4, b"0"), (5, b"256")):
        emulator.version, end = (0, 5, revision), b"" if revision == 2 else b"\r\n"
        answer = emulator.receive(with_checksum(b"r axis0.error") + b"\n", now)
        assert answer == with_checksum(reply) + end


@pytest.mark.parametrize(
    ("settings", "delivered", "words"),
    [
        (LIMITER, 1 / 3, "torque is cut to 0.227 by .*enable_torque_mode_vel_limit"),
        ({f"{MOTOR}torque_constant": 0.04}, 0.4, "cut to 0.4 by .*current_lim"),
        ({f"{MOTOR}torque_lim": 1.0}, 1, "cut to 1 by .*torque_lim"),
        ({f"{CONTROL}input_mode": 2}, 0, "input_mode is 2, which does not follow a torque"),
    ],
)
def test_a_setting_that_would_cut_the_torque_is_refused_by_name(settings, delivered, words):
    with pytest.raises(InputError, match=words):
        Rehearsal("odrive", emulate=set_to(settings))
    rehearsal = Rehearsal("odrive")
    rehearsal.emulator.properties |= settings
    bench = rehearsal.bench
    assert not check(bench.buses, rehearsal.scenario, threading.Event()).ok
    bench.devices[0].drive(lambda: {"torque": 1.2})
    assert rehearsal.u[0] == pytest.approx(delivered, abs=0.03)


def test_the_speed_limiter_may_stay_on_if_it_leaves_the_torque_up_to_the_trip():
    roomy = set_to(LIMITER | {f"{CONTROL}vel_limit": 8.0})
    assert Rehearsal("odrive", emulate=roomy).bench.not_ready() is None
    with pytest.raises(InputError, match="a speed with no trip"):
        Rehearsal(example("odrive", trip={}), emulate=roomy)
    assert Rehearsal("odrive", emulate=set_to(LIMITER | {f"{CONTROL}vel_limit": math.inf}))


def test_a_velocity_may_be_ramped_but_not_cut():
    data = example("odrive", {"write": {"torque": "axis0.velocity"}})
    assert Rehearsal(data, emulate=set_to({f"{CONTROL}input_mode": 2})).bench.not_ready() is None
    with pytest.raises(InputError, match=r"cut to 1 by .*vel_limit"):
        Rehearsal(data, emulate=set_to({f"{CONTROL}vel_limit": 1.0}))


def test_a_fast_line_waits_for_the_axis_to_take_up_its_state():
    rehearsal = Rehearsal(example("odrive", {"baud": 4_000_000}))
    rehearsal.emulator.turnaround_s = 0
    for _ in range(20):
        rehearsal.step([0.02])
        assert (rehearsal.u, rehearsal.fault) == ([0.02], None)
        rehearsal.step(None)


def test_clear_arms_the_brake_resistor_again_after_an_over_voltage():
    rehearsal = Rehearsal("odrive")
    rehearsal.step([0.02])
    rehearsal.emulator.over_voltage()
    rehearsal.hold([0.02], 0.5)
    assert "0x40" in rehearsal.fault
    rehearsal.bench.clear()
    rehearsal.hold(None, 0.5)
    rehearsal.hold([0.02], 0.5)
    assert (rehearsal.u, rehearsal.fault) == ([0.02], None)


def test_a_stop_turns_the_watchdog_off_once_the_axis_is_idle():
    rehearsal = Rehearsal("odrive")
    rehearsal.step([0.02])
    rehearsal.hold(None, 2)
    properties = rehearsal.emulator.properties
    assert (properties["axis0.config.enable_watchdog"], properties["axis0.error"]) == (0, 0)


@pytest.mark.parametrize("from_the_start", [True, False])
def test_homing_is_left_to_finish_and_an_axis_left_running_is_stopped(from_the_start):
    homing = {"axis0.current_state": 11}
    rehearsal = Rehearsal("odrive", emulate=set_to(homing if from_the_start else {}))
    properties = rehearsal.emulator.properties
    properties |= homing
    rehearsal.hold(None, 3)
    assert properties["axis0.current_state"] == 11
    assert "calibrating or homing" in rehearsal.bench.not_ready()
    assert rehearsal.fault is None
    properties["axis0.current_state"] = 8
    rehearsal.hold(None, 1.5)
    assert (properties["axis0.current_state"], rehearsal.bench.not_ready()) == (1, None)
