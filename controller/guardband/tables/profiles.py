"""Signals from CSV files."""

import re

import numpy as np
from msgspec.structs import replace

from guardband.errors import InputError
from guardband.model import Array
from guardband.scenario import Scenario
from guardband.scenario.checks import MAX_MAGNITUDE
from guardband.scenario.signals import CsvFile, Signal
from guardband.scenario.sources import checked_points
from guardband.tables.clock import holds_dates
from guardband.tables.reading import read_table

# What fits in one order.
MAX_SENT = 10_000
# A later time than this is a Unix time, not one of 30 years from now.
_UNIX_S = 1e9
_ZONED = re.compile(r":\d\d(\.\d+)?\s*(Z|UTC|[+-]\d\d(:?\d\d)?)\s*$")


def read_points(file: CsvFile) -> tuple[Array, bool]:
    """[point, (seconds, value)], and whether the times are dates, and so in Unix time."""
    table = read_table(file.path, [file.time, file.value])
    pairs = np.column_stack([table.seconds(file.time), table.numbers(file.value)])
    checked_points(file.path, pairs, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    return pairs, holds_dates(table.column(file.time))


def read_forecast(file: CsvFile, unix_s: float, *, steps: bool) -> Array:
    """Its points, in seconds from `unix_s`. With `steps`, each value holds until the next."""
    table = read_table(file.path, [file.time, file.value])
    column = table.column(file.time)
    # Another machine, or a change to summer time, would otherwise shift it by hours in silence.
    if holds_dates(column) and not all(map(_ZONED.search, table.text(file.time))):
        raise InputError(
            f"{file.path}: expected each date to end in Z, or an offset such as +01:00"
        )
    pairs, dated = read_points(file)
    pairs[:, 0] -= unix_s if dated or pairs[0, 0] > _UNIX_S else 0
    if steps:
        pairs = np.column_stack([pairs[:, 0].repeat(2)[1:], pairs[:, 1].repeat(2)[:-1]])
    if len(pairs) > MAX_SENT:
        raise InputError(f"{file.path}: expected at most {MAX_SENT:,} points, got {len(pairs):,}")
    return pairs


def with_files_read(scenario: Scenario) -> Scenario:
    """The scenario with its signals' points inside it, so that a log of it needs no other file."""
    if not any(signal.file for signal in scenario.signal.values()):
        return scenario
    return replace(scenario, signal={n: _read(n, each) for n, each in scenario.signal.items()})


def _read(name: str, signal: Signal) -> Signal:
    if not signal.file:
        return signal
    try:
        file = CsvFile(signal.file) if isinstance(signal.file, str) else signal.file
        pairs, dated = read_points(file)
    except InputError as error:
        raise InputError(f"signal.{name}.file: {error}") from None
    if dated:
        pairs[:, 0] -= pairs[0, 0]
    return replace(signal, file=None, packed=pairs.astype("<f8").tobytes())
