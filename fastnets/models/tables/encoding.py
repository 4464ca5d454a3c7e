"""From a table to its features' values, and to their places among the knots."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fastnets.kernels.lookup.places import Knots, find_places
from fastnets.models.data.arrays import row_slices
from fastnets.models.data.records import Fit, require
from fastnets.models.tables.calendar import PERIODS, WEEKDAYS, date_parts
from fastnets.models.tables.cells import DATES, NOTHING, ZONED_DATES
from fastnets.models.tables.columns import FEW_LEVELS, Column, Schema
from fastnets.models.tables.features import Levels, Number
from fastnets.models.tables.means import Evidence, Means, find_means
from fastnets.models.tables.table import Table
from fastnets.runtime import Array

_FEWEST_BINS, _MOST_BINS, _ROWS_PER_BIN = 8, 64, 32
_FEWEST_IN_ALL, _MOST_IN_ALL = 400, 2048
_WIDEST_BLOCK = 16  # Fetching a column costs as much as thousands of cells, so blocks stay long.
_MOST_BLOCKS_IN_ONE = 8


@dataclass(frozen=True)
class Encoding(Fit, stored_as="table_encoding"):
    schema: Schema
    means: tuple[Means, ...]
    features: tuple[Number | Levels, ...]

    def check(self) -> None:
        n_columns, n_sources = len(self.schema.columns), len(self.expand(self.typical_row[:, None]))
        require(self.features and all(type(each) is Means for each in self.means), "the features")
        for each in self.features:
            is_known = each.column < n_columns and each.source < n_sources
            require(isinstance(each, Number | Levels) and is_known, "the features")

    @property
    def typical_row(self) -> Array:
        return np.full(len(self.schema.columns), np.nan)

    @classmethod
    def of(cls, schema: Schema, cells: Array, evidence: Evidence) -> tuple[Self, Array]:
        """Also returns the rows' values, in which no row's own target has had a say."""
        sources = [(column, "", values) for column, values in enumerate(cells)]
        for column in _dates(schema):
            sources += zip([column] * len(PERIODS), PERIODS, date_parts(cells[column]), strict=True)
        for column in _with_placeholders(schema):
            which = schema.columns[column].which_placeholders(cells[column])
            sources.append((column, "text", which))
        means = []
        for column in range(len(cells)):
            for part, table, values in _summaries(schema, column, cells[column], evidence):
                means.append(table)
                sources.append((column, part, values))
        n_bins = _count_bins(cells.shape[1], len(sources))
        features: list[Number | Levels] = []
        for source, (column, part, values) in enumerate(sources):
            levels = levels_of(schema.columns[column], part)
            if levels is None:
                features.append(Number.of(column, part, source, values, n_bins))
            else:
                features.append(Levels.of(column, part, source, values, len(levels)))
        ranks = np.argsort(schema.order)
        features.sort(key=lambda each: ranks[each.column])
        useful = [each for each in features if _is_useful(each, schema, sources[each.source][2])]
        encoding = cls(schema, tuple(means), tuple(useful or features[:1]))
        return encoding, np.array([values for *_, values in sources])

    def expand(self, cells: Array) -> Array:
        """The columns, then the parts of the dates, the placeholders and the means."""
        parts = [date_parts(cells[column]) for column in self._dates]
        for column in self._with_placeholders:
            parts.append(self.schema.columns[column].which_placeholders(cells[column])[None])
        parts += [each.at(cells[each.column])[None] for each in self.means]
        return np.concatenate([cells, *parts]) if parts else cells

    def blocks(self, table: Table) -> Iterator[tuple[slice, Array]]:
        """The values of a table's rows, some megabytes at a time."""
        n_columns = len(self.schema.columns)
        width = max(min(n_columns, _WIDEST_BLOCK), n_columns // _MOST_BLOCKS_IN_ONE)
        for rows in row_slices(len(table), 8 * width):
            yield rows, self.expand(self.schema.read(table, rows))

    def places(self, values: Array, n_jobs: int | None) -> Array:
        return find_places(self.knots, values, n_jobs)

    @cached_property
    def knots(self) -> Knots:
        """After each feature's knots comes a spare one, which is its place for a missing value."""
        each = [np.append(feature.knots, np.nan) for feature in self.features]
        sizes = np.array([*map(len, each)])
        sources = np.array([feature.source for feature in self.features], np.intp)
        return Knots(sources, sizes.cumsum() - sizes, sizes - 1, np.concatenate(each))

    @cached_property
    def _dates(self) -> list[int]:
        return _dates(self.schema)

    @cached_property
    def _with_placeholders(self) -> list[int]:
        return _with_placeholders(self.schema)


def levels_of(column: Column, part: str) -> tuple[str | float, ...] | None:
    """None if that part of the column is a number."""
    return {"": column.levels, "weekday": WEEKDAYS, "text": column.placeholders}.get(part)


def _count_bins(n_rows: int, n_features: int) -> int:
    """Every training step pays for every bin, so a wide table gets fewer for each number."""
    supported = n_rows // _ROWS_PER_BIN
    affordable = min(_FEWEST_IN_ALL + supported, _MOST_IN_ALL) // n_features
    return max(min(supported, affordable, _MOST_BINS), _FEWEST_BINS)


def _dates(schema: Schema) -> list[int]:
    return [j for j, column in enumerate(schema.columns) if column.kind in (DATES, ZONED_DATES)]


def _with_placeholders(schema: Schema) -> list[int]:
    """The columns that have several, which may mean different things."""
    return [j for j, column in enumerate(schema.columns) if len(column.placeholders or ()) > 1]


def _is_useful(feature: Number | Levels, schema: Schema, values: Array) -> bool:
    if feature.part in PERIODS:  # The date itself tells where it is missing.
        return len(np.unique(values[~np.isnan(values)])) > 1
    return feature.varies and schema.columns[feature.column].kind != NOTHING


def _summaries(
    schema: Schema, column: int, values: Array, evidence: Evidence
) -> Iterator[tuple[str, Means, Array]]:
    """What a column of many levels says of each, beyond which one it is."""
    levels = schema.columns[column].levels
    if levels is not None and len(levels) > FEW_LEVELS:
        keys, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        frequencies = Means(column, keys, np.log(counts))
        yield "frequency", frequencies, frequencies.at(values)
    found = find_means(column, values, levels is not None, evidence)
    for number, (means, crossed) in enumerate(found):
        yield f"mean_{number}", means, crossed
