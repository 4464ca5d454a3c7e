"""Two ways to round rows to a grid of integers, on which products are quick and exact.

Each first pulls a row into a convex region, which never lengthens a distance between two rows.
Queries are encoded with a negative scale, so that their products with points come out as −q·p.

``FINE`` pulls into a ball and keeps 16 bits. ``COARSE`` keeps 8, and sums in 16-bit halves of a
lane, a block of 32 features at a time: features 0, 1, 4, 5, … in one half, the rest in the other.
It pulls each half's features into a ball, so that their sum fits. The instruction wants unsigned
queries, so they are shifted, and a point's block starts with the two sums that undo the shift.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastnets.kernels.distances import Metric
from fastnets.runtime import Array, inlined
from fastnets.simd import (
    Panel,
    Rows,
    Tile,
    accumulate,
    add_byte_products,
    add_pair_products,
    astype,
    copysign,
    lane_numbers,
    lane_sum,
    lanewise,
    load,
    maximum,
    minimum,
    store,
    where,
    width,
    zero_row,
    zeros,
    zeros_like,
)

_FINE_RADIUS = 2**15 - 1  # Keeps every score within int32.
_HALF_RADIUS = 179  # Rounding adds at most 2, and 181² < 2¹⁵.
_LARGEST_BYTE = 90  # 2 · (90 + 90) · 90 < 2¹⁵, so no pair of products is clipped.
_BLOCK = 32
_BLOCK_WORDS = 1 + _BLOCK // 4
_ONE_IN_EACH_HALF = 2**16 + 1
_ERROR_MARGIN = 1e-3  # Far more than float64 can lose on the way to the grid.


class Code(NamedTuple):
    score: Metric
    dtype: type
    n_words: Callable[[int], int]  # The length of a row of d features, in int32.
    step_for: Callable[[Array], float]  # The grid's spacing, from a sample of centred rows.
    round_row: inlined  # Returns the code's sum of squares, and how far rounding moved it.


@inlined
def _rounded(x: Tile) -> Tile:
    return astype(x + copysign(0.5, x), np.int32)


def _fine_step(sample: Array) -> float:
    # Pulling a few outliers in is better than a coarse grid.
    return 1.5 * float(np.sort(np.linalg.norm(sample, axis=1))[-3]) / _FINE_RADIUS


@inlined
def _round_finely(row: Array, centre: Array, scale: float, code: Array) -> tuple[float, float]:
    d = len(row)
    length = square = error = like = zeros(centre)
    for j in range(0, d, width(like)):
        x = (load(row, j, like, d - j) - load(centre, j, like, d - j)) * scale
        length += x * x
    if not lane_sum(length) < np.inf:
        return 0.0, np.inf
    factor = scale * min((_FINE_RADIUS - math.sqrt(d)) / math.sqrt(lane_sum(length)), 1.0)
    for j in range(0, d, width(like)):
        x = (load(row, j, like, d - j) - load(centre, j, like, d - j)) * factor
        store(code, j, _rounded(x), d - j)
        whole = astype(_rounded(x), like)
        square += whole * whole
        error += (whole - x) * (whole - x)
    return lane_sum(square), math.sqrt(lane_sum(error)) + _ERROR_MARGIN


def _coarse_step(sample: Array) -> float:
    blocks = np.pad(sample, [(0, 0), (0, -sample.shape[1] % _BLOCK)]).reshape(-1, _BLOCK // 4, 2, 2)
    half_length = np.quantile(np.linalg.norm(blocks, axis=(1, 3)), 0.99)
    return float(max(half_length / _HALF_RADIUS, np.quantile(abs(sample), 0.998) / _LARGEST_BYTE))


@inlined
def _round_coarsely(row: Array, centre: Array, scale: float, code: Array) -> tuple[float, float]:
    d, like = len(row), zero_row(centre, _BLOCK)
    is_first = (lane_numbers(astype(like, np.int32)) & 2) == 0
    shift, square, error = _LARGEST_BYTE if scale < 0 else 0, 0.0, 0.0
    for j in range(0, d, _BLOCK):
        x = (load(row, j, like, d - j) - load(centre, j, like, d - j)) * scale
        x = minimum(maximum(x, -_LARGEST_BYTE), _LARGEST_BYTE)
        first, second = _sum_halves(x * x, is_first)
        x *= minimum(_HALF_RADIUS / where(is_first, like + math.sqrt(first), math.sqrt(second)), 1)
        at, whole = j // _BLOCK * 4 * _BLOCK_WORDS, astype(_rounded(x), like)
        first, second = _sum_halves(whole * -_LARGEST_BYTE, is_first)
        code[at], code[at + 1] = int(first), int(first) >> 8
        code[at + 2], code[at + 3] = int(second), int(second) >> 8
        store(code, at + 4, _rounded(x) + shift)
        square += lane_sum(whole * whole)
        error += lane_sum((whole - x) * (whole - x))
    return square, math.sqrt(error) + _ERROR_MARGIN


@inlined
def _sum_halves(values: Tile, is_first: Tile) -> tuple[float, float]:
    return lane_sum(where(is_first, values, 0.0)), lane_sum(where(is_first, 0.0, values))


@inlined
def _coarse_tile(
    term: lanewise, total: Tile, X: Array, row: int, panels: Array, panel: int
) -> Tile:
    _, n_words, n_points = panels.shape
    for word in range(0, n_words, _BLOCK_WORDS):
        at = (panel * n_words + word) * n_points
        rows = Rows(X, row * n_words + word + 1, n_words, 1, len(X) - row)
        halves = zeros_like(total) + load(panels, at, total)
        points = Panel(panels, at + n_points, n_points)
        halves = accumulate(term, halves, rows, points, _BLOCK_WORDS - 1)
        total = add_pair_products(total, halves, _ONE_IN_EACH_HALF)
    return total


FINE = Code(Metric(add_pair_products), np.int16, lambda d: -(-d // 2), _fine_step, _round_finely)
COARSE = Code(
    Metric(add_byte_products, tile=_coarse_tile),
    np.uint8,
    lambda d: -(-d // _BLOCK) * _BLOCK_WORDS,
    _coarse_step,
    _round_coarsely,
)
