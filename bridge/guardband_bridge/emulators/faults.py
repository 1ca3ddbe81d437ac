"""Faults that start and end at scripted times."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from guardband.errors import InputError
from guardband.scenario.table import unknown

# A device cannot tell these two from a sound sensor.
HIDDEN_KINDS = ("detach", "freeze")
KINDS = ("late", "corrupt", "partial", "echo", "silent", "reset", "unplug", "sensor", *HIDDEN_KINDS)
# These strike only where replies come as packets.
NETWORK_KINDS = ("repeat", "oversize")
_NUMBER = r"(\d{1,9}(?:\.\d*)?|\.\d+)"
_FORM = re.compile(rf"(\w+)@{_NUMBER}(?:\+{_NUMBER})?(?:={_NUMBER})?")


@dataclass(frozen=True)
class Fault:
    kind: str
    start: float
    end: float
    value: float | None


class Script:
    def __init__(self, faults: Iterable[str] = (), origin: float = 0.0) -> None:
        self.faults: list[Fault] = []
        for text in faults:
            self.add(text, origin)

    def add(self, text: str, origin: float) -> None:
        """`KIND@START[+SECONDS][=VALUE]`, with START counted from `origin`."""
        if not (match := _FORM.fullmatch(text.strip())):
            raise InputError(
                f"--fault: expected KIND@START[+SECONDS][=VALUE], as in late@5+1=0.3; got {text!r}"
            )
        kind, start, lasts, value = match.groups()
        if kind not in (known := KINDS + NETWORK_KINDS):
            raise unknown("--fault", "kind", kind, known)
        at = origin + float(start)
        end = at + float(lasts) if lasts else math.inf
        self.faults.append(Fault(kind, at, end, float(value) if value else None))

    def active(self, kind: str, now: float) -> Fault | None:
        for fault in self.faults:
            if fault.kind == kind and fault.start <= now < fault.end:
                return fault
        return None

    def count(self, kind: str, now: float) -> int:
        """How many have started."""
        return sum(fault.kind == kind and fault.start <= now for fault in self.faults)
