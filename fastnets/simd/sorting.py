"""Batcher's bitonic network on vectors: a sort with no branch that depends on the data."""

from llvmlite import ir

from fastnets.runtime import Array, inlined
from fastnets.simd.formula import lanewise, maximum, minimum
from fastnets.simd.lanes import Lanes
from fastnets.simd.memory import load, store
from fastnets.simd.tile import INT32, width, zeros


def _shuffle(a: Lanes, b: Lanes, picks: list[int]) -> Lanes:
    choice = ir.VectorType(INT32, len(picks))(picks)
    return a.holding(a.builder.shuffle_vector(a.value, b.value, choice))


def _exchange(x: Lanes, flip: int) -> Lanes:
    """Puts each pair of lanes j and j ^ flip in order."""
    lanes = range(x.value.type.count)
    partner = _shuffle(x, x, [lane ^ flip for lane in lanes])
    picks = [lane + len(lanes) * (lane > lane ^ flip) for lane in lanes]
    return _shuffle(minimum(x, partner), maximum(x, partner), picks)


def _merge(x: Lanes, size: int) -> Lanes:
    """Sorts each group of ``size`` lanes that rises and then falls, or is such a group rotated."""
    return x if size == 1 else _merge(_exchange(x, size // 2), size // 2)


def _sort(x: Lanes, size: int) -> Lanes:
    return x if size == 1 else _merge(_exchange(_sort(x, size // 2), size - 1), size // 2)


@lanewise
def _sort_lanes(x: Lanes) -> Lanes:
    return _sort(x, x.value.type.count)


@lanewise
def _merge_lanes(x: Lanes) -> Lanes:
    return _merge(x, x.value.type.count)


@lanewise
def _reverse_lanes(x: Lanes) -> Lanes:
    return _shuffle(x, x, [*reversed(range(x.value.type.count))])


@inlined
def sort_vectors(keys: Array, length: int) -> None:
    """Sorts ``keys[:length]``, a whole number of vectors, in place.

    Every exchange puts the smaller key first, so those with a partner past the end are left out.
    """
    like = zeros(keys)
    step = width(like)
    for i in range(0, length, step):
        store(keys, i, _sort_lanes(load(keys, i, like)))
    run = step
    while run < length:
        j = run
        while j < length:
            i = j ^ (2 * run - step)
            a, b = load(keys, i, like), _reverse_lanes(load(keys, j, like))
            store(keys, i, minimum(a, b))
            store(keys, j, _reverse_lanes(maximum(a, b)))
            j = (j + step) | run
        gap = run >> 1
        while gap >= step:
            j = gap
            while j < length:
                a, b = load(keys, j - gap, like), load(keys, j, like)
                store(keys, j - gap, minimum(a, b))
                store(keys, j, maximum(a, b))
                j = (j + step) | gap
            gap >>= 1
        for i in range(0, length, step):
            store(keys, i, _merge_lanes(load(keys, i, like)))
        run *= 2
