"""The `[signal]` and `[recipe]` tables, and their checks."""

import re
import struct
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from guardband.errors import InputError
from guardband.scenario.parsing import parse
from guardband.scenario.table import Table

MAX_POINTS = 2_000_000
_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_DAY_S = 86_400

Number = Annotated[float, msgspec.Meta(ge=-1e30, le=1e30)]
Positive = Annotated[float, msgspec.Meta(ge=1e-30, le=1e30)]


class ForecastError(Table, frozen=True):
    std: Annotated[float, msgspec.Meta(ge=0, le=1e30)]
    time_s: Positive


class CsvFile(Table, frozen=True):
    """Columns go by name, or by number from 1."""

    path: str
    time: str = "1"
    value: str = "2"


class Signal(Table, frozen=True):
    points: list[tuple[Number, Number]] | None = None
    formula: str | None = None
    daily: dict[str, Number] | None = None
    weekly: dict[str, Number] | None = None
    # A file's points are read when the scenario is, so that a log needs no file.
    file: str | CsvFile | None = None
    packed: bytes | None = None
    repeat_s: Positive | None = None
    zone: str | None = None
    error: ForecastError | None = None
    measured: bool = False
    min: Number | None = None
    max: Number | None = None

    @property
    def cycle_s(self) -> float | None:
        return _DAY_S if self.daily else 7 * _DAY_S if self.weekly else self.repeat_s

    def timetable(self, key: str = "signal") -> list[tuple[float, float]]:
        """`daily` or `weekly` as points. Each value holds until the next."""
        key, table = f"{key}.{'daily' if self.daily else 'weekly'}", self.daily or self.weekly or {}
        entries = sorted(
            (second, value)
            for text, value in table.items()
            for second in _seconds(key, text, weekly=not self.daily)
        )
        if len(dict(entries)) < len(entries):
            raise InputError(f"{key}: expected each time once")
        steps = pairwise([entries[-1], *entries])
        return [(second, value) for (_, old), (second, new) in steps for value in (old, new)]


class Recipe(Table, frozen=True):
    """These signals share a clock, which an operator starts, holds and resumes.

    It also waits while a state in `within` is further than that from its set point.
    """

    signals: list[str]
    within: dict[str, Positive] = msgspec.field(default_factory=dict)


def pack(points: Sequence[Sequence[float]]) -> bytes:
    """Time and value in turn, as little-endian doubles."""
    return struct.pack(f"<{2 * len(points)}d", *chain.from_iterable(points))


def _seconds(key: str, text: str, weekly: bool) -> list[int]:
    day = rf"({'|'.join(_DAYS)})[a-z]*"
    days = rf"{day}(?:\s*-\s*{day})?\s+" if weekly else "()()"
    found = re.fullmatch(rf"{days}([01]?\d|2[0-3]):([0-5]\d)", text.strip().lower())
    if not found:
        example = '"Sat 08:00" or "Mon-Fri 06:30"' if weekly else '"06:30"'
        raise InputError(f"{key}: expected a time such as {example}, got {text!r}")
    first, last = (_DAYS.index(name) if name else 0 for name in (found[1], found[2] or found[1]))
    second = 3600 * int(found[3]) + 60 * int(found[4])
    return [(first + each) % 7 * _DAY_S + second for each in range((last - first) % 7 + 1)]


def check_signal(key: str, signal: Signal) -> None:
    sources = ("points", "formula", "daily", "weekly", "file", "packed")
    given = [name for name in sources if getattr(signal, name)]
    if len(given) != 1:
        got = f", got {' and '.join(given)}" if given else ""
        hint = "; give a typical value as points = [[0, VALUE]]" * (signal.measured and not given)
        raise InputError(f"{key}: expected one of {', '.join(sources[:-1])}{got}{hint}")
    if signal.formula:
        parse(f"{key}.formula", signal.formula, ["t"])
    if signal.daily or signal.weekly:
        signal.timetable(key)
        if signal.repeat_s or not signal.zone:
            raise InputError(f'{key}: expected zone, such as "Europe/Berlin", and no repeat_s')
    if signal.packed and (len(signal.packed) % 16 or len(signal.packed) > 16 * MAX_POINTS):
        raise InputError(f"{key}.packed: expected up to {MAX_POINTS:,} pairs of doubles")
    if signal.zone is not None:
        try:
            ZoneInfo(signal.zone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise InputError(
                f'{key}.zone: expected a time zone such as "Europe/Berlin", got {signal.zone!r}'
            ) from None
        if not signal.cycle_s or 7 * _DAY_S % signal.cycle_s:
            raise InputError(f"{key}.repeat_s: with a zone, expected a day or a week, in seconds")
    if signal.min is not None and signal.max is not None and signal.min >= signal.max:
        raise InputError(f"{key}: expected min below max")
