"""Emulators in real time, on pseudo-terminals, a real port or a network."""

import os
import select
import sys
import tempfile
import threading
import time
import tty
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Protocol, cast

from guardband.errors import InputError
from guardband.link.address import parse_address
from guardband.link.mqtt.broker import Broker
from guardband_bridge.assembly import assemble, with_ports
from guardband_bridge.bus import Bus
from guardband_bridge.drivers.mqtt.client import Client
from guardband_bridge.emulators.cable import Cable, Emulate, emulator_for
from guardband_bridge.emulators.faults import Script
from guardband_bridge.emulators.mosquitto import Mosquitto
from guardband_bridge.emulators.rig import Rig
from guardband_bridge.emulators.tcp_server import TcpServer
from guardband_bridge.emulators.virtual_ports import virtual_port
from guardband_bridge.errors import PortLost
from guardband_bridge.safety.interlock import Interlock
from guardband_bridge.settings import TCP_SCHEMES
from guardband_bridge.transports.serial_port import SerialPort

_TURN_S = 0.01


class Terminal(Protocol):
    """Where a bridge finds the devices of one port."""

    @property
    def path(self) -> Path | str: ...
    @property
    def cables(self) -> Sequence[Cable]: ...
    @property
    def waits_on(self) -> Sequence[Any]: ...
    def turn(self, now: float) -> None: ...
    def close(self) -> None: ...


class PseudoTerminal:
    """`path` is a link to it, which goes when it is unplugged and comes back under that name."""

    def __init__(self, cable: Cable, path: Path, *, reset_on_open: bool = False) -> None:
        if os.path.lexists(path) and not (path.is_symlink() and not path.exists()):
            raise InputError(f"{path}: already exists")
        self.cable, self.path, self._reset_on_open = cable, path, reset_on_open
        self._master: int | None = None
        self._host_is_there = False
        try:
            self._plug()
        except OSError as error:
            self.close()
            raise InputError(f"{path}: {error.strerror}") from None

    def _plug(self) -> None:
        self._master, slave = os.openpty()
        tty.setraw(slave)
        name = os.ttyname(slave)
        os.close(slave)
        os.set_blocking(self._master, False)
        self.path.unlink(missing_ok=True)
        self.path.symlink_to(name)

    def close(self) -> None:
        if self._master is not None:
            with suppress(OSError):
                self.path.unlink()
            os.close(self._master)
            self._master, self._host_is_there = None, False

    @property
    def cables(self) -> list[Cable]:
        return [self.cable]

    @property
    def waits_on(self) -> list[int]:
        return [self._master] if self._master is not None and self._host_is_there else []

    def turn(self, now: float) -> None:
        if self.cable.unplugged(now):
            self.close()
        elif self._master is None:
            self._plug()
        if self._master is not None and (data := self._read(self._master, now)):
            self.cable.send(data, now)
        if (reply := self.cable.receive(now)) and self._master is not None and self._host_is_there:
            with suppress(OSError):
                os.write(self._master, reply)

    def _read(self, master: int, now: float) -> bytes:
        try:
            data = os.read(master, 4096)
        except BlockingIOError:
            data = b""
        except OSError:  # nobody has the other end open
            self._host_is_there = False
            return b""
        if self._reset_on_open and not self._host_is_there:
            self.cable.opened(now)
        self._host_is_there = True
        return data


class RealTerminal:
    """The port's own hardware paces the bytes."""

    def __init__(self, cable: Cable, port: SerialPort) -> None:
        self.cable, self._port, self.path = cable, port, Path(port.line.port)
        cable.byte_s = 0.0
        try:
            port.open()
        except PortLost as error:
            raise InputError(str(error)) from None
        self.cables, self.waits_on = [cable], [port.fileno()]

    def close(self) -> None:
        self._port.close()

    def turn(self, now: float) -> None:
        plugged = not self.cable.unplugged(now)
        try:
            if (data := self._port.discard()) and plugged:
                self.cable.send(data, now)
            if (reply := self.cable.receive(now)) and plugged:
                self._port.send(reply)
        except PortLost as error:
            raise InputError(str(error)) from None


def plug_in(
    stack: ExitStack,
    rig: Rig,
    seed: int = 0,
    link: Path | None = None,
    real_port: str | None = None,
    *,
    reset_on_open: bool = False,
    emulate: Emulate = emulator_for,
) -> dict[str, Terminal]:
    """A terminal for each port of the rig's scenario, by the name that the scenario gives it."""
    stated = list(dict.fromkeys(str(table.get("port")) for table in rig.scenario.device))
    if (link and real_port) or ((link or real_port) and len(stated) > 1):
        raise InputError(
            "expected --link or --port, not both, and only for a scenario with one port"
        )
    scenario = with_ports(rig.scenario, [real_port] if real_port and stated else [])
    ports: dict[str, list[tuple[Bus, Cable]]] = {}
    for bus in assemble(scenario, virtual_port, Interlock()):
        emulators = [emulate(device.driver, rig) for device in bus.devices]
        cable = Cable(emulators, rig, bus.port.line, seed)
        ports.setdefault(stated[0] if real_port else bus.port.line.port, []).append((bus, cable))
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="guardband-")))
    terminals: dict[str, Terminal] = {}
    for index, (name, buses) in enumerate(ports.items()):
        line, cable = buses[0][0].port.line, buses[0][1]
        if line.scheme and link:
            raise InputError("--link: expected a device on a serial port; for this one use --port")
        if line.has_broker:
            terminals[name] = _on_broker(buses, None if real_port else Mosquitto(folder))
        elif line.scheme:
            url = real_port or f"{line.scheme}://127.0.0.1:0"
            terminals[name] = TcpServer(cable, parse_address(url, TCP_SCHEMES, "--port"))
        elif real_port:
            terminals[name] = RealTerminal(cable, SerialPort(line))
        else:
            path = link or folder / f"tty{index}"
            terminals[name] = PseudoTerminal(cable, path, reset_on_open=reset_on_open)
        stack.callback(terminals[name].close)
    return terminals


def _on_broker(buses: list[tuple[Bus, Cable]], own: Mosquitto | None) -> Terminal:
    devices = [(cast(Client, bus.devices[0].driver), cable) for bus, cable in buses]
    keys = devices[0][0].settings
    broker = Broker(own.url if own else keys.port, "--port", keys.password_file, keys.ca_file)
    from guardband_bridge.emulators.mqtt_clients import MqttClients  # needs paho

    return MqttClients(devices, broker, own)


def take_faults_from_stdin(script: Script) -> None:
    """One a line, each timed from when it comes."""

    def read() -> None:
        # Not sys.stdin, whose lock a thread must not hold when the interpreter exits.
        with open(0, encoding="utf-8", errors="replace", closefd=False) as lines:
            for line in filter(str.strip, lines):
                try:
                    script.add(line, time.monotonic())
                except InputError as error:
                    print(f"error: {error}", file=sys.stderr)

    threading.Thread(target=read, daemon=True).start()


def serve(terminals: list[Terminal], stop: threading.Event, until: float = float("inf")) -> None:
    while not stop.is_set() and (now := time.monotonic()) < until:
        for terminal in terminals:
            terminal.turn(now)
        wake_at = min(now + _TURN_S, *(c.next_event for each in terminals for c in each.cables))
        open_ends = [end for each in terminals for end in each.waits_on]
        select.select(open_ends, [], [], max(0.0, wake_at - time.monotonic()))
