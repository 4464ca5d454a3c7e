"""Exact neighbour search over a fixed set of points.

The tree, the direct scan and the grid rank by the same arithmetic and give the same bits, so the
choice between them is free to depend on the work at hand.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fastnets.kernels.distances import EUCLIDEAN, METRICS, WIDE_RANGE_EUCLIDEAN, Metric, pack_panels
from fastnets.kernels.neighbors.brute_search import search_all
from fastnets.kernels.neighbors.candidates import LAST_ID
from fastnets.kernels.neighbors.grid_codes import COARSE, FINE, Code
from fastnets.kernels.neighbors.grid_search import Grid, build_grid, search_grid, widened_grid
from fastnets.kernels.neighbors.radius_search import scan_radius
from fastnets.kernels.neighbors.tree_build import LEAF, Tree, build_tree
from fastnets.kernels.neighbors.tree_search import leaf_order, search_tree
from fastnets.models.data.arrays import contiguous, row_slices
from fastnets.models.neighbors.overflow import (
    differ,
    largest_total,
    out_of_range,
    smallest_squarable,
)
from fastnets.runtime import Array
from fastnets.runtime.resources import refuse_oversized
from fastnets.simd import BYTES_ARE_QUICKER

Found: TypeAlias = tuple[Array, Array]
"""Distances and indices, one row for each query."""

ALGORITHMS = "auto", "kd_tree", "brute"

_ALWAYS_TREE_FEATURES = 4
_USUALLY_TREE_FEATURES = 8
_TRIAL_POINTS = 4096
_TRIAL_QUERIES = 32
_TRIAL_K = 8
_CONTRAST_POINTS = 512
_TRIAL_CYCLES = 2e7
_FIRST_GUESS = 32  # Of the number of points within a radius.
_SCANNED_POINTS = 2048  # So few are scanned sooner than a second guess is tried.
_WIDE_SHARE = 0.2  # Of the points, in one dimension. A wider radius calls for a scan.
_COARSE_QUERIES = 1000  # Enough to repay a second grid.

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
        self._smallest = smallest_squarable(points.dtype) if self._metric is EUCLIDEAN else 0.0
        self._tree: Tree | None = None
        self._grids: dict[Code, Grid] = {}
        self._coarse_lengths: dict[int, int] = {}
        self._panels: Array | None = None
        self._scan_cycles = self._leaves_read = 0.0
        has_few_features = points.shape[1] <= _USUALLY_TREE_FEATURES
        if algorithm == "kd_tree" or (algorithm == "auto" and has_few_features):
            self._built_tree(n_jobs)

    def query(self, queries: Array, k: int, n_jobs: int | None) -> Found:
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
        if len(queries) == 0:
            return
        is_euclidean, smallest = self._metric is EUCLIDEAN, self._smallest
        self._search(self._metric, queries, max(radius, smallest) * (1 + 1e-6), found, n_jobs)
        rows = out_of_range(self._points, queries, *found, smallest)
        if len(rows) and is_euclidean:
            strays = queries[rows]
            again = empty_result(strays, found[0].shape[1])
            self._search(WIDE_RANGE_EUCLIDEAN, strays, radius, again, n_jobs)
            found[0][rows], found[1][rows] = again
            rows = out_of_range(self._points, strays, *again, 0.0)
        if len(rows):
            raise ValueError(f"Some distances are too large for {queries.dtype}. Rescale the data.")

    def query_radius(
        self, queries: Array, radius: float, n_jobs: int | None, by_distance: bool = True
    ) -> tuple[Array, Array, Array]:
        """Offsets, distances and indices, in CSR form, of the points up to the radius."""
        job, found = _RadiusJob(radius, by_distance, 1, n_jobs), None
        if len(queries) > _TRIAL_QUERIES and len(self._points) <= _SCANNED_POINTS:
            found = self._scan_within(queries, job)
        counts, distances, indices = found or self._within(queries, self._guess(queries, job), job)
        offsets = np.zeros(len(counts) + 1, np.intp)
        np.add.accumulate(counts, out=offsets[1:])
        return offsets, distances, indices

    def _guess(self, queries: Array, job: _RadiusJob) -> int:
        """How many neighbours to ask for at first. A trial also refuses a job that is too large."""
        if len(queries) <= _TRIAL_QUERIES:
            return _FIRST_GUESS
        trials = _sample(queries, min(len(queries) // 64 + 2, _TRIAL_QUERIES))
        trial = job._replace(by_distance=False, n_alike=len(queries) // len(trials))
        counts = self._within(trials, _FIRST_GUESS, trial)[0]
        trial.approve(int(counts.sum()))
        usual = np.median(counts)
        return int(np.clip(1.1 * counts.max(), 1.5 * usual, 2.5 * usual)) + 8

    def _within(self, queries: Array, k: int, job: _RadiusJob) -> tuple[Array, Array, Array]:
        """Asks for k neighbours, and for more where even the last is within the radius."""
        n, d = self._points.shape
        widest = n * max(_WIDE_SHARE / d, _WIDE_SHARE / 32)
        if k > max(widest, 4 * _FIRST_GUESS) and (scanned := self._scan_within(queries, job)):
            return scanned
        k, parts = min(k, n), []
        for rows in row_slices(len(queries), 8 * k):
            distances, indices = empty_result(queries[rows], k)
            self.fill(queries[rows], (distances, indices), job.n_jobs, job.radius)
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
        panels = self._packed_panels(job.n_jobs)
        counts, distances, ids = scan_radius(metric, panels, len(points), *arguments, job.n_jobs)
        close = np.flatnonzero(distances <= 2 * smallest)
        rows = np.searchsorted(counts.cumsum(), close, "right")
        overflows = not is_bounded and distances.max() == np.inf
        if overflows or differ(points, ids[close], queries, rows).any():
            return None
        return counts, distances, ids

    def locality_order(self, queries: Array, n_jobs: int | None = 1) -> Array:
        """A permutation that puts nearby queries together, if that makes searches quicker."""
        if self._algorithm == "brute" or self._points.shape[1] > _USUALLY_TREE_FEATURES:
            return np.arange(len(queries))
        return leaf_order(self._built_tree(n_jobs), queries, n_jobs)

    def _search(
        self,
        metric: Metric,
        queries: Array,
        radius: float,
        found: Found,
        n_jobs: int | None,
        stage: int = _COARSE,
    ) -> None:
        """Queries that a shortlist leaves unproven come back for the next stage."""
        points, k, limit = self._points, found[0].shape[1], _total_at(metric, radius)
        is_gridded = _fine_length(metric, points, k, max(stage, _SHORT)) > 0
        if self._prefers_tree(metric, queries, k, is_gridded and stage <= _SHORT, n_jobs):
            search_tree(metric, self._built_tree(n_jobs), queries, limit, *found, n_jobs)
        elif not is_gridded:
            limits = contiguous(np.full(len(queries), limit), queries.dtype)
            panels = self._packed_panels(n_jobs)
            search_all(metric, panels, None, len(points), queries, limits, *found, n_jobs)
        else:
            is_first_try = stage == _COARSE and radius == math.inf
            if is_first_try and (n_listed := self._coarse_length(queries, k, n_jobs)):
                grid = self._built_grid(COARSE, n_jobs)
            else:
                stage = max(stage, _SHORT)
                grid = widened_grid(self._built_grid(FINE, n_jobs), points, queries, n_jobs)
                n_listed = _fine_length(metric, points, k, stage)
            is_unproven = np.empty(len(queries), bool)
            for rows in row_slices(len(queries), 4 * n_listed + queries.shape[1] // 2):
                arguments = queries[rows], radius, n_listed, found[0][rows], found[1][rows]
                is_unproven[rows] = search_grid(grid, points, *arguments, n_jobs) == n_listed
            if len(left := queries[is_unproven]):
                again = empty_result(left, k)
                self._search(metric, left, radius, again, n_jobs, stage + 1)
                found[0][is_unproven], found[1][is_unproven] = again

    def _coarse_length(self, queries: Array, k: int, n_jobs: int | None) -> int:
        """The shortlist that a trial needed on the coarse grid, or 0 if that would not pay."""
        n, d = self._points.shape
        # The cycles that bytes save on a scan, over the cycles that one more listed point costs.
        longest = int(n * (d / 22 - COARSE.n_words(d) / 10) / (2 * d + 1000))
        is_large = len(queries) >= _COARSE_QUERIES and longest > 2 * k + 8
        if BYTES_ARE_QUICKER and is_large and k not in self._coarse_lengths:
            trials = _sample(queries, _TRIAL_QUERIES)
            arguments = self._points, trials, math.inf, longest, *empty_result(trials, k)
            needed = search_grid(self._built_grid(COARSE, n_jobs), *arguments, n_jobs)
            usual = np.quantile(needed, 0.9)
            self._coarse_lengths[k] = int(1.25 * usual) + 4 if usual < longest else 0
        return self._coarse_lengths.get(k, 0)

    def _packed_panels(self, n_jobs: int | None) -> Array:
        if self._panels is None:
            self._panels = pack_panels(self._points, n_jobs)
        return self._panels

    def _built_grid(self, code: Code, n_jobs: int | None) -> Grid:
        if code not in self._grids:
            self._grids[code] = build_grid(code, self._points, n_jobs)
        return self._grids[code]

    def _built_tree(self, n_jobs: int | None) -> Tree:
        self._tree = self._tree or build_tree(self._points, n_jobs)
        return self._tree

    def _prefers_tree(
        self, metric: Metric, queries: Array, k: int, trusts_grid: bool, n_jobs: int | None
    ) -> bool:
        """Weighs rough costs in cycles. A tree is built once the scans so far would repay it."""
        (n, d), size = self._points.shape, self._points.itemsize
        if self._algorithm != "auto" or d <= _ALWAYS_TREE_FEATURES:
            return self._algorithm != "brute"
        scan = n * ((d + 6) if trusts_grid else (d + 1) * size) / 25
        scan += 70 * (k + 8) * math.log2(2 * n / k)
        self._scan_cycles += scan * len(queries)
        build = 0 if self._tree else 0.6 * n * (d + 1) * size * math.log2(1 + n / LEAF)
        if self._scan_cycles < 2 * build + _TRIAL_CYCLES:
            return self._tree is not None
        self._leaves_read = self._leaves_read or self._predict_leaves_read(metric, queries, n_jobs)
        n_leaves = min(self._leaves_read * (k / _TRIAL_K) ** 0.35, n / LEAF)
        return n_leaves * (2.2 * d * size + 30) < scan * (1 - build / self._scan_cycles)

    def _predict_leaves_read(self, metric: Metric, queries: Array, n_jobs: int | None) -> float:
        """Tries some queries on the tree, or on a tree of a sample while there is none."""
        points = self._points
        if self._tree is None and metric is EUCLIDEAN and _lacks_contrast(points):
            return math.inf  # This also spares compiling the tree.
        tree = self._tree or build_tree(_sample(points, _TRIAL_POINTS), n_jobs)
        trials = _sample(queries if len(queries) >= _TRIAL_QUERIES else points, _TRIAL_QUERIES)
        found = empty_result(trials, min(_TRIAL_K, len(points)))
        n_read = search_tree(metric, tree, trials, math.inf, *found, n_jobs) / len(trials)
        # The more of a small tree a search reads, the faster its cost grows with the tree.
        return n_read * (len(points) / len(tree.ids)) ** (0.1 + 0.8 * n_read / len(tree.leaves))


def _lacks_contrast(points: Array) -> bool:
    """Whether a point's nearest is over half as far as most are. No tree can prune then."""
    if len(points) < _CONTRAST_POINTS:
        return False
    sample = points[np.random.default_rng(0).choice(len(points), _CONTRAST_POINTS, replace=False)]
    with np.errstate(all="ignore"):
        gaps = (sample[9:] - point for point in sample[:9])
        squares = np.sort([np.einsum("ij,ij->i", gap, gap) for gap in gaps])
        return bool(np.median(squares[:, 0] / squares[:, _CONTRAST_POINTS // 2]) > 0.55**2)


def joined(parts: Sequence[tuple[Array, ...]]) -> tuple[Array, ...]:
    """Concatenates each field of the parts."""
    return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))


def _interleave(first: Array, second: Array, is_second: Array) -> Array:
    merged = np.empty(len(is_second), first.dtype)
    merged[~is_second], merged[is_second] = first, second
    return merged


def _sample(rows: Array, size: int) -> Array:
    return rows[:: max(len(rows) // size, 1)].copy()


def empty_result(queries: Array, k: int) -> Found:
    return np.empty((len(queries), k), queries.dtype), np.empty((len(queries), k), np.intp)


def _total_at(metric: Metric, distance: float) -> float:
    return distance * distance if metric is EUCLIDEAN else distance


def _fine_length(metric: Metric, points: Array, k: int, stage: int) -> int:
    """0 if the grid is not worth trying. Ranking a listed point costs some 30 direct sums."""
    if metric is not EUCLIDEAN or points.shape[1] < 4 or stage == _DIRECT:
        return 0
    length = k + 4 + k // 8 if stage == _SHORT else 3 * k + 64
    return length if 64 * length < len(points) else 0
