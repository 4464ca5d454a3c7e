"""Serves training rows in chunks: split, shuffled and standardised, with no memory for each row.

The split cuts the rows into ``n_held`` even parts, and holds one random row out of each. The
shuffle is a Feistel network on a grid just larger than the number of rows: a permutation.

Short rows of a large table are too slow to fetch one by one. There the shuffle moves ``run`` rows
together, and deals the runs of a window out in turn, so that successive rows are still unrelated.
"""

import math
from typing import NamedTuple

import numpy as np

from fastnets.kernels.randomness import below, mix
from fastnets.runtime import CACHE_LINE_BYTES, Array, compiled, inlined
from fastnets.simd import Tile, keep_rolled, load, one_lane, prefetch, store, width, zeros

_RUNS_PER_WINDOW = 512
_PREFETCH_ROWS, _PREFETCH_LINES = 12, 8


class Order(NamedTuple):
    """A sequence of rows: those held out for validation, or the others."""

    n_rows: int
    n_held: int = 0
    is_held: bool = False
    seed: int = 0
    shuffle: int = -1
    """Numbers the permutation. A negative number keeps the rows in order."""
    run: int = 1


class Source(NamedTuple):
    """A table in the user's units. Standard ones are ``(values − shift) · factor``."""

    values: Array
    shift: Array
    factor: Array


class Sources(NamedTuple):
    """Unless they are empty, ``labels`` pick each row's targets, and ``weights`` its weight."""

    X: Source
    y: Source
    labels: Array
    weights: Source


class Chunk(NamedTuple):
    """Standardised examples, which start at position ``first`` of a pass over ``total``."""

    X: Array
    y: Array
    weights: Array
    first: int
    total: int


@compiled
def list_rows(order: Order, first: int, rows: Array) -> None:
    """Fills ``rows`` with the rows at consecutive positions."""
    n_kept = order.n_rows - order.n_held
    count = order.n_held if order.is_held else n_kept
    if order.shuffle < 0:
        for i in range(len(rows)):
            rows[i] = first + i
            keep_rolled()
    else:
        _shuffle(mix(order.seed, order.shuffle), count, order.run, first, rows)
    if order.n_held:
        for i in range(len(rows)):
            part = rows[i] if order.is_held else ((rows[i] + 1) * order.n_held - 1) // n_kept
            kept_before, kept_after = (
                part * n_kept // order.n_held,
                (part + 1) * n_kept // order.n_held,
            )
            held = kept_before + below(mix(~order.seed, part), kept_after - kept_before + 1)
            rows[i] = part + (held if order.is_held else rows[i] + (rows[i] >= held))


@inlined
def _shuffle(key: int, count: int, run: int, first: int, rows: Array) -> None:
    n_runs, window = count // run, run * _RUNS_PER_WINDOW
    height = int(math.sqrt(n_runs)) + 1
    breadth = n_runs // height + 1
    spin = abs(key >> 1) % count  # Gives each pass other runs, and other rows left over.
    if run == 1:  # A loop without branches is vectorised.
        for i in range(len(rows)):
            rows[i] = _permute(first + i, height, breadth, key)
    for i in range(len(rows)):
        position = first + i
        if position < n_runs * run:
            earlier = position // window * _RUNS_PER_WINDOW if run > 1 else position
            n_hands = min(_RUNS_PER_WINDOW, n_runs - earlier)
            if i >= n_hands and position - n_hands >= earlier * run:
                position = rows[i - n_hands] + 1  # The same run, one turn on.
            else:
                turn, hand = divmod(position - earlier * run, n_hands) if run > 1 else (0, 0)
                cell = rows[i] if run == 1 else _permute(earlier + hand, height, breadth, key)
                while cell >= n_runs:  # A cell past the last run hands on to another.
                    cell = _permute(cell, height, breadth, key)
                position = cell * run + turn + spin
        else:
            position += spin
        rows[i] = position - count * (position >= count)


@inlined
def _permute(cell: int, height: int, breadth: int, key: int) -> int:
    row = np.int64((cell + 0.5) * (1 / breadth))  # Integers are divided one at a time.
    column = cell - row * breadth
    for turn in range(2):
        row += below(mix(key + turn, column), height)
        row -= height * (row >= height)
        column += below(mix(~key - turn, row), breadth)
        column -= breadth * (column >= breadth)
    return row * breadth + column  # type: ignore[return-value]


@compiled
def fill_chunk(
    task: int,
    thread: int,
    order: Order,
    first: int,
    sources: Sources,
    rows: Array,
    chunk: Chunk,
    rows_per_task: int,
) -> None:
    X, y, labels, weights = sources
    start = task * rows_per_task
    rows = rows[start : start + rows_per_task]
    list_rows(order, first + start, rows)
    _copy_rows(X, rows, chunk.X, start)
    for i in range(len(rows)):
        weight = weights.values[rows[i]] * weights.factor[0] if len(weights.values) else 1.0
        chunk.weights[start + i] = weight
        rows[i] = labels[rows[i]] if len(labels) else rows[i]
        keep_rolled()
    _copy_rows(y, rows, chunk.y, start)


@compiled
def _copy_rows(source: Source, rows: Array, out: Array, start: int) -> None:
    like, single = zeros(np.float64), one_lane(np.float64)
    d, line = out.shape[1], CACHE_LINE_BYTES // source.values.itemsize
    # A masked load waits even for the cache line of the lanes that it leaves out.
    reach = min((d - 1) | (width(like) - 1), _PREFETCH_LINES * line) if d > 1 else 0
    n_lines = -(-reach // line)
    for i in range(len(rows)):
        ahead = rows[min(i + _PREFETCH_ROWS, len(rows) - 1)] * d
        for j in range(n_lines):
            prefetch(source.values, ahead + j * line)
            keep_rolled()
        prefetch(source.values, ahead + reach)
        if d == 1:
            store(out, start + i, standardize(source, rows[i], 0, single))
            continue
        for j in range(0, d, width(like)):
            # Spilling into a row that is still to come avoids a slow masked store.
            standard = standardize(source, rows[i], j, like)
            store(out, (start + i) * d + j, standard, (len(rows) - i) * d - j)
            keep_rolled()


@inlined
def standardize(source: Source, row: int, column: int, like: Tile) -> Tile:
    """Part of a row, with zeros past its end. ``shift`` and ``factor`` are padded with zeros."""
    d = source.values.shape[1]
    raw = load(source.values, row * d + column, like, d - column)
    return (raw - load(source.shift, column, like)) * load(source.factor, column, like)
