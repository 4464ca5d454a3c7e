"""The k nearest points in a kd-tree, depth first, entering the nearest box of each group first.

A box is measured at its point nearest to the query, with the arithmetic that measures the points
themselves, so rounding never prunes a neighbour. Queries run in the order of their leaves. Each
starts from a bound guessed from those before it, and starts again if the guess was too small.
"""

from typing import Any, NamedTuple

import numpy as np

from fastnets.kernels.distances import Metric, distance_tile
from fastnets.kernels.neighbors.candidates import (
    LAST_ID,
    Lists,
    Neighbors,
    crowd,
    keep_nearest,
    list_at,
    write_result,
)
from fastnets.kernels.neighbors.tree_build import FAN, LEAF, Tree
from fastnets.runtime import Array, compiled, inlined, launcher, run_tasks, thread_count
from fastnets.simd import (
    Tile,
    astype,
    highest_bit,
    lane_bits,
    lane_min,
    lane_numbers,
    lanewise,
    load,
    maximum,
    minimum,
    prefetch,
    store_selected,
    where,
    zero_row,
)

_QUERIES_PER_TASK = 256
_TERMS_PER_TASK = 2**27
_LOOK_AHEAD = 4
_WORTH_ORDERING = 64

# Each thread's lists. The stack holds nodes still to visit, with the totals to their boxes: at
# most 7 for each of 9 levels, for which the shortest list has room.
_CANDIDATES, _SORTING, _STACK, _N_LISTS = range(4)


class _Batch(NamedTuple):
    queries: Array
    order: Array
    per_task: int
    limit: float
    leaves_read: Array
    """By each task."""


class TreeSearch:
    """One tree under one metric. It keeps its machine code, since a query takes microseconds."""

    def __init__(self, metric: Metric, tree: Tree) -> None:
        self._metric, self._tree = metric, tree
        self._launch: Any = None

    def __call__(self, queries: Array, limit: float, found: Neighbors, n_jobs: int | None) -> int:
        """Fills in the nearest whose totals are within the limit, and returns the leaves read."""
        tree, (n_queries, k), d = self._tree, found.indices.shape, queries.shape[1]
        queries = np.ascontiguousarray(queries, tree.leaves.dtype)
        if found.distances.dtype != queries.dtype:
            raise TypeError(f"This tree finds distances in {queries.dtype}.")
        most_read = min(len(tree.ids), (k + LEAF) << min(d + 2, 32))
        longest = max(_TERMS_PER_TASK // (most_read * d + 64 * k), 1)
        step = min(longest, max(n_queries // 8, 64), _QUERIES_PER_TASK)
        n_tasks = -(-n_queries // step)
        n_lists = _N_LISTS * (min(thread_count(n_jobs), n_tasks) if n_tasks > 1 else 1)
        scratch = Lists.empty(n_lists, k, queries.dtype, n_tasks > 1)
        order, n_read = leaf_order(tree, queries, n_jobs), np.empty(n_tasks, np.intp)
        job = self._metric, tree, _Batch(queries, order, step, float(limit), n_read), scratch, found
        self._launch = self._launch or launcher(_search, *job)
        run_tasks(_search, n_tasks, *job, n_jobs=n_jobs, launch=self._launch)
        return sum(n_read.tolist())


def leaf_order(tree: Tree, queries: Array, n_jobs: int | None) -> Array:
    """A permutation that sorts queries by the part of the tree in which they fall."""
    if len(queries) < _WORTH_ORDERING:
        return np.arange(len(queries))
    cells = np.zeros(len(queries), np.uint16)  # NumPy sorts 16-bit keys in linear time.
    splits = tree.split_feature, tree.split_value
    n_tasks = -(-len(queries) // _QUERIES_PER_TASK)
    run_tasks(_descend, n_tasks, *splits, queries, cells, n_jobs=n_jobs)
    return np.argsort(cells, kind="stable")


@compiled
def _descend(
    task: int, thread: int, features: Array, values: Array, queries: Array, cells: Array
) -> None:
    start, stop = task * _QUERIES_PER_TASK, min((task + 1) * _QUERIES_PER_TASK, len(queries))
    leaves_per_cell = max(len(values) >> 16, 1)
    half = len(values) // leaves_per_cell // 2
    while half > 0:
        for i in range(np.uintp(start), np.uintp(stop)):
            split = np.uintp((cells[i] + half) * leaves_per_cell)
            cells[i] += half * (queries[i, features[split]] > values[split])
        half //= 2


@compiled
def _search(
    task: int,
    thread: int,
    metric: Metric,
    tree: Tree,
    batch: _Batch,
    scratch: Lists,
    found: Neighbors,
) -> None:
    queries, order, step, limit, leaves_read = batch
    k, rounded = found.indices.shape[1], queries.dtype.type
    totals, ids = list_at(scratch, thread * _N_LISTS + _CANDIDATES)
    usual, deviation, n_leaves = np.inf, 0.0, 0
    for position in range(task * step, min((task + 1) * step, len(order))):
        row = order[position]
        prefetch(queries, order[min(position + _LOOK_AHEAD, len(order) - 1)] * queries.shape[1])
        # A running mean of the k-th totals so far, and a margin for their scatter.
        bound = min(usual + 2.5 * deviation, limit)
        while True:
            count, read = _collect(
                metric.term, tree, queries, row, k, rounded(bound), scratch, thread
            )
            n_leaves += read
            if count == k or bound == limit:
                break
            bound = limit
        write_result(metric.finish, totals, ids, count, found, row)
        reach = totals[k - 1] if count == k else limit
        if usual < np.inf and reach < np.inf:
            deviation += (abs(reach - usual) - deviation) / 8
            usual += (reach - usual) / 4
        else:
            usual, deviation = reach, reach / 4
    leaves_read[task] = n_leaves


@inlined
def _collect(
    term: lanewise,
    tree: Tree,
    queries: Array,
    row: int,
    k: int,
    bound: float,
    scratch: Lists,
    thread: int,
) -> tuple[int, int]:
    """Leaves the nearest points within the bound, sorted. Returns their and the leaves' number."""
    totals, ids = list_at(scratch, thread * _N_LISTS + _CANDIDATES)
    spare, keys = list_at(scratch, thread * _N_LISTS + _SORTING)
    gaps, nodes = list_at(scratch, thread * _N_LISTS + _STACK)
    count, last_id, n_read = 0, LAST_ID, 0
    cut_at = crowd(k) if bound < np.inf else k
    node, height = len(tree.first_child) - 1, 0
    while node >= 0:
        if node >= len(tree.leaves):
            first = tree.first_child[np.uintp(node)]
            gap = _box_totals(term, queries, row, tree.boxes, first // FAN)
            is_near = gap <= bound
            bits = lane_bits(is_near)
            if bits != 0:
                # Of equally near boxes, the one with the lowest ids is in the highest lane.
                lane = highest_bit(lane_bits(gap == lane_min(where(is_near, gap, np.inf))))
                node, others = first + FAN - 1 - lane, bits ^ (1 << lane)
                children = first + FAN - 1 - lane_numbers(astype(gap, nodes))
                store_selected(nodes, height, children, others)
                height = store_selected(gaps, height, gap, others)
                continue
        else:
            total = distance_tile(term, zero_row(queries, LEAF), queries, row, tree.leaves, node)
            bits = lane_bits(total <= bound)
            n_read += 1
            if bits != 0:
                store_selected(ids, count, load(tree.ids, node * LEAF, astype(total, ids)), bits)
                count = store_selected(totals, count, total, bits)
                if count >= cut_at:
                    count = keep_nearest(totals, ids, count, k, spare, keys)
                    bound, last_id, cut_at = totals[k - 1], ids[k - 1], crowd(k)
        node = -1
        while node < 0 and height > 0:
            height -= 1
            nearest, waiting = gaps[np.uintp(height)], nodes[np.uintp(height)]
            if nearest < bound or (nearest == bound and tree.lowest_id[waiting] < last_id):
                node = waiting
    return keep_nearest(totals, ids, count, k, spare, keys), n_read


@inlined
def _box_totals(term: lanewise, queries: Array, row: int, boxes: Array, group: int) -> Tile:
    d, total = queries.shape[1], zero_row(boxes, FAN)
    for feature in range(d):
        at, x = (group * d + feature) * 2 * FAN, queries[np.uintp(row), feature]
        nearest = minimum(maximum(load(boxes, at, total), x), load(boxes, at + FAN, total))
        total = term(total, x, nearest)
    return total
