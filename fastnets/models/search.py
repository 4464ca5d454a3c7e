"""Exact neighbour search over a fixed set of points.

The tree, the direct scan and the grid rank by the same arithmetic and give the same bits, so the
choice between them is free to depend on the work at hand.
"""

import math
from typing import TypeAlias

import numpy as np

from fastnets.kernels.brute_search import search_all
from fastnets.kernels.candidates import LAST_ID, out_of_range
from fastnets.kernels.distances import EUCLIDEAN, METRICS, WIDE_RANGE_EUCLIDEAN, Metric, pack_panels
from fastnets.kernels.grid_search import Grid, build_grid, search_grid
from fastnets.kernels.tree_build import LEAF, Tree, build_tree
from fastnets.kernels.tree_search import leaf_order, search_tree
from fastnets.models.inputs import row_slices
from fastnets.models.resources import refuse_oversized
from fastnets.runtime import Array

Found: TypeAlias = tuple[Array, Array]
"""Distances and indices, one row for each query."""

ALGORITHMS = "auto", "kd_tree", "brute"

_ALWAYS_TREE_FEATURES = 4
_USUALLY_TREE_FEATURES = 8
_TRIAL_POINTS = 4096
_TRIAL_QUERIES = 32
_TRIAL_CYCLES = 2e7


class SearchIndex:
    """An index of finite, C-ordered float points. Queries are the same, in the points' dtype.

    It builds what it needs when it first needs it. Threads that race to do so build equal copies.
    """

    def __init__(
        self,
        points: Array,
        algorithm: str = "auto",
        metric: str = "euclidean",
        n_jobs: int | None = None,
    ) -> None:
        if len(points) > LAST_ID - LEAF * 4:
            raise ValueError(f"A search takes fewer than 2³¹ points, but got {len(points)}.")
        self._points, self._algorithm, self._metric = points, algorithm, METRICS[metric]
        self._tree: Tree | None = None
        self._grid: Grid | None = None
        self._panels: Array | None = None
        self._n_asked = 0
        self._leaves_read: dict[int, float] = {}
        has_few_features = points.shape[1] <= _USUALLY_TREE_FEATURES
        if algorithm == "kd_tree" or (algorithm == "auto" and has_few_features):
            self._built_tree(n_jobs)

    def query(self, queries: Array, k: int, n_jobs: int | None, ordered: bool = True) -> Found:
        """Distances and indices of each query's k nearest points, by distance and then by index."""
        if k > len(self._points):
            raise ValueError(f"Cannot find {k} neighbours among {len(self._points)} points.")
        found = empty_result(queries, k)
        self.fill(queries, found, n_jobs)
        return found

    def fill(
        self, queries: Array, found: Found, n_jobs: int | None, radius: float = math.inf
    ) -> None:
        """``query`` into given arrays. Points beyond the radius may be given as infinitely far."""
        is_euclidean = self._metric is EUCLIDEAN
        smallest = _smallest_squarable(queries.dtype) if is_euclidean else 0.0
        self._search(self._metric, queries, max(radius, smallest) * (1 + 1e-6), found, n_jobs)
        rows = out_of_range(self._points, queries, *found, smallest, n_jobs)
        if len(rows) and is_euclidean:
            strays = queries[rows]
            again = empty_result(strays, found[0].shape[1])
            self._search(WIDE_RANGE_EUCLIDEAN, strays, radius, again, n_jobs)
            found[0][rows], found[1][rows] = again
            rows = out_of_range(self._points, strays, *again, 0.0, n_jobs)
        if len(rows):
            raise ValueError(f"Some distances are too large for {queries.dtype}. Rescale the data.")

    def query_radius(
        self, queries: Array, radius: float, n_jobs: int | None
    ) -> tuple[Array, Array, Array]:
        """Offsets, distances and indices, in CSR form, of the points up to the radius, in order."""
        k = 16
        if len(queries) > 8 * _TRIAL_QUERIES:
            trials = _sample(queries, _TRIAL_QUERIES)
            counts = np.diff(
                self._within(trials, radius, k, len(queries) // len(trials), n_jobs)[0]
            )
            _refuse_too_many(int(counts.mean() * len(queries)))
            k = int(1.5 * np.median(counts)) + 8
        return self._within(queries, radius, k, 1, n_jobs)

    def _within(
        self, queries: Array, radius: float, k: int, n_alike: int, n_jobs: int | None
    ) -> tuple[Array, Array, Array]:
        """Asks for k neighbours, and for more where even the last is within the radius.

        Each query stands for ``n_alike``, so that a trial refuses too large a job early.
        """
        counts, parts = np.zeros(len(queries), np.intp), []
        pending = np.arange(len(queries))
        while len(pending):
            k, is_full = min(k, len(self._points)), np.zeros(len(pending), bool)
            for block in row_slices(len(pending), 8 * k):
                rows = pending[block]
                distances, indices = empty_result(some := queries[rows], k)
                self.fill(some, (distances, indices), n_jobs, radius)
                is_inside = distances <= np.float64(radius)
                is_full[block] = is_inside[:, -1] & (k < len(self._points))
                is_inside[is_full[block]] = False
                counts[rows] = found = np.count_nonzero(is_inside, axis=1)
                parts.append((rows, found, distances[is_inside], indices[is_inside]))
            pending = pending[is_full]
            _refuse_too_many(k * len(pending) * n_alike)
            k *= 6
        offsets = np.concatenate([[0], np.cumsum(counts)])
        distances, indices = np.empty(offsets[-1], queries.dtype), np.empty(offsets[-1], np.intp)
        while parts:
            rows, found, part_distances, part_indices = parts.pop()
            places = np.repeat(offsets[rows + 1] - np.cumsum(found), found) + np.arange(found.sum())
            distances[places], indices[places] = part_distances, part_indices
        return offsets, distances, indices

    def locality_order(self, queries: Array, n_jobs: int | None = 1) -> Array:
        """A permutation that puts nearby queries together, if that makes searches quicker."""
        if self._algorithm == "brute" or self._points.shape[1] > _USUALLY_TREE_FEATURES:
            return np.arange(len(queries))
        return leaf_order(self._built_tree(n_jobs), queries, n_jobs)

    def _search(
        self, metric: Metric, queries: Array, radius: float, found: Found, n_jobs: int | None
    ) -> None:
        k = found[0].shape[1]
        if len(queries) and self._prefers_tree(metric, queries, k, n_jobs):
            limit = _total_at(metric, radius)
            search_tree(metric, self._built_tree(n_jobs), queries, limit, *found, n_jobs)
        elif len(queries):
            shortlists = _shortlist_lengths(metric, self._points, k)
            self._scan(metric, queries, radius, shortlists, found, n_jobs)

    def _scan(
        self,
        metric: Metric,
        queries: Array,
        radius: float,
        shortlists: list[int],
        found: Found,
        n_jobs: int | None,
    ) -> None:
        """Tries each length of shortlist on the queries still unproven, and then direct sums."""
        points, (distances, indices) = self._points, found
        if not shortlists:
            if self._panels is None:
                self._panels = pack_panels(points, n_jobs)
            with np.errstate(over="ignore"):
                limits = np.full(len(queries), _total_at(metric, radius), queries.dtype)
            search_all(metric, self._panels, None, len(points), queries, limits, *found, n_jobs)
            return
        self._grid = grid = self._grid or build_grid(points, n_jobs)
        unproven = []
        for rows in row_slices(len(queries), 4 * shortlists[0] + queries.shape[1] // 2):
            arguments = queries[rows], radius, shortlists[0], distances[rows], indices[rows]
            unproven.append(rows.start + search_grid(grid, points, *arguments, n_jobs))
        if len(left := np.concatenate(unproven)):
            again = empty_result(queries[left], distances.shape[1])
            self._scan(metric, queries[left], radius, shortlists[1:], again, n_jobs)
            distances[left], indices[left] = again

    def _built_tree(self, n_jobs: int | None) -> Tree:
        self._tree = self._tree or build_tree(self._points, n_jobs)
        return self._tree

    def _prefers_tree(self, metric: Metric, queries: Array, k: int, n_jobs: int | None) -> bool:
        """Weighs rough costs in cycles. A tree is built once the queries so far would repay it."""
        (n, d), size = self._points.shape, self._points.itemsize
        if self._algorithm != "auto" or d <= _ALWAYS_TREE_FEATURES:
            return self._algorithm != "brute"
        self._n_asked += len(queries)
        uses_grid = _shortlist_lengths(metric, self._points, k)
        scan = n * (d + 6) / 28 if uses_grid else n * (d + 1) * size / 28
        scan += 80 * k * math.log2(n / k)
        build = 0 if self._tree else 0.7 * n * (d + 1) * size * math.log2(1 + n / LEAF)
        if self._n_asked * scan < 2 * build + _TRIAL_CYCLES:
            return self._tree is not None
        if k not in self._leaves_read:
            self._leaves_read[k] = self._predict_leaves_read(metric, queries, k, n_jobs)
        return self._leaves_read[k] * (3 * d * size + 40) + build / self._n_asked < scan

    def _predict_leaves_read(
        self, metric: Metric, queries: Array, k: int, n_jobs: int | None
    ) -> float:
        """Tries some queries on the tree, or on a tree of a sample while there is none."""
        tree = self._tree or build_tree(_sample(self._points, max(_TRIAL_POINTS, 16 * k)), n_jobs)
        trials = _sample(
            queries if len(queries) >= _TRIAL_QUERIES else self._points, _TRIAL_QUERIES
        )
        n_read = search_tree(metric, tree, trials, math.inf, *empty_result(trials, k), n_jobs)
        share = n_read / len(trials) / len(tree.leaves)
        # The more of a small tree a search reads, the faster its cost grows with the tree.
        return n_read / len(trials) * (len(self._points) / len(tree.ids)) ** (0.1 + 0.8 * share)


def _refuse_too_many(n_neighbors: int) -> None:
    work = f"A list of some {n_neighbors:,} neighbours"
    refuse_oversized(48 * n_neighbors, work, "Use a smaller radius, or query in batches.")


def _sample(rows: Array, size: int) -> Array:
    return rows[:: max(len(rows) // size, 1)].copy()


def empty_result(queries: Array, k: int) -> Found:
    return np.empty((len(queries), k), queries.dtype), np.empty((len(queries), k), np.intp)


def _total_at(metric: Metric, distance: float) -> float:
    return distance * distance if metric is EUCLIDEAN else distance


def _smallest_squarable(dtype: np.dtype) -> float:
    """The distance under which underflow can cost digits."""
    limits = np.finfo(dtype)
    return math.sqrt(limits.smallest_normal / limits.eps)


def _shortlist_lengths(metric: Metric, points: Array, k: int) -> list[int]:
    """The lengths worth trying on the grid. Ranking a listed point costs some 30 direct sums."""
    if metric is not EUCLIDEAN or points.shape[1] < 4:
        return []
    return [length for length in (k + 4 + k // 8, 3 * k + 64) if 64 * length < len(points)]
