"""One column's cells, with what is needed to say where a bad one stands."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from guardband.errors import InputError


@dataclass(frozen=True)
class Column:
    """`bare_point` says that it has a number like 1.234, unquoted, between separating commas."""

    source: str
    title: str
    unit: str
    cells: NDArray[Any]  # of numpy's StringDType
    lines: NDArray[np.int64]
    bare_point: bool = False

    def at(self, rows: NDArray[np.intp]) -> "Column":
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    def error(self, row: int, problem: str) -> InputError:
        title = shown(self.title)
        return InputError(f"{self.source}: line {self.lines[row]}, column {title}: {problem}")

    def expected(self, row: int, what: str, advice: str = "") -> InputError:
        got = shown(self.cells[row]) if self.cells[row] else "an empty cell"
        return self.error(row, f"expected {what}, got {got}{advice and '; '}{advice}")


def printable(text: str, most: int = 60) -> str:
    """Text from a file, cut short and unable to drive a terminal."""
    kept = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:most])
    return kept + "..." * (len(text) > most)


def shown(text: str) -> str:
    return f'"{printable(text)}"'
