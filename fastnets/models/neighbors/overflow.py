"""Finds the results of a search that overflow or underflow may have spoilt."""

import math
from functools import cache

import numpy as np

from fastnets.kernels.neighbors.candidates import MISSING
from fastnets.models.data.arrays import row_slices
from fastnets.runtime import Array


@cache
def smallest_squarable(dtype: np.dtype) -> float:
    """The distance under which underflow can cost digits."""
    limits = np.finfo(dtype)
    return math.sqrt(limits.smallest_normal / limits.eps)


def out_of_range(
    points: Array, queries: Array, distances: Array, indices: Array, smallest: float
) -> Array:
    """The rows with an infinite distance, or with one under ``smallest`` to a different point."""
    tiny = 4 * smallest / _epsilon(queries.dtype)  # Only floats below it can differ by so little.
    if len(queries) == 1:  # Array operations would cost more than the search did.
        is_bounded = distances[0, -1] < math.inf or indices[0, -1] == MISSING
        if is_bounded and (
            distances[0, 0] >= smallest or min(map(abs, queries[0].tolist())) > tiny
        ):
            return np.empty(0, np.intp)
    is_wrong = (distances[:, -1] == np.inf) & (indices[:, -1] != MISSING)
    close = np.flatnonzero(distances[:, 0] < smallest)
    is_tiny = np.abs(queries.take(close, axis=0)) < tiny
    close = close[is_tiny.any(axis=1)] if is_tiny.any() else close[:0]
    rows, places = np.nonzero(distances[close] < smallest)
    rows = close[rows]
    is_wrong[rows[differ(points, indices[rows, places], queries, rows)]] = True
    return np.flatnonzero(is_wrong)


def differ(points: Array, ids: Array, queries: Array, rows: Array) -> Array:
    """For each pair of a point and a query, whether they are unequal."""
    is_unequal = np.empty(len(ids), bool)
    for pairs in row_slices(len(ids), 2 * points[0].nbytes):
        unequal = points.take(ids[pairs], axis=0) != queries.take(rows[pairs], axis=0)
        is_unequal[pairs] = unequal.any(axis=1)
    return is_unequal


def largest_total(radius: float, dtype: np.dtype, is_squared: bool) -> float:
    """The largest total of this dtype whose distance, as a search rounds it, is in the radius."""
    finish = np.sqrt if is_squared else np.positive
    with np.errstate(over="ignore"):
        total = dtype.type((radius * radius if is_squared else radius) * (1 + 4 * _epsilon(dtype)))
    while float(finish(total)) > radius:
        total = np.nextafter(total, dtype.type(0))
    return float(total)


@cache
def _epsilon(dtype: np.dtype) -> float:
    return float(np.finfo(dtype).eps)
