"""Modbus against other people's implementations."""

import re
import subprocess

import pytest

from guardband.scenario import scenario_from_dict
from guardband_bridge.assembly import assemble
from guardband_bridge.errors import DeviceFault
from guardband_bridge.safety.interlock import Interlock
from guardband_bridge.transports.serial_port import SerialPort
from tests.bridge.helpers import example, on_pty, require

READS = {
    "a": {"register": 0, "scale": 0.1},
    "b": {"register": 1, "type": "int32"},
    "c": {"input_register": 2, "type": "float32", "word_order": "low_first"},
    "d": {"discrete_input": 5},
}
WRITES = {
    "p": {"register": 10, "scale": 0.1},
    "q": {"register": 11, "type": "float32"},
    "r": {"coil": 3},
}


@pytest.fixture
def slave(libmodbus_slave):
    with subprocess.Popen([libmodbus_slave], stdout=subprocess.PIPE, text=True) as process:
        yield process
        process.kill()


def connect(slave, **keys):
    table = {"driver": "modbus", "port": slave.stdout.readline().strip(), "unit": 7, "parity": "E"}
    limits = {"min": -50, "max": 50, "safe": 0}
    data = {
        "model": {"states": list(READS), "inputs": list(WRITES)},
        "input": {"p": limits, "q": limits, "r": limits | {"min": 0}},
        "device": [table | {"timeout_s": 2, "read": READS, "write": WRITES} | keys],
    }
    (bus,) = assemble(scenario_from_dict(data), SerialPort, Interlock())
    bus.port.open()
    return bus.devices[0]


@pytest.mark.parametrize("always_function_16", [False, True])
def test_the_driver_reads_and_writes_a_libmodbus_slave(slave, always_function_16):
    device = connect(slave, always_function_16=always_function_16)
    device.identify()
    device.read()
    assert device.readings.values == {"a": -21.5, "b": 70000, "c": 21.5, "d": 1}
    device.stop()
    device.drive(lambda: {"p": -0.1, "q": 21.5, "r": 50})
    device.verify()
    device.stop()
    device.verify()
    device.driver.port.close()
    slave.terminate()
    seen = slave.stdout.read().splitlines()
    assert f"{0xFFFF} {0x41AC} 0 1" in seen
    assert seen[-1] == "0 0 0 0"


def test_an_exception_from_libmodbus_is_explained(slave):
    device = connect(slave, read=READS | {"a": {"register": 500}})
    with pytest.raises(DeviceFault, match=r"exception 2 for register 500.*illegal address"):
        device.read()
    device.driver.port.close()


def mbpoll(terminal, *arguments, values=()):
    require("mbpoll")
    line = ["-m", "rtu", "-P", "none", "-0", "-1", "-o", "10"]
    command = [
        "mbpoll",
        *line,
        *map(str, arguments),
        str(terminal.path.resolve()),
        *map(str, values),
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=30)
    return [float(value) for value in re.findall(r"^\[\d+\]:\s+(\S+)", result.stdout, re.M)], result


def test_mbpoll_reads_and_writes_our_emulator():
    with on_pty(example("modbus-heater")) as (rig, terminal):
        assert mbpoll(terminal, "-r", 0x2000)[0] == [pytest.approx(215, abs=15)]
        assert mbpoll(terminal, "-r", 0x2600, values=[425])[1].returncode == 0
        assert rig.inputs == {"power": 42.5}
        assert "Illegal data address" in mbpoll(terminal, "-r", 5)[1].stderr


def test_mbpoll_reads_the_watlows_float_in_fahrenheit():
    with on_pty(example("watlow-pm")) as (_, terminal):
        assert mbpoll(terminal, "-r", 360, "-t", "4:float")[0] == [pytest.approx(71, abs=3)]
