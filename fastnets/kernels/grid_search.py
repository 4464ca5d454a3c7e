"""Euclidean brute force that shortlists in 16-bit integers, and proves the shortlist complete.

Rows are centred, pulled into a ball if they lie outside it, scaled and rounded to a grid. There,

    score = ⌊‖p‖² / 2⌋ − q·p = (‖q − p‖² − ‖q‖²) / 2, rounded down,

is exact in int32, at one multiplication for two features. Pulling into a ball never lengthens a
distance, and rounding moves a row by a known amount. So a score beyond ``score_limits`` proves
that a point is too far. The shortlist is then ranked by direct differences, as in any search.
"""

import math
from typing import NamedTuple

import numpy as np

from fastnets.kernels.brute_search import search_all
from fastnets.kernels.candidates import MISSING, Lists, keep_nearest, list_at, write_result
from fastnets.kernels.distances import EUCLIDEAN, Metric, distance_tile, empty_panels, pack_panels
from fastnets.runtime import Array, compiled, run_tasks, thread_count
from fastnets.simd import (
    add_pair_products,
    aligned_zeros,
    astype,
    copysign,
    lane_sum,
    load,
    prefetch,
    store,
    width,
    zero_row,
    zeros,
)

_SCORE = Metric(add_pair_products)
_LONGEST_CODE = 2**15 - 1  # Keeps every score within int32.
_SAMPLE_SIZE = 128
_QUERIES_PER_BUILD = 256  # Roughly what building a grid costs.
_VALUES_PER_TASK = 2**17
_BLOCK_BYTES = 2**22
_GROUP = 8


class Grid(NamedTuple):
    centre: Array
    scale: float
    panels: Array
    half_squares: Array
    error: float  # The most that rounding moved a point, in steps of the grid.


def build_grid(points: Array, n_jobs: int | None, least_radius: float = 0.0) -> Grid:
    centre = np.partition(_sample(points), _SAMPLE_SIZE // 2, axis=0)[_SAMPLE_SIZE // 2]
    radius = 1.5 * max(_usual_radius(points, centre), least_radius)
    scale = _LONGEST_CODE / radius if 1e-150 < radius < 1e150 else 1.0
    panels = empty_panels(len(points), -(-points.shape[1] // 2), np.int32)
    half_squares, error = aligned_zeros(panels[:, 0].size, np.int32), 0.0
    step, lanes = max(_BLOCK_BYTES // panels[0].nbytes, 1), panels.shape[2]
    for first in range(0, len(panels), step):
        rows = slice(first * lanes, min((first + step) * lanes, len(points)))
        codes, squares, errors = _encode(points[rows], centre, scale, n_jobs)
        pack_panels(codes.view(np.int32), n_jobs, panels[first : first + step])
        half_squares[rows], error = squares // 2, max(error, float(errors.max()))
    return Grid(centre, scale, panels, half_squares, error)


def widened_grid(grid: Grid, points: Array, queries: Array, n_jobs: int | None) -> Grid:
    """A grid with room for these queries, if enough of them lie outside this one to repay it."""
    radius = _usual_radius(queries, grid.centre) if len(queries) >= _QUERIES_PER_BUILD else 0.0
    return build_grid(points, n_jobs, radius) if radius * grid.scale > _LONGEST_CODE else grid


def _sample(rows: Array) -> Array:
    return rows[np.random.default_rng(0).integers(len(rows), size=_SAMPLE_SIZE)].astype(np.float64)


def _usual_radius(rows: Array, centre: Array) -> float:
    """Leaves out a few outliers: pulling them in is better than a coarse grid."""
    with np.errstate(all="ignore"):
        return float(np.sort(np.linalg.norm(_sample(rows) - centre, axis=1))[-3])


def search_grid(
    grid: Grid,
    points: Array,
    queries: Array,
    radius: float,
    n_listed: int,
    distances: Array,
    indices: Array,
    n_jobs: int | None,
) -> Array:
    """Fills in the nearest of each query's shortlist. Returns which are proven nearest of all."""
    n_queries, d = queries.shape
    codes, squares, errors = _encode(queries, grid.centre, -grid.scale, n_jobs)
    stretch = grid.scale * (1 + (d + 4) * float(np.finfo(points.dtype).eps))

    def score_limits(reach: Array | float) -> Array:
        with np.errstate(over="ignore"):
            steps = np.multiply(reach, stretch, dtype=np.float64) + errors + grid.error
            return ((steps**2 - squares) / 2).astype(np.float32)

    scores = np.empty((n_queries, n_listed), np.float32)
    listed = np.empty((n_queries, n_listed), np.intp)
    pairs, limits = codes.view(np.int32), score_limits(radius)
    search_all(
        _SCORE, grid.panels, grid.half_squares, len(points), pairs, limits, scores, listed, n_jobs
    )

    step = max(_VALUES_PER_TASK // (n_listed * d), 1)
    n_threads = thread_count(n_jobs)
    lists = Lists.empty(2 * n_threads, n_listed, points.dtype)
    groups = aligned_zeros((n_threads, d, _GROUP), points.dtype)
    arguments = EUCLIDEAN, points, queries, listed, step, groups, lists
    run_tasks(_rank, -(-n_queries // step), *arguments, distances, indices, n_jobs=n_jobs)

    reach = distances[:, -1]
    # Copies of a query share one score, so those of lowest id are the ones on the list.
    return (scores[:, -1] > score_limits(reach)) | (listed[:, -1] == MISSING) | (reach == 0)


def _encode(
    rows: Array, centre: Array, scale: float, n_jobs: int | None
) -> tuple[Array, Array, Array]:
    """An even number of grid coordinates, their sums of squares, and how far each row moved."""
    n, d = rows.shape
    codes = np.zeros((n, d + d % 2), np.int16)
    squares, errors, step = np.empty(n, np.int64), np.empty(n), max(_VALUES_PER_TASK // d, 1)
    arguments = rows, centre, scale, step, codes, squares, errors
    run_tasks(_round_rows, -(-n // step), *arguments, n_jobs=n_jobs)
    return codes, squares, errors


@compiled
def _round_rows(
    task: int,
    thread: int,
    rows: Array,
    centre: Array,
    scale: float,
    step: int,
    codes: Array,
    squares: Array,
    errors: Array,
) -> None:
    (n, d), like = rows.shape, zeros(centre)
    radius = _LONGEST_CODE - math.sqrt(d)
    for i in range(task * step, min((task + 1) * step, n)):
        length = square = error = like
        for j in range(0, d, width(like)):
            x = (load(rows, i * d + j, like, d - j) - load(centre, j, like, d - j)) * scale
            length += x * x
        if not lane_sum(length) < np.inf:
            squares[i], errors[i] = 0, np.inf
            continue
        factor = scale * min(radius / math.sqrt(lane_sum(length)), 1.0)
        for j in range(0, d, width(like)):
            x = (load(rows, i * d + j, like, d - j) - load(centre, j, like, d - j)) * factor
            code = astype(x + copysign(0.5, x), np.int32)
            store(codes[i], j, code, d - j)
            rounded = astype(code, like)
            square += rounded * rounded
            error += (rounded - x) * (rounded - x)
        # The margin is far more than float64 can have lost on the way.
        squares[i], errors[i] = lane_sum(square), math.sqrt(lane_sum(error)) + 1e-3


@compiled
def _rank(
    task: int,
    thread: int,
    metric: Metric,
    points: Array,
    queries: Array,
    listed: Array,
    step: int,
    groups: Array,
    lists: Lists,
    distances: Array,
    indices: Array,
) -> None:
    (totals, ids), group = list_at(lists, 2 * thread), groups[thread]
    spare, keys = list_at(lists, 2 * thread + 1)
    d, like = points.shape[1], zero_row(points, _GROUP)
    for row in range(task * step, min((task + 1) * step, len(queries))):
        count = 0
        while count < listed.shape[1] and listed[row, count] != MISSING:
            ids[count] = listed[row, count]
            prefetch(points, ids[count] * d)
            count += 1
        for first in range(0, count, _GROUP):
            for lane in range(min(_GROUP, count - first)):
                point = points[ids[first + lane]]
                for feature in range(d):
                    group[feature, lane] = point[feature]
            store(totals, first, distance_tile(metric.term, like, queries, row, groups, thread))
        found = keep_nearest(totals, ids, count, distances.shape[1], spare, keys)
        write_result(metric.finish, totals, ids, found, distances, indices, row)
