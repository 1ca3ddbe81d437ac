"""The address of a device or a broker on a network."""

import ipaddress
import socket
import struct
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from guardband.errors import InputError
from guardband.scenario.hardware import refuse_password

_DEFAULT_PORTS = {"tcp": 502, "rtu+tcp": 502, "mqtt": 1883, "mqtts": 8883}


class Address(NamedTuple):
    scheme: str
    host: str
    port: int
    user: str | None

    @property
    def is_loopback(self) -> bool:
        with suppress(ValueError):
            return ipaddress.ip_address(self.host).is_loopback
        return self.host == "localhost"


def parse_address(url: str, schemes: tuple[str, ...], key: str) -> Address:
    refuse_password(key, url)
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in schemes and parts.hostname and parts.path in ("", "/"):
            parts.hostname.encode("idna")  # raises now what connecting would raise later
            port = _DEFAULT_PORTS[parts.scheme] if parts.port is None else parts.port
            user = unquote(parts.username) if parts.username else None
            return Address(parts.scheme, parts.hostname, port, user)
    forms = " or ".join(f"{scheme}://HOST:PORT" for scheme in schemes)
    raise InputError(f"{key}: expected {forms}, got {url!r}")


def send_now_or_never(connection: socket.socket) -> None:
    """Hold back no small message, and on closing drop what is unsent: it may be an old command."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    drop_unsent_on_close(connection, True)


def drop_unsent_on_close(connection: socket.socket, drop: bool) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", drop, 0))


def why_unreachable(error: OSError) -> str:
    if isinstance(error, ConnectionRefusedError):
        return "the connection was refused; is the port right, and is it turned on there?"
    if isinstance(error, socket.gaierror):
        return "no such host"
    return "no answer; is the address right?" if isinstance(error, TimeoutError) else str(error)
