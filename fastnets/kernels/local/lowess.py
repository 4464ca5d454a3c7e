"""Straight lines fitted to windows of sorted points, under tricube weights.

On either side of the query the tricube is a polynomial of degree 9, so each sum that a line needs
is the weighted sum of a polynomial of degree 11 at most. For such sums a block of points can be
replaced, exactly, by 12 *proxies* at Chebyshev nodes. Blocks of proxies have proxies in turn, so a
window of any length costs a few short runs on each level.

``points`` has the rows x, w and w·y. Level l is the columns ``levels[l]:levels[l + 1]``.
"""

from typing import Any, NamedTuple

import numpy as np

from fastnets.runtime import Array, compiled, inlined, run_tasks
from fastnets.simd import (
    Lanes,
    Tile,
    fma,
    keep_rolled,
    lane_count,
    lane_numbers,
    lane_sum,
    lanewise,
    load,
    store,
    where,
    width,
    zeros,
)

_PROXIES = 12
_BLOCK = 4 * _PROXIES
_BLOCK_VECTORS = _BLOCK // lane_count(np.float64)
_PROXY_VECTORS = -(-_PROXIES // lane_count(np.float64))
_BLOCKS_PER_TASK = _QUERIES_PER_TASK = 512

_NODES = np.polynomial.chebyshev.chebpts1(_PROXIES)
# Turns the sums of Chebyshev polynomials over a block into its proxies' weights.
_TO_PROXIES = np.linalg.inv(np.polynomial.chebyshev.chebvander(_NODES, _PROXIES - 1))


class Windows(NamedTuple):
    """Sorted queries, their bandwidths, and four cuts in the points for each.

    The weight rises between the first two cuts, is 1 up to the third, and falls until the fourth.
    """

    queries: Array
    bandwidths: Array
    cuts: Array


class LineSmoother:
    """Fits lines to sorted points, whose x is at most 1 in size."""

    def __init__(self, x: Array, y: Array, n_neighbors: int, n_jobs: int | None) -> None:
        self.y, self.n_neighbors, self.n_jobs = y, n_neighbors, n_jobs
        sizes = [len(x)]
        while sizes[-1] * n_neighbors >= 4 * _BLOCK * len(x):
            sizes.append(sizes[-1] // _BLOCK * _PROXIES)
        self.levels = np.array([0, *sizes]).cumsum()
        self.points = np.zeros((3, self.levels[-1] + _BLOCK))  # A last vector may overhang.
        self.x, self.weights = self.points[:2, : len(x)]
        self.x[:] = x

    def weigh(self, weights: Array | float) -> None:
        self.weights[:] = weights
        np.multiply(self.weights, self.y, out=self.points[2, : len(self.y)])
        for level in range(1, len(self.levels) - 1):
            below, start, stop = self.levels[level - 1 : level + 2]
            n_tasks = -(-(stop - start) // (_PROXIES * _BLOCKS_PER_TASK))
            arguments = self.points, below, start, stop, _NODES, _TO_PROXIES
            self._run(_place_proxies, n_tasks, *arguments)

    def windows(self, queries: Array, delta: float) -> Windows:
        """The windows of sorted queries, skipping those that ``delta`` allows."""
        kept = np.empty(len(queries))
        kept = kept[: _thin(queries, delta, kept)]
        windows = Windows(kept, np.empty(len(kept)), np.empty((len(kept), 4), np.intp))
        n_tasks = -(-len(kept) // _QUERIES_PER_TASK)
        self._run(_find_windows, n_tasks, self.x, self.n_neighbors, windows)
        return windows

    def lines(self, windows: Windows) -> tuple[Array, Array]:
        """Values and slopes. NaN marks a window without weight, or too narrow for a slope."""
        values, slopes = np.empty(len(windows.queries)), np.empty(len(windows.queries))
        arguments = self.points, self.levels, windows, values, slopes
        n_tasks = -(-len(values) // _QUERIES_PER_TASK)
        self._run(_fit_lines, n_tasks, *arguments)
        return values, slopes

    def _run(self, task: compiled, n_tasks: int, *arguments: Any) -> None:
        run_tasks(task, n_tasks, *arguments, n_jobs=self.n_jobs)


@compiled
def _advance(x: Array, start: int, gap: int, query: float, limit: float) -> int:
    """The first j ≥ start where x[j] and x[j + gap] lie, on average, ``limit`` above the query."""
    stop, step, growing = len(x) - gap, 1, True
    while step > 0:
        j = start + step - 1
        if j < stop and (x[j] - query) + (x[j + gap] - query) < 2 * limit:
            start = j + 1
        else:
            growing = False
        step = 2 * step if growing else step // 2
    return start


@inlined
def _just_over(limit: float) -> float:
    return limit + max(limit * 1.2e-16, 5e-324)


@compiled
def _thin(x: Array, delta: float, kept: Array) -> int:
    """After each kept x comes the last within delta of it, or else the next distinct one."""
    count = j = 0
    while j < len(x):
        kept[count] = last = x[j]
        count += 1
        j = _advance(x, j, 0, last + delta, _just_over(0.0))
        j -= x[j - 1] > last
    return count


@compiled
def _find_windows(task: int, thread: int, x: Array, n_neighbors: int, windows: Windows) -> None:
    queries, bandwidths, cuts = windows
    first = rise = top = fall = end = 0
    for i in range(task * _QUERIES_PER_TASK, min((task + 1) * _QUERIES_PER_TASK, len(queries))):
        query = queries[i]
        first = _advance(x, first, n_neighbors, query, 0.0)
        bandwidths[i] = h = max(query - x[first], x[first + n_neighbors - 1] - query)
        cuts[i, 0] = rise = _advance(x, rise, 0, query, -0.999 * h)
        cuts[i, 1] = top = _advance(x, top, 0, query, -0.001 * h)
        cuts[i, 2] = fall = _advance(x, fall, 0, query, _just_over(0.001 * h))
        cuts[i, 3] = end = _advance(x, end, 0, query, _just_over(0.999 * h))


@compiled
def _place_proxies(
    task: int,
    thread: int,
    points: Array,
    below: int,
    start: int,
    stop: int,
    nodes: Array,
    to_proxies: Array,
) -> None:
    like, stride = zeros(points, 1, _BLOCK_VECTORS), points.shape[1]
    n_blocks = (stop - start) // _PROXIES
    for block in range(task * _BLOCKS_PER_TASK, min((task + 1) * _BLOCKS_PER_TASK, n_blocks)):
        source, target = below + block * _BLOCK, start + block * _PROXIES
        low = points[0, source]
        radius = (points[0, source + _BLOCK - 1] - low) / 2
        t = (load(points, source, like) - low) * (1 / max(radius, 1e-300)) - 1.0
        chebyshev, previous = like + 1.0, t
        w = wy = zeros(points, 1, _PROXY_VECTORS)
        for degree in range(_PROXIES):
            shares = load(to_proxies, degree * _PROXIES, w, _PROXIES)
            w += shares * lane_sum(chebyshev * load(points, stride + source, like))
            wy += shares * lane_sum(chebyshev * load(points, 2 * stride + source, like))
            chebyshev, previous = (t + t) * chebyshev - previous, chebyshev
            keep_rolled()
        store(points, target, low + radius * (load(nodes, 0, w, _PROXIES) + 1.0), _PROXIES)
        store(points, stride + target, w, _PROXIES)
        store(points, 2 * stride + target, wy, _PROXIES)


@lanewise
def tricube(u: Lanes) -> Lanes:
    return (1 - u**3) ** 3


@inlined
def _add_run(
    sums: Any, points: Array, start: int, stop: int, origin: float, query: float, scale: float
) -> tuple[Tile, ...]:
    """Adds to the weighted sums of 1, x, x², y and xy, with x measured from the origin."""
    mass, sum_x, sum_xx, sum_y, sum_xy = sums
    stride = points.shape[1]
    for j in range(start, stop, width(mass)):
        x = load(points, j, mass)
        kernel = where(lane_numbers(x) < stop - j, tricube((x - query) * scale), 0.0)
        x -= origin
        w = kernel * load(points, stride + j, x)
        wy = kernel * load(points, 2 * stride + j, x)
        mass, sum_x, sum_y = mass + w, sum_x + w * x, sum_y + wy
        sum_xx, sum_xy = fma(w * x, x, sum_xx), fma(wy, x, sum_xy)
        keep_rolled()
    return mass, sum_x, sum_xx, sum_y, sum_xy


@compiled
def _fit_lines(
    task: int,
    thread: int,
    points: Array,
    levels: Array,
    windows: Windows,
    values: Array,
    slopes: Array,
) -> None:
    queries, bandwidths, cuts = windows
    lowest, highest, zero = points[0, 0], points[0, levels[1] - 1], zeros(points)
    for i in range(task * _QUERIES_PER_TASK, min((task + 1) * _QUERIES_PER_TASK, len(queries))):
        query, per_bandwidth = queries[i], 1 / max(bandwidths[i], 1e-300)
        origin = min(max(query, lowest), highest)  # Sums about a distant query would cancel.
        sums = zero, zero, zero, zero, zero
        for piece in range(3):
            start, stop, scale = cuts[i, piece], cuts[i, piece + 1], (piece - 1) * per_bandwidth
            for level in range(len(levels) - 1):
                at, first, last = levels[level], -(-start // _BLOCK), stop // _BLOCK
                if first >= last or level == len(levels) - 2:
                    sums = _add_run(sums, points, at + start, at + stop, origin, query, scale)
                    break
                sums = _add_run(sums, points, at + start, at + first * _BLOCK, origin, query, scale)
                sums = _add_run(sums, points, at + last * _BLOCK, at + stop, origin, query, scale)
                start, stop = first * _PROXIES, last * _PROXIES
        mass = lane_sum(sums[0])
        mean_x, mean_y = lane_sum(sums[1]) / mass, lane_sum(sums[3]) / mass
        variance = lane_sum(sums[2]) / mass - mean_x * mean_x
        values[i], slopes[i] = mean_y, np.nan
        if variance > (0.001 * (highest - lowest)) ** 2:
            slopes[i] = (lane_sum(sums[4]) / mass - mean_x * mean_y) / variance
            values[i] += slopes[i] * (query - origin - mean_x)
