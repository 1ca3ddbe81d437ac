"""A linear model's coefficients, drawn for each run."""

from collections.abc import Iterator

import numpy as np

from guardband.model import Array
from guardband.model.stated import StatedModel
from guardband.scenario.simulation import Span
from guardband.scenario.table import unknown
from guardband_sim.population import Population


def drawn_matrix(model: StatedModel, factors: dict[str, Span], population: Population) -> Array:
    """[A, B, E, offset], or one for each run if they differ. `factors` are the user's, by term.

    Terms are scaled about the unforced rest, so that a room's temperature stays the room's.
    """
    stated = np.column_stack([model.A, model.B, model.E, model.offset])
    n, sources = len(stated), [*model.states, *model.inputs, *model.disturbances, "the offset"]
    A = model.A if model.continuous else model.A - np.eye(n)
    rest = np.linalg.lstsq(A, -model.offset, rcond=None)[0]
    constant = model.offset + A @ rest
    constant[np.abs(constant) <= 1e-9 * np.abs(model.offset).max()] = 0
    rates, change, names = np.column_stack([A, model.B, model.E, constant]), None, []
    for row, columns, exact in _terms(rates):
        names.append(name := f"{sources[columns[0]]} on {model.states[row]}")
        excess = population.draw(name, factors.get(name, 1.0), uncertain=not exact) - 1
        if np.any(excess):
            change = np.zeros((population.runs, *stated.shape)) if change is None else change
            change[:, row, columns] = np.outer(excess, rates[row, columns])
    for name in factors.keys() - names:
        raise unknown(f"simulation.terms.{name}", "term", name, names)
    if change is not None:
        change[:, :, -1] -= change[:, :, :n] @ rest
        stated = stated + change
    # The model counts each disturbance from its typical value, and the plant from 0.
    stated[..., -1] -= stated[..., n + len(model.inputs) : -1] @ model.typical
    return stated


def _terms(rates: Array) -> Iterator[tuple[int, list[int], bool]]:
    """Each term's row and columns, and whether it is exact, as "position' = speed" is.

    Equal and opposite coefficients, as in "k (block - sensor)", are one term.
    """
    n = len(rates)
    for row, values in enumerate(rates.tolist()):
        left = sorted(np.flatnonzero(values).tolist(), key=lambda column: column == row)
        exact = len(left) == 1 and row != left[0] < n
        while left:
            first = left.pop(0)
            size = 1e-9 * abs(values[first])
            pair = [c for c in left if max(c, first) < n and abs(values[c] + values[first]) < size]
            left = [column for column in left if column not in pair[:1]]
            yield row, [first, *pair[:1]], exact
