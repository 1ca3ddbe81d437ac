"""How a scenario's names and a plant's states correspond."""

from dataclasses import dataclass

import numpy as np

from guardband.errors import InputError
from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.arrays import signal_row
from guardband.scenario.stages import stages
from guardband.scenario.table import unknown
from guardband_sim.physics import Physics


@dataclass(frozen=True)
class Wiring:
    """`states` and `outputs` turn the plant's state into the scenario's.

    `index` gives the plant's state for each name that has one. A fitted model has states that no
    plant has: `known` projects the scenario's state on the part that the plant determines.
    """

    index: dict[str, int]
    states: Array
    outputs: Array
    known: Array

    def vector(self, key: str, values: dict[str, float]) -> Array:
        """Named values as a column of the plant's state."""
        column = np.zeros((self.states.shape[1], 1))
        for name, value in values.items():
            if name not in self.index:
                raise unknown(f"{key}.{name}", "state of this plant", name, self.index)
            column[self.index[name]] += value
        return column

    def determines(self, rows: Array) -> bool:
        """Whether the plant gives these sums of the scenario's states their true values."""
        return bool(np.abs(rows @ self.known - rows).max() <= 1e-9 * np.abs(rows).max())


def wire(scenario: Scenario, physics: Physics) -> Wiring:
    states, identity = scenario.model.states, np.eye(len(physics.states))
    C = np.array([signal_row(scenario, {name: 1}) for name in scenario.sensed])
    if scenario.measurement and scenario.measurement.C:
        C = np.array(scenario.measurement.C)
    if scenario.simulation.plant == "linear":
        return Wiring({name: row for row, name in enumerate(states)}, identity, C, identity)
    own = {name: row for row, name in enumerate(physics.states)}
    own |= {alias: own[name] for alias, name in physics.aliases.items()}
    for name, target in scenario.simulation.signals.items():
        if target not in own:
            raise unknown(f"simulation.signals.{name}", "signal", target, own)
    targets = {name: name for name in (*states, *scenario.sensed)} | scenario.simulation.signals
    index = {name: own[target] for name, target in targets.items() if target in own}
    named = np.reshape([signal_row(scenario, {name: 1}) for name in index], (-1, len(states)))
    inverse = np.linalg.pinv(named)
    to_states = inverse @ identity[list(index.values())]
    outputs = C @ to_states
    for row, name in enumerate(scenario.sensed):
        if name in index:
            outputs[row] = identity[index[name]]
    wiring = Wiring(index, to_states, outputs, inverse @ named)
    limited = (name for c in scenario.constraint for _, form in stages(c) for name in form.terms)
    for name in dict.fromkeys([*scenario.sensed, *limited]):
        if name not in scenario.model.inputs and not wiring.determines(
            signal_row(scenario, {name: 1})
        ):
            raise InputError(
                f'simulation.signals: the {scenario.simulation.plant} plant has no "{name}"; '
                f'expected signals = {{ "{name}" = "..." }} with one of: {", ".join(own)}'
            )
    return wiring
