"""Topics, and the numbers in payloads."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from guardband.errors import InputError

MAX_PAYLOAD_BYTES = 65_536
_MAX_TOPIC_BYTES = 65_535
_MAX_NUMBER = 1e30
_WORDS = {"on": 1.0, "off": 0.0, "true": 1.0, "false": 0.0}


class Message(NamedTuple):
    topic: str
    payload: bytes
    retained: bool = False


class Unreadable(ValueError):
    """A payload does not hold what was expected. The message says what it does."""


def check_topic(topic: str, key: str) -> None:
    if not 0 < len(topic.encode()) <= _MAX_TOPIC_BYTES or set(topic) & set("+#\0"):
        raise InputError(f"{key}: expected one topic, with no + or #, got {topic[:100]!r}")


def value_in(payload: bytes, key: str | None) -> Any:
    """What is under the key of a JSON payload. With no key it is the whole, JSON or not."""
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise Unreadable(f"is over {MAX_PAYLOAD_BYTES:,} bytes")
    text = payload.decode(errors="replace")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = text
    if key is None:
        return value
    try:
        for part in [key] if isinstance(value, dict) and key in value else key.split("."):
            value = value[int(part) if isinstance(value, list) else part]
    except (LookupError, TypeError, ValueError):
        raise Unreadable(f'has no key "{key}": {text[:60]!r}') from None
    return value


def number_in(payload: bytes, key: str | None, words: Mapping[str, float] | None = None) -> float:
    return number_of(value_in(payload, key), words)


def number_of(value: Any, words: Mapping[str, float] | None = None) -> float:
    word = str(value).strip().casefold()
    known = _WORDS | {each.casefold(): number for each, number in (words or {}).items()}
    with suppress(ValueError):
        if abs(number := known[word] if word in known else float(word)) <= _MAX_NUMBER:
            return number
    raise Unreadable(f"is not a number: {value!r:.60}")


def under_key(key: str | None, text: str) -> str:
    """The payload in which `value_in` finds this piece of JSON."""
    for part in reversed(key.split(".") if key else []):
        text = f"{{{json.dumps(part)}:{text}}}"
    return text
