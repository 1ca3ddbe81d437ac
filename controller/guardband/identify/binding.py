"""Which columns of a recording stand for a scenario's inputs, signals and outputs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from guardband.errors import InputError
from guardband.identify.recording import Columns, Recording, read_recording
from guardband.scenario import Scenario
from guardband.scenario.names import disturbances, parse_scenario
from guardband.tables.names import matching


def read_for(scenario: Scenario, path: Path, columns: Columns) -> Recording:
    """With all that the scenario's equations need, in its order."""
    if not scenario.model.equations or not scenario.parameter:
        raise InputError("--model: expected a scenario with [model.equations] and [parameter]")
    acting = [n for n in disturbances(scenario, parse_scenario(scenario)) if n in scenario.signal]
    bound = replace(
        columns,
        inputs=_bound("--input", columns.inputs, scenario.model.inputs),
        outputs=_bound("--output", columns.outputs, scenario.sensed),
        disturbances=_bound("--disturbance", columns.disturbances, acting),
    )
    recording = read_recording(path, bound)
    # A log offers its own signals unasked.
    u = recording.u[:, : len(bound.inputs) + len(acting)]
    return replace(recording, u=u, disturbances=recording.disturbances[: len(acting)], before=None)


def _bound(flag: str, words: Sequence[str], names: list[str]) -> list[str]:
    """A word is NAME=COL, or a column of the same name, or the column for the only name."""
    columns = {}
    for word in words:
        name, _, column = word.partition("=")
        if column and (found := matching(name, names)):
            word = column
        elif not (found := matching(word, names) or [0] * (len(names) == 1)):
            known = ", ".join(names) or "none"
            raise InputError(f'{flag}: expected NAME=COL, got "{word}"; the model has {known}')
        if found[0] in columns:
            raise InputError(f"{flag}: {names[found[0]]} is given twice")
        columns[found[0]] = word
    return [columns.get(index, name) for index, name in enumerate(names)]
