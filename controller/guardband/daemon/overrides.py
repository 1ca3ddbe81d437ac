"""The operator's set points and limits, held apart from the file that they are laid over."""

from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec.structs import replace

from guardband.errors import InputError
from guardband.scenario import Scenario, with_limit, with_setpoint
from guardband.scenario.changes import find_limit
from guardband.scenario.names import with_aliases
from guardband.scenario.schema import Constraint

Key = Literal["setpoint", "min", "max", "risk"]


class Override(msgspec.Struct, frozen=True):
    """One ordered value. `stated` is what the file said of that key then, to show a later edit."""

    name: str
    key: Key
    value: float
    stated: str

    def __str__(self) -> str:
        what = "the set point" if self.key == "setpoint" else f"the {self.key}"
        return f"{what} of {self.name}, {self.value:.12g}"


@dataclass(frozen=True)
class Overrides:
    """`in_force` is the scenario of the `file` with all of the `entries` laid over it."""

    file: Scenario
    in_force: Scenario
    entries: tuple[Override, ...] = ()

    def with_setpoint(self, values: dict[str, float]) -> "Overrides":
        changed = with_setpoint(self.in_force, values)
        replaced = with_aliases(self.file, values)
        kept = [e for e in self.entries if e.key != "setpoint" or e.name not in replaced]
        new = [self._entry(name, "setpoint", value) for name, value in values.items()]
        return Overrides(self.file, changed, (*kept, *new))

    def with_limit(self, name: str, values: dict[Key, float]) -> "Overrides":
        """Each order starts from the file's schedule, so that an earlier one has erased nothing."""
        stated = find_limit(self.file, name)
        own = [e for e in self.entries if e.key != "setpoint" and e.name == stated.name]
        constraints = [
            original if original is stated else current
            for original, current in zip(
                self.file.constraint, self.in_force.constraint, strict=True
            )
        ]
        wanted: dict[str, float] = {e.key: e.value for e in own} | dict(values.items())
        # By the name as given, which is refused if it is one side's and the order has a risk.
        name = name if "risk" in values else stated.name
        changed = with_limit(replace(self.in_force, constraint=constraints), name, **wanted)
        kept = [e for e in self.entries if e not in own or e.key not in values]
        new = [self._entry(stated.name, key, value) for key, value in values.items()]
        return Overrides(self.file, changed, (*kept, *new))

    def _entry(self, name: str, key: Key, value: float) -> Override:
        return Override(name, key, value, _stated(self.file, name, key))


def take_up(file: Scenario, entries: tuple[Override, ...]) -> tuple[Overrides, list[str]]:
    """An earlier run's entries over today's file, and a sentence on each."""
    overrides, said = Overrides(file, file), []
    # A limit's keys go together: a new min may be above the old max.
    orders: dict[tuple[bool, str], list[Override]] = {}
    for entry in entries:
        if entry.stated == _stated(file, entry.name, entry.key):
            orders.setdefault((entry.key == "setpoint", entry.name), []).append(entry)
        else:
            said.append(f"dropped the operator's order for {entry}: the file has been edited")
    for (is_setpoint, name), order in orders.items():
        try:
            if is_setpoint:
                overrides = overrides.with_setpoint({name: order[0].value})
            else:
                overrides = overrides.with_limit(name, {e.key: e.value for e in order})
        except InputError as error:
            said += [f"dropped the operator's order for {entry}: {error}" for entry in order]
        else:
            said += [f"took up the operator's order for {entry}" for entry in order]
    return overrides, said


def _stated(file: Scenario, name: str, key: Key) -> str:
    stated: object
    if key == "setpoint":
        stated = {n: x for n, x in file.setpoint.items() if n in with_aliases(file, [name])}
    else:
        constraints = [_through_time(each, key) for each in file.constraint if each.name == name]
        stated = constraints or [each.risk for each in file.joint if each.name == name]
    return msgspec.json.encode(stated, order="sorted").decode()


def _through_time(constraint: Constraint, key: Key) -> object:
    """With its terms, as a value that was meant for other terms means nothing."""
    schedule = [(stage.at_s, getattr(stage, key)) for stage in constraint.schedule]
    changes = [(at_s, value) for at_s, value in schedule if value is not None]
    return constraint.expression or constraint.terms, getattr(constraint, key), changes
