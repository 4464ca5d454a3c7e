"""Builds a kd-tree of full leaves, with a bounding box around every node.

The points are held feature by feature, and filled up with NaN, which no comparison picks. Each
split puts a power of two of leaves on its left, so a split is known by the first leaf on its right
and the tree needs no pointers. Splits are stable: equal points stay in the order of their rows.

A search skips levels, and measures the boxes of ``FAN`` descendants at once. Nodes are numbered
from the leaves up, and the children of a node are one such group.
"""

from typing import NamedTuple

import numpy as np

from fastnets.kernels.neighbors.candidates import LAST_ID
from fastnets.runtime import Array, compiled, inlined, run_tasks
from fastnets.simd import (
    aligned_zeros,
    bit_count,
    lane_bits,
    lane_max,
    lane_min,
    lane_sum,
    load,
    maximum,
    minimum,
    store,
    store_selected,
    width,
    zero_row,
    zeros,
)

LEAF = 32
FAN = 8

_LEAVES_PER_TASK = 256
_SAMPLED_LEAVES = 8
_CACHED_VALUES = 2**14


class Tree(NamedTuple):
    leaves: Array  # [leaf, feature, point]
    ids: Array  # The row of each point, leaf after leaf.
    boxes: Array  # [group, feature, low or high, FAN − 1 − child]
    first_child: Array  # [node]
    lowest_id: Array  # [node]
    split_feature: Array  # [first leaf on the right]
    split_value: Array


class _Table(NamedTuple):
    """The points while they are being split. A node's scratch starts at twice its first point."""

    columns: Array
    ids: Array
    spare_values: Array
    spare_ids: Array
    goes_left: Array  # One bit for each point, in one integer for each leaf.
    n_points: int


def build_tree(points: Array, n_jobs: int | None) -> Tree:
    (n, d), dtype = points.shape, points.dtype
    n_leaves = -(-n // LEAF)
    size, depth = n_leaves * LEAF, (n_leaves - 1).bit_length()
    level_sizes = [n_leaves]
    while len(level_sizes) == 1 or level_sizes[-1] > 1:
        level_sizes.append(-(-level_sizes[-1] // FAN))
    n_groups = sum(level_sizes[1:])
    tree = Tree(
        aligned_zeros((n_leaves, d, LEAF), dtype),
        np.arange(size, dtype=np.int32),
        aligned_zeros((n_groups, d, 2, FAN), dtype),
        np.empty(n_groups * FAN + 1, np.int32),
        np.full(n_groups * FAN + 1, LAST_ID, np.int32),
        np.zeros(2**depth, np.uint32),
        np.full(2**depth, np.inf, dtype),
    )
    tree.boxes.fill(np.nan)
    spares = np.empty(2 * size, dtype), np.empty(2 * size, np.int32)
    table = _Table(_transposed(points, size), tree.ids, *spares, np.empty(n_leaves, int), n)
    span = max(2**depth, _LEAVES_PER_TASK)
    while span >= _LEAVES_PER_TASK:
        run_tasks(_grow, -(-n_leaves // span), table, tree, span, n_jobs=n_jobs)
        span //= 2
    _enclose_groups(tree, level_sizes[1:])
    return tree


def _transposed(points: Array, size: int) -> Array:
    n, d = points.shape
    columns, step = aligned_zeros((d, size), points.dtype), max(_CACHED_VALUES // d, 256)
    for start in range(0, n, step):
        columns[:, start : min(start + step, n)] = points[start : start + step].T
    columns[:, n:] = np.nan
    return columns


@compiled
def _grow(task: int, thread: int, table: _Table, tree: Tree, span: int) -> None:
    """Splits one node of ``span`` leaves. One that fits in the cache is split to the end."""
    first, last = task * span, min((task + 1) * span, len(tree.leaves))
    is_small = span == _LEAVES_PER_TASK
    half = span // 2
    while half > 0:
        for middle in range(first + half, last, 2 * half):
            start, stop = (middle - half) * LEAF, min(middle + half, last) * LEAF
            feature, value = _split(table, start, middle * LEAF, stop, 2 * first * LEAF)
            tree.split_feature[middle], tree.split_value[middle] = feature, value
        half = half // 2 if is_small else 0
    if is_small:
        for leaf in range(first, last):
            _finish_leaf(table.columns, tree, leaf)


@inlined
def _split(table: _Table, start: int, middle: int, stop: int, spare: int) -> tuple[int, float]:
    columns = table.columns
    feature = _most_spread_feature(columns, start, min(stop, table.n_points))
    keys, like = columns[feature], zero_row(columns, LEAF)
    value, n_ties = _select(keys, start, stop, middle - start, table.spare_values, spare)
    for i in range(start, stop, LEAF):
        row = load(keys, i, like)
        bits, ties = lane_bits(row < value), lane_bits(row == value)
        while ties != 0 and n_ties > 0:
            bits, ties, n_ties = bits | (ties & -ties), ties & (ties - 1), n_ties - 1
        table.goes_left[i // LEAF] = bits
    for column in range(len(columns)):
        _partition(columns[column], start, stop, table.goes_left, table.spare_values, spare)
    _partition(table.ids, start, stop, table.goes_left, table.spare_ids, spare)
    return feature, value


@inlined
def _most_spread_feature(columns: Array, start: int, stop: int) -> int:
    """By the mean absolute deviation of a sample, which an outlier sways less than the range."""
    like = zero_row(columns, LEAF)
    n_whole = (stop - start) // LEAF
    step = -(-n_whole // _SAMPLED_LEAVES)
    share = 1 / (-(-n_whole // step) * LEAF)
    best, widest = 0, 0.0
    for feature in range(len(columns)):
        column, mean, deviation = columns[feature], like, like
        origin = column[start]
        for leaf in range(0, n_whole, step):
            mean += (load(column, start + leaf * LEAF, like) - origin) * share
        centre = origin + lane_sum(mean)
        for leaf in range(0, n_whole, step):
            deviation += abs(load(column, start + leaf * LEAF, like) - centre) * share
        spread = lane_sum(deviation)
        best, widest = (feature, spread) if spread > widest else (best, widest)
    return best


@inlined
def _select(
    keys: Array, start: int, stop: int, rank: int, spare: Array, at: int
) -> tuple[float, int]:
    """The key of this rank, by quickselect, and how many of the keys before it equal it."""
    like = zeros(keys)
    end = at
    for i in range(start, stop, width(like)):
        row = load(keys, i, like)
        end = store_selected(spare, end, row, lane_bits(row == row))
    seed = np.uint32(start)
    while True:
        store(spare, end, like + np.nan)
        # Places that follow no pattern keep sorted and periodic data from being slow.
        seed = np.uint32(seed * 1664525 + 1013904223)
        third = (end - at) // 3
        place = at + (seed * third >> 32)
        a, b, c = spare[place], spare[place + third], spare[place + 2 * third]
        pivot = max(min(a, b), min(max(a, b), c))
        n_below = n_up_to = 0
        for i in range(at, end, width(like)):
            row = load(spare, i, like)
            n_below += bit_count(lane_bits(row < pivot))
            n_up_to += bit_count(lane_bits(row <= pivot))
        if n_below <= rank < n_up_to:
            return pivot, rank - n_below
        side = 1.0 if rank < n_below else -1.0
        rank -= 0 if rank < n_below else n_up_to
        kept = at
        for i in range(at, end, width(like)):
            row = load(spare, i, like)
            kept = store_selected(spare, kept, row, lane_bits(row * side < pivot * side))
        end = kept


@inlined
def _partition(
    column: Array, start: int, stop: int, goes_left: Array, spare: Array, at: int
) -> None:
    like = zero_row(column, LEAF)
    left, right = start, at
    for i in range(start, stop, LEAF):
        row, bits = load(column, i, like), goes_left[np.uintp(i) // LEAF]
        left = store_selected(column, left, row, bits)
        right = store_selected(spare, right, row, ~bits)
    for i in range(0, stop - left, LEAF):
        store(column, left + i, load(spare, at + i, like))


@inlined
def _finish_leaf(columns: Array, tree: Tree, leaf: int) -> None:
    like, boxes, lane = zero_row(columns, LEAF), tree.boxes[leaf // FAN], FAN - 1 - leaf % FAN
    for feature in range(len(columns)):
        row = load(columns[feature], leaf * LEAF, like)
        store(tree.leaves[leaf], feature * LEAF, row)
        real = like + columns[feature, leaf * LEAF]
        boxes[feature, 0, lane] = lane_min(minimum(real, row))
        boxes[feature, 1, lane] = lane_max(maximum(real, row))
    tree.lowest_id[leaf] = tree.ids[leaf * LEAF]


def _enclose_groups(tree: Tree, groups_per_level: list[int]) -> None:
    """Gives each group a parent, level by level. The root is the last node, and has no box."""
    start = 0
    for n_groups in groups_per_level[:-1]:
        stop = start + n_groups
        parents = FAN * stop + np.arange(n_groups)
        tree.first_child[parents] = FAN * np.arange(start, stop)
        tree.lowest_id[parents] = tree.lowest_id[FAN * start : FAN * stop].reshape(-1, FAN).min(1)
        children = np.moveaxis(tree.boxes[start:stop], 3, 0).copy()
        for side, outermost in enumerate((np.fmin, np.fmax)):
            edges = outermost.reduce(children[..., side])
            tree.boxes[parents // FAN, :, side, FAN - 1 - parents % FAN] = edges
        start = stop
    tree.first_child[-1] = FAN * start
