"""Weather and prices in a message, as points on the wall clock. The daemon judges the values."""

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from guardband.link.mqtt.messages import Message, Unreadable, number_of, value_in

Point = tuple[float, float]

# As Home Assistant's weather and price integrations name them.
_TIME_KEYS = ("start", "start_time", "datetime", "time")
_END_KEYS = ("end", "end_time")
_VALUE_KEYS = ("value", "price")


def points_in(message: Message, key: str | None, now_s: float, *, held: bool) -> list[Point]:
    """In Unix time. With `held`, an entry's value stands until the next, as a price does."""
    found, field = _find(message.payload, key)
    if not isinstance(found, list):
        if message.retained:
            raise Unreadable("is a retained value, whose age is unknown")
        return [(now_s, number_of(found))]
    if all(isinstance(each, list) and len(each) == 2 for each in found):
        points = [(_time(time), number_of(value)) for time, value in found]
    else:
        points = list(_entries(found, (field,) if field else _VALUE_KEYS, held))
    if not points or max(points)[0] < now_s:
        raise Unreadable("has nothing for now or later")
    return points


def _find(payload: bytes, key: str | None) -> tuple[Any, str | None]:
    """A key's last part may name the value within each entry of a list."""
    try:
        return value_in(payload, key), None
    except Unreadable:
        outer, _, field = (key or "").rpartition(".")
        if not isinstance(found := value_in(payload, outer or None), list):
            raise
        return found, field


def _entries(entries: list[Any], value_keys: tuple[str, ...], held: bool) -> Iterator[Point]:
    starts = [_time(_field(entry, _TIME_KEYS)) for entry in entries]
    # The last entry lasts as long as the one before it.
    ends = [*starts[1:], 2 * starts[-1] - starts[-2:][0]]
    for entry, start, end in zip(entries, starts, ends, strict=True):
        yield start, (value := number_of(_field(entry, value_keys)))
        if entry.keys() & _END_KEYS:
            yield _time(_field(entry, _END_KEYS)), value
        elif held:
            yield end, value


def _field(entry: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if isinstance(entry, dict) and key in entry:
            return entry[key]
    raise Unreadable(f"has an entry with no {' or '.join(keys)}: {json.dumps(entry):.60}")


def _time(stated: Any) -> float:
    with suppress(ValueError):
        if not isinstance(stated, str):
            return number_of(stated)
        if (time := datetime.fromisoformat(stated)).tzinfo:
            return time.timestamp()
    raise Unreadable(f"has the time {stated!r:.40}; expected ISO 8601 with a zone, or Unix seconds")
