"""A scenario's expressions, with the constants and definitions that each set of them needs."""

import ast
from typing import TYPE_CHECKING

from guardband.model.equations import Constant, Equations
from guardband.scenario.names import Trees, disturbances, parse_scenario
from guardband.scenario.schema import Parameter, Scenario

if TYPE_CHECKING:
    from guardband.model.symbolic import Curves


def plant_equations(scenario: Scenario, uncertainty: float | None = None) -> Equations:
    """The states' rates. `uncertainty` stands in for the model's."""
    share = scenario.model.uncertainty if uncertainty is None else uncertainty
    trees = parse_scenario(scenario)
    names = (scenario.model.inputs, disturbances(scenario, trees))
    equations = _equations(scenario, trees, trees.rates, *names, share)
    return equations.with_factors(share) if share and not equations.constants else equations


def sensor_equations(scenario: Scenario) -> Equations | None:
    if not (scenario.measurement and scenario.measurement.equations):
        return None
    trees = parse_scenario(scenario)
    return _equations(scenario, trees, trees.readings, [], [], 0)


def limit_equations(scenario: Scenario, constraints: list[str]) -> Equations:
    trees, model = parse_scenario(scenario), scenario.model
    chosen = [trees.limits[name] for name in constraints]
    clock = "the time" if "t" in (*model.states, *model.inputs) else "t"
    return _equations(scenario, trees, chosen, model.inputs, [*scenario.signal, clock], 0)


def curves(equations: Equations) -> "Curves":
    from guardband.model.symbolic import Curves

    return Curves(equations)


def _equations(
    scenario: Scenario,
    trees: Trees,
    chosen: list[ast.expr],
    inputs: list[str],
    signals: list[str],
    share: float,
) -> Equations:
    used, constants = trees.uses(*chosen), []
    for name, given in scenario.parameter.items():
        value, std = (given.value, given.std) if isinstance(given, Parameter) else (given, None)
        if name in used:
            constants.append(Constant(name, value, share * abs(value) if std is None else std))
    defined = {name: tree for name, tree in trees.defined.items() if name in used}
    return Equations(scenario.model.states, inputs, signals, constants, defined, chosen)
