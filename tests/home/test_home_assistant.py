import itertools
import json

import pytest
from msgspec.structs import replace

from guardband.errors import InputError
from guardband.examples import example_path
from guardband.home.assistant import Assistant
from guardband.home.discovery import slug
from guardband.home.feeds import SetpointFeed
from guardband.home.service import Options, Service
from guardband.link.children import Children
from guardband.link.mqtt.broker import Broker
from guardband.link.mqtt.messages import Message, Unreadable
from guardband.runlog.records import Step, encode
from guardband.scenario import load_scenario, scenario_to_dict
from guardband.wire.messages import VERSION
from guardband.wire.orders import ForecastState, Look, Pulse, Setpoint, State
from tests.daemon.running import daemon
from tests.link.rig import tank
from tests.mosquitto import retained, running_mosquitto
from tests.support import guardband, wait_until

STATE = State(
    *("tank", 1, "", True, False, True, None, "auto", 1, 1, 0, 0, 0, "", None),
    *({"x": None}, {"u": 2.5}, {"full": 0.25}, {"x": 5.0}, {}),
)


def assistant(**allowed):
    return Assistant("tank", tank(units={"x": "m"}), "homeassistant", allowed)


def shown(view):
    """As Home Assistant finds it: each entity's name, and the state that its config points to."""
    configs = [json.loads(text) for topic, text in view.items() if "config" in topic and text]
    return {config["name"]: view[config["state_topic"]].decode() for config in configs}


def test_a_reading_stands_until_the_time_out_and_each_alarm_follows_its_cause():
    home = assistant()
    assert shown(home.view(STATE, 0))["Sensor silent"] == "OFF"
    home.note(Step(0, 0, [5.75]), 0.0)
    home.note(Step(0, 1, [None]), 1.0)
    calm = shown(home.view(STATE, 2.0))
    expected = {"Mode": "auto", "x": "5.75", "u": "2.5", "Margin to full": "0.25", "Fault": "none"}
    assert calm.items() >= expected.items()
    assert "ON" not in calm.values()
    for changes, now, news in [
        ({}, 2.1, {"Sensor silent": "ON", "x": "None"}),
        ({"fault": "!" * 300}, 0, {"Tripped": "ON", "Fault": "!" * 255}),
        ({"connected": False}, 0, {"Plant lost": "ON", "u": "None"}),
        ({"margins": {"full": -1}}, 0, {"Limit crossed": "ON", "Margin to full": "-1"}),
        ({"log_error": "full"}, 0, {"Log failing": "ON"}),
    ]:
        assert shown(home.view(replace(STATE, **changes), now)) == calm | news
    assert home.view(None, 0) == {"guardband/tank/availability": b"offline"}


def test_it_is_read_only_unless_a_range_is_allowed():
    number = "homeassistant/number/guardband_tank/setpoint_x/config"
    view = assistant().view(STATE, 0)
    assert view[number] == b""
    assert not any(b"command_topic" in payload for payload in view.values())
    config = json.loads(assistant(x=(3, 5.5)).view(STATE, 0)[number])
    assert (config["min"], config["max"], config["unit_of_measurement"]) == (3, 5.5, "m")
    assert config["command_topic"] == assistant().command_topic("x")
    assert SetpointFeed(tank(), "x", 3, 5.5).order(Message("", b"5.5"), 0) == Setpoint({"x": 5.5})
    with pytest.raises(InputError, match='unknown signal "y"'):
        SetpointFeed(tank(), "y", 0, 1)


@pytest.mark.parametrize(
    ("payload", "is_retained"), [(b"5.6", False), (b"2", False), (b"arm", False), (b"4", True)]
)
def test_any_other_command_is_refused(payload, is_retained):
    with pytest.raises(Unreadable):
        SetpointFeed(tank(), "x", 3, 5.5).order(Message("", payload, is_retained), 0)


def test_the_bill_takes_each_input_at_the_price_of_its_own_period():
    house = load_scenario(example_path("house"))
    home, state = Assistant("house", house, "ha", {}), replace(STATE, margins={}, setpoint={})
    for tick, missed, heat, price in [(0, 0, 9, 0.1), (1, 0, 4, -0.5), (3, 1, 2, 7), (9, 0, 5, 7)]:
        home.note(Step(0, tick, [20], [heat], missed, signals=[0, 0, price, 20]), 0)
    late = {"price": ForecastState(9, 9, "its forecast is late")}
    found = shown(home.view(replace(state, signals={"price": 7}, forecasts=late), 0))
    assert json.loads(found["Bill"])["total"] == 0.1 * 4 / 4 - 0.5 * 2 / 2
    assert (found["price"], found["Forecast trouble"]) == ("7", "ON")
    assert "Bill" not in shown(assistant().view(STATE, 0))


def test_a_silent_daemon_is_unavailable_and_a_new_one_gets_the_retained_forecast(tmp_path):
    scenario, orders = scenario_to_dict(load_scenario(example_path("house"))), []
    state, options = (
        replace(STATE, margins={}, setpoint={}),
        Options("ha", {}, {"price": ("p", None)}),
    )
    with running_mosquitto(tmp_path) as broker:
        broker.publish("p", "[[4e9, 0.5]]", "-r")
        available, clock = broker.listen("guardband/tank/availability"), itertools.count()
        service = Service(
            Broker(broker.url, ""), options, lambda order, _: orders.append(order), print
        )
        for count, run in enumerate("ab", 1):
            pulse = encode(Pulse(VERSION, run, state, [], scenario))
            wait_until(lambda n=count, p=pulse: service.turn(p, next(clock)) or len(orders) == n)
            wait_until(lambda: available() == "online")
            for _ in range(3):
                service.turn(None, next(clock))
            assert available() == "offline"
        service.hang_up()


def test_names_make_distinct_topics():
    assert len({slug(name) for name in ("a/b", "a#b", "a_b")}) == 3
    assert slug("a/+ #é").replace("_", "").isalnum()


def test_the_command_shows_a_daemon_takes_a_set_point_and_outlasts_the_broker(tmp_path):
    with (
        running_mosquitto(tmp_path) as broker,
        daemon(tmp_path, f"ipc://{tmp_path}/plant") as running,
        Children() as children,
    ):
        base = f"guardband/{running.name}"
        broker.publish(f"{base}/setpoint_x/set", "3", "-r")
        options = ["--daemon", running.name, "--allow-setpoint", "x=3:5.5"]
        service = children.start("mqtt", broker.url, *options)
        service.wait_for("refused: the message is retained", 60)
        assert running.order(Look()).setpoint == {"x": 5}
        broker.publish(f"{base}/setpoint_x/set", "4")
        running.until(lambda state: state.setpoint == {"x": 4})
        broker.stop()
        broker.start()
        wait_until(
            lambda: retained(broker.port, f"{base}/#").get(f"{base}/availability") == "online"
        )
        wait_until(lambda: retained(broker.port, f"{base}/#").get(f"{base}/setpoint_x") == "4")
        assert any(
            topic.endswith("/mode/config") for topic in retained(broker.port, "homeassistant/#")
        )
        service.process.kill()
        wait_until(lambda: retained(broker.port, f"{base}/#")[f"{base}/availability"] == "offline")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--allow-setpoint", "x=5"], "NAME=LOW:HIGH"),
        (["--allow-setpoint", "x=1:2", "--daemon", "ipc://none"], "name of a daemon"),
        (["--signal", "price=prices/#"], "NAME=TOPIC"),
        ([], "expected mqtt://HOST:PORT"),
    ],
)
def test_a_wrong_option_is_named(options, words):
    result = guardband("mqtt", "no address", *options)
    assert (result.returncode, words in result.stderr) == (2, True)
