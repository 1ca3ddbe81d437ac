import pytest

from guardband.errors import InputError
from guardband.scenario import load_scenario, scenario_from_dict, scenario_to_dict
from guardband.scenario.units import unit_of, unit_of_limit
from tests.support import SCENARIOS


def with_units(name, units, **tables):
    data = scenario_to_dict(load_scenario(SCENARIOS / f"{name}.toml"))
    return scenario_from_dict(data | {"units": units} | tables)


@pytest.mark.parametrize("name", ["temperature", "sensor"])
def test_an_output_its_state_and_their_limit_share_a_unit(name):
    heater = with_units("heater", {name: "°C"})
    assert [unit_of(heater, each) for each in ("temperature", "sensor")] == ["°C", "°C"]
    assert (unit_of_limit(heater, "too_hot"), unit_of(heater, "element")) == ("°C", "")


@pytest.mark.parametrize(
    ("terms", "unit"),
    [({"x": 1, "vx": 0.2}, "m"), ({"x": 1, "y": -1}, "m"), ({"x": 1, "vx": 1}, ""), ({"x": 9}, "")],
)
def test_a_sum_has_a_unit_only_where_it_is_certain(terms, unit):
    limit = {"name": "a", "terms": terms, "min": -9, "max": 9, "risk": 0.1}
    scenario = with_units("planar-quadrotor", {"x": "m", "y": "m", "vx": "m/s"}, constraint=[limit])
    assert unit_of_limit(scenario, "a.max") == unit


@pytest.mark.parametrize(
    ("units", "message"),
    [
        ({"powr": "%"}, 'did you mean "power"'),
        ({"power": "\n"}, "printable"),
        ({"power": "x" * 21}, "at most 20"),
        ({"power": 1}, "expected text"),
    ],
)
def test_a_wrong_unit_is_named(units, message):
    with pytest.raises(InputError, match=message):
        with_units("heater", units)
