"""A query's candidates for its k nearest points, which every search collects in the same way.

A search appends whatever lies within its bound, unsorted and without a branch. Only when the list
is crowded is it sorted and cut to k, which tightens the bound. The order is by total, then by id.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from fastnets.runtime import Array, compiled, inlined
from fastnets.simd import (
    aligned_zeros,
    astype,
    highest_bit,
    lane_max,
    lane_min,
    lane_numbers,
    lanewise,
    load,
    maximum,
    minimum,
    sort_vectors,
    store,
    where,
    width,
    zeros,
)

MISSING = -1
LAST_ID = 2**31 - 1

_MOST_APPENDED = 64
_WIDEST_VECTOR = 16


class Neighbors(NamedTuple):
    """The result of a search: a row for each query, in order of distance and then of index."""

    distances: Array
    indices: Array

    @classmethod
    def empty(cls, queries: Array, k: int) -> Self:
        shape = len(queries), k
        return cls(np.empty(shape, queries.dtype), np.empty(shape, np.intp))

    def of(self, rows: slice) -> "Neighbors":
        return Neighbors(self.distances[rows], self.indices[rows])

    def put(self, rows: Array, others: "Neighbors") -> None:
        self.distances[rows], self.indices[rows] = others


@inlined
def crowd(k: int) -> int:
    """The length at which a list is cut."""
    return 2 * k + 16


class Lists(NamedTuple):
    """One list in each row: the metric's unfinished totals, and the points' row numbers."""

    totals: Array
    ids: Array

    @classmethod
    def empty(cls, n_lists: int, k: int, dtype: DTypeLike, is_aligned: bool = True) -> Self:
        """Aligned lists are a little quicker to sort, and slower to allocate."""
        n_vectors = (crowd.function(k) + _MOST_APPENDED) // _WIDEST_VECTOR + 2
        shape = n_lists, n_vectors * _WIDEST_VECTOR
        allocate: Any = aligned_zeros if is_aligned else np.empty
        return cls(allocate(shape, dtype), allocate(shape, np.int32))


@inlined
def list_at(lists: Lists, row: int) -> tuple[Array, Array]:
    return lists.totals[row], lists.ids[row]


@compiled
def keep_nearest(totals: Array, ids: Array, count: int, k: int, spare: Array, keys: Array) -> int:
    """Sorts the k best of a list to its front, and returns how many there are."""
    if count == 0:
        return 0
    slot_bits = highest_bit(count) + 1
    _sort_roughly(totals, count, slot_bits, keys)
    slots, kept = (1 << slot_bits) - 1, min(count, k)
    # All that shares its rough value with the last one kept may deserve its place.
    stop = kept
    while stop < count and (keys[stop] ^ keys[kept - 1]) <= slots:
        stop += 1
    gap = _first_gap(keys, stop, slots)
    previous, is_sorted = -np.inf, True
    for i in range(stop):
        slot = np.uintp(keys[i] & slots)
        total = totals[slot]
        is_sorted &= previous < total
        spare[i], keys[i], previous = total, ids[slot], total
    if not is_sorted:
        _sort_exactly(spare, keys, stop, gap)
    like = zeros(keys)
    for i in range(0, kept, width(like)):
        store(totals, i, load(spare, i, astype(like, totals)))
        store(ids, i, load(keys, i, like))
    return kept


@inlined
def _sort_roughly(totals: Array, count: int, slot_bits: int, keys: Array) -> None:
    """Sorts integers that hold a rounded total in their high bits and its slot in the rest."""
    integers = zeros(keys)
    like = astype(integers, totals)
    store(totals, count, like + totals[0])
    low = high = load(totals, 0, like)
    for i in range(width(like), count, width(like)):
        low, high = minimum(low, load(totals, i, like)), maximum(high, load(totals, i, like))
    lowest, top = lane_min(low), LAST_ID >> (slot_bits + 1)
    scale = top / (lane_max(high) - lowest)
    for i in range(0, count, width(like)):
        level = (load(totals, i, like) - lowest) * scale
        slot = lane_numbers(integers) + i
        # The comparison also catches the NaN that an empty or infinite range leaves.
        key = astype(where(level < top, level, top), keys) * (1 << slot_bits) + slot
        store(keys, i, where(slot < count, key, LAST_ID))
    sort_vectors(keys, (count + width(like) - 1) & -width(like))


@inlined
def _first_gap(keys: Array, count: int, slots: int) -> int:
    """The gap at which Shell's sort suits the longest run of equal rough values."""
    gap, i = 1, 0
    while i + 12 * gap < count:
        if (keys[i] ^ keys[i + 12 * gap]) <= slots:
            gap = 3 * gap + 1
        else:
            i += 12 * gap
    return gap


@inlined
def _sort_exactly(totals: Array, ids: Array, count: int, gap: int) -> None:
    """Shell's sort, which is quick on a list that is nearly in order and tolerable on any."""
    while gap > 0:
        for i in range(gap, count):
            total, point, j = totals[i], ids[i], i
            while j >= gap and (
                total < totals[j - gap] or (total == totals[j - gap] and point < ids[j - gap])
            ):
                totals[j], ids[j] = totals[j - gap], ids[j - gap]
                j -= gap
            totals[j], ids[j] = total, point
        gap //= 3


@inlined
def write_result(
    finish: lanewise, totals: Array, ids: Array, count: int, found: Neighbors, row: int
) -> None:
    """Writes a sorted list as one row of the result, filled up with infinity and ``MISSING``."""
    distances, indices = found
    k, like = distances.shape[1], zeros(totals)
    whole = count & -width(like)
    for i in range(0, whole, width(like)):
        store(distances, row * k + i, finish(load(totals, i, like)))
        store(indices, row * k + i, load(ids, i, astype(like, ids)))
    for i in range(whole, k):
        distances[row, i] = finish(totals[i]) if i < count else np.inf
        indices[row, i] = ids[i] if i < count else MISSING
