"""A table that has been read, with its columns found by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from guardband.errors import InputError
from guardband.model import Array
from guardband.scenario.table import unknown
from guardband.tables.clock import date_seconds, holds_dates, scaled_seconds
from guardband.tables.column import Column, printable, shown
from guardband.tables.names import matching
from guardband.tables.numbers import evident_mark, parse_numbers

_ROWS_SEARCHED_FOR_A_MARK = 200


def locate(source: str, name: str, header: Sequence[str]) -> int:
    found = matching(name, header)
    if not found:
        raise unknown(source, "column", name, [printable(title) for title in header[:50] if title])
    if len(found) > 1:
        which = " and ".join(f"{i + 1} ({shown(header[i])})" for i in found[:2])
        raise InputError(f"{source}: {shown(name)} may mean columns {which}; rename one of them")
    return found[0]


@dataclass(frozen=True)
class DataTable:
    """Names match whatever their case, spaces, underscores or unit in brackets."""

    source: str
    columns: list[Column]
    decimal: str | None = None

    def __len__(self) -> int:
        return len(self.columns[0].cells)

    @property
    def names(self) -> list[str]:
        return [column.title for column in self.columns]

    @property
    def lines(self) -> list[int]:
        """The line of the file on which each row stands."""
        return list(self.columns[0].lines.tolist())

    def has(self, name: str) -> bool:
        return bool(matching(name, self.names))

    def column(self, name: str) -> Column:
        return self.columns[locate(self.source, name, self.names)]

    def find(self, name: str) -> str:
        """The header's own spelling of a name."""
        return self.column(name).title

    def text(self, name: str) -> list[str]:
        return list(self.column(name).cells.tolist())

    def numbers(self, name: str, *, gaps: bool = False) -> Array:
        """Finite numbers. With `gaps`, a cell that is empty or says "n/a" is NaN."""
        return parse_numbers(self.column(name), self.decimal, self._evident_mark, gaps)

    def seconds(self, name: str, *, unit: str | None = None, dates: str | None = None) -> Array:
        """A clock in seconds. `dates` is "dmy" or "mdy", for dates that could be either."""
        column = self.column(name)
        if holds_dates(column):
            return date_seconds(column, unit, dates)
        return scaled_seconds(column, self.numbers(name), unit)

    def error(self, row: int, name: str, problem: str) -> InputError:
        return self.column(name).error(row, problem)

    @cached_property
    def _evident_mark(self) -> str | None:
        """A comma if any column shows one, as that puts "1.234" in doubt in the others."""
        stride = len(self) // _ROWS_SEARCHED_FOR_A_MARK + 1
        marks = {evident_mark(column.cells[::stride].tolist()) for column in self.columns}
        return "," if "," in marks else "." if "." in marks else None
