"""What a log holds. Fields may be added, with defaults; none may change its meaning."""

from typing import Annotated, Any

import msgspec

FORMAT_VERSION = 1
# The mode in which the law drives the plant.
AUTO = "auto"

# JSON has no NaN or infinity; both are written as null.
Numbers = list[float | None]
Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Entry(msgspec.Struct, tag=str.lower, gc=False):
    # Since the run began, on a clock that never steps. In lock-step it is simulated time.
    time_s: Annotated[float, msgspec.Meta(ge=0, le=1e18)]


class Step(Entry):
    """One tick: what the controller was given, what it decided, and what was sent."""

    tick: Count
    y: Numbers
    applied: Numbers | None = None
    missed: Annotated[int, msgspec.Meta(ge=0, le=100_000)] = 0
    age: Numbers | None = None
    mode: str = AUTO
    sent: Numbers | None = None
    late_s: float = 0.0
    compute_s: float = 0.0
    latency_s: float | None = None
    u: Numbers | None = None
    estimate: Numbers | None = None
    mean: Numbers | None = None
    psi: Numbers | None = None
    margins: Numbers | None = None
    backoff: Numbers | None = None
    branch: Annotated[int, msgspec.Meta(ge=-1, le=127)] = -1
    saturated: bool = False
    fault: bool = False
    backoff_noise: Numbers | None = None
    backoff_parameters: Numbers | None = None
    backoff_adaptive: Numbers | None = None
    parameters: Numbers | None = None
    deviations: Numbers | None = None
    signals: Numbers | None = None
    proposed: Numbers | None = None


class Event(Entry):
    """Something for people to read. Replay needs none of these."""

    kind: str
    text: str


class Reset(Entry):
    """The controller began anew, with its limits' schedule at this tick."""

    tick: Count


class Change(Entry):
    """The controller took on this scenario's set points and limits."""

    scenario: dict[str, Any]


class Told(Entry):
    """The controller was told a "forecast" of a signal, a "recipe" order, or the "clock"."""

    kind: str
    name: str = ""
    seconds: list[float] = msgspec.field(default_factory=list)
    values: list[float] = msgspec.field(default_factory=list)


class Checkpoint(Entry):
    """The controller's whole state, from which replay can begin. `dropped` records precede it."""

    scenario: dict[str, Any]
    snapshot: dict[str, Any] | None
    dropped: Count = 0


class Header(Entry):
    """The first record of each file; a checkpoint follows it."""

    version: str
    run: str
    part: Count
    started_ns: Count
    purpose: str
    scenario: dict[str, Any]
    limit_names: list[str]
    gains: dict[str, Any] | None
    format: int = FORMAT_VERSION
    law_version: int = 1
    parameter_names: list[str] = msgspec.field(default_factory=list)


class End(Entry):
    """The last record of a file that was closed in good order."""

    reason: str
    continued: bool = False
    dropped: Count = 0


Record = Step | Event | Reset | Change | Told | Checkpoint | Header | End

encode = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(Record).decode


def json_schema(kind: type[Entry]) -> bytes:
    """Foxglove refuses a schema with alternatives, so this one leaves null unmentioned."""
    _, schemas = msgspec.json.schema_components([kind])
    return encode(_plain(schemas[kind.__name__]))


def _plain(schema: dict[str, Any]) -> dict[str, Any]:
    if "anyOf" in schema:
        return _plain(next(option for option in schema["anyOf"] if option["type"] != "null"))
    kind = schema.get("type", "string")
    if kind == "array":
        return {"type": kind, "items": _plain(schema["items"])}
    if kind == "object":
        fields = schema.get("properties", {})
        return {"type": kind, "properties": {name: _plain(f) for name, f in fields.items()}}
    return {"type": kind}
