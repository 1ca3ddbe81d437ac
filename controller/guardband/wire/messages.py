"""What the daemon and the plant side say to each other. docs/wire-protocol.md is the reference.

Unknown keys are ignored, so a field with a default may be added without a new VERSION.
"""

from typing import Annotated, Literal

import msgspec

VERSION = 1

Id = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
# A double holds any such tick exactly, and a sum of two cannot overflow an int64.
Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
# The bounds also refuse NaN and infinity, which a plain `float` accepts.
Finite = Annotated[float, msgspec.Meta(ge=-1e100, le=1e100)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Text = Annotated[str, msgspec.Meta(max_length=2000)]
Table = dict[str, float | str | dict[str, float | str]]

Action = Literal["arm", "disarm", "clear"]
Source = Literal["command", "hold", "safe"]


class Message(msgspec.Struct, tag=str.lower, gc=False):
    """One msgpack map, whose `type` is the class's name in lower case."""


class Hello(Message):
    version: int
    inputs: list[str]
    outputs: list[str]
    rate_hz: Finite
    observer: bool = False
    # The scenario's `[input]` tables in the inputs' order, and its `[trip]` tables by name.
    input_limits: list[Table] | None = None
    trips: dict[str, Table] | None = None


class Welcome(Message):
    version: int
    boot: Id
    lease: Id
    # A plant that does not say what it is gets the cautious reading.
    hardware: bool = True
    lockstep: bool = False


class Refusal(Message):
    reason: Literal["version", "mismatch", "busy", "lease"]
    detail: Text = ""
    lease: Id | None = None


class Sample(Message):
    """`applied`, `source` and `latency_s` describe the period that this sample ends."""

    boot: Id
    tick: Count
    y: list[float | None]
    applied: list[Finite]
    age_s: list[Seconds] | None = None
    armed: bool = True
    fault: Text | None = None
    source: Source = "command"
    latency_s: Seconds | None = None
    late_s: Seconds | None = None


class Command(Message):
    boot: Id
    lease: Id
    tick: Count
    u: list[Finite]


class Heartbeat(Message):
    boot: Id
    lease: Id


class Status(Message):
    """The answer to a heartbeat: at a slow rate, the only news between samples."""

    boot: Id
    armed: bool
    fault: Text | None = None


class Request(Message):
    boot: Id
    lease: Id
    sequence: Count
    action: Action


class Reply(Message):
    sequence: Count
    error: Text | None = None


class Bye(Message):
    boot: Id
    lease: Id = 0


ToPlant = Hello | Command | Heartbeat | Request | Bye
ToDaemon = Welcome | Refusal | Sample | Status | Reply | Bye
