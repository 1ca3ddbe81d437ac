"""A Modbus device's register map, as a scenario or a profile states it."""

import math
import struct
import tomllib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from guardband.errors import InputError
from guardband.scenario.table import Table, unknown
from guardband_bridge.settings import ON_OFF, Baud, Output, Range, Seconds, Settings, Signal

_PROFILES = files("guardband_bridge") / "profiles"
_FORMATS = {
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "uint32": "I",
    "float32": "f",
    "float64": "d",
}
_SENTINELS = {"int16": [0x8000, 0x7FFF], "int32": [0x8000_0000, 0x7FFF_FFFF]}
# The digit that leads an address in manuals that count from 40001 or 400001.
_TABLE_DIGITS = {"coil": 0, "discrete_input": 1, "input_register": 3, "register": 4}
BIT_TABLES = ("coil", "discrete_input")

Kind = Literal["int16", "uint16", "int32", "uint32", "float32", "float64"]
Order = Literal["high_first", "low_first"]
Word = Annotated[int, msgspec.Meta(ge=0, le=0xFFFF)]


class Address(NamedTuple):
    """As on the wire, counted from 0."""

    table: str
    number: int

    def __str__(self) -> str:
        return f"{self.table.replace('_', ' ')} {self.number} ({self.number:#06x})"


class Check(Table, frozen=True, kw_only=True):
    """The bits of `mask` must equal `value`; `means` is what it means if they do not."""

    register: int | None = None
    input_register: int | None = None
    coil: int | None = None
    discrete_input: int | None = None
    mask: Word = 0xFFFF
    value: Word = 0
    means: str = "a fault"


class Write(Table, frozen=True, kw_only=True):
    """A fixed write. One that is `stored` in EEPROM is made only if the value there differs.

    One with `read_back` selects a mode, which the same register then shows, or else that check.
    """

    register: int | None = None
    coil: int | None = None
    value: Word
    stored: bool = False
    read_back: bool | Check = False


class Source(Signal, frozen=True, kw_only=True):
    register: int | None = None
    input_register: int | None = None
    coil: int | None = None
    discrete_input: int | None = None
    type: Kind = "int16"
    word_order: Order = "high_first"
    byte_order: Order = "high_first"
    fault_values: list[int] | None = None


class Target(Output, frozen=True, kw_only=True):
    register: int | None = None
    coil: int | None = None
    type: Kind = "int16"
    word_order: Order = "high_first"
    byte_order: Order = "high_first"
    eeprom: bool | None = None
    min_interval_s: Seconds | None = None
    read_back: bool | int = True
    setup: list[Write] = msgspec.field(default_factory=list)
    start: list[Write] = msgspec.field(default_factory=list)


class ModbusSettings(Settings, frozen=True, kw_only=True):
    baud: Baud = 19_200
    parity: Literal["N", "E", "O"] = "E"
    gap_s: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.0
    clear_wait_s: Seconds = 0.0
    unit: Annotated[int, msgspec.Meta(ge=0, le=255)] = 1
    profile: str | None = None
    first_register: Literal[0, 1, 40001, 400001] = 0
    max_gap: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    always_function_16: bool = False
    read: Mapping[str, Source] = msgspec.field(default_factory=dict)
    write: Mapping[str, Target] = msgspec.field(default_factory=dict)
    identity: list[Check] = msgspec.field(default_factory=list)
    status: list[Check] = msgspec.field(default_factory=list)
    setup: list[Write] = msgspec.field(default_factory=list)
    start: list[Write] = msgspec.field(default_factory=list)
    stop: list[Write] = msgspec.field(default_factory=list)
    clear: list[Write] = msgspec.field(default_factory=list)

    @property
    def all_setups(self) -> list[Write]:
        return [*self.setup, *(each for target in self.write.values() for each in target.setup)]

    @property
    def all_starts(self) -> list[Write]:
        return [*(each for target in self.write.values() for each in target.start), *self.start]


def locate(item: Signal | Write | Check, first_register: int, key: str) -> Address:
    tables = [table for table in _TABLE_DIGITS if hasattr(item, table)]
    given = [table for table in tables if getattr(item, table) is not None]
    if len(given) != 1:
        raise InputError(f"{key}: expected exactly one of: {', '.join(reversed(tables))}")
    table, first = given[0], first_register
    if first > 1:
        first = _TABLE_DIGITS[table] * (first - 1) // 4 + 1
    stated, last = getattr(item, table), first + 0x10000 - width(item)
    if not first <= stated <= last:
        hint = "; set first_register to the number from which the manual counts"
        raise InputError(f"{key}.{table}: expected {first} to {last}, got {stated}{hint}")
    return Address(table, stated - first)


def locate_read_back(target: Target, first_register: int, key: str) -> Address:
    """Where the device shows what was written, which some keep apart from where they take it."""
    if not isinstance(target.read_back, bool):
        table, key = "coil" if is_bit(target) else "register", f"{key}.read_back"
        target = msgspec.structs.replace(target, **{table: target.read_back})
    return locate(target, first_register, key)


def is_bit(item: object) -> bool:
    return any(getattr(item, table, None) is not None for table in BIT_TABLES)


def is_float(item: Source | Target) -> bool:
    return item.type.startswith("float")


def width(item: object) -> int:
    """How many registers or bits it takes."""
    if not isinstance(item, Source | Target) or is_bit(item):
        return 1
    return struct.calcsize(_FORMATS[item.type]) // 2


def number_range(item: Source | Target) -> Range:
    if is_bit(item):
        return ON_OFF
    if is_float(item):
        return Range(-3e38, 3e38)
    count = 1 << 16 * width(item)
    return Range(0, count - 1, 1) if item.type[0] == "u" else Range(-count / 2, count / 2 - 1, 1)


def to_words(number: float, item: Source | Target) -> list[int]:
    if is_bit(item):
        return [round(number)]
    data = struct.pack(f">{_FORMATS[item.type]}", number if is_float(item) else round(number))
    return _ordered(struct.unpack(f">{len(data) // 2}H", data), item)


def from_words(words: Sequence[int], item: Source | Target) -> float:
    if is_bit(item):
        return words[0]
    data = struct.pack(f">{len(words)}H", *_ordered(words, item))
    return float(struct.unpack(f">{_FORMATS[item.type]}", data)[0])


def _ordered(words: Sequence[int], item: Source | Target) -> list[int]:
    if item.byte_order == "low_first":
        words = [word >> 8 | (word & 0xFF) << 8 for word in words]
    return list(reversed(words) if item.word_order == "low_first" else words)


def fault_values(source: Source) -> list[int]:
    stated = source.fault_values
    return _SENTINELS.get(source.type, []) if stated is None else stated


def is_sentinel(number: float, source: Source) -> bool:
    """A fault value may be written as a number (-32768) or as its bits (0x8000)."""
    if not math.isfinite(number):
        return True
    if is_float(source):
        return number in fault_values(source)
    return any((number - each) % (1 << 16 * width(source)) == 0 for each in fault_values(source))


def profile_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in _PROFILES.iterdir())


def with_profile(table: dict[str, Any]) -> dict[str, Any]:
    """A device's table laid over the profile that it names."""
    profile: dict[str, Any] = {}
    if (name := table.get("profile")) is not None:
        if name not in profile_names():
            raise unknown("profile", "profile", str(name), profile_names())
        if table.get("first_register", 0) != 0:
            raise InputError("first_register: expected 0 with a profile, which counts from 0")
        profile = tomllib.loads((_PROFILES / f"{name}.toml").read_text(encoding="utf-8"))
    merged = profile | table
    # The standard's characters are always eleven bits long.
    merged.setdefault("stop_bits", 2 if merged.get("parity") == "N" else 1)
    for side in ("read", "write"):
        signals, offered = table.get(side, {}), profile.get(side, {})
        if isinstance(signals, dict):
            merged[side] = {
                name: _from_profile(f"{side}.{name}", signal, offered)
                for name, signal in signals.items()
            }
    return merged


def _from_profile(key: str, signal: Any, offered: dict[str, Any]) -> Any:
    if not isinstance(signal, dict) or "channel" not in signal:
        return signal
    if not offered:
        raise InputError(f"{key}: expected a table such as {{ register = 0 }}, or a profile")
    if (channel := str(signal["channel"])) not in offered:
        raise unknown(key, "channel", channel, offered)
    return offered[channel] | signal
