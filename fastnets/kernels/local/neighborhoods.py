"""Which points take part in a local fit, and with what weight.

A point stands for ``counts[j]`` equal rows of the data. A neighbourhood comes from a search's
candidates, or from a scan of all points, which is quicker when it holds a good share of them.
Both write its squared distances to ``squared`` and its points' numbers to ``members``, and return
its size and the squared distance of the k-th row.
"""

import math
from typing import NamedTuple

import numpy as np

from fastnets.kernels.distances import distance_tile, squared_euclidean
from fastnets.kernels.local.lowess import tricube
from fastnets.runtime import Array, compiled, inlined
from fastnets.simd import (
    TILE_COLUMNS,
    Tile,
    astype,
    exp,
    keep_rolled,
    lane_bits,
    lane_max,
    lane_min,
    lane_numbers,
    lane_sum,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    store_selected,
    where,
    width,
    zeros,
    zeros_like,
)

KERNELS = "tricube", "epanechnikov", "uniform", "gaussian", "inverse_distance"
_TRICUBE, _EPANECHNIKOV, _UNIFORM, _GAUSSIAN, _INVERSE_DISTANCE = range(len(KERNELS))
INVERSE_DISTANCE_PEAK = 1e12
_SAMPLE = 128
_EDGE = 1 - 1e-13  # Points that only rounding brings inside the bandwidth get no weight.


class Candidates(NamedTuple):
    """What a search found, in CSR form. Where counts differ from 1, the nearest come first."""

    offsets: Array
    distances: Array
    indices: Array
    counts: Array  # Empty if all are 1.
    longest: int


class Scan(NamedTuple):
    panels: Array
    counts: Array  # 0 for the copies that fill the last panel.
    n_points: int
    n_rows: int
    squared_reach: float  # Farther points are ignored.


@inlined
def kernel_weights(kernel: int, u_squared: Tile) -> Tile:
    if kernel == _TRICUBE:
        return where(u_squared < _EDGE, tricube(sqrt(u_squared)), 0.0)
    if kernel == _EPANECHNIKOV:
        return where(u_squared < _EDGE, 1.0 - u_squared, 0.0)
    if kernel == _GAUSSIAN:
        return exp(-0.5 * u_squared)
    if kernel == _INVERSE_DISTANCE:
        return minimum(1.0 / sqrt(u_squared), INVERSE_DISTANCE_PEAK)
    return where(u_squared * _EDGE <= 1.0, zeros_like(u_squared) + 1.0, 0.0)


@compiled
def take_candidates(
    candidates: Candidates, center: Array, row: int, k: int, squared: Array, members: Array
) -> tuple[int, float]:
    offsets, distances, indices, counts, _ = candidates
    start, size = offsets[row], min(offsets[row + 1] - offsets[row], k)
    if len(counts):
        taken, available, size = 0.0, size, 0
        while taken < k and size < available:
            taken += counts[indices[start + size]]
            size += 1
    for j in range(0, size, width(zeros(squared))):
        distance = load(distances, start + j, zeros(squared), size - j)
        store(squared, j, distance * distance)
        store(members, j, load(indices, start + j, zeros(members), size - j))
    return size, squared[size - 1] if size else 0.0


@compiled
def scan_points(
    scan: Scan, center: Array, row: int, k: int, squared: Array, members: Array
) -> tuple[int, float]:
    """``squared`` needs room for three times the panels' points, and a tile after each."""
    panels, counts, n_points, n_rows, squared_reach = scan
    like = zeros(panels, 1, TILE_COLUMNS)
    farthest = like
    for panel in range(len(panels)):
        distances = distance_tile(squared_euclidean, like, center, 0, panels, panel)
        store(squared, panel * width(like), distances)
        farthest = maximum(farthest, distances)
    radius, excess = lane_max(farthest), 0.0
    if k < n_rows:
        radius, excess = _find_radius(squared, counts, radius, k, k / n_rows)
    j = n_points
    while excess > 0:  # Of the points tied at the radius, those with lower numbers stay.
        j -= 1
        if squared[j] == radius:
            excess -= counts[j]
            squared[j] = radius if excess < 0 else math.nan
    store(squared, n_points, like + math.nan)
    size, limit, numbers = 0, min(radius, squared_reach), astype(lane_numbers(like), members)
    for j in range(0, n_points, width(like)):
        distances = load(squared, j, like)
        chosen = lane_bits(distances <= limit)
        store_selected(members, size, numbers + j, chosen)
        size = store_selected(squared, size, distances, chosen)
    return size, radius


@inlined
def _find_radius(
    squared: Array, counts: Array, farthest: float, k: int, share: float
) -> tuple[float, float]:
    """Like ``_select``, but a sample first narrows the values to a shortlist, if it can."""
    n, like = len(counts), zeros(squared, 1, TILE_COLUMNS)
    values, repeats = squared[n + width(like) :], squared[2 * (n + width(like)) :]
    if n < 8 * _SAMPLE:
        return _select(squared, counts, n, 0.0, farthest, float(k))
    total = 0.0
    for j in range(_SAMPLE):
        values[j], repeats[j] = squared[j * (n // _SAMPLE)], counts[j * (n // _SAMPLE)]
        total += repeats[j]
        keep_rolled()
    margin = 2.2 * math.sqrt(share * (1 - share) / _SAMPLE)
    fewest, most = np.floor((share - margin) * total), np.ceil((share + margin) * total) + 1
    high = _select(values, repeats, _SAMPLE, 0.0, farthest, most)[0] if most < total else farthest
    low = _select(values, repeats, _SAMPLE, 0.0, high, fewest)[0] if fewest > 0 else 0.0
    size, below, listed = 0, like, like
    for j in range(0, n, width(like)):
        value, count = load(squared, j, like), load(counts, j, like)
        below += where(value < low, count, 0.0)
        listed += where(value <= high, count, 0.0)
        chosen = lane_bits((value >= low) & (value <= high))
        store_selected(repeats, size, count, chosen)
        size = store_selected(values, size, value, chosen)
    if not lane_sum(below) < k <= lane_sum(listed):
        return _select(squared, counts, n, 0.0, farthest, float(k))
    store(values, size, like + math.inf)
    return _select(values, repeats, size, low, high, k - lane_sum(below))


@compiled
def _select(
    values: Array, counts: Array, size: int, low: float, high: float, k: float
) -> tuple[float, float]:
    """The k-th smallest value, counting repeats, and by how many the values up to it exceed k.

    Each pass counts the values up to a guess, and the secant rule gives the next guess. That is
    quicker than partitioning, because it needs no branches and moves nothing.
    """
    like, excess = zeros(values, 1, TILE_COLUMNS), 0.0
    guess, last_guess, last_surplus, passes = high, low, -k, 0
    while low < high or passes == 0:
        count, under, over = like, like, like + math.inf
        for j in range(0, size, width(like)):
            value = load(values, j, like)
            is_under = value <= guess
            count += where(is_under, load(counts, j, like), 0.0)
            under = maximum(under, where(is_under, value, 0.0))
            over = minimum(over, where(is_under, math.inf, value))
            keep_rolled()
        surplus = lane_sum(count) - k
        if surplus >= 0:
            high, excess = lane_max(under), surplus
        else:
            low = lane_min(over)
        if surplus == 0:
            break
        step = surplus * (guess - last_guess) / (surplus - last_surplus)
        last_guess, last_surplus, guess, passes = guess, surplus, guess - step, passes + 1
        if abs(surplus) == 1:
            guess = low if surplus < 0 else high
        elif not low <= guess < high or (passes > 8 and passes % 2):
            guess = math.sqrt(low) * math.sqrt(high)
        guess = max(min(guess, np.nextafter(high, 0.0)), low)
    return high, excess
