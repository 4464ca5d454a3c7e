"""All points within a radius, by one scan. It suits radii that take in a good share of them."""

from collections.abc import Callable

import numpy as np

from fastnets.kernels.distances import Metric
from fastnets.kernels.neighbors.brute_search import Points, list_within
from fastnets.kernels.neighbors.candidates import Lists, keep_nearest, list_at
from fastnets.runtime import Array, compiled, run_tasks, thread_count
from fastnets.simd import TILE_ROWS

_PAIRS_PER_BATCH = 2**20


def scan_radius(
    metric: Metric,
    points: Points,
    queries: Array,
    limit: float,
    by_distance: bool,
    approve: Callable[[int], None],
    n_jobs: int | None,
) -> tuple[Array, Array, Array]:
    """Counts, distances and indices of the points whose totals are within the limit.

    ``approve`` is told how many neighbours to expect, before memory is taken for them.
    """
    n_points, dtype, n_threads = points.n_points, queries.dtype, thread_count(n_jobs)
    share = TILE_ROWS * n_threads
    batch = min(share * max(_PAIRS_PER_BATCH // (n_points * share), 2), len(queries))
    # A list has room for over 2k points.
    lists = Lists.empty(batch, n_points // 2, dtype, is_aligned=False)
    sorting = Lists.empty(n_threads, n_points // 2 if by_distance else 0, dtype)
    offsets = np.zeros(len(queries) + 1, np.intp)
    distances, indices = np.empty(0, dtype), np.empty(0, np.intp)
    for start in range(0, len(queries), batch):
        stop = min(start + batch, len(queries))
        counts = list_within(metric, points, queries[start:stop], limit, lists, n_jobs)
        offsets[start + 1 : stop + 1] = offsets[start] + counts.cumsum()
        if offsets[stop] > len(indices):
            expected = int(offsets[stop]) * len(queries) // stop
            approve(expected)
            # Pages that are never written cost nothing, so the guess can be generous.
            size = expected if stop == len(queries) else 3 * expected // 2
            distances, indices = (_grown(old, offsets[start], size) for old in (distances, indices))
        arguments = metric, lists, offsets[start:], by_distance, sorting, distances, indices
        run_tasks(_write_list, stop - start, *arguments, n_jobs=n_jobs)
    return np.diff(offsets), distances[: offsets[-1]], indices[: offsets[-1]]


def _grown(values: Array, n_kept: int, size: int) -> Array:
    grown = np.empty(size, values.dtype)
    grown[:n_kept] = values[:n_kept]
    return grown


@compiled
def _write_list(
    row: int,
    thread: int,
    metric: Metric,
    lists: Lists,
    offsets: Array,
    by_distance: bool,
    sorting: Lists,
    distances: Array,
    indices: Array,
) -> None:
    (totals, ids), (spare, keys) = list_at(lists, row), list_at(sorting, thread)
    start, count = np.uintp(offsets[row]), offsets[row + 1] - offsets[row]
    if by_distance:
        keep_nearest(totals, ids, count, count, spare, keys)
    for i in range(np.uintp(count)):
        distances[start + i], indices[start + i] = metric.finish(totals[i]), ids[i]
