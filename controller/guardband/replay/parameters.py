"""What the law has learned, set against what the scenario stated."""

from dataclasses import dataclass
from typing import Literal

from guardband.runlog.records import Step
from guardband.scenario import Scenario
from guardband.scenario.units import per, unit_of

# The band that pages draw round an estimate, and beyond which it differs from what was stated.
# At two, a model with a dozen true parameters would often seem to have a false one.
DEVIATIONS = 3.0

Kind = Literal["factor", "constant", "delay", "load"]


@dataclass(frozen=True)
class Parameter:
    """A factor on a term, a named constant, an input's delay beyond the stated one, or a load."""

    index: int
    name: str
    kind: Kind
    unit: str
    stated: float
    value: float
    deviation: float

    @property
    def doubt(self) -> float:
        return DEVIATIONS * self.deviation

    @property
    def drift(self) -> float:
        """How far it lies from what was stated, beyond doubt."""
        return max(abs(self.value - self.stated) - self.doubt, 0.0)


def parameters_at(step: Step, names: list[str], scenario: Scenario) -> list[Parameter]:
    """Those that the step has a finite estimate of."""
    kinds: dict[str, tuple[Kind, str, float]] = {}
    for name, stated in scenario.parameter.items():
        number = stated if isinstance(stated, float | int) else stated.value
        kinds[name] = "constant", unit_of(scenario, name), number
    for name in scenario.model.inputs:
        kinds[f"delay of {name}"] = "delay", "s later", 0
    for name in scenario.model.states:
        kinds[f"load on {name}"] = "load", per(unit_of(scenario, name), "s") or "a second", 0
    found = []
    estimates = zip(names, step.parameters or (), step.deviations or (), strict=False)
    for index, (name, value, deviation) in enumerate(estimates):
        # A signal called "load" gives a term the name of a load. The loads come last.
        shown = f"{name} (term)" if name in names[index + 1 :] else name
        kind = kinds.get(shown, ("factor", "×", 1))
        if value is not None and deviation is not None:
            found.append(Parameter(index, shown, *kind, value, deviation))
    return found
