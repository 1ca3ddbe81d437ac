import threading

import pytest

from guardband_bridge.check import check
from guardband_bridge.drivers.modbus.registers import Address
from guardband_bridge.emulators.cable import emulator_for
from guardband_bridge.emulators.modbus import ILLEGAL_ADDRESS, Modbus, Refused, holding
from guardband_bridge.emulators.rig import Wiring
from guardband_bridge.errors import DeviceFault, Silence
from guardband_bridge.safety.interlock import Command
from tests.bridge.helpers import Rehearsal, Tampered, example, modbus_heater

POWER = holding(0x2600)


def holding_still(rehearsal, address, *words):
    rehearsal.emulator.measure = lambda: None
    for index, word in enumerate(words):
        rehearsal.emulator.memory[holding(address + index)] = word


def two_units(**tables):
    data = example("modbus-heater", rate_hz=5, **tables)
    data["model"] |= {"inputs": ["power", "fan"], "B": [[0.00513, -0.001], [0, 0]]}
    data["input"]["fan"] = {"min": 0, "max": 100, "safe": 0}
    second = {"unit": 2, "read": {}, "write": {"fan": {"register": 5}}}
    data["device"].append(data["device"][0] | second)
    return data


def test_frames_match_the_manuals():
    rehearsal = Rehearsal("modbus-heater", emulate=Tampered)
    unit = rehearsal.bench.devices[0].driver._unit
    rehearsal.emulator.change = lambda *_: bytes.fromhex("01 10 21 05 00 02 5B F5")
    unit.write(holding(0x2105), [0x03E8, 0xFC18])
    assert rehearsal.sent[-1] == bytes.fromhex("01 10 21 05 00 02 04 03 E8 FC 18 66 BB")
    exception = bytes.fromhex("01 86 02 C3 A1")
    assert (
        rehearsal.emulator.inner.receive(bytes.fromhex("01 06 00 01 00 03 98 0B"), 9) == exception
    )
    rehearsal.emulator.change = lambda *_: exception
    with pytest.raises(DeviceFault, match="illegal address"):
        unit.write(holding(1), [3])


def test_a_signed_register_and_then_its_sentinel():
    rehearsal = Rehearsal(modbus_heater(trip={}))
    holding_still(rehearsal, 0x2000, 0xFFFF)
    assert rehearsal.step(None).y == [-0.1]
    holding_still(rehearsal, 0x2000, 0x8000)
    assert rehearsal.step(None).y == [None]
    assert "sensor fault" in rehearsal.fault


@pytest.mark.parametrize(
    ("source", "words", "value"),
    [
        ({"type": "uint16"}, [0x8000], 3276.8),
        ({"fault_values": []}, [0x8000], -3276.8),
        ({"fault_values": [-999]}, [0xFC19], None),
        ({"type": "int32"}, [0xFFFF, 0xFF00], -25.6),
        ({"type": "uint32", "word_order": "low_first"}, [0, 1], 6553.6),
        ({"type": "float32", "scale": 1, "offset": -1}, [0x41AC, 0], 20.5),
        ({"type": "float32", "scale": 1, "word_order": "low_first"}, [0, 0x41AC], 21.5),
        ({"byte_order": "low_first"}, [0xD700], 21.5),
        ({"type": "float32", "scale": 1, "byte_order": "low_first"}, [0xAC41, 0], 21.5),
        ({"type": "float64", "scale": 1}, [0x4035, 0x8000, 0, 0], 21.5),
        ({"type": "float64", "scale": 1, "word_order": "low_first"}, [0, 0, 0x8000, 0x4035], 21.5),
        ({"type": "float32"}, [0x7FC0, 0], None),
    ],
)
def test_types_and_word_orders(source, words, value):
    rehearsal = Rehearsal(modbus_heater(read=source, trip={}))
    holding_still(rehearsal, 0x2000, *words)
    assert rehearsal.step(None).y == [value]
    assert (rehearsal.fault is None) == (value is not None)


@pytest.mark.parametrize(("first", "stated"), [(0, 99), (1, 100), (40001, 40100), (400001, 400100)])
def test_each_way_that_manuals_count(first, stated):
    data = modbus_heater({"register": stated}, {"register": stated + 1}, {"first_register": first})
    assert Rehearsal(data).sent[0][:6] == bytes.fromhex("01 03 00 63 00 01")


def test_values_are_rounded_and_not_truncated():
    rehearsal = Rehearsal("modbus-heater")
    for value, word in ((0.3, 3), (29.96, 300), (0.04, 0)):
        assert rehearsal.step([value]).applied == [word / 10]
        assert rehearsal.emulator.memory[POWER] == word


def test_a_read_and_a_write_take_as_long_as_on_a_real_line():
    for baud, expected_s in ((9600, 0.052), (19200, 0.026)):
        driver = (
            Rehearsal(modbus_heater(device={"baud": baud, "parity": "E"})).bench.devices[0].driver
        )
        traffic, start = driver.traffic(), driver.port.now()
        assert traffic.read_s + traffic.write_s == pytest.approx(expected_s, abs=0.001)
        driver.read()
        driver.write({"power": 7})
        assert driver.port.now() - start == pytest.approx(expected_s, abs=0.005)


def test_a_silent_device_costs_one_time_out_and_not_twelve_seconds():
    rehearsal = Rehearsal("modbus-heater")
    rehearsal.inject("silent@0")
    driver = rehearsal.bench.devices[0].driver
    start = driver.port.now()
    with pytest.raises(Silence):
        driver.read()
    assert driver.port.now() - start < 0.15


@pytest.mark.parametrize("late_s", [0.11, 0.15, 0.2, 0.23, 0.25, 0.3, 0.35, 0.5])
@pytest.mark.parametrize("lasts_s", [0.03, 0.1, 1.2])
def test_a_late_reply_is_never_taken_for_the_next_answer(late_s, lasts_s):
    data = modbus_heater(trip={"case": {"min": 500, "max": 700}}, control={"sensor_timeout_s": 10})
    data["device"][0]["read"]["case"] = {"register": 7, "scale": 0.1}
    rehearsal = Rehearsal(data)
    seen = []
    for phase_s in (0, 0.02, 0.05, 0.07, 0.08):
        rehearsal.inject(f"late@{phase_s}+{lasts_s}={late_s}")
        seen += [reading.y[0] for reading in rehearsal.hold([5.0], 3)]
    assert rehearsal.fault is None
    assert 15 < min(filter(None, seen)) <= max(filter(None, seen)) < 30


def test_a_command_that_is_overtaken_while_the_line_recovers_is_not_written():
    rehearsal = Rehearsal("modbus-heater")
    rehearsal.hold([10.0], 0.5)
    rehearsal.inject("silent@0+0.1")
    rehearsal.step([10.0])
    bench, before = rehearsal.bench, rehearsal.emulator.writes[POWER]
    port, wait_quiet = bench.ports[0], bench.ports[0].wait_quiet

    def overtaken(seconds):
        wait_quiet(seconds)
        bench.interlock.command(Command({"power": 30.0}, port.clock))

    port.wait_quiet = overtaken
    bench.write([20.0], True)
    bench.run_until(bench.clock + 1)
    assert (rehearsal.u, rehearsal.emulator.writes[POWER]) == ([30], before + 1)


def test_an_adapter_that_echoes_works():
    rehearsal = Rehearsal("omron-e5c", faults=["echo@0"])
    assert all(reading.y[0] for reading in rehearsal.hold([30.0], 3))
    assert (rehearsal.u, rehearsal.fault) == ([30], None)


def test_an_echo_does_not_make_a_write_to_an_absent_device_succeed():
    rehearsal = Rehearsal("modbus-heater", faults=["echo@0"])
    rehearsal.inject("silent@0")
    with pytest.raises(Silence):
        rehearsal.bench.devices[0].driver.write({"power": 300})
    never_there = Rehearsal("modbus-heater", faults=["echo@0", "silent@0"])
    assert never_there.bench.not_ready() is not None


def test_an_echo_that_begins_at_the_stop_is_caught_by_reading_back():
    rehearsal = Rehearsal("modbus-heater")
    rehearsal.hold([30.0], 0.5)
    rehearsal.inject("echo@0", "silent@0+0.5")
    rehearsal.hold(None, 0.4)
    assert rehearsal.bench.buses[0].exposed
    rehearsal.hold(None, 1)
    assert (rehearsal.u, rehearsal.bench.buses[0].exposed) == ([0], False)


def test_an_echo_that_ends_at_the_stop_does_not_swallow_its_confirmations_for_ever():
    rehearsal = Rehearsal("modbus-heater")
    rehearsal.inject("echo@0+0.5")
    rehearsal.hold([30.0], 0.5)
    rehearsal.hold(None, 1)
    assert (rehearsal.u, rehearsal.bench.not_ready()) == ([0], None)


class WriteOnly(Modbus):
    def _read(self, table, first, count):
        if (table, first) == POWER:
            raise Refused(ILLEGAL_ADDRESS)
        return super()._read(table, first, count)


def test_a_register_that_cannot_be_read_is_driven_and_check_says_so():
    rehearsal = Rehearsal(
        "modbus-heater", emulate=lambda driver, rig: WriteOnly(Wiring(rig, driver), driver)
    )
    assert rehearsal.bench.not_ready() is None
    rehearsal.hold([30.0], 2)
    assert (rehearsal.u, rehearsal.fault) == ([30], None)
    (device,) = check(rehearsal.bench.buses, rehearsal.scenario, threading.Event()).devices
    assert "(0x2600) cannot be read; is the number right?" in device.notes[0]


def test_a_thermostat_that_restarts_running_is_stopped_again():
    rehearsal = Rehearsal("omron-e5c")
    rehearsal.emulator.eeprom[POWER] = 800
    rehearsal.inject("reset@0")
    rehearsal.hold(None, 3)
    assert (rehearsal.emulator.memory[POWER], rehearsal.u) == (0, [0])


def test_a_thermostat_that_restarts_in_another_mode_trips_though_it_holds_the_last_value():
    rehearsal = Rehearsal("watlow-pm")
    rehearsal.emulator.eeprom[holding(1880)] = 10  # automatic
    rehearsal.emulator.boot_s = 0.3
    rehearsal.hold([0.0], 1)
    rehearsal.inject("reset@0")
    rehearsal.hold([0.0], 3)
    assert "is 10, not the 54 last written" in rehearsal.fault
    assert not rehearsal.emulator.running


def test_a_thermostat_that_is_started_from_its_panel_is_stopped_again():
    rehearsal = Rehearsal("watlow-pm")
    rehearsal.emulator.store(holding(1880), 10)
    rehearsal.hold(None, 1.5)
    assert not rehearsal.emulator.running


@pytest.mark.parametrize(("name", "number"), [("omron-e5c", 0x2103), ("watlow-pm", 2160)])
def test_a_thermostat_can_be_given_a_set_point(name, number):
    rehearsal = Rehearsal(example(name, {"write": {"power": "setpoint"}}))
    rehearsal.hold([100.0], 1)
    words = {"omron-e5c": [1000], "watlow-pm": [0, 0x4354]}[name]  # 212 °F
    assert [rehearsal.emulator.memory[holding(number + i)] for i in range(len(words))] == words
    assert rehearsal.u == [pytest.approx(100)]
    rehearsal.hold(None, 1)
    assert not rehearsal.emulator.running


def test_a_watlow_speaks_fahrenheit_and_one_set_to_celsius_is_refused():
    rehearsal = Rehearsal("watlow-pm")
    holding_still(rehearsal, 360, 0, 0x4288, 61)  # 68.0, low word first
    assert rehearsal.step(None).y == [20]

    def in_celsius(driver, rig):
        emulator = emulator_for(driver, rig)
        emulator._FAHRENHEIT = 15
        return emulator

    refused = Rehearsal("watlow-pm", emulate=in_celsius)
    assert "communicates in °F" in refused.bench.not_ready()
    assert not refused.emulator.writes


def test_a_delta_gets_its_time_out_once_and_the_manuals_commands():
    rehearsal = Rehearsal("delta-vfd")
    memory = rehearsal.emulator.memory
    rehearsal.hold([12.34], 1)
    assert [memory[holding(each)] for each in (0x2000, 0x2001, 0x0903)] == [0x12, 1234, 10]
    read = {data[2:4].hex() for data in rehearsal.sent if data[1] == 3}
    assert ("2102" in read, "2001" in read) == (True, False)
    rehearsal.inject("silent@0+0.3")
    rehearsal.hold(None, 2)
    assert (memory[holding(0x2000)], rehearsal.emulator.writes[holding(0x0903)]) == (1, 1)


def test_a_delta_gets_its_silence_between_frames_and_after_a_reset():
    rehearsal = Rehearsal("delta-vfd")
    device, failures = rehearsal.bench.devices[0], []
    rehearsal.bench.buses[0]._failed = lambda device, error: failures.append(error)
    rehearsal.hold([12.0], 1)
    rehearsal.step(None)
    rehearsal.bench.clear()
    rehearsal.hold(None, 2)
    assert (failures, rehearsal.u, device.clear_asked) == ([], [0], False)
    hasty = Rehearsal(example("delta-vfd", {"gap_s": 0}))
    assert hasty.bench.not_ready() is not None


@pytest.mark.parametrize(
    ("channel", "command", "words"),
    [
        ("power", 0x0900, "it is in automatic mode"),
        ("setpoint", 0x0901, "it is in manual mode"),
        ("setpoint", 0x0101, "it is stopped"),
    ],
)
def test_an_omron_that_is_switched_at_its_panel_trips_and_is_put_back(channel, command, words):
    rehearsal = Rehearsal(example("omron-e5c", {"write": {"power": channel}}))
    rehearsal.hold([30.0], 1)
    rehearsal.emulator.store(holding(0), command)
    rehearsal.hold([30.0], 3)
    assert words in rehearsal.fault
    modes = rehearsal.emulator._modes
    assert (modes["stopped"], modes["manual"], rehearsal.u) == (1, channel == "power", [0])


def test_an_omron_is_not_safe_on_a_stop_that_its_manual_output_overrides():
    rehearsal = Rehearsal("omron-e5c")
    emulator, receive = rehearsal.emulator, rehearsal.emulator.receive
    rehearsal.hold([20.0], 1)
    emulator.receive = lambda data, now: b"" if data[2:4] == b"\x26\0" else receive(data, now)
    rehearsal.hold(None, 1)
    assert (emulator._modes["stopped"], rehearsal.u) == (1, [20])
    assert rehearsal.bench.buses[0].exposed
    emulator.receive = receive
    rehearsal.hold(None, 1)
    assert (rehearsal.u, rehearsal.bench.buses[0].exposed) == ([0], False)


def test_an_omron_that_is_started_at_its_panel_is_stopped_again():
    rehearsal = Rehearsal(example("omron-e5c", {"write": {"power": "setpoint"}}))
    rehearsal.emulator.store(holding(0), 0x0100)
    rehearsal.hold(None, 1.5)
    assert not rehearsal.emulator.running


@pytest.mark.parametrize(
    ("stated", "line"),
    [({}, "8E1"), ({"parity": "N"}, "8N2"), ({"parity": "N", "stop_bits": 1}, "8N1")],
)
def test_the_line_is_the_standards_unless_stated(stated, line):
    data = example("modbus-heater")
    del data["device"][0]["parity"], data["device"][0]["stop_bits"]
    data["device"][0] |= stated
    assert f"at 19200 baud, {line}" in Rehearsal(data, faults=["silent@0"]).bench.not_ready()


def test_a_float64_with_swapped_bytes_is_written_and_read_back():
    rehearsal = Rehearsal(modbus_heater(write={"type": "float64", "byte_order": "low_first"}))
    rehearsal.hold([2.15], 2)
    assert (rehearsal.u, rehearsal.fault) == ([2.15], None)
    assert rehearsal.emulator.memory[POWER] == 0x3540


def test_a_coil_is_time_proportioned():
    device = {"write": {"power": {"coil": 3, "cycle_s": 4, "min_on_s": 0.5}}}
    rehearsal = Rehearsal(example("modbus-heater", device))
    states = []
    for _ in range(400):
        applied = rehearsal.step([25.0]).applied[0]
        states.append((rehearsal.emulator.memory[Address("coil", 3)], applied))
    on, applied = zip(*states, strict=True)
    assert sum(on) == pytest.approx(100, abs=5)
    assert sum(applied) / 400 == pytest.approx(25, abs=1.3)


def test_a_dead_unit_does_not_delay_the_safe_input_to_its_neighbour():
    rehearsal = Rehearsal(two_units())
    rehearsal.hold([30.0, 60.0], 1)
    assert rehearsal.u == [30, 60]
    rehearsal.emulator.receive = lambda data, now: b""
    rehearsal.hold([30.0, 60.0], 0.6)
    rehearsal.step(None)
    assert rehearsal.u == [30, 0]


def test_a_unit_that_dies_at_the_stop_costs_its_neighbour_one_time_out():
    data = two_units()
    data["device"][0]["setup"] = [{"register": 9, "value": 1}]
    rehearsal = Rehearsal(data)
    rehearsal.hold([30.0, 60.0], 1)
    rehearsal.emulator.receive = lambda data, now: b""
    rehearsal.bench.write([0.0, 0.0], False)
    start, apply, changes = rehearsal.bench.clock, rehearsal.rig.apply, {}
    rehearsal.rig.apply = lambda name, u: (changes.setdefault(u, rehearsal.rig.now), apply(name, u))
    rehearsal.hold(None, 1)
    assert changes[0] - start < 0.2


def test_a_unit_that_is_only_written_trips_when_it_goes_silent():
    rehearsal = Rehearsal(two_units())
    rehearsal.hold([30.0, 60.0], 1)
    rehearsal.bench.ports[0].cable.emulators[1].receive = lambda data, now: b""
    rehearsal.hold([30.0, 60.0], 3.6)
    assert "unit 2" in rehearsal.fault
    assert rehearsal.u[0] == 0


def test_devices_on_different_ports_work_together():
    data = two_units()
    data["device"][1] = {"driver": "tclab", "port": "/dev/other", "write": {"fan": "Q2"}}
    rehearsal = Rehearsal(data)
    assert all(reading.y[0] for reading in rehearsal.hold([30.0, 60.0], 2))
    assert (rehearsal.u, rehearsal.fault) == ([30, 60], None)
