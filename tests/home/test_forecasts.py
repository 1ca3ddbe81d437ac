import json

import pytest

from guardband.errors import InputError
from guardband.examples import example_path
from guardband.home.feeds import SignalFeed
from guardband.link.mqtt.messages import Message, Unreadable
from guardband.scenario import load_scenario, scenario_from_dict, scenario_to_dict

HOUSE = load_scenario(example_path("house"))
NOW_S = 1_767_225_600
NOW, IN_AN_HOUR, IN_TWO = "2026-01-01T00:00:00Z", "2026-01-01T02:00:00+01:00", "2026-01-01T02:00Z"


def points(name, key, payload, retained=True):
    message = Message("topic", json.dumps(payload).encode(), retained)
    order = SignalFeed(HOUSE, name, key).order(message, NOW_S)
    assert order.name == name
    return list(zip(order.seconds, order.values, strict=True))


def test_a_price_holds_until_the_next_and_the_weather_is_joined_by_lines():
    entries = [{"start_time": NOW, "price": 3}, {"start_time": IN_AN_HOUR, "price": "-1"}]
    assert points("price", None, entries) == [(0, 3), (3600, 3), (3600, -1), (7200, -1)]
    weather = {"forecast": [{"datetime": NOW, "t": 4}, {"datetime": IN_AN_HOUR, "t": 5}]}
    assert points("outdoor", "forecast.t", weather) == [(0, 4), (3600, 5)]
    assert points("sun", "a", {"a": [{"start": NOW, "end": IN_TWO, "value": 6}]}) == [
        (0, 6),
        (7200, 6),
    ]
    assert points("price", None, [[NOW_S - 60, 1], [IN_TWO, 2]]) == [(-60, 1), (7200, 2)]
    assert points("outdoor", "t", {"t": 4.5}, retained=False) == [(0, 4.5)]


@pytest.mark.parametrize(
    ("payload", "words"),
    [
        (4.5, "retained value"),
        ([], "nothing for now"),
        ([[0, 1], [3600, 2]], "nothing for now"),
        ([["2026-01-01T02:00", 1]], "with a zone"),
        ([[None, 1]], "with a zone"),
        ([{"start": IN_TWO, "value": None}], "not a number"),
        ([{"start": IN_TWO}], "no value or price"),
        ([1, 2, 3], "no start"),
    ],
)
def test_a_message_that_is_no_forecast_is_refused_with_the_reason(payload, words):
    with pytest.raises(Unreadable, match=words):
        points("price", None, payload)


@pytest.mark.parametrize(
    ("name", "tables"),
    [
        ("coldest", {}),
        ("outdoor", {"setpoint": {"air": "outdoor"}, "cost": {"Q": [1, 0], "R": 1}}),
        ("sun", {"constraint": [{"expression": "air + sun", "max": 900, "risk": 0.1}]}),
        ("nothing", {}),
    ],
)
def test_no_message_may_move_a_limit_or_a_set_point(name, tables):
    scenario = scenario_from_dict(scenario_to_dict(HOUSE) | tables)
    with pytest.raises(InputError, match=r"sets a limit|unknown signal"):
        SignalFeed(scenario, name, None)
