"""Weighted means and votes over each query's neighbours: Σⱼ wⱼ yⱼ / Σⱼ wⱼ.

A neighbour's weight wⱼ is its closeness times the number of the k places that it fills. The places
are given out in order of distance, one to each copy of a row. Closeness is relative to the closest
neighbour that has a place, so nothing overflows, and an exact match takes all.
"""

from typing import Any, NamedTuple

import numpy as np

from fastnets.kernels.neighbors.candidates import Neighbors
from fastnets.runtime import (
    CACHE_LINE_BYTES,
    Array,
    compiled,
    inlined,
    launcher,
    run_tasks,
    thread_count,
)
from fastnets.simd import keep_rolled

_TERMS_PER_TASK = 2**15


class Weighting(NamedTuple):
    k: int
    by_distance: bool
    """Whether closeness is 1 / distance."""
    copies: Array = np.empty(0)
    """How many rows each point stands for, unless this is empty."""
    closeness: Array = np.empty((0, 0))
    """Any other closeness, for each neighbour of each query, unless this is empty."""


class Ballots(NamedTuple):
    """Labels for several separate votes, whose tallies lie side by side."""

    codes: Array
    """``[point, vote]``: the number of a class."""
    starts: Array
    """Where each vote's classes start in a row of tallies, and then where the last ends."""


class Averages(NamedTuple):
    """For each query."""

    values: Array
    n_filled: Array
    """Of the k places. Light points may leave some empty."""
    total_weight: Array


class Averager:
    """The means of float64 targets ``[point, output]``, or each class's share of the ballots.

    It keeps its machine code, since a query takes microseconds.
    """

    def __init__(self, table: Array | Ballots) -> None:
        self._table = table
        if isinstance(table, Ballots):
            self._combine, self._n_terms = _vote, table.codes.shape[1]
            self.n_columns = int(table.starts[-1])
        else:
            self._combine, self._n_terms = _mean, table.shape[1]
            self.n_columns = table.shape[1]
        self._launches: dict[np.dtype, Any] = {}

    def __call__(self, found: Neighbors, weighting: Weighting, n_jobs: int | None) -> Averages:
        """The arrays are C-ordered, and those of the weighting are float64."""
        (n, length), dtype = found.indices.shape, found.distances.dtype
        out = Averages(np.zeros((n, self.n_columns)), np.empty(n), np.empty(n))
        step = max(_TERMS_PER_TASK // (length * self._n_terms + self.n_columns), 1)
        # The spare room keeps threads off each other's cache lines.
        weights = np.empty((thread_count(n_jobs) if n > step else 1, length + CACHE_LINE_BYTES))
        job = self._combine, self._table, found, weighting, step, weights, out
        if dtype not in self._launches:
            self._launches[dtype] = launcher(_average_rows, *job)
        run_tasks(_average_rows, -(-n // step), *job, n_jobs=n_jobs, launch=self._launches[dtype])
        return out


@compiled
def _average_rows(
    task: int,
    thread: int,
    combine: inlined,
    table: Array | Ballots,
    found: Neighbors,
    weighting: Weighting,
    step: int,
    scratch: Array,
    out: Averages,
) -> None:
    weights = scratch[thread]
    for row in range(task * step, min((task + 1) * step, len(out.values))):
        ids = found.indices[row]
        out.n_filled[row] = _give_places(weighting, ids, weights)
        if len(weighting.closeness):
            _weigh_by(weighting.closeness[row], False, weights)
        elif weighting.by_distance:
            _weigh_by(found.distances[row], True, weights)
        total = 0.0
        for j in range(len(ids)):
            total += weights[j]
            keep_rolled()
        out.total_weight[row] = total
        combine(table, ids, weights, total, out.values[row])


@inlined
def _give_places(weighting: Weighting, ids: Array, places: Array) -> float:
    if len(weighting.copies) == 0:  # This spares a chain of dependent sums.
        for j in range(len(ids)):
            places[j] = j < weighting.k
            keep_rolled()
        return float(min(len(ids), weighting.k))
    n_filled = 0.0
    for j in range(len(ids)):
        before, n_filled = n_filled, min(n_filled + weighting.copies[ids[j]], weighting.k)
        places[j] = n_filled - before
        keep_rolled()
    return n_filled


@inlined
def _weigh_by(values: Array, is_inverse: bool, weights: Array) -> None:
    """Multiplies the weights by the values or their inverses, over the largest such factor."""
    best = np.inf if is_inverse else 0.0
    for j in range(len(values)):
        if weights[j] > 0:
            best = min(best, values[j]) if is_inverse else max(best, values[j])
        keep_rolled()
    for j in range(len(values)):
        lesser, greater = (best, values[j] * 1.0) if is_inverse else (values[j] * 1.0, best)
        weights[j] *= lesser / greater if lesser < greater else is_inverse or lesser > 0
        keep_rolled()


@inlined
def _mean(targets: Array, ids: Array, weights: Array, total: float, means: Array) -> None:
    """Divides first, since a sum of large targets could overflow."""
    for j in range(len(ids)):
        weights[j] /= total
        keep_rolled()
    for output in range(len(means)):
        mean = 0.0
        for j in range(len(ids)):
            mean += weights[j] * targets[ids[j], output]
            keep_rolled()
        means[output] = mean


@inlined
def _vote(ballots: Ballots, ids: Array, weights: Array, total: float, tallies: Array) -> None:
    """Divides last, so that rounding cannot break a tie between whole numbers of votes."""
    for vote in range(len(ballots.starts) - 1):
        for j in range(len(ids)):
            tallies[ballots.starts[vote] + ballots.codes[ids[j], vote]] += weights[j]
            keep_rolled()
    for column in range(len(tallies)):
        tallies[column] /= total
        keep_rolled()
