"""Signals from CSV files."""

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


def read_points(file: CsvFile) -> tuple[Array, bool]:
    """[point, (seconds, value)], and whether the times are dates, and so in Unix time."""
    table = read_table(file.path, [file.time, file.value])
    pairs = np.column_stack([table.seconds(file.time), table.numbers(file.value)])
    checked_points(file.path, pairs, -MAX_MAGNITUDE, MAX_MAGNITUDE)
    return pairs, holds_dates(table.column(file.time))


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
