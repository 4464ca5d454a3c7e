"""Some rows of a long table, among which every kind of cell in it turns up."""

import numpy as np

from fastnets.models.data.arrays import row_slices
from fastnets.models.tables.cells import NOTHING, interpret
from fastnets.models.tables.columns import Column, Schema, naming
from fastnets.models.tables.table import Cells, Table
from fastnets.runtime import Array

_MOST_ADDED = 200  # For each column, in each pass.
_BYTES_PER_OBJECT = 64


def telling_sample(table: Table, rows: Array, size: int, rng: np.random.Generator) -> Array:
    """``size`` of the rows at random, and those few that would be misread without them. Sorted."""
    if len(rows) <= size:
        return rows
    sample = np.sort(rng.choice(rows, size, replace=False, shuffle=False))
    while True:
        missed = []
        for position, column in enumerate(Schema.of(table, sample).columns):
            with naming(column.name, table):
                missed += _misread_rows(table, position, column, rows)
        if np.isin(missed, sample).all():
            return sample
        sample = np.union1d(sample, missed)


def _misread_rows(table: Table, position: int, column: Column, rows: Array) -> list[int]:
    found: list[int] = []
    if column.takes_any_text and table.holds_only_text(position):
        return found
    for block in row_slices(len(rows), _BYTES_PER_OBJECT):
        cells = table.column(position, block if len(rows) == len(table) else rows[block])
        if len(found) >= _MOST_ADDED or (cells.is_typed and column.kind != NOTHING):
            break
        found += rows[block][_are_misread(column, cells)].tolist()
    return found[:_MOST_ADDED]


def _are_misread(column: Column, cells: Cells) -> Array:
    if cells.is_typed:
        return ~np.isnan(cells.values)
    listed, safe = cells.values.tolist(), str if column.takes_any_text else None
    odd = {cell for cell in set(listed) if type(cell) is not safe and _is_misread(column, cell)}
    return np.array([cell in odd for cell in listed]) if odd else np.zeros(len(listed), bool)


def _is_misread(column: Column, cell: object) -> bool:
    if column.kind == NOTHING:
        return interpret(cell)[0] != NOTHING
    try:
        column.read_cell(cell)
    except ValueError:
        return True
    return False
