"""What each column holds, and a table as one float for each cell."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from fastnets.models.data.records import Record, require
from fastnets.models.tables.cells import (
    DATES,
    KINDS,
    LONG,
    NOTHING,
    NUMBERS,
    TEXT,
    ZONED_DATES,
    Cell,
    interpret,
    interpret_array,
    label,
    parse,
)
from fastnets.models.tables.table import Cells, Table
from fastnets.runtime import Array

UNSEEN = np.inf
"""The number of a level that the fit did not meet."""
FEW_LEVELS = 32
_FEW_ROWS = 8  # Fetching a frame's row takes about half as long as fetching a column.
_MOST_PLACEHOLDERS = 5
_FIRST_PLACEHOLDER = 0x7FF8_0001_0000_0000  # The bits of a quiet NaN.
_PADDED = re.compile(r"0\d[\d.]*")
_CODE = re.compile(r"[^<>≤≥]*\d")  # Such as "V58". A bound such as "<0.5" is none.


@dataclass(frozen=True)
class Column(Record, stored_as="table_column"):
    """A cell is read as its number, its seconds or its level's number. A missing one is NaN."""

    name: str
    kind: str
    levels: tuple[str | float, ...] | None = None
    """For categories, the commonest first."""
    placeholders: tuple[str, ...] | None = None
    """If numbers or dates may come as text: the texts, such as "?", that stand for none.

    Each is read as a NaN with bits of its own, which only ``which_placeholders`` looks at.
    """
    other_kinds: tuple[str, ...] = ()
    """Those that the fit met among text, and took as levels."""

    def check(self) -> None:
        require(isinstance(self.name, str) and self.kind in KINDS, "a column")
        require(self.kind != TEXT or self.levels is not None, "a column")

    @classmethod
    def of(cls, name: str, cells: Cells) -> Self:
        if cells.is_typed and not (cells.is_category and cells.values.dtype.kind not in "mM"):
            kind, values = _interpret_typed(cells)
            return cls(name, NOTHING if np.isnan(values).all() else kind)
        counts: Counter[Cell] = Counter()
        for cell, count in Counter(cells.values.tolist()).items():
            counts[interpret(cell)] += count
        counts = Counter({cell: count for cell, count in counts.items() if cell[0] != NOTHING})
        kinds = {kind for kind, _ in counts} or {NOTHING}
        if TEXT in kinds:
            if spelt := _spelt_kind(counts):
                return cls(name, spelt[0], None, spelt[1])
            for cell in [cell for cell in counts if cell[0] != TEXT]:
                counts[TEXT, label(cell[1])] += counts.pop(cell)
            return cls(name, TEXT, _levels(counts), None, tuple(sorted(kinds - {TEXT})))
        if len(kinds) > 1:
            raise ValueError(f"It mixes {' and '.join(sorted(kinds))}.")
        are_levels = cells.is_category and kinds == {NUMBERS} and len(counts) > 2
        return cls(name, kinds.pop(), _levels(counts) if are_levels else None)

    def read(self, cells: Cells) -> Array:
        if cells.is_typed:
            kind, values = _interpret_typed(cells)
            if self.levels is None and kind == self.kind:
                return values
            exact = cells.values if cells.values.dtype.kind in "iu" else values
            distinct, inverse = np.unique(exact, return_inverse=True)
            kinds = np.where(np.isnan(distinct), NOTHING, kind).tolist()
            return np.array([*map(self._number, kinds, distinct.tolist())], float)[inverse]
        listed = cells.values.tolist()
        numbers = {cell: self.read_cell(cell) for cell in set(listed)}
        return np.fromiter(map(numbers.__getitem__, listed), np.float64, len(listed))

    def read_cell(self, cell: Any) -> float:
        if type(cell) in self._plain_types:
            return cell
        return (
            self._numbers[cell]
            if type(cell) is str and cell in self._numbers
            else self._number(*interpret(cell))
        )

    def which_placeholders(self, values: Array) -> Array:
        """The number of the placeholder that each value was read from, or else ``UNSEEN``."""
        numbers = values.view(np.uint64) - np.uint64(_FIRST_PLACEHOLDER)
        return np.where(numbers < len(self.placeholders or ()), numbers, UNSEEN)

    @property
    def takes_any_text(self) -> bool:
        return self.kind == TEXT or (self.kind == NUMBERS and self.placeholders is not None)

    @property
    def has_long_levels(self) -> bool:
        numbers = [*self._numbers, *(value for _, value in self._spelt_levels)]
        return any(not isinstance(each, str) and abs(each) >= LONG for each in numbers)

    def _number(self, kind: str, value: Any) -> float:
        if kind == TEXT and (self.placeholders is not None or self.kind in (DATES, ZONED_DATES)):
            if self.placeholders and value in self.placeholders:
                bits = np.uint64(_FIRST_PLACEHOLDER + self.placeholders.index(value))
                return float(bits.view(np.float64))
            kind, value = parse(value)
            if kind == TEXT and self.kind == NUMBERS:  # A new code among those that spelt numbers.
                return np.nan
        if NOTHING in (kind, self.kind):
            return np.nan
        if self.levels is not None and (kind == self.kind or value in self._numbers):
            return self._numbers.get(value, UNSEEN)
        if kind != self.kind and kind in self._kinds_of_levels:
            return self._numbers.get(label(value), self._spelt_levels.get((kind, value), UNSEEN))
        if kind != self.kind:
            example = f", such as {value!r}" if kind in (TEXT, NUMBERS) else ""
            raise ValueError(f"It holds {kind}{example}, but was fitted on {self.kind}.")
        return value

    @cached_property
    def _plain_types(self) -> tuple[type, ...]:
        """Those whose cells stand for themselves."""
        is_plain = self.kind == NUMBERS and self.levels is None
        return (float, int, np.float64, np.int64) if is_plain else ()

    @cached_property
    def _numbers(self) -> dict[str | float, float]:
        return {level: float(number) for number, level in enumerate(self.levels or ())}

    @cached_property
    def _spelt_levels(self) -> dict[Cell, float]:
        """The levels that spell numbers or dates. Of "1" and "01", the commoner stands for 1."""
        texts = [level for level in reversed(self._numbers) if isinstance(level, str)]
        pairs = ((parse(text), self._numbers[text]) for text in texts)
        return {cell: number for cell, number in pairs if cell[0] not in (TEXT, NOTHING)}

    @cached_property
    def _kinds_of_levels(self) -> set[str]:
        return {*self.other_kinds, *(kind for kind, _ in self._spelt_levels)}


def _interpret_typed(cells: Cells) -> tuple[str, Array]:
    kind, values = interpret_array(cells.values)
    return ZONED_DATES if cells.is_zoned else kind, values


def _levels(counts: Counter[Cell]) -> tuple[str | float, ...]:
    """Where most values occur once, they identify rows, and only the others are kept."""
    least = 2 if len(counts) > max(FEW_LEVELS, counts.total() * 2 / 3) else 1
    ranked = sorted((-count, cell) for cell, count in counts.items() if count >= least)
    return tuple(value for _, (_, value) in ranked)


def _spelt_kind(counts: Counter[Cell]) -> tuple[str, tuple[str, ...]] | None:
    """The kind and the placeholders, if the texts are unparsed dates or measurements."""
    kinds, placeholders, are_codes, is_padded = set(), [], True, False
    for kind, value in counts:
        are_codes &= kind == TEXT and "." not in value
        is_padded |= kind == TEXT and _PADDED.fullmatch(value) is not None
        kinds.add(kind := parse(value)[0] if kind == TEXT else kind)
        placeholders += [value] * (kind == TEXT)
        if len(placeholders) > min(_MOST_PLACEHOLDERS, len(counts) // 4):
            return None
    kinds -= {TEXT, NOTHING}
    # Postcodes and the like were made text for a reason. They repeat, and are whole numbers, or
    # have leading zeros or letters.
    are_codes |= is_padded or any(map(_CODE.match, placeholders))
    if len(kinds) != 1 or (kinds == {NUMBERS} and are_codes and len(counts) < counts.total() / 4):
        return None
    return kinds.pop(), tuple(sorted(placeholders))


@dataclass(frozen=True)
class Schema(Record, stored_as="table_schema"):
    columns: tuple[Column, ...]
    """As they stood in the table. Those of an array are called x0, x1 and so on."""
    is_named: bool

    def check(self) -> None:
        require(self.columns and all(type(each) is Column for each in self.columns), "the columns")

    @classmethod
    def of(cls, table: Table, rows: slice | Array) -> Self:
        names, columns = table.names or [f"x{j}" for j in range(table.shape[1])], []
        for position, name in enumerate(names):
            with naming(name, table):
                columns.append(Column.of(name, table.column(position, rows)))
        return cls(tuple(columns), table.names is not None)

    @cached_property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def order(self) -> list[int]:
        """The columns by name, with x2 before x10, so that no fit depends on where they stood."""

        def key(position: int) -> tuple[list[str], str]:
            name = self.names[position]
            return [part.zfill(20 * part.isdigit()) for part in re.split(r"(\d+)", name)], name

        return sorted(range(len(self.columns)), key=key)

    def read(self, table: Table, rows: slice | Array) -> Array:
        """Shape (columns, rows)."""
        pairs = [*zip(self.columns, self._positions(table), strict=True)]
        if len(table) <= _FEW_ROWS and isinstance(rows, slice) and self._reads_by_row:
            try:
                found = map(table.row, range(len(table))[rows])
                return np.array(
                    [[each.read_cell(row[j]) for each, j in pairs] for row in found], float
                ).T
            except (TypeError, ValueError):
                pass  # The other way names the column.
        n_rows = len(range(len(table))[rows] if isinstance(rows, slice) else rows)
        values = np.empty((len(pairs), n_rows))
        for (column, position), out in zip(pairs, values, strict=True):
            with naming(column.name, table):
                out[:] = column.read(table.column(position, rows))
        return values

    @cached_property
    def _reads_by_row(self) -> bool:
        """pandas may give a row's integers as floats, which would merge long ones."""
        return not any(column.has_long_levels for column in self.columns)

    def _positions(self, table: Table) -> range | list[int]:
        if table.names is None or not self.is_named or table.names == self.names:
            return range(table.shape[1])
        positions = {name: position for position, name in enumerate(table.names)}
        if absent := [name for name in self.names if name not in positions]:
            raise ValueError(f"{table.name} lacks columns that were fitted on: {absent}.")
        return [positions[name] for name in self.names]


@contextmanager
def naming(column: str, table: Table) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Column {column!r} of {table.name} cannot be read. {error}") from None
    except TypeError as error:
        raise TypeError(
            f"Column {column!r} of {table.name} cannot be read ({error}). Each cell of that "
            "argument must be a string, a number, a date or a duration."
        ) from None
