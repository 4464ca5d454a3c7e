"""The table φ(‖xᵢ − yⱼ‖), and the expansion Σⱼ wⱼ φ(‖x − yⱼ‖) with its gradient in x.

All three walk over the pairs in the same way. Squared distances from a tile's rows to a few hundred
centres go into a strip that stays in the first-level cache, and a ``consume`` routine applies the
formula there. Applying it to the tile itself would spill the registers.

Distances come from direct differences. With many features, and centres that lie within a few widths
of their mean, ‖x‖² + ‖y‖² − 2x·y about that mean is faster and cancels too little to show in φ. Its
norms are summed as its products are, so equal points are still exactly zero apart.

A task owns some rows and one span of the centres. Spans depend on the centres alone, and have
float64 sums of their own, so a row's result depends neither on the threads nor on the other rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fastnets.kernels.distances import distance_tile, pack_panels, squared_euclidean
from fastnets.kernels.radial import RadialFunction
from fastnets.runtime import Array, compiled, inlined, run_tasks, thread_count
from fastnets.simd import (
    TILE_COLUMNS,
    TILE_ROWS,
    Panel,
    Rows,
    Tile,
    accumulate,
    add_product,
    aligned_zeros,
    astype,
    fma,
    keep_rolled,
    lane_sum,
    lanewise,
    load,
    load_column,
    load_tile,
    long_vector,
    maximum,
    prefetch,
    register_tile,
    store,
    store_tile,
    width,
    zeros,
)

_STRIP = 256
_BLOCK_BYTES = 2**18  # Of centres, which stay in the second-level cache while the rows pass.
_FEWEST_FOR_PRODUCTS = 32  # Of features, and of centres.
_MOST_CANCELLATION = 6  # The factor by which rounding errors in the norms may grow in φ.
_NORMS_PER_TASK = 128 * TILE_ROWS
# Work is counted in steps, each of which is one feature of one pair.
_FORMULA_STEPS = 12
_STEPS_PER_ROW_OF_SPAN = 2**22
_FEWEST_STEPS_PER_TASK, _MOST_STEPS_PER_TASK = 2**20, 2**28


class Centers(NamedTuple):
    """A radial function at some points, which are in panels."""

    radial: RadialFunction
    sigma: float
    panels: Array
    n_points: int
    origin: Array | None = None
    """What was subtracted from the points, if distances come from products."""
    norms: Array | None = None
    """Their squared norms after that."""


def pack_centers(
    radial: RadialFunction, points: Array, sigma: float, n_jobs: int | None
) -> Centers:
    """``points`` is C-ordered, and its dtype is that of all later arithmetic."""
    sigma = float(sigma)
    if min(points.shape) >= _FEWEST_FOR_PRODUCTS and radial.steepness < math.inf:
        with np.errstate(over="ignore", invalid="ignore"):
            origin = points[:: len(points) // 256 + 1].mean(axis=0)
        shifted, norms = _shift(points, origin, n_jobs)
        if radial.steepness * float(norms.max()) <= _MOST_CANCELLATION * sigma * sigma:
            return Centers(radial, sigma, pack_panels(shifted, n_jobs), len(points), origin, norms)
    return Centers(radial, sigma, pack_panels(points, n_jobs), len(points))


def fill_kernel_matrix(X: Array, centers: Centers, out: Array, n_jobs: int | None) -> None:
    """``out`` is C-ordered, of either float dtype. Columns past the centres are left alone."""
    _walk(_store_values, centers.radial.value, X, centers, None, out, 0, n_jobs)


class Expansion:
    """Centres and ``weights[centre, target]``, packed. Queries have the centres' dtype."""

    def __init__(self, centers: Centers, weights: Array) -> None:
        self.radial, self.centers, self.n_targets = centers.radial, centers, weights.shape[1]
        n_panels, _, lanes = centers.panels.shape
        self._by_target = aligned_zeros((self.n_targets, n_panels * lanes), centers.panels.dtype)
        self._by_target[:, : len(weights)] = weights.T
        self._summation = _add_dot_products, self._by_target
        if 2 * self.n_targets > lanes:
            self._summation = _add_matrix_product, pack_panels(self._by_target, 1)

    def values(self, X: Array, n_jobs: int | None) -> Array:
        """float64, of shape (rows, targets)."""
        consume, weights = self._summation
        return self._sum(consume, self.radial.value, weights, X, (self.n_targets,), n_jobs)

    def gradients(self, X: Array, n_jobs: int | None) -> Array:
        """float64, of shape (rows, targets, features)."""
        shape = self.n_targets, X.shape[1]
        return self._sum(_add_gradients, self.radial.slope, self._by_target, X, shape, n_jobs)

    def _sum(
        self,
        consume: inlined,
        formula: lanewise,
        weights: Array,
        X: Array,
        shape: tuple[int, ...],
        n_jobs: int | None,
    ) -> Array:
        sums = np.zeros((-(-self.centers.n_points // _span(X.shape[1])), len(X), *shape))
        _walk(consume, formula, X, self.centers, weights, sums, sums[0, :1].size, n_jobs)
        return sums[0] if len(sums) == 1 else sums.sum(axis=0)


def _span(n_features: int) -> int:
    return _STRIP * max(_STEPS_PER_ROW_OF_SPAN // (n_features + _FORMULA_STEPS) // _STRIP, 1)


def _walk(
    consume: inlined,
    formula: lanewise,
    X: Array,
    centers: Centers,
    weights: Array | None,
    out: Array,
    n_sums: int,
    n_jobs: int | None,
) -> None:
    (n, d), threads, span = X.shape, thread_count(n_jobs), _span(X.shape[1])
    tile_steps = TILE_ROWS * min(span, centers.n_points) * (d + _FORMULA_STEPS + 2 * n_sums)
    # Large tasks keep threads off each other's fresh pages, which both would stop to clear.
    tiles = max(n // (16 * TILE_ROWS * threads), _FEWEST_STEPS_PER_TASK // tile_steps)
    n_rows = TILE_ROWS * max(min(tiles, _MOST_STEPS_PER_TASK // tile_steps), 1)
    n_tasks = -(-n // n_rows) * -(-centers.n_points // span)
    strips = aligned_zeros((min(threads, n_tasks), TILE_ROWS, _STRIP), X.dtype)
    measure, norms = _by_differences, None
    if centers.origin is not None:
        measure, (X, norms) = _by_products, _shift(X, centers.origin, n_jobs)
    pairs = _Pairs(X, centers.panels, norms, centers.norms, centers.sigma, centers.n_points)
    job = _Walk(measure, consume, formula, n_rows, span), pairs, weights, out, strips
    run_tasks(_walk_span, n_tasks, *job, n_jobs=n_jobs)


class _Walk(NamedTuple):
    measure: inlined
    """Gives a tile of squared distances."""
    consume: inlined
    """Applies the formula to a strip of them, and stores or sums the values."""
    formula: lanewise
    rows_per_task: int
    span_length: int


class _Pairs(NamedTuple):
    X: Array
    panels: Array
    row_norms: Any
    column_norms: Any
    sigma: float
    n_columns: int


class _Strip(NamedTuple):
    """``squared[i, j]`` is for row ``row + i`` and centre ``column + j``."""

    squared: Array
    row: int
    n_rows: int
    column: int
    n_columns: int
    span: int


@compiled
def _walk_span(
    task: int, thread: int, walk: _Walk, pairs: _Pairs, weights: Any, out: Array, strips: Array
) -> None:
    measure, consume, formula, rows_per_task, span_length = walk
    (n, d), like, squared = pairs.X.shape, register_tile(pairs.X), strips[thread]
    span, group = divmod(task, -(-n // rows_per_task))
    last_column = min((span + 1) * span_length, pairs.n_columns)
    block_length = _STRIP * max(_BLOCK_BYTES // (_STRIP * d * squared.itemsize), 1)
    for block in range(span * span_length, last_column, block_length):
        for row in range(group * rows_per_task, min((group + 1) * rows_per_task, n), TILE_ROWS):
            for column in range(block, min(block + block_length, last_column), _STRIP):
                n_columns = min(_STRIP, last_column - column)
                for j in range(0, n_columns, width(like)):
                    if weights is None:
                        _prefetch_tile(out, row, column + j, like)
                    tile = measure(pairs, like, row, column + j)
                    store_tile(squared, j, _STRIP, tile, TILE_ROWS, width(like))
                strip = _Strip(squared, row, min(TILE_ROWS, n - row), column, n_columns, span)
                consume(formula, strip, pairs, weights, out)


@inlined
def _prefetch_tile(out: Array, row: int, column: int, like: Tile) -> None:
    """The table's rows lie too far apart for the CPU to foresee the stores."""
    for i in range(TILE_ROWS):
        for j in range(0, width(like), width(like) // TILE_COLUMNS):
            prefetch(out, (row + i) * out.shape[1] + column + j)


@inlined
def _by_differences(pairs: _Pairs, like: Tile, row: int, column: int) -> Tile:
    return distance_tile(squared_euclidean, like, pairs.X, row, pairs.panels, column // width(like))


@inlined
def _by_products(pairs: _Pairs, like: Tile, row: int, column: int) -> Tile:
    products = distance_tile(add_product, like, pairs.X, row, pairs.panels, column // width(like))
    norms = load_column(pairs.row_norms, row, 1, like, TILE_ROWS)
    return maximum(fma(products, -2.0, norms + load(pairs.column_norms, column, like)), 0.0)


@inlined
def _store_values(formula: lanewise, strip: _Strip, pairs: _Pairs, _: None, out: Array) -> None:
    like = long_vector(pairs.X, 2)
    for i in range(strip.n_rows):
        at = (strip.row + i) * out.shape[1] + strip.column
        for j in range(0, strip.n_columns, width(like)):
            value = formula(load(strip.squared, i * _STRIP + j, like), pairs.sigma)
            store(out, at + j, value, strip.n_columns - j)
            keep_rolled()


@inlined
def _apply(formula: lanewise, strip: _Strip, i: int, sigma: float, weights: Array) -> float:
    """Replaces a row's distances, to the end of their panel, and sums them for the first target.

    The sum comes free here, and the compiler drops it where it is not used.
    """
    total = long_vector(strip.squared, TILE_COLUMNS)
    for j in range(0, strip.n_columns, width(total)):
        value = formula(load(strip.squared, i * _STRIP + j, total), sigma)
        store(strip.squared, i * _STRIP + j, value)
        total = fma(value, load(weights, strip.column + j, total), total)
        keep_rolled()
    return lane_sum(total)


@inlined
def _add_dot_products(
    formula: lanewise, strip: _Strip, pairs: _Pairs, weights: Array, sums: Array
) -> None:
    """For a few targets, with lanes across the centres."""
    like = zeros(pairs.X, 1, TILE_COLUMNS)
    for i in range(strip.n_rows):
        sums[strip.span, strip.row + i, 0] += _apply(formula, strip, i, pairs.sigma, weights)
        for target in range(1, len(weights)):
            total = like
            for j in range(0, strip.n_columns, width(like)):
                weight = load(weights[target], strip.column + j, like)
                total = fma(load(strip.squared, i * _STRIP + j, like), weight, total)
                keep_rolled()
            sums[strip.span, strip.row + i, target] += lane_sum(total)


@inlined
def _add_matrix_product(
    formula: lanewise, strip: _Strip, pairs: _Pairs, weights: Array, sums: Array
) -> None:
    """For many targets, which are in panels."""
    for i in range(strip.n_rows):
        _apply(formula, strip, i, pairs.sigma, weights)
    like, n_targets = register_tile(pairs.X), sums.shape[2]
    values = Rows(strip.squared, 0, _STRIP, 1, TILE_ROWS)
    for target in range(0, n_targets, width(like)):
        panel = Panel(weights[target // width(like)], strip.column * width(like), width(like))
        total = astype(accumulate(add_product, like, values, panel, strip.n_columns), sums)
        at, n_left = strip.row * n_targets + target, n_targets - target
        total += load_tile(sums[strip.span], at, n_targets, total, strip.n_rows, n_left)
        store_tile(sums[strip.span], at, n_targets, total, strip.n_rows, n_left)


@inlined
def _add_gradients(
    slope: lanewise, strip: _Strip, pairs: _Pairs, weights: Array, sums: Array
) -> None:
    like, n_features = zeros(pairs.X, 1, TILE_COLUMNS), pairs.X.shape[1]
    for i in range(strip.n_rows):
        _apply(slope, strip, i, pairs.sigma, weights)
        for target in range(len(weights)):
            for feature in range(n_features):
                x, total = pairs.X[strip.row + i, feature], like
                for j in range(0, strip.n_columns, width(like)):
                    at = (strip.column + j) * n_features + feature * width(like)
                    pull = (x - load(pairs.panels, at, like)) * load(strip.squared[i], j, like)
                    total = fma(pull, load(weights[target], strip.column + j, like), total)
                    keep_rolled()
                sums[strip.span, strip.row + i, target, feature] += 2 * lane_sum(total)


def _shift(points: Array, origin: Array, n_jobs: int | None) -> tuple[Array, Array]:
    """The points less the origin, and their squared norms, followed by a strip of zeros."""
    with np.errstate(over="ignore", invalid="ignore"):
        shifted, norms = points - origin, np.zeros(len(points) + _STRIP, points.dtype)
    run_tasks(_square_rows, -(-len(points) // _NORMS_PER_TASK), shifted, norms, n_jobs=n_jobs)
    return shifted, norms


@compiled
def _square_rows(task: int, thread: int, X: Array, norms: Array) -> None:
    n, d = X.shape
    for row in range(task * _NORMS_PER_TASK, min((task + 1) * _NORMS_PER_TASK, n), TILE_ROWS):
        total = zeros(X, TILE_ROWS, 1)
        for feature in range(d):
            x = load_column(X, row * d + feature, d, total, n - row)
            total = add_product(total, x, x)
            keep_rolled()
        store_tile(norms, row, 1, total, n - row, 1)
