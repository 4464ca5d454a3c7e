"""The k nearest points by measuring them all, one register tile of queries × points at a time.

A tile is looked into only if some total in it is within its query's bound. The points are
read in chunks that fit the first cache, and the chunks in a scattered order, so that the bounds
tighten as quickly on sorted data as on shuffled data.
"""

import math
from itertools import count
from typing import NamedTuple

import numpy as np

from fastnets.kernels.distances import Metric
from fastnets.kernels.neighbors.candidates import (
    LAST_ID,
    Lists,
    Neighbors,
    crowd,
    keep_nearest,
    list_at,
    write_result,
)
from fastnets.runtime import CACHE_LINE_BYTES, Array, compiled, inlined, run_tasks, thread_count
from fastnets.simd import (
    TILE_ROWS,
    Tile,
    aligned_zeros,
    any_lane,
    astype,
    column_min,
    height,
    highest_bit,
    lane_bits,
    lane_numbers,
    load,
    load_column,
    prefetch,
    register_tile,
    row_bits,
    store_selected,
    store_tile,
    width,
)

_CHUNK_BYTES = 2**14
_SWEEP_BYTES = 2**23  # What one task reads: it stays in the last cache, and is soon done.
_LIST_BYTES = 2**22
_TILES_PER_TASK = 24


class Points(NamedTuple):
    panels: Array
    n_points: int
    offsets: Array | None = None
    """What each point's total starts from: one for each lane of each panel."""


class _Order(NamedTuple):
    """The order in which a pass reads the panels."""

    panels_per_chunk: int
    n_chunks: int
    stride: int  # Between one chunk and the next to be read.


class _Sweep(NamedTuple):
    """Takes a batch of queries past some of the chunks."""

    order: _Order
    first_chunk: int
    last_chunk: int
    queries: Array
    queries_per_task: int


class _Scratch(NamedTuple):
    """For each thread."""

    tiles: Array
    sorting: Lists


class _Progress(NamedTuple):
    """What each query has found so far. It admits a total below its bound, or a tie of lower id."""

    lists: Lists
    counts: Array
    bounds: Array
    last_ids: Array


def search_all(
    metric: Metric,
    points: Points,
    queries: Array,
    limits: Array,
    found: Neighbors,
    n_jobs: int | None,
) -> None:
    """Fills in the nearest points whose totals are within each query's limit."""
    (n_queries, k), dtype, n_threads = (
        found.indices.shape,
        found.distances.dtype,
        thread_count(n_jobs),
    )
    order = _in_sequence(points.panels)
    steps = count(int(0.618 * order.n_chunks))
    order = order._replace(stride=next(i for i in steps if math.gcd(i, order.n_chunks) == 1))
    batch = max(_LIST_BYTES // (32 * k + 1024), 4 * TILE_ROWS * n_threads)
    n_batches = -(-n_queries // batch)
    batch = -(-n_queries // n_batches)
    lists, sorting = Lists.empty(batch, k, dtype), Lists.empty(n_threads, k, dtype)
    for start in range(0, n_queries, batch):
        rows = slice(start, start + batch)
        progress = _begin(lists, limits[rows])
        _scan(metric, points, order, queries[rows], progress, sorting, found.of(rows), n_jobs)


def list_within(
    metric: Metric, points: Points, queries: Array, limit: float, lists: Lists, n_jobs: int | None
) -> Array:
    """Lists all points whose totals are within the limit, by id, and returns their numbers.

    Each list needs room for every point.
    """
    progress = _begin(lists, np.full(len(queries), limit, queries.dtype))
    order, no_results = _in_sequence(points.panels), Neighbors.empty(queries[:0], points.n_points)
    sorting = Lists.empty(thread_count(n_jobs), 0, queries.dtype)  # No list gets crowded.
    _scan(metric, points, order, queries, progress, sorting, no_results, n_jobs)
    return progress.counts


def _in_sequence(panels: Array) -> _Order:
    per_chunk = max(_CHUNK_BYTES // panels[0].nbytes, 1)
    return _Order(per_chunk, -(-len(panels) // per_chunk), 1)


def _begin(lists: Lists, limits: Array) -> _Progress:
    size = len(limits)
    return _Progress(lists, np.zeros(size, int), limits.copy(), np.full(size, LAST_ID))


def _scan(
    metric: Metric,
    points: Points,
    order: _Order,
    queries: Array,
    progress: _Progress,
    sorting: Lists,
    found: Neighbors,
    n_jobs: int | None,
) -> None:
    """Takes one batch of queries past all points."""
    size, n_threads = len(queries), thread_count(n_jobs)
    # The spare room keeps one thread's prefetcher away from the next one's tile.
    tiles = aligned_zeros((n_threads, 4 * TILE_ROWS * points.panels.shape[2]), queries.dtype)
    n_tiles = -(-size // TILE_ROWS)
    tasks_per_thread = -(-n_tiles // (n_threads * _TILES_PER_TASK))
    step = TILE_ROWS * -(-n_tiles // (n_threads * tasks_per_thread))
    length = max(_SWEEP_BYTES // (order.panels_per_chunk * points.panels[0].nbytes), 1)
    for first in range(0, order.n_chunks, length):
        sweep = _Sweep(order, first, min(first + length, order.n_chunks), queries, step)
        arguments = metric, points, sweep, progress, _Scratch(tiles, sorting), found
        run_tasks(_sweep, -(-size // step), *arguments, n_jobs=n_jobs)


@compiled
def _sweep(
    task: int,
    thread: int,
    metric: Metric,
    points: Points,
    sweep: _Sweep,
    progress: _Progress,
    scratch: _Scratch,
    found: Neighbors,
) -> None:
    order, first_chunk, last_chunk, queries, step = sweep
    start, stop, k = task * step, min((task + 1) * step, len(queries)), found.indices.shape[1]
    like, (spare, keys) = register_tile(queries), list_at(scratch.sorting, thread)
    panels, bounds, tile = points.panels, progress.bounds, scratch.tiles[thread]
    # Each row of tiles fetches its share of the next chunk.
    lines_per_tile = (
        order.panels_per_chunk * panels[0].nbytes // CACHE_LINE_BYTES * TILE_ROWS // step
    )
    for chunk in range(first_chunk, last_chunk):
        first, ahead = _first_panel(order, chunk), _first_panel(order, chunk + 1) * panels[0].size
        for row in range(start, stop, TILE_ROWS):
            for _ in range(lines_per_tile):
                prefetch(panels, ahead)
                ahead += CACHE_LINE_BYTES // panels.itemsize
            for panel in range(first, min(first + order.panels_per_chunk, len(panels))):
                initial = _initial_totals(like, points.offsets, panel)
                totals = metric.tile(metric.term, initial, queries, row, panels, panel)
                # Storing every tile costs less than the spills that keeping it would cause.
                store_tile(tile, 0, width(like), totals, height(like), width(like))
                least = astype(column_min(totals), bounds)
                is_near = least <= load_column(bounds, row, 1, least, len(queries) - row)
                if any_lane(is_near):
                    near_rows = row_bits(is_near) & ((1 << min(stop - row, TILE_ROWS)) - 1)
                    _admit(progress, row, near_rows, panel, points.n_points, k, tile, spare, keys)
    if last_chunk == order.n_chunks:
        for row in range(start, min(stop, len(found.indices))):
            totals, ids = list_at(progress.lists, row)
            n_kept = keep_nearest(totals, ids, progress.counts[row], k, spare, keys)
            write_result(metric.finish, totals, ids, n_kept, found, row)


@inlined
def _initial_totals(like: Tile, offsets: Array | None, panel: int) -> Tile:
    return like if offsets is None else like + load(offsets, panel * width(like), like)


@inlined
def _first_panel(order: _Order, chunk: int) -> int:
    return chunk * order.stride % order.n_chunks * order.panels_per_chunk


@inlined
def _admit(
    progress: _Progress,
    first_row: int,
    near_rows: int,
    panel: int,
    n_points: int,
    k: int,
    tile: Array,
    spare: Array,
    keys: Array,
) -> None:
    """Appends from the tile, and then cuts the lists that are crowded."""
    like, crowded_rows = register_tile(spare), 0
    ids = lane_numbers(astype(like, keys)) + panel * width(like)
    lists, counts, bounds, last_ids = progress
    while near_rows != 0:
        i = highest_bit(near_rows)
        near_rows ^= 1 << i
        row, totals = np.uintp(first_row + i), load(tile, i * width(like), like)
        wins_tie = (totals == bounds[row]) & (ids < last_ids[row])
        bits = lane_bits(((totals < bounds[row]) | wins_tie) & (ids < n_points))
        store_selected(lists.ids[row], counts[row], ids, bits)
        counts[row] = store_selected(lists.totals[row], counts[row], totals, bits)
        crowded_rows |= (counts[row] >= crowd(k)) << i
    while crowded_rows != 0:
        i = highest_bit(crowded_rows)
        crowded_rows ^= 1 << i
        row = np.uintp(first_row + i)
        counts[row] = keep_nearest(lists.totals[row], lists.ids[row], counts[row], k, spare, keys)
        bounds[row], last_ids[row] = lists.totals[row, k - 1], lists.ids[row, k - 1]
