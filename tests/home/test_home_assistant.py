import json

import pytest
from msgspec.structs import replace

from guardband.errors import InputError
from guardband.home.assistant import Assistant
from guardband.home.discovery import slug
from guardband.link.children import Children
from guardband.link.mqtt.messages import Message
from guardband.runlog.records import Step
from guardband.wire.orders import Look, Setpoint, State
from tests.daemon.running import daemon
from tests.link.rig import tank
from tests.mosquitto import retained, running_mosquitto
from tests.support import guardband, wait_until

COMMAND = "guardband/tank/setpoint_x/set"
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
    assert (assistant().commands, view[number]) == ({}, b"")
    assert not any(b"command_topic" in payload for payload in view.values())
    config = json.loads(assistant(x=(3, 5.5)).view(STATE, 0)[number])
    assert (config["min"], config["max"], config["unit_of_measurement"]) == (3, 5.5, "m")
    assert assistant(x=(3, 5.5)).order(Message(config["command_topic"], b"5.5")) == Setpoint(
        {"x": 5.5}
    )
    with pytest.raises(InputError, match='unknown signal "y"'):
        assistant(y=(0, 1))


@pytest.mark.parametrize(
    ("payload", "is_retained"), [(b"5.6", False), (b"2", False), (b"arm", False), (b"4", True)]
)
def test_any_other_command_is_refused(payload, is_retained):
    with pytest.raises(InputError):
        assistant(x=(3, 5.5)).order(Message(COMMAND, payload, is_retained))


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
        service.wait_for("refused: it is retained")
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
        ([], "expected mqtt://HOST:PORT"),
    ],
)
def test_a_wrong_option_is_named(options, words):
    result = guardband("mqtt", "no address", *options)
    assert (result.returncode, words in result.stderr) == (2, True)
