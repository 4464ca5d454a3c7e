"""Answers a user's queries from an index, a block at a time, in the user's metric."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from fastnets.kernels.neighbors.candidates import Neighbors
from fastnets.models.data.arrays import row_slices
from fastnets.models.data.inputs import check_integer, finite
from fastnets.models.neighbors.search import SearchIndex, joined
from fastnets.models.neighbors.space import SearchSpace
from fastnets.runtime import Array
from fastnets.runtime.resources import refuse_oversized


class Search(NamedTuple):
    """Some queries, which may be in any dtype and layout, and where to look for them."""

    queries: Array
    space: SearchSpace
    points: SearchIndex
    leaves_self_out: bool
    """Whether the queries are the points themselves, and none is its own neighbour."""
    n_candidates: int
    n_jobs: int | None

    def check_k(self, n_neighbors: Any) -> int:
        k = check_integer(n_neighbors, "n_neighbors")
        if k > self.n_candidates:
            others = ", and a row is not its own neighbour" if self.leaves_self_out else ""
            raise ValueError(
                f"n_neighbors = {k} is too many: the fit had n_samples = {len(self.points)}"
                f"{others}."
            )
        return k

    def blocks(self, spare: int = 0) -> Iterator[tuple[slice, Array]]:
        """The queries, checked, in blocks that leave room for ``spare`` numbers for each."""
        X, dtype = self.queries, self.points.dtype
        for rows in row_slices(len(X), X.shape[1] * dtype.itemsize + 8 * spare):
            yield rows, finite(X[rows], "X", dtype, rows.start)

    def fill(self, block: Array, rows: Array | slice, found: Neighbors) -> None:
        """Finds the nearest to ``block``, which holds those ``rows`` of the queries, checked."""
        k = found.indices.shape[1]
        every = Neighbors.empty(block, k + 1) if self.leaves_self_out else found
        self.points.fill(self.space.place(block, True, self.n_jobs), every, self.n_jobs)
        self.space.convert(every.distances)
        if self.leaves_self_out:
            # A row with many copies need not be among its own nearest; then the last one goes.
            is_own = every.indices[:, :k] == np.r_[rows][:, None]
            is_after_own = np.logical_or.accumulate(is_own, axis=1)
            for kept, candidates in zip(found, every, strict=True):
                kept[...] = np.where(is_after_own, candidates[:, 1:], candidates[:, :k])


def nearest(search: Search, n_neighbors: Any) -> Neighbors:
    shape, dtype = (len(search.queries), search.check_k(n_neighbors)), search.points.dtype
    if shape[0] == 1:  # Blocks would cost a good part of the search.
        query = finite(search.queries, "X", dtype)
        search.fill(query, slice(1), found := Neighbors.empty(query, shape[1]))
        return found
    work = f"A table of {shape[0]:,} × {shape[1]:,} neighbours"
    refuse_oversized(shape[0] * shape[1] * (8 + dtype.itemsize), work, "Query in batches.")
    found = Neighbors(np.empty(shape, dtype), np.empty(shape, np.intp))
    for rows, block in search.blocks():
        search.fill(block, rows, found.of(rows))
    return found


class Ragged(NamedTuple):
    """A list of neighbours for each query, in CSR form."""

    offsets: Array
    distances: Array
    indices: Array

    @classmethod
    def of(cls, found: Neighbors) -> "Ragged":
        n, k = found.indices.shape
        return cls(np.arange(n + 1) * k, found.distances.ravel(), found.indices.ravel())

    def without(self, is_dropped: Array) -> "Ragged":
        offsets = self.offsets - np.searchsorted(np.flatnonzero(is_dropped), self.offsets)
        return Ragged(offsets, self.distances[~is_dropped], self.indices[~is_dropped])

    def split(self, values: Array) -> Array:
        """The distances or the indices, as an object array with one array for each query."""
        ends = self.offsets.tolist()
        rows = map(values.__getitem__, map(slice, ends, ends[1:]))
        return np.fromiter(rows, object, len(ends) - 1)

    def graph(self, n_points: int, has_lengths: bool) -> csr_matrix:
        # Lengths are float64, since converting a matrix to that would sort its rows by index.
        lengths = self.distances
        values = lengths.astype(np.float64, copy=False) if has_lengths else np.ones_like(lengths)
        return csr_matrix((values, self.indices, self.offsets), (len(self.offsets) - 1, n_points))


def within(search: Search, radius: float, by_distance: bool) -> Ragged:
    space, n_found = search.space, 0
    parts: list[tuple[Array, ...]] = []
    for rows, block in search.blocks():
        placed, reach = space.place(block, True, search.n_jobs), space.search_radius(radius)
        found = Ragged(*search.points.query_radius(placed, reach, search.n_jobs, by_distance))
        space.convert(found.distances)
        if space.is_cosine:
            found = found.without(found.distances > np.float64(radius))
        if search.leaves_self_out:
            found = found.without(found.indices == np.r_[rows].repeat(np.diff(found.offsets)))
        parts.append(found._replace(offsets=found.offsets[1:] + n_found) if parts else found)
        n_found += len(found.indices)
    return Ragged(*joined(parts))
