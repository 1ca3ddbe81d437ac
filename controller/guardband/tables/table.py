"""A table that has been read, with its columns found by name or by number."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from guardband.errors import InputError
from guardband.model import Array
from guardband.scenario.table import unknown
from guardband.tables.clock import assumed_unit, date_seconds, holds_dates, scaled_seconds
from guardband.tables.column import Column, printable, shown
from guardband.tables.names import matching
from guardband.tables.numbers import parse_numbers, shared_mark


def _places(name: str, header: Sequence[str]) -> list[int]:
    numbered = [i for i in range(len(header)) if name.strip() == str(i + 1)]
    return matching(name, header) or numbered


def locate(source: str, name: str, header: Sequence[str]) -> int:
    found = _places(name, header)
    if not found and (name.isdecimal() or header[0] == "1"):
        raise InputError(
            f"{source}: expected {'a' if name.isdecimal() else 'a header row, or else a'} "
            f"column's number from 1 to {len(header)}, got {shown(name)}"
        )
    if not found:
        raise unknown(source, "column", name, [printable(title) for title in header[:50] if title])
    if len(found) > 1:
        which = " and ".join(f"{i + 1} ({shown(header[i])})" for i in found[:2])
        raise InputError(f"{source}: {shown(name)} may mean columns {which}; give its number")
    return found[0]


@dataclass(frozen=True)
class DataTable:
    """Names match whatever their case, spaces, underscores or unit in brackets.

    Only the columns named in `used` have a say in the decimal mark of the others.
    """

    source: str
    columns: list[Column]
    decimal: str | None = None
    used: Sequence[str] = ()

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
        return bool(_places(name, self.names))

    def column(self, name: str) -> Column:
        return self.columns[locate(self.source, name, self.names)]

    def text(self, name: str) -> list[str]:
        return list(self.column(name).cells.tolist())

    def numbers(
        self, name: str, *, gaps: bool = False, states: Mapping[str, float] | None = None
    ) -> Array:
        """Finite numbers. With `gaps`, a cell that is empty or says "n/a" is NaN."""
        return parse_numbers(self.column(name), self.decimal, self._shared_mark, gaps, states)

    def seconds(self, name: str, *, unit: str | None = None, dates: str | None = None) -> Array:
        """A clock in seconds. `dates` is "dmy" or "mdy", for dates that could be either."""
        column = self.column(name)
        if holds_dates(column):
            return date_seconds(column, unit, dates)
        return scaled_seconds(column, self.numbers(name), unit)

    def assumed_unit(self, name: str) -> str | None:
        """The unit that `seconds` takes for a clock, if the file does not state one."""
        column = self.column(name)
        return None if holds_dates(column) else assumed_unit(column, self.numbers(name))

    def error(self, row: int, name: str, problem: str) -> InputError:
        return self.column(name).error(row, problem)

    @cached_property
    def _shared_mark(self) -> str | None:
        return shared_mark([self.column(name) for name in self.used if self.has(name)])
