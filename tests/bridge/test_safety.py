"""What the bridge does whatever the daemon does, for every driver, in virtual time."""

import math
import random

import pytest

from guardband_bridge.emulators.faults import HIDDEN_KINDS, KINDS
from tests.bridge.helpers import DEVICES, NETWORKED, Rehearsal, example

every_device = pytest.mark.parametrize("name", DEVICES + NETWORKED)


def driving(data):
    rehearsal = Rehearsal(data)
    assert rehearsal.bench.not_ready() is None
    rehearsal.hold(rehearsal.gentle(), 1)
    assert rehearsal.u == pytest.approx(rehearsal.gentle())
    assert rehearsal.reading.applied == pytest.approx(rehearsal.gentle())
    return rehearsal


@every_device
@pytest.mark.parametrize("phase_s", [0.0, 0.06, 0.085])
def test_the_safe_input_is_in_force_within_what_the_hold_leaves_of_half_a_second(name, phase_s):
    rehearsal = driving(name)
    bench = rehearsal.bench
    bench.run_until(bench.clock + phase_s)
    bench.write([0.0], False)
    bench.run_until(bench.clock + 0.5 - rehearsal.scenario.link.silence_s)
    assert rehearsal.u == [0]
    assert rehearsal.fault is None


@every_device
def test_driving_resumes_after_a_lapse(name):
    rehearsal = driving(name)
    rehearsal.hold(None, 3)
    rehearsal.hold(rehearsal.gentle(), 1)
    assert rehearsal.u == pytest.approx(rehearsal.gentle())
    assert rehearsal.fault is None


@every_device
def test_never_ready_without_a_reading(name):
    rehearsal = Rehearsal(name, faults=["silent@0+10"])
    assert all(reading.y[0] is None for reading in rehearsal.hold(None, 5))
    assert "no valid reading yet" in rehearsal.bench.not_ready()
    rehearsal.hold(None, 5)
    assert rehearsal.bench.not_ready() is None


@every_device
def test_a_sensor_that_goes_silent_gives_the_safe_input_within_the_time_out(name):
    rehearsal = driving(name)
    rehearsal.inject("partial@0")  # the device still hears us
    rehearsal.hold(rehearsal.gentle(), rehearsal.scenario.sensor_timeout_s)
    assert rehearsal.u == [0]
    assert rehearsal.fault is not None


@every_device
@pytest.mark.parametrize("fault", ["sensor@0+1", "reset@0", "unplug@0+1"])
def test_a_fault_latches_until_it_is_cleared(name, fault):
    if (name, fault) == ("board-motor", "sensor@0+1"):
        fault = "silent@0+1"  # an encoder has no fault of its own to report; the command expires
    if (name, fault) == ("mqtt-heater", "sensor@0+1"):
        fault = "sensor@0+2"  # a message with no number counts as silence
    rehearsal = driving(name)
    rehearsal.inject(fault)
    rehearsal.hold(rehearsal.gentle(), 6)
    assert rehearsal.fault is not None
    assert rehearsal.u == [0]
    assert not rehearsal.bench.buses[0].exposed
    rehearsal.bench.clear()
    assert rehearsal.bench.not_ready() is not None
    rehearsal.hold(None, 1 + rehearsal.bench.devices[0].driver.clear_wait_s)
    assert (rehearsal.fault, rehearsal.bench.not_ready()) == (None, None)
    rehearsal.hold(rehearsal.gentle(), 1)
    assert rehearsal.u == pytest.approx(rehearsal.gentle())


@every_device
@pytest.mark.parametrize("fault", ["late@0+0.1", "corrupt@0+0.1", "partial@0+0.1", "silent@0+0.1"])
def test_a_brief_fault_on_the_line_is_ridden_out(name, fault):
    rehearsal = driving(name)
    for _ in range(5):
        rehearsal.inject(fault)
        rehearsal.hold(rehearsal.gentle(), 1.3)
    assert rehearsal.fault is None
    assert rehearsal.u == pytest.approx(rehearsal.gentle())
    assert rehearsal.reading.y[0] is not None


@every_device
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_a_command_that_is_not_finite_is_refused(name, value):
    rehearsal = driving(name)
    rehearsal.step([value])
    assert rehearsal.u == [0]
    assert "not a finite number" in rehearsal.fault


@pytest.mark.parametrize("name", ["tclab", "modbus-heater", "board-heater", "watlow-pm"])
def test_input_limits_hold_after_rounding(name):
    limits = {"power": {"min": 0, "max": 50.06, "safe": 0}}
    rehearsal = Rehearsal(example(name, input=limits))
    rehearsal.hold([1000.0], 1)
    assert 50 <= rehearsal.u[0] <= 50.06 + 2e-6  # float32 on the Watlow
    rehearsal.hold([-1000.0], 1)
    assert rehearsal.u == [0]


def test_a_reading_beyond_its_limit_trips_and_cannot_be_cleared_while_it_lasts():
    rehearsal = Rehearsal(example("tclab", trip={"temperature": {"max": 25}}))
    rehearsal.hold([100.0], 30)
    assert "above trip.temperature.max = 25" in rehearsal.fault
    assert rehearsal.u == [0]
    rehearsal.bench.clear()
    assert rehearsal.fault is not None


def test_a_signal_that_the_model_does_not_use_can_trip():
    device = {"read": {"temperature": "T1", "case": "T2"}}
    rehearsal = Rehearsal(example("tclab", device, trip={"case": {"max": 60}}))
    assert rehearsal.fault is None
    rehearsal.rig._within_trip = lambda name: 61.0
    rehearsal.hold([10.0], 1)
    assert rehearsal.fault.startswith("case is 6")


def test_a_command_dies_with_the_loop_that_gave_it():
    rehearsal = driving("tclab")
    bench = rehearsal.bench
    bench.check()
    bench.ports[0].clock = bench.clock + rehearsal.scenario.link.silence_s
    bench.buses[0].work()
    assert rehearsal.u == [0]
    assert "stalled" in bench.interlock.fault


def test_a_freeze_trips_even_if_the_commands_lapse_is_the_first_thing_seen_on_waking():
    bench = driving("tclab").bench
    bench.clock += 0.3
    bench.write([0.0], False)
    assert "stalled" in bench.check()


@every_device
def test_a_command_in_hand_when_the_bridge_freezes_is_not_sent_when_it_wakes(name):
    rehearsal = driving(name)
    bench, port = rehearsal.bench, rehearsal.bench.ports[0]
    driver, seen, apply = bench.devices[0].driver, [], rehearsal.rig.apply
    write, newer = driver.write, 2 * rehearsal.gentle()[0]
    driver.write = lambda values: (port.pause(0.3), write(values))[1]
    rehearsal.rig.apply = lambda name, u: (seen.append(u), apply(name, u))
    port.clock = bench.clock
    bench.write([newer], True)
    for _ in range(2):
        bench.buses[0].work()
    assert max(seen) < 0.9 * newer
    assert rehearsal.u == [0]


@pytest.mark.parametrize("name", ["odrive", "board-motor", "delta-vfd"])
def test_a_device_with_a_watchdog_stops_by_itself_when_the_host_dies(name):
    rehearsal = driving(name)
    within_s = 1.0 if name == "delta-vfd" else 0.5
    rehearsal.bench.ports[0].cable.run(rehearsal.bench.clock + within_s)
    assert rehearsal.u == [0]


@pytest.mark.parametrize("name", ["tclab", "omron-e5c", "watlow-pm"])
def test_a_device_without_one_does_not(name):
    rehearsal = driving(name)
    rehearsal.bench.ports[0].cable.run(rehearsal.bench.clock + 10)
    assert rehearsal.u == [20]
    assert not rehearsal.bench.devices[0].driver.has_watchdog


def test_each_reading_is_sent_once_with_its_age():
    rehearsal = driving("modbus-heater")
    assert 0.013 < rehearsal.reading.age_s[0] < 0.03
    rehearsal.inject("silent@0")
    readings = rehearsal.hold([20.0], 0.5)
    assert [reading.y for reading in readings] == [[None]] * 5
    assert readings[-1].age_s[0] == pytest.approx(0.52, abs=0.01)


def test_latency_runs_from_the_request_for_a_reading_to_the_end_of_the_write():
    rehearsal = Rehearsal("modbus-heater")
    for tick in range(100):
        rehearsal.step([float(tick)])
    # The reading's age, and then 16 bytes at 19200 baud, a gap and the device's turnaround.
    expected_s = rehearsal.reading.age_s[0] + 16 / 1920 + 0.0018 + 0.004
    assert rehearsal.bench.interlock.latency_s(0.5) == pytest.approx(expected_s, abs=0.001)


@every_device
@pytest.mark.parametrize("after_s", [0.3, 0.4, 0.5, 0.6, 0.7])
def test_recovering_from_a_lost_reply_does_not_hold_back_the_safe_input(name, after_s):
    rehearsal = driving(name)
    rehearsal.inject("partial@0+0.25")
    bench, port = rehearsal.bench, rehearsal.bench.ports[0]
    lapse_at, in_force = bench.clock + after_s, bench.interlock.in_force
    # By the port's clock, so that the lapse can fall within an exchange.
    bench.interlock.in_force = lambda now: in_force(now) if port.clock < lapse_at else None
    apply, changes = rehearsal.rig.apply, []
    rehearsal.rig.apply = lambda name, u: (changes.append((rehearsal.rig.now, u)), apply(name, u))
    bench.run_until(lapse_at)
    bench.write([0.0], False)
    bench.run_until(lapse_at + 2)
    assert next(at for at, u in changes if u == 0) - lapse_at < 0.2


@pytest.mark.parametrize("name", ["watlow-pm", "delta-vfd"])
def test_an_old_command_does_not_come_back_after_a_stop_that_half_arrived(name):
    rehearsal = driving(name)
    emulator, apply, seen = rehearsal.emulator, rehearsal.rig.apply, []
    (address,) = emulator.wiring.targets
    receive, number = emulator.receive, address.number.to_bytes(2, "big")
    emulator.receive = lambda data, now: b"" if data[2:4] == number else receive(data, now)
    rehearsal.hold(None, 1)
    assert rehearsal.u == [0]
    emulator.receive = receive
    rehearsal.rig.apply = lambda name, u: (seen.append(u), apply(name, u))
    rehearsal.hold([5.0], 1)
    assert (max(seen), rehearsal.u) == (5, [5])


@pytest.mark.parametrize("name", ["tclab", "tclab-1.01", "odrive"])
@pytest.mark.parametrize("late_s", [0.25, 0.32, 0.4, 0.55])
def test_a_line_of_late_replies_gives_no_reading(name, late_s):
    rehearsal = driving(name)
    rehearsal.inject(f"late@0={late_s}")
    readings = rehearsal.hold(rehearsal.gentle(), 3)
    assert [reading.y[0] for reading in readings] == [None] * len(readings)


@every_device
def test_under_random_faults_no_reading_is_false_no_command_old_and_the_end_is_safe(name):
    for seed in range(8):
        rng, rehearsal = random.Random(seed), Rehearsal(name, seed)
        for kind in rng.choices(sorted(set(KINDS) - set(HIDDEN_KINDS)), k=3):
            start_s, lasts_s, value = rng.uniform(0.5, 3), rng.uniform(0, 1.6), rng.uniform(0, 0.6)
            rehearsal.inject(f"{kind}@{start_s:.2f}+{lasts_s:.2f}={value:.2f}")
        rig, gentle = rehearsal.rig, rehearsal.gentle()[0]
        for tick in range(round(5 * rehearsal.scenario.rate_hz)):
            before, u = rehearsal.u[0], gentle * (0.3 + tick / 50)
            (y, *_) = rehearsal.step(None if rng.random() < 0.1 else [u]).y
            assert y is None or y == pytest.approx(rig.physics.outputs[0, 0], abs=2)
            assert rehearsal.u[0] in (0, before, pytest.approx(u, abs=gentle / 30))
        rehearsal.hold(None, 4)
        assert (rehearsal.u, rehearsal.bench.buses[0].exposed) == ([0], False)
        rehearsal.bench.clear()
        rehearsal.hold(None, 2)
        assert (rehearsal.fault, rehearsal.bench.not_ready()) == (None, None)


@every_device
@pytest.mark.parametrize("late_s", [-0.002, 0.09])
@pytest.mark.parametrize("step", ["recover", "write"])
def test_a_command_that_a_slow_exchange_holds_up_is_not_written(name, late_s, step):
    rehearsal = driving(name)
    bench, port = rehearsal.bench, rehearsal.bench.ports[0]
    driver, seen, apply = bench.devices[0].driver, [], rehearsal.rig.apply
    action, newer = getattr(driver, step), 2 * rehearsal.gentle()[0]
    period_s = rehearsal.scenario.period_s
    busy_s = max(rehearsal.scenario.link.hold_at(period_s) + late_s, period_s + 0.001)

    def slowly(*values):
        setattr(driver, step, action)
        port.pause(busy_s)
        return action(*values)

    setattr(driver, step, slowly)
    rehearsal.rig.apply = lambda name, u: (seen.append(u), apply(name, u))
    bench.write([newer], True)
    # The guard holds a command for a period longer than hold_s, so it has not lapsed.
    bench.run_until(bench.clock + busy_s + 0.3)
    assert max(seen) < 0.9 * newer
    assert rehearsal.u == [0]


def test_a_command_that_has_arrived_is_held_for_as_long_as_the_guard_says():
    rehearsal = driving("board-heater")
    rehearsal.bench.run_until(rehearsal.bench.clock + 1)
    assert (rehearsal.u, rehearsal.fault) == (pytest.approx([20]), None)


def test_at_a_slow_rate_a_command_may_be_tried_throughout_its_period():
    rehearsal = driving(example("modbus-heater", rate_hz=1))
    rehearsal.inject("silent@0+0.4")
    rehearsal.step([40.0])
    assert rehearsal.u == [40]
