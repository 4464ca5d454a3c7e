"""Equal rows, which would vouch for each other if cross-validation left out only one of them.

So copies are left out together. But where the features are discrete and a row recurs often, most
queries will equal some training row, and so its fit counts for more than its prediction.
"""

from typing import NamedTuple, Self

import numpy as np

from fastnets.runtime import Array

_OFTEN, _MOST_LEVELS, _CHANCE_OF_RECURRING = 5, 32, 0.9


class Copies(NamedTuple):
    """Groups of equal rows."""

    firsts: Array
    """Each group's first row."""
    groups: Array
    """Each row's group."""
    counts: Array

    @classmethod
    def among(cls, *tables: Array) -> Self:
        firsts, groups = distinct_rows(np.hstack(tables, dtype=np.float64))
        return cls(firsts, groups, np.bincount(groups))

    def recurrences(self, X: Array) -> Array:
        """For each group, the share of its error that is taken with the group left in."""
        is_frequent = self.counts >= _OFTEN
        applies = is_frequent.any() and all(len(np.unique(x)) <= _MOST_LEVELS for x in X.T)
        return _CHANCE_OF_RECURRING * (is_frequent & applies)


def totals_by(groups: Array, values: Array) -> Array:
    """Sums the rows' values, of one or more columns, over each group."""
    if values.ndim == 1:
        return np.bincount(groups, values)
    return np.column_stack([np.bincount(groups, column) for column in values.T])


def distinct_rows(X: Array) -> tuple[Array, Array]:
    """The first of each group of equal float64 rows, in ascending order, and each row's group."""
    hashes = np.zeros(len(X), np.uint64)
    for column in X.T:
        hashes ^= (column + 0.0).view(np.uint64)  # Adding 0 makes −0 equal to 0.
        hashes ^= hashes >> 32
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> 29
    ranked = np.sort(hashes)
    rows = np.arange(len(X))
    if (ranked[1:] != ranked[:-1]).all():
        return rows, rows
    order = np.argsort(hashes)
    starts = np.flatnonzero(np.r_[True, ranked[1:] != ranked[:-1]])
    first_equal = np.empty_like(rows)
    first_equal[order] = np.minimum.reduceat(order, starts).repeat(np.diff(starts, append=len(X)))
    collisions = np.flatnonzero((X.take(first_equal, axis=0) != X).any(axis=1))
    first_equal[collisions] = collisions
    is_first = first_equal == rows
    return np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first_equal]
