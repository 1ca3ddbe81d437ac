"""The MQTT driver, in virtual time."""

import threading

import pytest

from guardband.errors import InputError
from guardband.link.mqtt.messages import Unreadable, number_in
from guardband_bridge.check import check
from tests.bridge.helpers import Rehearsal, example
from tests.bridge.test_safety import driving


def heater(write=None, /, **tables):
    return example("mqtt-heater", write and {"write": {"power": write}}, **tables)


@pytest.mark.parametrize(
    ("payload", "key", "number"),
    [
        (b"21.5\n", None, 21.5),
        (b"ON", None, 1),
        (b"Heat", None, 2),
        (b'{"battery":97,"temperature":-3}', "temperature", -3),
        (
            b'{"Time":"2026-01-01T00:00:00","DS18B20":{"Temperature":20.1}}',
            "DS18B20.Temperature",
            20.1,
        ),
        (b'{"id":0,"output":false}', "output", 0),
        (b'{"a.b":"7"}', "a.b", 7),
        (b'{"a":[1,4]}', "a.1", 4),
    ],
)
def test_a_number_is_found_in_a_payload(payload, key, number):
    assert number_in(payload, key, {"HEAT": 2}) == number


@pytest.mark.parametrize("key", [None, "a"])
@pytest.mark.parametrize(
    "payload",
    [
        b"",
        b"nan",
        b"1e31",
        b"\xff",
        b"[1]",
        b'{"a":null}',
        b'{"a":NaN}',
        b"[" * 9999,
        b"1".ljust(65537),
    ],
    ids=lambda payload: repr(payload[:12]),
)
def test_anything_else_is_no_reading(payload, key):
    with pytest.raises(Unreadable):
        number_in(payload, key)


@pytest.mark.parametrize(
    ("keys", "on", "off"),
    [
        ({}, b"100", b"0"),
        (
            {"key": "heat.level", "scale": 0.3, "step": 1},
            b'{"heat":{"level":333}}',
            b'{"heat":{"level":0}}',
        ),
        ({"payload": "set $value%"}, b"set 100%", b"set 0%"),
        ({"on": "ON", "off": "OFF", "key": "state"}, b'{"state":"ON"}', b'{"state":"OFF"}'),
        ({"make": "zigbee2mqtt"}, b'{"state":"ON","on_time":60}', b'{"state":"OFF"}'),
        ({"make": "tasmota"}, b"PulseTime1 160; Power1 ON", b"Power1 OFF"),
        ({"make": "shelly"}, b"on,60", b"off"),
        ({"make": "esphome"}, b"ON", b"OFF"),
    ],
)
def test_a_command_is_sent_once_in_its_form_and_the_will_is_the_safe_one(keys, on, off):
    rehearsal = Rehearsal(heater(keys | {"name" if "make" in keys else "topic": "plug"}))
    rehearsal.hold([100.0], 2)
    assert (rehearsal.sent.count(on), rehearsal.fault) == (1, None)
    assert (b"status_update" in rehearsal.sent) == (keys.get("make") == "shelly")
    assert rehearsal.u == [pytest.approx(100, abs=0.2)]
    assert rehearsal.bench.ports[0].session.will.payload == off == rehearsal.sent[0]


def test_an_off_timer_is_renewed_while_the_host_lives_and_runs_out_when_it_dies():
    plug = {"make": "shelly", "name": "plug", "repeat_s": 600}
    rehearsal = Rehearsal(heater(plug, rate_hz=1, trip={}))
    assert all(reading.applied == [100] for reading in rehearsal.hold([100.0], 70))
    assert (rehearsal.sent.count(b"on,60"), rehearsal.fault, rehearsal.bench.notes()) == (
        4,
        None,
        [],
    )
    rehearsal.bench.ports[0].cable.run(rehearsal.bench.clock + 60)
    assert rehearsal.u == [0]


def test_a_device_that_misses_the_stop_gets_it_again_ever_more_slowly():
    rehearsal = driving(heater({"topic": "plug"}))
    assert len(rehearsal.bench.notes()) == 2
    rehearsal.inject("silent@0+0.3")
    rehearsal.sent.clear()
    rehearsal.hold(None, 0.6)
    assert rehearsal.u == [0]
    rehearsal.hold(None, 20)
    assert 8 <= len(rehearsal.sent) <= 12


def test_a_state_from_before_the_command_does_not_show_that_it_has_stopped():
    rehearsal = Rehearsal(heater())
    receive = rehearsal.emulator.receive
    rehearsal.emulator.receive = lambda data, now: receive(data, now) and b""
    rehearsal.step([20.0])
    rehearsal.hold(None, 1)
    assert "yet to report the safe value" in rehearsal.bench.not_ready()
    rehearsal.hold(None, 5)
    assert rehearsal.bench.buses[0].exposed
    assert rehearsal.bench.ports[0].leaves_will


def test_a_state_may_lag_the_commands_but_not_stop_following_them():
    rehearsal = driving(heater(control={"sensor_timeout_s": 60}))
    rehearsal.inject("late@0+5=2")
    for tick in range(80):
        rehearsal.step([float(tick)])
    assert rehearsal.fault is None
    rehearsal.inject("silent@0")
    rehearsal.hold([20.0], 4.2)
    assert "power is 79, not the 20 last written" in rehearsal.fault


def test_a_state_may_be_rounded_and_is_not_trusted_across_a_reconnection():
    rehearsal = Rehearsal(heater({"topic": "set", "step": 1, "state": {"topic": "is"}}))
    receive = rehearsal.emulator.receive
    rehearsal.emulator.receive = lambda data, now: receive(data, now) + b".4"
    rehearsal.hold([20.0], 5)
    rehearsal.hold(None, 1)
    assert (rehearsal.fault, rehearsal.bench.not_ready()) == (None, None)
    rehearsal.inject("unplug@0+0.5", "silent@0")
    rehearsal.hold(None, 2)
    assert "yet to report" in rehearsal.bench.devices[0].problem


def test_a_readings_age_is_no_part_of_the_latency():
    rehearsal = driving(heater())
    assert rehearsal.reading.age_s[0] > 0.1 > rehearsal.bench.interlock.latency_s(0.99)


@pytest.mark.parametrize(("timeout_s", "is_ok"), [(60, True), (10, False)])
def test_check_waits_for_a_report_as_long_as_the_scenario_would(timeout_s, is_ok):
    data = heater(control={"sensor_timeout_s": timeout_s})
    rehearsal = Rehearsal(data, faults=["silent@0+30"])
    assert check(rehearsal.bench.buses, rehearsal.scenario, threading.Event()).ok == is_ok


@pytest.mark.parametrize(("fault", "words"), [("sensor", "not a number"), ("oversize", "65,536")])
def test_a_sensor_that_sends_no_number_trips_with_the_reason(fault, words):
    rehearsal = driving(heater())
    rehearsal.inject(f"{fault}@0")
    rehearsal.hold([20.0], 2)
    assert (rehearsal.u, words in rehearsal.fault) == ([0], True)


def test_a_room_is_held_by_a_sensor_that_reports_on_change_every_few_minutes():
    room = {"time": "continuous", "states": ["temperature"], "inputs": ["power"]}
    data = heater(
        model=room | {"A": [[-2e-4]], "B": [[4e-5]], "offset": [2e-3], "noise_covariance": 1e-4},
        rate_hz=1 / 30,
        measurement={"outputs": ["temperature"], "C": [[1]], "noise_covariance": 0.003},
        initial={"mean": [19.5], "covariance": 0.01},
        cost={"Q": 1, "R": 1e-4},
        setpoint={"temperature": 21},
        constraint=[],
        units={},
        control={"sensor_timeout_s": 900},
    )
    rehearsal, said = Rehearsal(data), []
    (sensor,) = rehearsal.bench.ports[1].cable.emulators
    sensor.interval_s, wake = 120, sensor.wake

    def on_change(now):
        value = round(number_in(wake(now), "celsius"), 1)
        if said and value == said[-1][1] and now < said[-1][0] + 600:
            return b""
        said.append((now, value))
        return b'{"celsius":%.1f}' % value

    sensor.wake = on_change
    states = rehearsal.close_loop(240)
    assert states[120:, 0] == pytest.approx(21, abs=0.3)
    assert len(said) < 60


@pytest.mark.parametrize(
    ("write", "words"),
    [
        ({"topic": "plugs/+"}, r"write.power.topic: expected one topic"),
        ({"topic": "a", "state": {"topic": "#"}}, r"state.topic: expected one topic"),
        ({"topic": "a", "on": "ON"}, "both on and off"),
        ({"topic": "a", "payload": "fixed"}, r"\$value in it"),
        ({"make": "shely", "name": "a"}, 'did you mean "shelly"'),
        ({"make": "shelly"}, "name: expected"),
        ({"make": "shelly", "name": "a", "scale": -100, "offset": 100}, "stops by switching off"),
    ],
)
def test_a_wrong_key_is_named(write, words):
    with pytest.raises(InputError, match=words):
        Rehearsal(heater(write))
