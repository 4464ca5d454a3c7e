"""Euclidean brute force that shortlists in integers, and proves the shortlist complete.

Rows are centred, scaled and rounded to a grid, by one of the codes in ``grid_codes``. There,

    score = ⌊‖p‖² / 2⌋ − q·p = (‖q − p‖² − ‖q‖²) / 2, rounded down,

is exact in int32. Only rounding can lengthen a distance, and it moves each row by a known amount.
So a score beyond ``score_limits`` proves that a point is too far. The shortlist is then ranked by
direct differences, as in any search.
"""

from typing import NamedTuple

import numpy as np

from fastnets.kernels.distances import EUCLIDEAN, Metric, distance_tile, empty_panels, pack_panels
from fastnets.kernels.neighbors.brute_search import Points, search_all
from fastnets.kernels.neighbors.candidates import (
    MISSING,
    Lists,
    Neighbors,
    keep_nearest,
    list_at,
    write_result,
)
from fastnets.kernels.neighbors.grid_codes import Code
from fastnets.runtime import Array, compiled, inlined, run_tasks, thread_count
from fastnets.simd import (
    aligned_zeros,
    prefetch,
    store,
    zero_row,
)

_SAMPLE_SIZE = 128
_QUERIES_PER_BUILD = 256  # Roughly what building a grid costs.
_VALUES_PER_TASK = 2**17
_BLOCK_BYTES = 2**22
_GROUP = 8


class Grid(NamedTuple):
    code: Code
    centre: Array
    step: float
    panels: Array
    half_squares: Array
    error: float  # The most that rounding moved a point, in steps.


class _Encoded(NamedTuple):
    """For each row."""

    codes: Array
    squares: Array  # The sum of its coordinates' squares.
    errors: Array  # How far rounding moved it.


class _Shortlists(NamedTuple):
    points: Array
    queries: Array
    listed: Array  # [query, place]: the ids of points, and then ``MISSING``.
    per_task: int


def build_grid(code: Code, points: Array, n_jobs: int | None, least_step: float = 0.0) -> Grid:
    centre = np.partition(_sample(points), _SAMPLE_SIZE // 2, axis=0)[_SAMPLE_SIZE // 2]
    step = max(_step_for(code, points, centre), least_step)
    step = step if 1e-150 < step < 1e150 else 1.0
    panels = empty_panels(len(points), code.n_words(points.shape[1]), np.int32)
    half_squares, error = aligned_zeros(panels[:, 0].size, np.int32), 0.0
    block, lanes = max(_BLOCK_BYTES // panels[0].nbytes, 1), panels.shape[2]
    for first in range(0, len(panels), block):
        rows = slice(first * lanes, min((first + block) * lanes, len(points)))
        words, squares, errors = _encode(code, points[rows], centre, 1 / step, n_jobs)
        pack_panels(words, n_jobs, panels[first : first + block])
        half_squares[rows], error = squares // 2, max(error, float(errors.max()))
    return Grid(code, centre, step, panels, half_squares, error)


def widened_grid(grid: Grid, points: Array, queries: Array, n_jobs: int | None) -> Grid:
    """A grid with room for these queries, if enough of them lie outside this one to repay it."""
    step = _step_for(grid.code, queries, grid.centre) if len(queries) >= _QUERIES_PER_BUILD else 0
    return build_grid(grid.code, points, n_jobs, step) if step > 1.5 * grid.step else grid


def _sample(rows: Array) -> Array:
    return rows[np.random.default_rng(0).integers(len(rows), size=_SAMPLE_SIZE)].astype(np.float64)


def _step_for(code: Code, rows: Array, centre: Array) -> float:
    with np.errstate(all="ignore"):
        return code.step_for(_sample(rows) - centre)


def search_grid(
    grid: Grid,
    points: Array,
    queries: Array,
    radius: float,
    n_listed: int,
    found: Neighbors,
    n_jobs: int | None,
) -> Array:
    """Fills in the nearest of each query's shortlist, and returns how much of it was needed.

    An answer is proven if that is less than the whole.
    """
    distances = found.distances
    (n_queries, k), d = distances.shape, queries.shape[1]
    words, squares, errors = _encode(grid.code, queries, grid.centre, -1 / grid.step, n_jobs)
    stretch = (1 + (d + 4) * float(np.finfo(points.dtype).eps)) / grid.step

    def score_limits(reach: Array | float) -> Array:
        with np.errstate(over="ignore"):
            steps = np.multiply(reach, stretch, dtype=np.float64) + errors + grid.error
            return ((steps**2 - squares) / 2).astype(np.float32)

    def rank(listed: Array) -> None:
        step, n_threads = max(_VALUES_PER_TASK // (listed.shape[1] * d), 1), thread_count(n_jobs)
        lists = Lists.empty(2 * n_threads, n_listed, points.dtype)
        groups = aligned_zeros((n_threads, d, _GROUP), points.dtype)
        arguments = EUCLIDEAN, _Shortlists(points, queries, listed, step), groups, lists, found
        run_tasks(_rank, -(-n_queries // step), *arguments, n_jobs=n_jobs)

    scores = np.empty((n_queries, n_listed), np.float32)
    listed = np.empty((n_queries, n_listed), np.intp)
    on_grid = Points(grid.panels, len(points), grid.half_squares)
    limits = score_limits(radius)
    search_all(grid.code.score, on_grid, words, limits, Neighbors(scores, listed), n_jobs)
    if n_listed > 4 * k:  # The head of a long list shows how much of the rest can be dropped.
        rank(listed[:, :k].copy())
        listed[scores > score_limits(distances[:, -1])[:, None]] = MISSING
    rank(listed)
    is_needed = (scores <= score_limits(distances[:, -1])[:, None]) & (listed != MISSING)
    # Copies of a query share one score, so those of lowest id are the ones on the list.
    return np.where(distances[:, -1] == 0, k, np.count_nonzero(is_needed, axis=1))


def _encode(
    code: Code, rows: Array, centre: Array, scale: float, n_jobs: int | None
) -> tuple[Array, Array, Array]:
    """Grid coordinates packed in int32, their sums of squares, and how far each row moved."""
    n, d = rows.shape
    words = np.zeros((n, code.n_words(d)), np.int32)
    squares, errors, step = np.empty(n, np.int64), np.empty(n), max(_VALUES_PER_TASK // d, 1)
    encoded = _Encoded(words.view(code.dtype), squares, errors)
    arguments = code.round_row, rows, centre, scale, step, encoded
    run_tasks(_round_rows, -(-n // step), *arguments, n_jobs=n_jobs)
    return words, squares, errors


@compiled
def _round_rows(
    task: int,
    thread: int,
    round_row: inlined,
    rows: Array,
    centre: Array,
    scale: float,
    step: int,
    encoded: _Encoded,
) -> None:
    codes, squares, errors = encoded
    for i in range(task * step, min((task + 1) * step, len(rows))):
        squares[i], errors[i] = round_row(rows[i], centre, scale, codes[i])


@compiled
def _rank(
    task: int,
    thread: int,
    metric: Metric,
    shortlists: _Shortlists,
    groups: Array,
    lists: Lists,
    found: Neighbors,
) -> None:
    points, queries, listed, step = shortlists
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
        count = keep_nearest(totals, ids, count, found.indices.shape[1], spare, keys)
        write_result(metric.finish, totals, ids, count, found, row)
