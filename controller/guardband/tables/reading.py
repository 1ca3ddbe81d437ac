"""Delimited text, as people, loggers and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from ftfy import guess_bytes

from guardband.errors import InputError
from guardband.tables.column import Column
from guardband.tables.header import MAX_TITLE_LINES, Header, find_header, holds_values, split_rows
from guardband.tables.names import split_unit
from guardband.tables.table import DataTable, locate

MAX_TABLE_BYTES = 200_000_000
MAX_COLUMNS = 2_000
_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ROWS_AT_ONCE = 4096
_COMMENT = re.compile(r"#( |#|$)|```")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.I)


def read_table(
    path: str | Path,
    columns: Sequence[str] = (),
    *,
    maybe: Sequence[str] = (),
    decimal: str | None = None,
) -> DataTable:
    """`columns` must be there, and `maybe` are used if they are. Both help to find the header."""
    if decimal not in (None, ".", ","):
        raise InputError(f'--decimal: expected "." or ",", got "{decimal}"')
    source, data, used = str(path), _utf8(Path(path)), [*columns, *maybe]
    text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")
    try:
        header = find_header(source, list(islice(text, MAX_TITLE_LINES)), used)
        if len(header.titles) > MAX_COLUMNS:
            raise InputError(f"{source}: expected at most {MAX_COLUMNS} columns")
        for name in columns:
            locate(source, name, header.titles)
        text.seek(0)
        found = _columns(source, header, _rows(source, text, header))
    except csv.Error as error:
        raise InputError(f"{source}: not readable as CSV: {error}; is a quote left open?") from None
    # Without quotes in the file, no cell between commas can show a decimal comma.
    if header.separator == "," and b'"' in data:
        found = [replace(column, bare_point=_has_bare_point(column, data)) for column in found]
    return DataTable(source, found, decimal, used)


def _has_bare_point(column: Column, data: bytes) -> bool:
    pointed = column.cells[np.strings.find(column.cells, ".") >= 0]
    return bool(len(pointed)) and "," not in pointed[0] and f'"{pointed[0]}"'.encode() not in data


def _utf8(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > MAX_TABLE_BYTES
            data = b"" if too_large else file.read(MAX_TABLE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if too_large or len(data) > MAX_TABLE_BYTES:
        raise InputError(f"{path}: expected a file of at most {MAX_TABLE_BYTES / 1e6:g} MB")
    if data.startswith(_WORKBOOK_STARTS):
        raise InputError(f"{path}: this is a workbook or an archive; save the sheet as CSV")
    try:
        decoded = guess_bytes(data)[0]
    except UnicodeDecodeError:
        raise InputError(f"{path}: not text that can be read; save it as CSV in UTF-8") from None
    # Python on Windows ends lines in CR CR LF when a CSV file is opened carelessly.
    plain = decoded.lstrip("\ufeff").replace("\r\r\n", "\n")
    if not plain or plain.isspace():
        raise InputError(f"{path}: the file is empty")
    return plain.encode(errors="replace")


class _Lines:
    """Lines, and whether the last one given lacked its line end."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines, self.cut_short = lines, False

    def __iter__(self) -> Iterator[str]:
        for line in self._lines:
            self.cut_short = not line.endswith("\n")
            yield line


def _rows(source: str, text: Iterator[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each row of data with its line, as wide as the header."""
    width = len(header.titles)
    lines = _Lines(islice(text, header.line, None))
    reader = split_rows(lines, header.separator)
    last_line = header.line
    for row in reader:
        line, last_line = last_line + 1, header.line + reader.line_num
        repeated = header.in_file and row[:width] == header.titles
        if not "".join(row).strip() or _COMMENT.match(row[0]) or repeated:
            continue
        if last_line > line and _swallows_rows(row, header):
            raise InputError(f"{source}: line {line}: a quote is left open, and swallows rows")
        if len(row) != width:
            if row[0].startswith("#"):
                continue
            if "".join(row[width:]).strip() or header.separator == " ":
                raise _wrong_width(source, line, len(row), header)
            if len(row) < width and lines.cut_short:
                row[-1] = ""  # a logger that was stopped leaves half a number
            row = row[:width] + [""] * (width - len(row))
        yield line, row


def _swallows_rows(row: list[str], header: Header) -> bool:
    """Whether a cell of several lines holds what look like further rows."""
    inner = (line.split(header.separator) for cell in row for line in cell.split("\n")[1:])
    return any(len(cells) == len(header.titles) and holds_values(cells) for cells in inner)


def _wrong_width(source: str, line: int, count: int, header: Header) -> InputError:
    hint = "; a number or text with a comma in it needs quotes" if header.separator == "," else ""
    model = f"in the header on line {header.line}" if header.in_file else "in the first row"
    return InputError(
        f"{source}: line {line}: expected {len(header.titles)} cells, as {model}, got {count}{hint}"
    )


def _columns(source: str, header: Header, rows: Iterator[tuple[int, list[str]]]) -> list[Column]:
    blocks, numbers = [], []
    while block := list(islice(rows, _ROWS_AT_ONCE)):
        numbers.append(np.array([line for line, _ in block]))
        blocks.append(np.strings.strip(np.array([row for _, row in block], dtype="T")))
    if not blocks:
        raise InputError(f"{source}: no rows of data below the header on line {header.line}")
    cells, lines = np.concatenate(blocks), np.concatenate(numbers)
    units = [split_unit(title)[1] for title in header.titles]
    if len(cells) > 1 and not holds_values(cells[0].tolist()) and holds_values(cells[1].tolist()):
        units = [below.strip("()[]") or unit for below, unit in zip(cells[0], units, strict=True)]
        cells, lines = cells[1:], lines[1:]
    label = next(cell for cell in [*cells[-1], "-"] if cell)
    if len(cells) > 1 and _TOTAL.fullmatch(label) and (cells == label).sum() == 1:
        cells, lines = cells[:-1], lines[:-1]
    return [
        Column(source, title, unit, cells[:, index], lines)
        for index, (title, unit) in enumerate(zip(header.titles, units, strict=True))
    ]
