"""Numbers with either decimal mark."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from guardband.model import Array
from guardband.tables.column import Column

STATES = {"on": 1, "off": 0, "true": 1, "false": 0, "yes": 1, "no": 0, "open": 1, "closed": 0}
_MISSING = re.compile(
    r"|[-–—?.]+|[+-]?nan|n\.?/?a\.?|null|none|unavailable|unknown"
    r"|#(n/a|nv|div/0!|value!|num!|ref!|name\?|null!)",
    re.I,
)
_ROWS_SEARCHED_FOR_A_MARK = 200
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


def shared_mark(columns: Sequence[Column]) -> str | None:
    """A comma if any column shows one, as that puts "1.234" in doubt in the others."""
    samples = (c.cells[:: len(c.cells) // _ROWS_SEARCHED_FOR_A_MARK + 1] for c in columns)
    marks = {evident_mark(cells.tolist()) for cells in samples}
    return "," if "," in marks else "." if "." in marks else None


def parse_numbers(
    column: Column,
    stated: str | None,
    elsewhere: str | None,
    gaps: bool,
    states: Mapping[str, float] | None = None,
) -> Array:
    """`stated` is the user's decimal mark, and `elsewhere` the one that other columns show.

    With `states`, those words and the usual ones stand for numbers.
    """
    values, elsewhere = None, "." if column.bare_point else elsewhere
    # Python would read 1_0 as 10.
    if (stated or elsewhere) != "," and (np.strings.find(column.cells, "_") < 0).all():
        with contextlib.suppress(ValueError):
            values = np.where(column.cells == "", "nan", column.cells).astype(float)
    if values is None:
        cells = column.cells.tolist()
        mark = stated or evident_mark(cells) or elsewhere
        words = {} if states is None else STATES | {w.casefold(): v for w, v in states.items()}
        values = np.array([_number(column, row, c, mark, words) for row, c in enumerate(cells)])
    bad = np.isinf(values) if gaps else ~np.isfinite(values)
    if bad.any():
        raise column.expected(int(bad.argmax()), "a finite number")
    return values


def _tidy(cell: str) -> str:
    return cell if cell.isascii() else unicodedata.normalize("NFKC", cell).replace("−", "-")


def _number(
    column: Column, row: int, cell: str, mark: str | None, words: Mapping[str, float]
) -> float:
    if cell.casefold() in words:
        return float(words[cell.casefold()])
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
    advice = (
        "give a word its number with --state WORD=NUMBER" if words and text[0].isalpha() else ""
    )
    raise column.expected(row, "a number", advice)
