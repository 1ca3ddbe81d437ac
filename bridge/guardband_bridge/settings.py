"""The keys of a `[[device]]` table that every driver has."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from guardband.link.mqtt.broker import SCHEMES as BROKER_SCHEMES
from guardband.scenario.table import Table

TCP_SCHEMES = ("tcp", "rtu+tcp")
MAX_TIMEOUT_S = 2.0
# A connection that is silent for this many time-outs is lost.
LOST_AFTER_TIMEOUTS = 2
# Of 10 Mbit/s. It only sets the ratio of reads to writes, which `--check` then times.
_NETWORK_BYTE_S = 1e-6

Seconds = Annotated[float, msgspec.Meta(ge=0, le=86_400)]
Baud = Annotated[int, msgspec.Meta(ge=300, le=4_000_000)]
Timeout = Annotated[float, msgspec.Meta(ge=0.01, le=MAX_TIMEOUT_S)]


class Signal(Table, frozen=True, kw_only=True):
    """A scenario's value is the device's number times `scale`, plus `offset`."""

    channel: str = ""
    scale: float = 1.0
    offset: float = 0.0

    def value(self, raw: float) -> float:
        # Twelve digits, so that 501 tenths are 50.1 and not a hair above a limit of 50.1.
        return float(f"{raw * self.scale + self.offset:.12g}")

    def raw(self, value: float) -> float:
        return (value - self.offset) / self.scale


class Output(Signal, frozen=True, kw_only=True):
    """Any of these keys makes it an on/off output, as a relay or a coil always is."""

    cycle_s: Seconds | None = None
    min_on_s: Seconds = 0.0
    min_off_s: Seconds = 0.0


@dataclass(frozen=True)
class Range:
    """The numbers that a device takes on one output. A step of 0 is any number."""

    low: float = -math.inf
    high: float = math.inf
    step: float = 0.0


ON_OFF = Range(0, 1, 1)


def scheme_of(port: str) -> str:
    return port.partition("://")[0].lower() if "://" in port else ""


@dataclass(frozen=True)
class Line:
    port: str
    baud: int
    parity: str = "N"
    stop_bits: int = 1

    def __str__(self) -> str:
        return f"{self.baud} baud, 8{self.parity}{self.stop_bits}"

    @property
    def scheme(self) -> str:
        """Empty for a serial port."""
        return scheme_of(self.port)

    @property
    def has_broker(self) -> bool:
        return self.scheme in BROKER_SCHEMES

    @property
    def has_baud(self) -> bool:
        """Whether the bytes cross a serial line, here or beyond a gateway."""
        return self.scheme in ("", "rtu+tcp")

    @property
    def byte_s(self) -> float:
        if not self.has_baud:
            return _NETWORK_BYTE_S
        return (9 + (self.parity != "N") + self.stop_bits) / self.baud


class Settings(Table, frozen=True, kw_only=True):
    driver: str
    port: Annotated[str, msgspec.Meta(min_length=1, pattern=r"^[^\x00]*$")]
    baud: Baud = 115_200
    parity: Literal["N", "E", "O"] = "N"
    stop_bits: Literal[1, 2] = 1
    timeout_s: Timeout = 0.1
    read: Mapping[str, Signal] = msgspec.field(default_factory=dict)
    write: Mapping[str, Output] = msgspec.field(default_factory=dict)

    @property
    def lost_after_s(self) -> float:
        return LOST_AFTER_TIMEOUTS * self.timeout_s

    @property
    def line(self) -> Line:
        return Line(self.port, self.baud, self.parity, self.stop_bits)
