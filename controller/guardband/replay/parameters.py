"""What the law has learned, set against what the scenario stated."""

from dataclasses import dataclass
from typing import Literal

from guardband.runlog.records import Step
from guardband.scenario import Scenario
from guardband.scenario.units import per, unit_of

# The band that pages draw round an estimate, and beyond which it differs from what was stated.
DEVIATIONS = 2.0

Kind = Literal["factor", "delay", "load"]


@dataclass(frozen=True)
class Parameter:
    """A factor on a stated term, an input's delay beyond the stated one, or a load on a state."""

    index: int
    name: str
    kind: Kind
    unit: str
    value: float
    deviation: float

    @property
    def stated(self) -> float:
        return 1.0 if self.kind == "factor" else 0.0

    @property
    def doubt(self) -> float:
        return DEVIATIONS * self.deviation

    @property
    def drift(self) -> float:
        """How far it lies from what was stated, beyond doubt."""
        return max(abs(self.value - self.stated) - self.doubt, 0.0)


def parameters_at(step: Step, names: list[str], scenario: Scenario) -> list[Parameter]:
    """Those that the step has a finite estimate of."""
    kinds: dict[str, tuple[Kind, str]] = {}
    for name in scenario.model.inputs:
        kinds[f"delay of {name}"] = "delay", "s later"
    for name in scenario.model.states:
        kinds[f"load on {name}"] = "load", per(unit_of(scenario, name), "s") or "a second"
    found = []
    estimates = zip(names, step.parameters or (), step.deviations or (), strict=False)
    for index, (name, value, deviation) in enumerate(estimates):
        # A signal called "load" gives a term the name of a load. The loads come last.
        shown = f"{name} (term)" if name in names[index + 1 :] else name
        kind, unit = kinds.get(shown, ("factor", "×"))
        if value is not None and deviation is not None:
            found.append(Parameter(index, shown, kind, unit, value, deviation))
    return found
