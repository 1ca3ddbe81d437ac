"""A time column in seconds, whether it holds numbers, times of day or dates."""

import contextlib
import re
from datetime import UTC, datetime

import numpy as np

from guardband.errors import InputError
from guardband.model import Array
from guardband.tables.column import Column, shown

_SPELLINGS = {
    1e-9: "ns nanos nanosecond nanoseconds",
    1e-6: "us μs usec micros microsecond microseconds",
    1e-3: "ms msec msecs millis millisecond milliseconds",
    1.0: "s sec secs second seconds",
    60.0: "min mins minute minutes",
    3600.0: "h hr hrs hour hours",
    86400.0: "d day days",
}
UNIT_SECONDS = {word: size for size, words in _SPELLINGS.items() for word in words.split()}
_DAY_S = 86400.0
_TIME = re.compile(
    r"(?<![\d:])T?(\d{1,6}):(\d\d)(?::(\d\d))?(?:[.,](\d+))?(?![\d:])(?:\s*([ap])\.?m\.?)?", re.I
)
_NUMERIC_DATE = re.compile(r"(?<!\d)(?<!\d[-/.])(\d\d?)([-/.])(\d\d?)\2\d{2,4}")
_ADVICE = "say which with --time-unit"


def holds_dates(column: Column) -> bool:
    first = column.cells[0]
    return bool(_TIME.search(first) or re.search(r"\d[-/. ]\w+[-/. ]\d{2,4}$|\dT\d", first))


def scaled_seconds(column: Column, values: Array, unit: str | None) -> Array:
    """Plain numbers are in the unit stated, or else the header's, or else seconds."""
    size = _unit_seconds(column, unit)
    if size is None:
        if column.unit not in ("", "-"):
            raise InputError(
                f"{column.source}: column {shown(column.title)}: {shown(column.unit)} is not a "
                f"known unit of time; {_ADVICE} ms, s, min, h or d"
            )
        size = UNIT_SECONDS[_unit_by_size(column, values)]
    return values * size


def assumed_unit(column: Column, values: Array) -> str | None:
    return None if _unit_seconds(column, None) else _unit_by_size(column, values)


def date_seconds(column: Column, unit: str | None, order: str | None) -> Array:
    """Times with no zone are taken as they stand, whatever this machine's zone."""
    cells = column.cells.tolist()
    with contextlib.suppress(ValueError):
        return np.array([_timestamp(datetime.fromisoformat(cell)) for cell in cells])
    times = [_TIME.search(cell) for cell in cells]
    # What is left of each cell repeats all day, so the slow general parser sees each text once.
    dates = [
        cell.replace(time[0], " 00:00 ", 1) if time else cell
        for cell, time in zip(cells, times, strict=True)
    ]
    if dates[0].strip() == "00:00":
        return _undated_seconds(column, times, unit)
    midnights = _midnights(column, dates, order)
    return np.array(
        [midnights[date] + _of_day(time) for date, time in zip(dates, times, strict=True)]
    )


def _unit_seconds(column: Column, unit: str | None) -> float | None:
    if unit is not None:
        if unit not in UNIT_SECONDS:
            raise InputError(f"--time-unit: expected ns, us, ms, s, min, h or d, got {shown(unit)}")
        return UNIT_SECONDS[unit]
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.title).casefold())
    return UNIT_SECONDS.get(column.unit.casefold().rstrip(".") or "".join(words[-1:]))


def _unit_by_size(column: Column, values: Array) -> str:
    for unit in ("milliseconds", "microseconds", "nanoseconds"):
        if 9e8 < values.min() * UNIT_SECONDS[unit] < 4e9:  # Unix time, from 1998 to 2096
            return unit
    if values.min() > 30_000 and values.max() < 60_000 and np.ptp(values) < 0.045 * len(values):
        raise column.error(
            0,
            f"{shown(column.cells[0])} may be seconds or a spreadsheet's date in days; "
            f"{_ADVICE} s or --time-unit d",
        )
    return "seconds"


def _timestamp(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _of_day(time: re.Match[str] | None) -> float:
    if time is None:
        return 0.0
    hours, minutes, seconds, fraction, half = time.groups()
    hour = int(hours) % 12 + 12 * (half in "pP") if half else int(hours)
    return 3600 * hour + 60 * int(minutes) + float(f"{seconds or 0}.{fraction or 0}")


def _undated_seconds(column: Column, times: list[re.Match[str] | None], unit: str | None) -> Array:
    found = [time for time in times if time and time[0] == time.string]
    if len(found) < len(times):
        row = next(i for i, time in enumerate(times) if not time or time[0] != time.string)
        raise column.expected(row, "a time like the first row's")
    hours_first = any(time[3] or time[5] for time in found)
    if not hours_first and not any(time[4] for time in found):
        size = _unit_seconds(column, unit)
        if size is None:
            raise column.error(
                0,
                f"{shown(found[0][0])} may be hours and minutes or minutes and seconds; "
                f"{_ADVICE} min (h:mm) or --time-unit s (m:ss)",
            )
        hours_first = size > 1
    if hours_first:
        return np.unwrap([_of_day(time) for time in found], period=_DAY_S)
    return np.unwrap([60 * int(t[1]) + float(f"{t[2]}.{t[4] or 0}") for t in found], period=3600)


def _midnights(column: Column, dates: list[str], order: str | None) -> dict[str, float]:
    from dateutil import parser

    distinct = list(dict.fromkeys(dates))
    day_first = _day_first(column, distinct, order)
    midnights = {}
    for date in distinct:
        first = day_first and bool(_NUMERIC_DATE.search(date))
        try:
            # A date that is incomplete would take its missing parts from the default.
            one, other = (
                parser.parse(date[:100], default=default, dayfirst=first, tzinfos=_zone)
                for default in (datetime(2000, 1, 1), datetime(2000, 1, 2))
            )
        except (ValueError, OverflowError):
            one = None
        if one is None or one != other:
            raise column.expected(dates.index(date), "a date and time")
        midnights[date] = _timestamp(one)
    return midnights


def _zone(name: str | None, offset: int | None) -> int:
    return offset or 0


def _day_first(column: Column, dates: list[str], order: str | None) -> bool:
    if order is not None:
        return order == "dmy"
    numeric = [match for date in dates if (match := _NUMERIC_DATE.search(date))]
    if any(int(match[1]) > 12 or match[2] == "." for match in numeric):
        return True
    # Within one day the order changes no interval.
    if len({match[0] for match in numeric}) < 2 or any(int(match[3]) > 12 for match in numeric):
        return False
    # A clock that runs on through midnight shows which number is the day.
    firsts, seconds = np.diff([[int(match[1]), int(match[3])] for match in numeric], axis=0).T
    if all(":" in date for date in dates):
        for days, months in ((firsts, seconds), (seconds, firsts)):
            if (abs(days) == 1).all() and not months.any() and len(column.cells) > 4 * len(dates):
                return days is firsts
    raise column.error(
        0,
        f'"{numeric[0][0]}" may give the day or the month first; '
        "say which with --dates dmy or --dates mdy",
    )
