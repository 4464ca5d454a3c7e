"""Exact neighbour search over a fixed set of points.

The tree, the direct scan and the grid rank by the same arithmetic and give the same bits, so the
choice between them is free to depend on the work at hand. ``costs`` makes it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastnets.kernels.distances import EUCLIDEAN, METRICS, WIDE_RANGE_EUCLIDEAN, Metric, pack_panels
from fastnets.kernels.neighbors.brute_search import Points, search_all
from fastnets.kernels.neighbors.candidates import LAST_ID, Neighbors
from fastnets.kernels.neighbors.grid_codes import COARSE, FINE, Code
from fastnets.kernels.neighbors.grid_search import Grid, build_grid, search_grid, widened_grid
from fastnets.kernels.neighbors.radius_search import scan_radius
from fastnets.kernels.neighbors.tree_build import LEAF, Tree, build_tree
from fastnets.kernels.neighbors.tree_search import TreeSearch, leaf_order
from fastnets.models.data.arrays import contiguous, row_slices
from fastnets.models.neighbors.costs import (
    COARSE_QUERIES,
    FIRST_GUESS,
    TRIAL_CYCLES,
    TRIAL_K,
    TRIAL_POINTS,
    TRIAL_QUERIES,
    Costs,
    lacks_contrast,
)
from fastnets.models.neighbors.overflow import (
    differ,
    largest_total,
    out_of_range,
    smallest_squarable,
)
from fastnets.runtime import Array
from fastnets.runtime.resources import refuse_oversized
from fastnets.simd import BYTES_ARE_QUICKER

ALGORITHMS = "auto", "kd_tree", "brute"

# The stages of brute force: a shortlist on the coarse grid, two on the fine one, and no shortlist.
_COARSE, _SHORT, _LONG, _DIRECT = range(4)


class _RadiusJob(NamedTuple):
    radius: float
    by_distance: bool  # Otherwise the order is whichever is quickest.
    n_alike: int  # How many queries each stands for, so that a trial refuses a large job early.
    n_jobs: int | None

    def approve(self, n_neighbors: int) -> None:
        n_neighbors *= self.n_alike
        work = f"A list of some {n_neighbors:,} neighbours"
        refuse_oversized(48 * n_neighbors, work, "Use a smaller radius, or query in batches.")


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
        self.dtype, self._costs = points.dtype, Costs(len(points), points.shape[1], points.itemsize)
        self._smallest = smallest_squarable(points.dtype) if self._metric is EUCLIDEAN else 0.0
        self._tree: Tree | None = None
        self._tree_searches: dict[Metric, TreeSearch] = {}
        self._grids: dict[Code, Grid] = {}
        self._coarse_lengths: dict[int, int] = {}
        self._packed: Points | None = None
        self._scan_cycles = self._leaves_read = 0.0
        self._favors_tree = algorithm != "brute" and self._costs.tree_usually_wins
        if algorithm == "kd_tree" or self._favors_tree:
            self._built_tree(n_jobs)

    def __len__(self) -> int:
        return len(self._points)

    def query(self, queries: Array, k: int, n_jobs: int | None) -> Neighbors:
        """Distances and indices of each query's k nearest points, by distance and then by index."""
        if k > len(self._points):
            raise ValueError(f"Cannot find {k} neighbours among {len(self._points)} points.")
        found = Neighbors.empty(queries, k)
        self.fill(queries, found, n_jobs)
        return found

    def fill(
        self, queries: Array, found: Neighbors, n_jobs: int | None, radius: float = math.inf
    ) -> None:
        """``query`` into given arrays. Points beyond the radius may be given as infinitely far."""
        if len(queries) == 0:
            return
        is_euclidean, smallest = self._metric is EUCLIDEAN, self._smallest
        self._search(self._metric, queries, max(radius, smallest) * (1 + 1e-6), found, n_jobs)
        rows = out_of_range(self._points, queries, *found, smallest)
        if len(rows) and is_euclidean:
            strays = queries[rows]
            again = Neighbors.empty(strays, found.indices.shape[1])
            self._search(WIDE_RANGE_EUCLIDEAN, strays, radius, again, n_jobs)
            found.put(rows, again)
            rows = out_of_range(self._points, strays, *again, 0.0)
        if len(rows):
            raise ValueError(f"Some distances are too large for {queries.dtype}. Rescale the data.")

    def query_radius(
        self, queries: Array, radius: float, n_jobs: int | None, by_distance: bool = True
    ) -> tuple[Array, Array, Array]:
        """Offsets, distances and indices, in CSR form, of the points up to the radius."""
        job, found = _RadiusJob(radius, by_distance, 1, n_jobs), None
        if self._costs.scan_beats_guessing(len(queries)):
            found = self._scan_within(queries, job)
        counts, distances, indices = found or self._within(queries, self._guess(queries, job), job)
        offsets = np.zeros(len(counts) + 1, np.intp)
        np.add.accumulate(counts, out=offsets[1:])
        return offsets, distances, indices

    def _guess(self, queries: Array, job: _RadiusJob) -> int:
        """How many neighbours to ask for at first. A trial also refuses a job that is too large."""
        if len(queries) <= TRIAL_QUERIES:
            return FIRST_GUESS
        trials = _sample(queries, min(len(queries) // 64 + 2, TRIAL_QUERIES))
        trial = job._replace(by_distance=False, n_alike=len(queries) // len(trials))
        counts = self._within(trials, FIRST_GUESS, trial)[0]
        trial.approve(int(counts.sum()))
        usual = np.median(counts)
        return int(np.clip(1.1 * counts.max(), 1.5 * usual, 2.5 * usual)) + 8

    def _within(self, queries: Array, k: int, job: _RadiusJob) -> tuple[Array, Array, Array]:
        """Asks for k neighbours, and for more where even the last is within the radius."""
        n = len(self._points)
        if self._costs.scan_beats_radius_search(k) and (scanned := self._scan_within(queries, job)):
            return scanned
        k, parts = min(k, n), []
        for rows in row_slices(len(queries), 8 * k):
            distances, indices = found = Neighbors.empty(queries[rows], k)
            self.fill(queries[rows], found, job.n_jobs, job.radius)
            is_inside = distances <= np.float64(job.radius)
            is_full = is_inside[:, -1] & (k < n)
            is_inside[is_full] = False
            parts.append((is_full, is_inside.sum(axis=1), distances[is_inside], indices[is_inside]))
        is_full, counts, distances, indices = joined(parts)
        if n_full := int(np.count_nonzero(is_full)):
            del parts
            job.approve(k * n_full)
            counts[is_full], *later = self._within(queries[is_full], 4 * k, job)
            is_later = is_full.repeat(counts)
            distances = _interleave(distances, later[0], is_later)
            indices = _interleave(indices, later[1], is_later)
        return counts, distances, indices

    def _scan_within(self, queries: Array, job: _RadiusJob) -> tuple[Array, Array, Array] | None:
        """None if overflow or underflow spoils the scan."""
        points, metric, smallest = self._points, self._metric, self._smallest
        limit = largest_total(max(job.radius, smallest), points.dtype, metric is EUCLIDEAN)
        is_bounded = limit < np.finfo(points.dtype).max
        arguments = queries, limit if is_bounded else math.inf, job.by_distance, job.approve
        packed = self._packed_points(job.n_jobs)
        counts, distances, ids = scan_radius(metric, packed, *arguments, job.n_jobs)
        close = np.flatnonzero(distances <= 2 * smallest)
        rows = np.searchsorted(counts.cumsum(), close, "right")
        overflows = not is_bounded and distances.max() == np.inf
        if overflows or differ(points, ids[close], queries, rows).any():
            return None
        return counts, distances, ids

    def tree_order(self, n_jobs: int | None) -> Array:
        """The points, leaf after leaf, so that any run of them lies close together."""
        ids = self._built_tree(n_jobs).ids
        return ids[ids < len(self)]

    def locality_order(self, queries: Array, n_jobs: int | None = 1) -> Array:
        """A permutation that puts nearby queries together, if that makes searches quicker."""
        if not self._favors_tree:
            return np.arange(len(queries))
        return leaf_order(self._built_tree(n_jobs), queries, n_jobs)

    def _search(
        self,
        metric: Metric,
        queries: Array,
        radius: float,
        found: Neighbors,
        n_jobs: int | None,
        stage: int = _COARSE,
    ) -> None:
        """Queries that a shortlist leaves unproven come back for the next stage."""
        points, k, limit = self._points, found.indices.shape[1], _total_at(metric, radius)
        may_use_grid = metric is EUCLIDEAN and stage != _DIRECT
        n_listed = self._costs.fine_shortlist(k, stage <= _SHORT) if may_use_grid else 0
        if self._prefers_tree(metric, queries, k, n_listed > 0 and stage <= _SHORT, n_jobs):
            self._tree_search(metric, n_jobs)(queries, limit, found, n_jobs)
        elif not n_listed:
            limits = contiguous(np.full(len(queries), limit), queries.dtype)
            search_all(metric, self._packed_points(n_jobs), queries, limits, found, n_jobs)
        else:
            is_first_try = stage == _COARSE and radius == math.inf
            if is_first_try and (n_coarse := self._coarse_length(queries, k, n_jobs)):
                grid, n_listed = self._built_grid(COARSE, n_jobs), n_coarse
            else:
                stage = max(stage, _SHORT)
                grid = widened_grid(self._built_grid(FINE, n_jobs), points, queries, n_jobs)
            is_unproven = np.empty(len(queries), bool)
            for rows in row_slices(len(queries), 4 * n_listed + queries.shape[1] // 2):
                arguments = queries[rows], radius, n_listed, found.of(rows)
                is_unproven[rows] = search_grid(grid, points, *arguments, n_jobs) == n_listed
            if len(left := queries[is_unproven]):
                again = Neighbors.empty(left, k)
                self._search(metric, left, radius, again, n_jobs, stage + 1)
                found.put(is_unproven, again)

    def _coarse_length(self, queries: Array, k: int, n_jobs: int | None) -> int:
        """The shortlist that a trial needed on the coarse grid, or 0 if that would not pay."""
        longest = self._costs.longest_coarse_shortlist()
        is_large = len(queries) >= COARSE_QUERIES and longest > 2 * k + 8
        if BYTES_ARE_QUICKER and is_large and k not in self._coarse_lengths:
            trials = _sample(queries, TRIAL_QUERIES)
            arguments = self._points, trials, math.inf, longest, Neighbors.empty(trials, k)
            needed = search_grid(self._built_grid(COARSE, n_jobs), *arguments, n_jobs)
            usual = np.quantile(needed, 0.9)
            self._coarse_lengths[k] = int(1.25 * usual) + 4 if usual < longest else 0
        return self._coarse_lengths.get(k, 0)

    def _packed_points(self, n_jobs: int | None) -> Points:
        self._packed = self._packed or Points(pack_panels(self._points, n_jobs), len(self._points))
        return self._packed

    def _built_grid(self, code: Code, n_jobs: int | None) -> Grid:
        if code not in self._grids:
            self._grids[code] = build_grid(code, self._points, n_jobs)
        return self._grids[code]

    def _built_tree(self, n_jobs: int | None) -> Tree:
        self._tree = self._tree or build_tree(self._points, n_jobs)
        return self._tree

    def _tree_search(self, metric: Metric, n_jobs: int | None) -> TreeSearch:
        if metric not in self._tree_searches:
            self._tree_searches[metric] = TreeSearch(metric, self._built_tree(n_jobs))
        return self._tree_searches[metric]

    def _prefers_tree(
        self, metric: Metric, queries: Array, k: int, trusts_grid: bool, n_jobs: int | None
    ) -> bool:
        """A tree is built once the scans so far would repay it."""
        costs = self._costs
        if self._algorithm != "auto" or costs.tree_always_wins:
            return self._algorithm != "brute"
        scan, build = costs.scan(k, trusts_grid), 0 if self._tree else costs.tree_build()
        self._scan_cycles += scan * len(queries)
        if self._scan_cycles < 2 * build + TRIAL_CYCLES:
            return self._tree is not None
        self._leaves_read = self._leaves_read or self._predict_leaves_read(metric, queries, n_jobs)
        return costs.tree_query(k, self._leaves_read) < scan * (1 - build / self._scan_cycles)

    def _predict_leaves_read(self, metric: Metric, queries: Array, n_jobs: int | None) -> float:
        """Tries some queries on the tree, or on a tree of a sample while there is none."""
        points = self._points
        if self._tree is None and metric is EUCLIDEAN and lacks_contrast(points):
            return math.inf  # This also spares compiling the tree.
        tree = self._tree or build_tree(_sample(points, TRIAL_POINTS), n_jobs)
        trials = _sample(queries if len(queries) >= TRIAL_QUERIES else points, TRIAL_QUERIES)
        found = Neighbors.empty(trials, min(TRIAL_K, len(points)))
        n_read = TreeSearch(metric, tree)(trials, math.inf, found, n_jobs) / len(trials)
        return self._costs.leaves_read(len(tree.ids), n_read)


def scan_nearest(points: Array, queries: Array, k: int, n_jobs: int | None) -> Neighbors:
    """For a few points, searched once. It compiles far sooner than an index and its choices."""
    packed, found = Points(pack_panels(points, n_jobs), len(points)), Neighbors.empty(queries, k)
    no_limits = np.full(len(queries), np.inf, queries.dtype)
    search_all(EUCLIDEAN, packed, queries, no_limits, found, n_jobs)
    return found


def joined(parts: Sequence[tuple[Array, ...]]) -> tuple[Array, ...]:
    """Concatenates each field of the parts."""
    return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))


def _interleave(first: Array, second: Array, is_second: Array) -> Array:
    merged = np.empty(len(is_second), first.dtype)
    merged[~is_second], merged[is_second] = first, second
    return merged


def _sample(rows: Array, size: int) -> Array:
    return rows[:: max(len(rows) // size, 1)].copy()


def _total_at(metric: Metric, distance: float) -> float:
    return distance * distance if metric is EUCLIDEAN else distance
