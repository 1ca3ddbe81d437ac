"""A long file, whose every row holds one value of one entity, as historians export."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from guardband.errors import InputError
from guardband.scenario.table import unknown
from guardband.tables.column import Column, printable, shown
from guardband.tables.names import matching
from guardband.tables.table import DataTable

_VALUE_TITLES = ("value", "state")


def entity_column(table: DataTable, names: Sequence[str]) -> Column | None:
    """The column whose cells hold these names, if the header does not."""
    lacking = [name.strip() for name in names if not table.has(name) and not name.isdecimal()]
    return next((c for c in table.columns if any((c.cells == n).any() for n in lacking)), None)


def entity_rows(entities: Column, name: str) -> NDArray[np.intp]:
    rows = np.flatnonzero(entities.cells == name.strip())
    if not len(rows):
        known = [printable(cell) for cell in list(dict.fromkeys(entities.cells.tolist()))[:50]]
        raise unknown(entities.source, "entity", name, known)
    return rows


def value_column(table: DataTable, entities: Column, time: str) -> Column:
    """The only other column, or else the one that is called what such columns are."""
    others = [c for c in table.columns if c is not entities and c is not table.column(time)]
    if len(others) > 1:
        others = [c for c in others if any(matching(name, [c.title]) for name in _VALUE_TITLES)]
    if len(others) != 1:
        raise InputError(
            f"{table.source}: column {shown(entities.title)} names the signals; "
            "say which column holds their values with --value"
        )
    return others[0]
