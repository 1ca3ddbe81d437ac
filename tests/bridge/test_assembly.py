import re

import pytest

from guardband.errors import InputError
from guardband.scenario import scenario_from_dict
from guardband_bridge.assembly import assemble, with_ports
from guardband_bridge.safety.interlock import Interlock
from guardband_bridge.safety.timing import require_speed
from guardband_bridge.transports.serial_port import SerialPort
from tests.bridge.helpers import example


def build(data):
    scenario = scenario_from_dict(data)
    require_speed(assemble(scenario, SerialPort, Interlock()), scenario)


def modbus(**power):
    return example("modbus-heater", {"write": {"power": power}})


def twice(name, **second):
    data = example(name, trip={"case": {"max": 60}})
    read = {"case": data["device"][0]["read"]["temperature"]}
    data["device"].append(data["device"][0] | {"read": read, "write": {}} | second)
    return data


def overlapping():
    writes = {"power": {"register": 10, "type": "float32"}, "fan": {"register": 11}}
    data = example("modbus-heater", {"write": writes})
    data["model"] |= {"inputs": ["power", "fan"], "B": [[0.00513, -0.001], [0, 0]]}
    data["input"]["fan"] = data["input"]["power"]
    return data


def power(**limits):
    return {"power": {"min": 0, "max": 100, "safe": 0} | limits}


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (example("tclab") | {"device": []}, "needs at least one [[device]]"),
        (
            example("tclab", {"driver": "TCLab"}),
            'device[0].driver: unknown driver "TCLab"; did you',
        ),
        (example("tclab", {"driver": ["tclab"]}), "device[0].driver: unknown driver"),
        (example("tclab", {"baudrate": 9600}), 'baudrate"; did you mean "baud"'),
        (example("tclab", {"baud": "fast"}), "device[0].baud: expected a whole number"),
        (example("tclab", {"port": ""}), "device[0].port"),
        (example("tclab", {"read": "T1"}), "device[0].read: expected a table"),
        (example("tclab", {"read": {"temperature": "T3"}}), 'unknown channel "T3"'),
        (example("tclab", {"read": {"temperatur": "T1"}}), 'did you mean "temperature"'),
        (example("tclab", {"write": {"power": "Q2B"}}), 'unknown channel "Q2B"'),
        (example("tclab", {"write": {}}), 'one device to write "power", got 0'),
        (example("tclab", input=power(max=120)), "takes 0 to 100, but input.power.max is 120"),
        (example("tclab", input=power(safe=10)), "input.power.safe must be 0"),
        (example("tclab", input={"power": {"max": 1}}), "input.power.safe: missing"),
        (example("tclab", trip={"temp": {"max": 1}}), 'trip.temp: unknown reading "temp"'),
        (example("tclab", trip={"temperature": {"min": 9, "max": 1}}), "min below max"),
        (modbus(register=1, scale=0), "write.power.scale"),
        (modbus(register=1, coil=1), "write.power: expected exactly one of: register, coil"),
        (modbus(register=400001), "set first_register"),
        (modbus(register=1, type="float"), "expected one of: float32"),
        (modbus(register=1, scale=0.001), "takes -32.768 to 32.767"),
        (modbus(coil=1) | {"input": power(safe=50)}, "one of them as safe"),
        (modbus(register=1, read_back=70000), "write.power.read_back.register: expected 0 to"),
        (overlapping(), "write.fan: register 11 (0x000b) is part of power's float32"),
        (example("modbus-heater", {"unit": 0}), "device[0].unit"),
        (example("modbus-heater", {"read": {"temperature": "PV"}}), "or a profile"),
        (example("modbus-heater", {"stop": [{"value": 1}]}), "stop[0]: expected exactly one"),
        (example("omron-e5c", {"profile": "omron"}), 'did you mean "omron-e5c"'),
        (example("omron-e5c", {"write": {"power": "mv"}}), "one of: power, setpoint"),
        (twice("tclab"), "only Modbus devices can share a port"),
        (twice("modbus-heater"), "each needs its own unit"),
        (twice("modbus-heater", unit=2, baud=9600), "the same baud"),
        (example("modbus-heater", {"baud": 2400}), "too slow at 2400 baud: reading takes 92 ms"),
        (example("omron-e5c", {"baud": 1200}, rate_hz=0.1), "stopping every device takes"),
    ],
)
def test_a_mistake_is_named(data, message):
    with pytest.raises(InputError, match=re.escape(message)):
        build(data)


def test_ports_can_be_moved():
    scenario = scenario_from_dict(twice("tclab", port="/dev/b"))
    assert [each["port"] for each in with_ports(scenario, ["/dev/b=c"]).device] == [
        "/dev/ttyACM0",
        "c",
    ]
    with pytest.raises(InputError, match="expected OLD=NEW"):
        with_ports(scenario, ["c"])
