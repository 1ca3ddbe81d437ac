"""From a scenario's `[[device]]` tables to buses, with errors that name the key."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from os.path import realpath
from typing import Any

from msgspec.structs import replace

from guardband.errors import InputError
from guardband.link.address import parse_address
from guardband.scenario import Scenario
from guardband.scenario.hardware import Trip, refuse_password
from guardband.scenario.table import convert, unknown
from guardband_bridge import drivers
from guardband_bridge.actuator import Actuator
from guardband_bridge.bus import Bus
from guardband_bridge.device import Device
from guardband_bridge.drivers.base import Driver, Safety
from guardband_bridge.safety.interlock import Interlock
from guardband_bridge.settings import (
    MAX_TIMEOUT_S,
    ON_OFF,
    Line,
    Output,
    Settings,
    Signal,
    scheme_of,
)
from guardband_bridge.transports.port import Port

# A device's own watchdog runs out this long after the bridge should have written the safe input.
WATCHDOG_MARGIN_S = 0.15
# However slow the loop, trips are judged and watchdogs fed this often.
_MAX_INTERVAL_S = {True: 0.1, False: 0.25}
# Short enough to find a half-open connection, and stop its device over a new one, within 0.5 s.
_NETWORK_TIMEOUT_S = 0.15


def assemble(
    scenario: Scenario, make_port: Callable[[Line], Port], interlock: Interlock
) -> list[Bus]:
    """Opens nothing."""
    if not scenario.device:
        raise InputError("device: missing; the bridge needs at least one [[device]] table")
    ports: dict[object, Port] = {}

    def port_for(line: Line) -> Port:
        # Each device has its own connection to a broker.
        path = len(ports) if line.has_broker else line.port if line.scheme else realpath(line.port)
        if path not in ports:
            ports[path] = make_port(line)
        elif vars(line) | {"port": ""} != vars(ports[path].line) | {"port": ""}:
            raise InputError("baud: expected the same baud, parity and stop_bits throughout a port")
        return ports[path]

    devices = []
    for index, table in enumerate(scenario.device):
        try:
            devices += _build_devices(table, scenario, port_for)
        except InputError as error:
            raise InputError(f"device[{index}].{error}") from None
    _check_cover(scenario, devices)
    groups = [[each for each in devices if each.driver.port is port] for port in ports.values()]
    return [_build_bus(group, scenario, interlock) for group in groups]


def with_ports(scenario: Scenario, overrides: Iterable[str]) -> Scenario:
    """Each override is `OLD=NEW`, or only `NEW` if the scenario has one port."""
    stated = list(dict.fromkeys(str(table.get("port")) for table in scenario.device))
    moved = {}
    for override in overrides:
        for url in re.split(r"=(?=[\w+]+://)", override):
            refuse_password("--port", url)
        old, _, new = override.rpartition("=")
        if not old and len(stated) != 1:
            raise InputError(f"--port: expected OLD=NEW, as the scenario has {len(stated)} ports")
        if old and old not in stated:
            raise unknown("--port", "port", old, stated)
        moved[old or stated[0]] = new
    tables = [
        table | {"port": moved[port]} if (port := str(table.get("port"))) in moved else table
        for table in scenario.device
    ]
    return replace(scenario, device=tables)


def _build_devices(
    table: dict[str, Any], scenario: Scenario, port_for: Callable[[Line], Port]
) -> list[Device]:
    if "driver" not in table:
        raise InputError(f"driver: missing; expected one of: {', '.join(drivers.NAMES)}")
    if table["driver"] not in drivers.NAMES:
        raise unknown("driver", "driver", str(table["driver"]), drivers.NAMES)
    kind = drivers.driver_type(table["driver"])
    table = _network_defaults(table, scenario) | kind.expand(_spell_out(table))
    _check_port(table, kind)
    settings = convert(table, kind.settings_type)
    _check_signals(settings, scenario)
    outputs = {name: _scaled(name, each, kind, scenario) for name, each in settings.write.items()}
    devices = [
        _build_device(part_kind, part, scenario, port_for(part.line))
        for part_kind, part in kind.split(replace(settings, write=outputs))
    ]
    writers = {name: each.driver for each in devices for name in each.actuators}
    _check_distinct({name: driver.terminal(outputs[name]) for name, driver in writers.items()})
    return devices


def _network_defaults(table: dict[str, Any], scenario: Scenario) -> dict[str, Any]:
    """A slow loop can ride out a pause of the network, where a wait never holds up a stop."""
    if not (scheme := scheme_of(str(table.get("port")))):
        return {}
    slack_s = 0.0 if scheme == "rtu+tcp" else min(scenario.period_s, MAX_TIMEOUT_S)
    return {"timeout_s": max(_NETWORK_TIMEOUT_S, slack_s)}


def _check_port(table: dict[str, Any], kind: type[Driver[Any]]) -> None:
    networks = tuple(filter(None, kind.schemes))
    if isinstance(port := table.get("port"), str) and (scheme_of(port) or "" not in kind.schemes):
        if not networks:
            raise InputError(f'port: the driver "{table["driver"]}" needs a serial port')
        parse_address(port, networks, "port")


def _build_device(
    kind: type[Driver[Any]], settings: Settings, scenario: Scenario, port: Port
) -> Device:
    actuators = {
        name: Actuator(name, output, scenario.input[name], kind.output_range(output))
        for name, output in settings.write.items()
    }
    safety = Safety(
        {name: actuator.safe for name, actuator in actuators.items()},
        {name: actuator.limits for name, actuator in actuators.items()},
        {
            name: _raw_trip(scenario.trip.get(name, Trip()), each)
            for name, each in settings.read.items()
        },
        scenario.link.silence_s + WATCHDOG_MARGIN_S,
    )
    driver = kind(settings, port, safety)
    return Device(f"{driver.name} on {settings.port}", driver, actuators)


def _spell_out(table: dict[str, Any]) -> dict[str, Any]:
    """`"T1"` is short for `{ channel = "T1" }`."""
    return table | {
        side: {
            name: {"channel": signal} if isinstance(signal, str) else signal
            for name, signal in table[side].items()
        }
        for side in ("read", "write")
        if isinstance(table.get(side), dict)
    }


def _check_signals(settings: Settings, scenario: Scenario) -> None:
    if not (settings.read or settings.write):
        raise InputError("read: missing; expected something to read or to write")
    readable = list(dict.fromkeys([*scenario.outputs, *scenario.trip]))
    for side, signals, kind, known in (
        ("read", settings.read, "output", readable),
        ("write", settings.write, "input", scenario.model.inputs),
    ):
        for name, signal in signals.items():
            if name not in known:
                raise unknown(f"{side}.{name}", kind, name, known)
            if not (1e-30 <= abs(signal.scale) <= 1e30 and abs(signal.offset) <= 1e30):
                raise InputError(f"{side}.{name}.scale: expected a size from 1e-30 to 1e30")


def _scaled(name: str, output: Output, kind: type[Driver[Any]], scenario: Scenario) -> Output:
    """A relay switches between its input's limits, unless it has a scale of its own."""
    limits = scenario.input[name]
    if kind.output_range(output) != ON_OFF or (output.scale, output.offset) != (1, 0):
        return output
    if limits.min is None or limits.max is None:
        return output
    return replace(output, scale=limits.max - limits.min, offset=limits.min)


def _raw_trip(trip: Trip, signal: Signal) -> tuple[float, float]:
    low = signal.raw(-math.inf if trip.min is None else trip.min)
    high = signal.raw(math.inf if trip.max is None else trip.max)
    return min(low, high), max(low, high)


def _check_distinct(terminals: Mapping[str, object]) -> None:
    users: dict[object, str] = {}
    for name, terminal in terminals.items():
        if users.setdefault(terminal, name) != name:
            raise InputError(f"write.{name}: {terminal} is already written as {users[terminal]}")


def _check_cover(scenario: Scenario, devices: list[Device]) -> None:
    read = [name for device in devices for name in device.driver.settings.read]
    written = [name for device in devices for name in device.actuators]
    for side, found, names in (
        ("read", read, [*scenario.outputs, *scenario.trip]),
        ("write", written, scenario.model.inputs),
    ):
        for name in names:
            if (count := found.count(name)) != 1:
                raise InputError(f'device: expected one device to {side} "{name}", got {count}')


def _build_bus(devices: list[Device], scenario: Scenario, interlock: Interlock) -> Bus:
    port = devices[0].driver.port
    addresses = [device.driver.address for device in devices]
    if len(devices) > 1 and (None in addresses or len(set(addresses)) < len(devices)):
        raise InputError(
            f"device: {len(devices)} devices are on {port.line.port}; "
            "only Modbus devices can share a port, and each needs its own unit"
        )
    fed = any(device.driver.has_watchdog for device in devices)
    longest_s = min(_MAX_INTERVAL_S[fed], scenario.sensor_timeout_s / 4)
    # A whole number of polls to the period, so that one always ends just before the tick.
    interval_s = scenario.period_s / math.ceil(scenario.period_s / longest_s - 1e-9)
    period_s = scenario.period_s
    return Bus(port, devices, interlock, interval_s, period_s, scenario.link.hold_at(period_s))
