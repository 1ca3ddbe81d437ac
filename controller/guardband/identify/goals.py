"""Limits, set points and risk, given on the user's own names, as a scenario's tables."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from guardband.errors import InputError
from guardband.identify.recording import Recording, position
from guardband.scenario.schema import Constraint, Input

DEFAULT_RISK = 0.05


@dataclass(frozen=True)
class Goals:
    """`min` and `max` name inputs or outputs. A risk under the name "" is for every output."""

    setpoint: Mapping[str, float] = field(default_factory=dict)
    min: Mapping[str, float] = field(default_factory=dict)
    max: Mapping[str, float] = field(default_factory=dict)
    risk: Mapping[str, float] = field(default_factory=dict)
    safe: Mapping[str, float] = field(default_factory=dict)
    max_rate: Mapping[str, float] = field(default_factory=dict)
    rate_hz: float | None = None
    uncertainty: float | None = None
    matrices: bool = False

    def spelled_as(self, recording: Recording) -> "Goals":
        """With each name as the recording has it, or an error for one that it lacks."""
        inputs, outputs = recording.inputs, recording.outputs

        def spelled(
            flag: str, kind: str, given: Mapping[str, float], names: list[str]
        ) -> dict[str, float]:
            return {n and names[position(flag, kind, n, names)]: v for n, v in given.items()}

        return dataclasses.replace(
            self,
            setpoint=spelled("--setpoint", "output", self.setpoint, outputs),
            min=spelled("--min", "signal", self.min, outputs + inputs),
            max=spelled("--max", "signal", self.max, outputs + inputs),
            risk=spelled("--risk", "output", self.risk, outputs),
            safe=spelled("--safe", "input", self.safe, inputs),
            max_rate=spelled("--max-rate", "input", self.max_rate, inputs),
        )

    def input_table(self, name: str, known: Input, recorded: tuple[float, float]) -> Input:
        """A limit that neither a flag nor the rig states is the edge of what was recorded."""
        safe = self.safe.get(name, known.safe)
        low, high = (
            edge(each, each if safe is None else safe)
            for edge, each in zip((min, max), recorded, strict=True)
        )
        return Input(
            min=self.min.get(name, low if known.min is None else known.min),
            max=self.max.get(name, high if known.max is None else known.max),
            max_rate=self.max_rate.get(name, known.max_rate),
            safe=safe,
        )

    def constraints(self, outputs: list[str], carried: list[Constraint]) -> list[Constraint]:
        """The rig's constraints, amended by the flags, and then the flags' own."""
        # A cap on the inputs stays hard.
        result = [
            replace(c, risk=self.risk.get("", c.risk)) if c.terms.keys() & outputs else c
            for c in carried
        ]
        for name in outputs:
            if self.min.get(name, -math.inf) >= self.max.get(name, math.inf):
                raise InputError(f"{name}: expected --min below --max")
            own = [i for i, c in enumerate(result) if c.terms == {name: 1}]
            for side, given in (("min", self.min), ("max", self.max)):
                if name not in given:
                    continue
                same = [i for i in own if getattr(result[i], side) is not None]
                if same:
                    result[same[0]] = replace(result[same[0]], **{side: given[name]}, schedule=[])
                    continue
                own.append(len(result))
                risk = self.risk.get("", DEFAULT_RISK)
                new = Constraint({name: 1.0}, f"{name}_{side}", risk=risk)
                result.append(replace(new, **{side: given[name]}))
            if name in self.risk and not own:
                raise InputError(f'--risk: "{name}" has no limit; give it --min or --max')
            for index in own if name in self.risk else ():
                result[index] = replace(result[index], risk=self.risk[name])
        if self.risk and not result:
            raise InputError("--risk: there is no limit to take it; give an output --min or --max")
        return result
