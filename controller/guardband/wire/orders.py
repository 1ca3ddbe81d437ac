"""What the daemon and its operators and viewers say to each other."""

from typing import Annotated, Any, Literal

import msgspec

from guardband.wire.ahead import Ahead
from guardband.wire.messages import Action, Finite, Message


class Look(Message):
    """Changes nothing, and so needs no token."""


class Stop(Message):
    pass


class Arming(Message):
    action: Action


class Setpoint(Message):
    values: dict[str, Finite]


class Limit(Message):
    name: str
    min: Finite | None = None
    max: Finite | None = None
    risk: Finite | None = None


class Manual(Message):
    """Inputs left out stay where they are."""

    values: dict[str, Finite]


class Auto(Message):
    over_s: Annotated[float, msgspec.Meta(ge=0, le=1e6)] | None = None


class Forecast(Message):
    """`seconds` count from now."""

    name: str
    seconds: list[Finite]
    values: list[Finite]


class Recipe(Message):
    action: Literal["start", "hold", "resume", "reset"]


Order = Look | Stop | Arming | Setpoint | Limit | Manual | Auto | Forecast | Recipe


def is_stop(order: Order) -> bool:
    """Whether the order can only bring the safe input, and so needs no token and waits for none."""
    return isinstance(order, Stop) or order == Arming("disarm")


class Ask(Message):
    """`token` is from the answer to a `look` just before. It is good once, and briefly."""

    version: int
    order: Order
    token: int = 0


class ForecastState(msgspec.Struct):
    """`trouble` says what is wrong with a signal's forecast or reading, if anything is."""

    age_s: float | None
    ends_in_s: float | None
    trouble: str | None


class State(msgspec.Struct):
    name: str
    pid: int
    endpoint: str
    connected: bool
    hardware: bool
    armed: bool
    fault: str | None
    mode: str
    tick: int | None
    steps: int
    missed: int
    late: int
    dropped: int
    log: str
    log_error: str | None
    outputs: dict[str, float | None]
    inputs: dict[str, float | None]
    margins: dict[str, float | None]
    setpoint: dict[str, float]
    limits: dict[str, dict[str, float]]
    signals: dict[str, float | None] = msgspec.field(default_factory=dict)
    forecasts: dict[str, ForecastState] = msgspec.field(default_factory=dict)
    # "ready", "running", "waiting" or "held", and the seconds that its clock reads.
    recipe: tuple[str, float] | None = None


class Answer(Message):
    """`bad_input` tells an order that makes no sense from one that cannot be done now."""

    version: int
    state: State | None = None
    token: int = 0
    error: str | None = None
    bad_input: bool = False


class Turn(Message):
    """To the controller behind a safety filter, at each tick. None stands for no reading."""

    version: int
    turn: int
    tick: int
    y: list[float | None]
    applied: list[float]


class Proposal(Message):
    """Its answer to one turn. With no turn, it only asks for them."""

    version: int
    turn: int = 0
    u: list[Finite] = msgspec.field(default_factory=list)


class Pulse(Message):
    """On the telemetry socket twice a second, plant or no plant, between the log's records."""

    version: int
    run: str
    state: State
    limit_names: list[str]
    scenario: dict[str, Any]
    time_s: Annotated[float, msgspec.Meta(ge=0, le=1e18)] = 0.0
    purpose: str = "run"
    parameter_names: list[str] = msgspec.field(default_factory=list)
    ahead: Ahead | None = None
