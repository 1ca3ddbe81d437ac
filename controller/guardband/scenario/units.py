"""The units that pages show. They are labels only: no number is ever converted."""

from guardband.scenario.schema import Scenario


def measured_states(scenario: Scenario) -> dict[str, str]:
    """For each output that is just one state, unscaled, that state."""
    states, sensor = scenario.model.states, scenario.measurement
    if sensor is None:
        return {name: name for name in states}
    return {
        output: states[row.index(1)]
        for output, row in zip(sensor.outputs, sensor.C or (), strict=False)
        if [weight for weight in row if weight] == [1]
    }


def unit_of(scenario: Scenario, name: str) -> str:
    """A state and the output that reads it share a unit. Empty if none is stated."""
    pairs = (pair for pair in measured_states(scenario).items() if name in pair)
    names = (name, *(other for pair in pairs for other in pair))
    return next((scenario.units[each] for each in names if each in scenario.units), "")


def unit_of_sum(scenario: Scenario, terms: dict[str, float]) -> str:
    """That of its unscaled terms, so `x + 0.2 vx` is in the unit of x."""
    found = {unit_of(scenario, name) for name, weight in terms.items() if abs(weight) == 1}
    return found.pop() if len(found) == 1 else ""


def unit_of_limit(scenario: Scenario, name: str) -> str:
    """Of a constraint, one of its sides, a joint group or a thermostat's budget."""
    if scenario.control.law == "policy":
        unit = unit_of(scenario, scenario.outputs[0])
        return f"{unit}·h" if unit and scenario.thermostat else ""
    members = next((group.constraints for group in scenario.joint if group.name == name), [])
    found = {
        unit_of_sum(scenario, each.terms)
        for each in scenario.constraint
        if each.name in members or name in (each.name, f"{each.name}.min", f"{each.name}.max")
    }
    return found.pop() if len(found) == 1 else ""


def per(unit: str, other: str) -> str:
    """The unit of a ratio, if both are known."""
    return f"{unit}/{f'({other})' if '/' in other else other}" if unit and other else ""
