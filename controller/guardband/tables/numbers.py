"""Numbers with either decimal mark."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable

import numpy as np

from guardband.model import Array
from guardband.tables.column import Column

_MISSING = re.compile(
    r"|[-–—?.]+|[+-]?nan|n\.?/?a\.?|null|none|#(n/a|nv|div/0!|value!|num!|ref!|name\?|null!)", re.I
)
_OTHER = {".": ",", ",": "."}
_WRITTEN_WITH = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)([1-9]\d{{0,2}}([{group} '’]\d{{3}})+|\d*)([{mark}]\d*)?"
        r"([eE][+-]?\d+)?"
    )
    for mark, group in _OTHER.items()
}
_TO_PLAIN = {mark: str.maketrans(mark, ".", f"{group} '’") for mark, group in _OTHER.items()}


def marks_that_fit(cell: str) -> list[str]:
    """The decimal marks under which this cell is a number."""
    return [mark for mark, form in _WRITTEN_WITH.items() if form.fullmatch(_tidy(cell))]


def evident_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark of the first cell that can be read only one way."""
    fits = (marks_that_fit(cell) for cell in cells if "," in cell or "." in cell)
    return next((marks[0] for marks in fits if len(marks) == 1), None)


def parse_numbers(column: Column, stated: str | None, elsewhere: str | None, gaps: bool) -> Array:
    """`stated` is the user's decimal mark, and `elsewhere` the one evident in the file."""
    values = None
    # Python would read 1_0 as 10.
    if (stated or elsewhere) != "," and (np.strings.find(column.cells, "_") < 0).all():
        with contextlib.suppress(ValueError):
            values = np.where(column.cells == "", "nan", column.cells).astype(float)
    if values is None:
        cells = column.cells.tolist()
        mark = stated or evident_mark(cells) or elsewhere
        values = np.array([_number(column, row, cell, mark) for row, cell in enumerate(cells)])
    bad = np.isinf(values) if gaps else ~np.isfinite(values)
    if bad.any():
        raise column.expected(int(bad.argmax()), "a finite number")
    return values


def _tidy(cell: str) -> str:
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("−", "-")


def _number(column: Column, row: int, cell: str, mark: str | None) -> float:
    text = _tidy(cell)
    if _WRITTEN_WITH[mark or "."].fullmatch(text):
        if mark is None and "," in text:
            raise column.error(
                row,
                f'the comma in "{text}" may mark decimals or thousands; '
                "say which the decimal mark is with --decimal , or --decimal .",
            )
        return float(text.translate(_TO_PLAIN[mark or "."]))
    if _MISSING.fullmatch(text):
        return np.nan
    if mark and marks_that_fit(text):
        raise column.expected(row, f'a number with "{mark}" as its decimal mark')
    raise column.expected(row, "a number")
