"""Which line of a file is its header, and what separates its cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from guardband.errors import InputError
from guardband.tables.names import matching
from guardband.tables.writing import FORMULA_STARTS

if TYPE_CHECKING:
    from _csv import Reader

SEPARATORS = ("\t", ";", ",", "|", " ")
MAX_TITLE_LINES = 200
_VALUE = re.compile(r"[-+−]?[.,]?\d[\d.,:/+\-−TZeE ]*")


@dataclass(frozen=True)
class Header:
    """The data start below `line`. A file with no header has its columns' numbers as titles."""

    line: int
    separator: str
    titles: list[str]
    in_file: bool = True


def split_rows(lines: Iterable[str], separator: str) -> "Reader":
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def holds_values(cells: Sequence[str]) -> bool:
    return any(_VALUE.fullmatch(cell.strip()) for cell in cells)


def find_header(source: str, lines: Sequence[str], wanted: Sequence[str]) -> Header:
    """The line that has most of the wanted names, and then the width of the rows below it."""
    # A column's number would match any row of data that holds that number.
    wanted = [name for name in dict.fromkeys(wanted) if not name.strip().isdecimal()]
    best, best_score = None, (0, False, False, False)
    for separator in SEPARATORS:
        rows = [_titles(line, separator) for line in lines]
        widths = Counter(len(row) for row in rows if holds_values(row))
        usual = widths.most_common(1)[0][0] if widths else 0
        for index, row in enumerate(rows):
            if not row:
                continue
            found = sum(bool(matching(name, row)) for name in wanted)
            if found == 1 < len(wanted) and holds_values(row):
                continue  # a row of a long file, which names its entity
            fits = len(row) == usual > 1 and not holds_values(row)
            # Any sentence splits on spaces, so they count only where the rows bear them out.
            if separator == " " and not (fits or found == len(wanted) > 1):
                continue
            score = (found, fits, len(row) > 1 and not holds_values(row), not holds_values(row))
            if score > best_score:
                best, best_score = Header(index + 1, separator, row), score
    if not best_score[0]:
        best = _above_data(lines) or best
    if best is None:
        raise InputError(f"{source}: expected a header row that names the columns, and found none")
    return best


def _above_data(lines: Sequence[str]) -> Header | None:
    """A line of words above the first row of values, and as wide, or else no header at all."""
    for separator in SEPARATORS:
        rows = [next(split_rows([line], separator), []) for line in lines]
        data = [i for i, row in enumerate(rows) if holds_values(row) and row[0][:1] != "#"]
        width = Counter(len(rows[i]) for i in data).most_common(1)[0][0] if data else 0
        if width < 2:
            continue
        first = next(i for i in data if len(rows[i]) >= width)
        for index, line in enumerate(lines[:first]):
            titles = _titles(line, separator)
            if len(titles) >= min(
                width, len(_titles(lines[first], separator))
            ) and not holds_values(titles):
                return Header(index + 1, separator, titles)
        return Header(first, separator, [str(n + 1) for n in range(width)], in_file=False)
    return None


def _titles(line: str, separator: str) -> list[str]:
    # numpy and gnuplot write the header as a comment.
    cells = next(split_rows([re.sub(r"^#\s*(?=\w)", "", line)], separator), [])
    titles = [_unescaped(cell.strip()) for cell in cells]
    while titles and not titles[-1]:
        titles.pop()
    return titles


def _unescaped(title: str) -> str:
    return title[1:] if title[:1] == "'" and title[1:].startswith(FORMULA_STARTS) else title
