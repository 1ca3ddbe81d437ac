"""The `[simulation]` table: which plant stands in for the real one, and how it differs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal

import msgspec

from guardband.errors import InputError
from guardband.scenario.table import Table, convert, unknown

if TYPE_CHECKING:
    from guardband.scenario.schema import Scenario

_MOST_STEPS_LATE = 10_000

# The bounds keep a product of parameters finite.
Number = Annotated[float, msgspec.Meta(ge=-1e12, le=1e12)]
NonNegative = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Positive = Annotated[float, msgspec.Meta(ge=1e-12, le=1e12)]
Celsius = Annotated[float, msgspec.Meta(gt=-273.15, le=2000)]
Share = Annotated[float, msgspec.Meta(ge=0, lt=1)]
# A number, or the [low, high] from which each run draws its own. `_SPANS` has their bounds, as
# msgspec crashes on a union of a bounded number and a pair.
Span = float | list[float]
_SPANS: dict[str, Any] = {
    **dict.fromkeys(["parameters", "terms", "gain"], Number),
    **dict.fromkeys(["delay_s", "friction", "backlash", "sensor_lag_s"], NonNegative),
    "dropout": Share,
}


class LinearParameters(Table, frozen=True):
    """The scenario's own model needs none."""


class QuadrotorParameters(Table, frozen=True):
    """SI units. Each side's pair of rotors counts as one."""

    mass: Positive = 1.0
    inertia: Positive = 0.01
    arm: Positive = 0.15
    gravity: Positive = 9.81
    motor_lag_s: Positive = 0.03
    max_rotor_thrust: Positive = 8.0
    thrust_trim: Number = 0.0
    drag: NonNegative = 0.1
    quadratic_drag: NonNegative = 0.02
    wind_x: Number = -1.5
    wind_y: Number = 0.0
    turbulence: NonNegative = 1.0
    turbulence_time_s: Positive = 1.0
    torque_noise: NonNegative = 0.001


class HeaterParameters(Table, frozen=True):
    """Watts, joules and degrees Celsius. The defaults behave like a TCLab."""

    ambient: Celsius = 21.0
    max_power_w: Positive = 1.0
    heat_capacity: Positive = 1.95
    convection: Positive = 0.0106
    radiating_area: NonNegative = 3.6e-4
    coupling: NonNegative = 0.003
    sensor_lag_s: Positive = 15.0
    noise: NonNegative = 0.03
    sensor_noise: NonNegative = 0.043
    quantum: NonNegative = 0.3223


class TclParameters(Table, frozen=True):
    """Kilowatts, kilowatt-hours and degrees Celsius."""

    ambient: Celsius = 32.0
    resistance: Positive = 2.0
    capacitance: Positive = 2.0
    cop: Positive = 2.5
    max_thermal_kw: Positive = 14.0
    noise: NonNegative = 0.3
    noise_interval_s: Positive = 900.0


class MotorParameters(Table, frozen=True):
    """SI units, at the gearbox's output shaft."""

    inertia: Positive = 1.0
    resistance: Positive = 2.5
    motor_constant: Positive = 1.0
    viscous_friction: NonNegative = 0.1
    coulomb_friction: NonNegative = 0.02
    static_friction: NonNegative = 0.03
    load: Number = 0.0
    max_voltage: Positive = 12.0
    torque_noise: NonNegative = 0.06
    quantum: NonNegative = 0.0


_PARAMETERS: dict[str, type[Table]] = {
    "linear": LinearParameters,
    "quadrotor": QuadrotorParameters,
    "heater": HeaterParameters,
    "tcl": TclParameters,
    "motor": MotorParameters,
}


class Gust(Table, frozen=True):
    """A one-off kick to the state."""

    at_s: NonNegative
    kick: dict[str, float]


class Change(Table, frozen=True):
    """From `at_s` on, these parameters of the equations are so many times what they were."""

    at_s: NonNegative
    times: dict[str, Number]


class Simulation(Table, frozen=True):
    plant: Literal["linear", "quadrotor", "heater", "tcl", "motor"] = "linear"
    uncertainty: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    parameters: dict[str, Span] = msgspec.field(default_factory=dict)
    terms: dict[str, Span] = msgspec.field(default_factory=dict)
    signals: dict[str, str] = msgspec.field(default_factory=dict)
    gain: Span = 1.0
    delay_s: Span | None = None
    noise_scale: NonNegative = 1.0
    noise_time_s: NonNegative = 0.0
    noise_degrees_of_freedom: Annotated[float, msgspec.Meta(gt=2)] | None = None
    sensor_noise_scale: NonNegative = 1.0
    bias: dict[str, float] = msgspec.field(default_factory=dict)
    sensor_bias: dict[str, float] = msgspec.field(default_factory=dict)
    gust: list[Gust] = msgspec.field(default_factory=list)
    change: list[Change] = msgspec.field(default_factory=list)
    friction: dict[str, Span] = msgspec.field(default_factory=dict)
    backlash: dict[str, Span] = msgspec.field(default_factory=dict)
    sensor_lag_s: dict[str, Span] = msgspec.field(default_factory=dict)
    dropout: dict[str, Span] = msgspec.field(default_factory=dict)
    dropout_s: NonNegative = 0.0

    @property
    def longest_delay_s(self) -> float:
        return _ends(self.delay_s or 0.0)[1]


def _ends(value: Span) -> list[float]:
    return value if isinstance(value, list) else [value, value]


def _check_spans(simulation: Simulation) -> None:
    for key, kind in _SPANS.items():
        stated = getattr(simulation, key)
        for name, value in stated.items() if isinstance(stated, dict) else [("", stated)]:
            where, ends = (
                f"simulation.{key}.{name}".rstrip("."),
                _ends(0.0 if value is None else value),
            )
            if len(ends) != 2 or ends[0] > ends[1]:
                raise InputError(f"{where}: expected a number or [low, high], got {value}")
            for end in ends:
                convert(end, kind, where)


def plant_parameters(simulation: Simulation) -> Table:
    """The chosen plant's parameters, with its defaults filled in and each range at its middle."""
    # The ends are converted only to check them.
    *_, middle = (
        convert(
            {name: pick(_ends(value)) for name, value in simulation.parameters.items()},
            _PARAMETERS[simulation.plant],
            "simulation.parameters",
        )
        for pick in (min, max, lambda ends: sum(ends) / 2)
    )
    return middle


def check_simulation(scenario: "Scenario") -> None:
    simulation, states = scenario.simulation, scenario.model.states
    _check_spans(simulation)
    by_equations = simulation.plant == "linear" and scenario.model.equations is not None
    if not by_equations:
        plant_parameters(simulation)
    if simulation.change and not by_equations:
        raise InputError("simulation.change: expected only for a plant of [model.equations]")
    if simulation.signals and simulation.plant == "linear":
        raise InputError('simulation.signals: expected only with a plant other than "linear"')
    if simulation.terms and simulation.plant != "linear":
        raise InputError('simulation.terms: expected only with the "linear" plant')
    if (delay_s := simulation.longest_delay_s) > (most_s := _MOST_STEPS_LATE * scenario.period_s):
        raise InputError(f"simulation.delay_s: expected at most {most_s:g}, got {delay_s:g}")
    signals = [*states, *scenario.outputs]
    pushable = states if simulation.plant == "linear" else signals
    named: list[tuple[str, Iterable[str], str, list[str]]] = [
        ("signals", simulation.signals, "signal", signals),
        *(
            (f"change[{i}].times", c.times, "parameter", [*scenario.parameter])
            for i, c in enumerate(simulation.change)
        ),
        ("bias", simulation.bias, "state", pushable),
        ("friction", simulation.friction, "state", pushable),
        ("backlash", simulation.backlash, "signal", [*scenario.model.inputs, *scenario.outputs]),
        ("sensor_lag_s", simulation.sensor_lag_s, "output", scenario.outputs),
        ("dropout", simulation.dropout, "output", scenario.outputs),
        ("sensor_bias", simulation.sensor_bias, "output", scenario.outputs),
        *((f"gust[{i}].kick", g.kick, "state", pushable) for i, g in enumerate(simulation.gust)),
    ]
    for key, names, kind, known in named:
        for name in names:
            if name not in known:
                raise unknown(f"simulation.{key}.{name}", kind, name, known)
