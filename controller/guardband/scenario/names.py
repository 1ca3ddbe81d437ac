"""What the names in a scenario's equations and signals stand for, and the checks on their use."""

import ast
import keyword
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from guardband.errors import InputError
from guardband.expression import names_in
from guardband.scenario.parsing import parse
from guardband.scenario.schema import Scenario
from guardband.scenario.signals import check_signal
from guardband.scenario.table import unknown

MAX_TEXT = 400_000
MAX_NAMED = 100
MAX_EQUATIONS = 60


@dataclass(frozen=True)
class Trees:
    """A scenario's expressions, parsed. `rates` are in the order of the states."""

    defined: dict[str, ast.expr]
    rates: list[ast.expr]
    readings: list[ast.expr]
    limits: dict[str, ast.expr]

    def uses(self, *trees: ast.expr) -> set[str]:
        """The names that these depend on, through any definitions."""
        names = set().union(*map(names_in, trees))
        for name in reversed(self.defined):
            if name in names:
                names |= names_in(self.defined[name])
        return names


def parse_scenario(scenario: Scenario) -> Trees:
    model, sensor = scenario.model, scenario.measurement
    equations, readings = model.equations or {}, sensor.equations if sensor else None
    limits = {
        each.name: (index, each.expression)
        for index, each in enumerate(scenario.constraint)
        if each.expression is not None
    }
    texts = [*equations.values(), *model.define.values(), *(readings or {}).values()]
    if sum(len(str(text)) for text in (*texts, *limits.values())) > MAX_TEXT:
        raise InputError(f"model.equations: expected at most {MAX_TEXT:,} characters in all")
    known = ["t", *model.states, *model.inputs, *scenario.parameter, *scenario.signal]
    defined: dict[str, ast.expr] = {}
    for name, text in model.define.items():
        defined[name] = parse(f"model.define.{name}", text, _among(text, known, defined))

    def each_of(key: str, table: dict[str, str | float] | None, names: list[str]) -> list[ast.expr]:
        if table is None:
            return []
        for name in table.keys() - names:
            raise unknown(f"{key}.{name}", "name", name, names)
        for name in (name for name in names if name not in table):
            raise InputError(f"{key}.{name}: missing; expected an expression for it")
        return [parse(f"{key}.{name}", table[name], [*known, *defined]) for name in names]

    return Trees(
        defined,
        each_of("model.equations", model.equations, model.states),
        each_of("measurement.equations", readings, scenario.sensed),
        {
            name: parse(f"constraint[{index}].expression", text, [*known, *defined])
            for name, (index, text) in limits.items()
        },
    )


def _among(text: str | float, known: list[str], defined: dict[str, ast.expr]) -> list[str]:
    """A traced model has thousands of definitions, and each names only a few."""
    words = "".join(each if f"_{each}".isidentifier() else " " for each in str(text)).split()
    return [*known, *(word for word in words if word in defined)]


def with_aliases(scenario: Scenario, names: Collection[str]) -> set[str]:
    """These names and their others: an output that reads one state is another name for it."""
    sensor, states, found = scenario.measurement, scenario.model.states, set(names)
    for output, row in zip(sensor.outputs, sensor.C or (), strict=False) if sensor else ():
        pair = {output, *(state for state, weight in zip(states, row, strict=True) if weight)}
        if len(pair) == 2 and not pair.isdisjoint(names):
            found |= pair
    return found


def disturbances(scenario: Scenario, trees: Trees) -> list[str]:
    """The signals that act on the plant, and last "t" if the equations name it."""
    if not trees.rates:
        return scenario.model.disturbances
    used = trees.uses(*trees.rates)
    own_t = "t" in (*scenario.model.states, *scenario.model.inputs)
    return [name for name in (*scenario.signal, *"t" * (not own_t)) if name in used]


def check_names(scenario: Scenario) -> None:
    model = scenario.model
    for key in ("parameter", "signal"):
        if len(getattr(scenario, key)) > MAX_NAMED:
            raise InputError(f"{key}: expected at most {MAX_NAMED} of them")
    taken = Counter({*model.states, *scenario.sensed, *model.inputs, "t"})
    for key, table in (
        ("parameter", scenario.parameter),
        ("signal", scenario.signal),
        ("model.define", model.define),
    ):
        for name in table:
            if taken[name]:
                raise InputError(f'{key}.{name}: expected a name of its own; "{name}" is taken')
            if key != "signal" and (not name.isidentifier() or keyword.iskeyword(name)):
                raise InputError(
                    f"{key}.{name}: expected a name of letters, digits and _, "
                    "that is not a word of Python's such as lambda or in"
                )
            taken[name] += 1
    for name, signal in scenario.signal.items():
        check_signal(f"signal.{name}", signal)
    _check_uses(scenario)
    _check_equations(scenario)
    _check_recipe(scenario)


def _check_uses(scenario: Scenario) -> None:
    prices = scenario.cost.price if scenario.cost else {}
    uses: list[tuple[str, object]] = [
        *((f"setpoint.{name}", value) for name, value in scenario.setpoint.items()),
        *((f"cost.price.{name}", value) for name, value in prices.items()),
        *(("model.disturbances", name) for name in scenario.model.disturbances),
        *(
            ("recipe.signals", name)
            for name in (scenario.recipe.signals if scenario.recipe else ())
        ),
        *(
            (f"constraint[{index}].{side}", bound)
            for index, constraint in enumerate(scenario.constraint)
            for side in ("min", "max")
            for bound in constraint.bounds(side)
        ),
    ]
    for key, value in uses:
        if isinstance(value, str) and value not in scenario.signal:
            raise unknown(key, "signal", value, scenario.signal)
    for name in prices.keys() - scenario.model.inputs:
        raise unknown(f"cost.price.{name}", "input", name, scenario.model.inputs)


def _check_equations(scenario: Scenario) -> None:
    model, sensor, trees = scenario.model, scenario.measurement, parse_scenario(scenario)
    if model.equations is not None:
        for key in ("A", "B", "offset", "E", "disturbances"):
            if getattr(model, key) not in (None, []):
                raise InputError(f"model.{key}: expected only without [model.equations]")
        if len(model.states) > MAX_EQUATIONS:
            raise InputError(f"model.equations: expected at most {MAX_EQUATIONS} states")
    if bool(model.disturbances) != (model.E is not None):
        raise InputError("model.E: expected E and disturbances together")
    if sensor and (sensor.C is None) == (sensor.equations is None):
        raise InputError("measurement: expected either C or [measurement.equations]")
    for name, tree in zip(scenario.sensed, trees.readings, strict=False):
        for other in trees.uses(tree) & {"t", *model.inputs, *scenario.signal} - {*model.states}:
            raise InputError(
                f'measurement.equations.{name}: expected states and parameters only, got "{other}"'
            )
    for name, tree in trees.limits.items():
        if trees.uses(tree).isdisjoint([*model.states, *model.inputs]):
            raise InputError(f'constraint "{name}": expected a state in its expression')
    used = trees.uses(*trees.rates, *trees.readings, *trees.limits.values())
    for name in scenario.parameter.keys() - used:
        raise InputError(f"parameter.{name}: no equation uses it")


def _check_recipe(scenario: Scenario) -> None:
    if scenario.recipe is None:
        return
    for name in scenario.recipe.signals:
        if scenario.signal[name].zone or scenario.signal[name].measured:
            raise InputError(f'recipe.signals: "{name}" follows the wall clock or a sensor')
    for name in scenario.recipe.within.keys() - with_aliases(scenario, scenario.setpoint):
        raise unknown(f"recipe.within.{name}", "set point", name, scenario.setpoint)
