"""The tables of a scenario file."""

from typing import Annotated, Literal

import msgspec

from guardband.scenario.hardware import Device, Trip
from guardband.scenario.link import Link
from guardband.scenario.signals import Recipe, Signal
from guardband.scenario.simulation import Simulation
from guardband.scenario.table import Table
from guardband.scenario.thermostat import Thermostat

FORMAT_VERSION = 1

Rows = list[list[float]]
# A number times the identity, a diagonal, or a list of rows.
Square = float | list[float | list[float]]
Positive = Annotated[float, msgspec.Meta(gt=0)]
NonNegative = Annotated[float, msgspec.Meta(ge=0)]
# A number, a signal's name, or several of these, of which the tightest holds.
Bound = float | str | list[float | str]


class Model(Table, frozen=True):
    """x' = A x + B u + E d + offset + w, or its `equations`. A new rig has only the names."""

    states: list[str]
    inputs: list[str]
    time: Literal["continuous", "discrete"] | None = None
    A: Square | None = None
    B: Rows | None = None
    offset: list[float] | None = None
    noise_covariance: Square | None = None
    delay_s: NonNegative = 0.0
    uncertainty: float = 0.2
    noise_per_second: Square | None = None
    disturbances: list[str] = msgspec.field(default_factory=list)
    E: Rows | None = None
    define: dict[str, str | float] = msgspec.field(default_factory=dict)
    equations: dict[str, str | float] | None = None


class Parameter(Table, frozen=True):
    value: float
    std: NonNegative | None = None


class Measurement(Table, frozen=True):
    outputs: list[str]
    noise_covariance: Square
    C: Rows | None = None
    equations: dict[str, str | float] | None = None


class Initial(Table, frozen=True):
    mean: list[float] | None = None
    covariance: Square | None = None


class Cost(Table, frozen=True):
    Q: Square | None = None
    R: Square | None = None
    discount: float = 1.0
    change: Square | None = None
    price: dict[str, float | str] = msgspec.field(default_factory=dict)


class Input(Table, frozen=True):
    min: float | None = None
    max: float | None = None
    max_rate: Positive | None = None
    safe: float | None = None


class Stage(Table, frozen=True):
    """What a constraint becomes from `at_s` on. Keys left out keep their last value."""

    at_s: NonNegative
    terms: dict[str, float] | None = None
    min: float | None = None
    max: float | None = None
    risk: float | None = None


class Constraint(Table, frozen=True):
    terms: dict[str, float] = msgspec.field(default_factory=dict)
    name: str = ""
    min: Bound | None = None
    max: Bound | None = None
    risk: float | None = None
    schedule: list[Stage] = msgspec.field(default_factory=list)
    expression: str | None = None
    over_s: Positive | None = None
    rank: Annotated[int, msgspec.Meta(ge=1, le=1000)] | None = None

    def bounds(self, side: str) -> list[float | str]:
        """The numbers and signals that set its "min" or "max"."""
        bound: Bound | None = getattr(self, side)
        return bound if isinstance(bound, list) else [] if bound is None else [bound]

    @property
    def numbers(self) -> tuple[float | None, float | None]:
        """Its min and max, but for any signals."""
        low, high = ([b for b in self.bounds(s) if not isinstance(b, str)] for s in ("min", "max"))
        return max(low, default=None), min(high, default=None)


class Joint(Table, frozen=True):
    """One risk for the event that any of several constraints is broken."""

    name: str
    constraints: list[str]
    risk: float


class Control(Table, frozen=True):
    law: Literal["default", "filter", "paper", "lqr", "policy"] = "default"
    penalty: Positive | None = None
    policy: str | None = None
    sensor_timeout_s: Positive | None = None


class Scenario(Table, frozen=True):
    model: Model
    version: int = FORMAT_VERSION
    name: str = "scenario"
    rate_hz: Positive = 10.0
    measurement: Measurement | None = None
    initial: Initial = Initial()
    cost: Cost | None = None
    setpoint: dict[str, float | str] = msgspec.field(default_factory=dict)
    input: dict[str, Input] = msgspec.field(default_factory=dict)
    constraint: list[Constraint] = msgspec.field(default_factory=list)
    joint: list[Joint] = msgspec.field(default_factory=list)
    control: Control = Control()
    link: Link = msgspec.field(default_factory=Link)
    simulation: Simulation = msgspec.field(default_factory=Simulation)
    thermostat: Thermostat | None = None
    device: list[Device] = msgspec.field(default_factory=list)
    trip: dict[str, Trip] = msgspec.field(default_factory=dict)
    units: dict[str, str] = msgspec.field(default_factory=dict)
    parameter: dict[str, float | Parameter] = msgspec.field(default_factory=dict)
    signal: dict[str, Signal] = msgspec.field(default_factory=dict)
    recipe: Recipe | None = None

    @property
    def sensed(self) -> list[str]:
        """The names of the model's own outputs."""
        return self.measurement.outputs if self.measurement else self.model.states

    @property
    def outputs(self) -> list[str]:
        """The names of all the readings, in order: those, and then any measured signals."""
        return self.sensed + [name for name, signal in self.signal.items() if signal.measured]

    @property
    def caps(self) -> list[Constraint]:
        """The hard constraints: those on inputs alone, with no risk."""
        shared, inputs = {n for j in self.joint for n in j.constraints}, set(self.model.inputs)
        return [
            each
            for each in self.constraint
            if each.risk is None
            and each.name not in shared
            and each.terms
            and inputs >= {*each.terms}
        ]

    @property
    def chance_constraints(self) -> list[Constraint]:
        hard = {each.name for each in self.caps}
        return [each for each in self.constraint if each.name not in hard]

    @property
    def period_s(self) -> float:
        return 1 / self.rate_hz

    @property
    def input_limits(self) -> list[Input]:
        """Each input's table, in the model's order."""
        return [self.input.get(name, Input()) for name in self.model.inputs]

    @property
    def safe_input(self) -> list[float]:
        """As stated, or else the value nearest 0 within the input's limits."""
        return [_safe(limits) for limits in self.input_limits]

    @property
    def sensor_timeout_s(self) -> float:
        """How long a sensor may stay silent before the safe input takes over."""
        return self.control.sensor_timeout_s or max(2.0, 3 * self.period_s)


def _safe(limits: Input) -> float:
    if limits.safe is not None:
        return limits.safe
    at_least = 0.0 if limits.min is None else max(0.0, limits.min)
    return at_least if limits.max is None else min(at_least, limits.max)
