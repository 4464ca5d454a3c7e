"""The table φ(‖xᵢ − yⱼ‖), and the expansion Σⱼ wⱼ φ(‖x − yⱼ‖) with its gradient in x.

All three walk over the pairs in the same way. Squared distances from a tile's rows to a few hundred
centres go into a strip that stays in the first-level cache, and a ``consume`` routine applies the
formula there. Applying it to the tile itself would spill the registers.

A task owns some rows and one span of the centres. Spans depend on the centres alone, and have
float64 sums of their own, so a row's result depends neither on the threads nor on the other rows.
"""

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
    accumulate,
    add_product,
    aligned_zeros,
    astype,
    fma,
    lane_sum,
    lanewise,
    load,
    load_tile,
    panel_width,
    register_tile,
    store,
    store_tile,
    width,
    zeros,
)
from fastnets.simd.microkernel import keep_rolled

_STRIP = 256
_BLOCK_BYTES = 2**17  # Of centres, which stay in the second-level cache while the rows pass.
# Work is counted in steps, each of which is one feature of one pair.
_FORMULA_STEPS = 12
_STEPS_PER_ROW_OF_SPAN = 2**22
_FEWEST_STEPS_PER_TASK, _MOST_STEPS_PER_TASK = 2**20, 2**28


class Centers(NamedTuple):
    """Points in panels, and a width for each. Both are filled up with copies of the last."""

    panels: Array
    sigmas: Array
    n_points: int


def pack_centers(points: Array, sigma: float | Array, n_jobs: int | None) -> Centers:
    """``points`` is C-ordered, and its dtype is that of all later arithmetic."""
    panels = pack_panels(points, n_jobs)
    sigmas = aligned_zeros(len(panels) * panels.shape[2], points.dtype)
    sigmas[: len(points)] = sigma
    sigmas[len(points) :] = sigmas[len(points) - 1]
    return Centers(panels, sigmas, len(points))


def fill_kernel_matrix(
    radial: RadialFunction, X: Array, centers: Centers, out: Array, n_jobs: int | None
) -> None:
    """``out`` is C-ordered, of either float dtype. Columns past the centres are left alone."""
    _walk(_store_values, radial.value, X, centers, None, out, 0, n_jobs)


class Expansion:
    """Centres and ``weights[centre, target]``, packed. Queries have the centres' dtype."""

    def __init__(self, radial: RadialFunction, centers: Centers, weights: Array) -> None:
        self.radial, self.centers, self.n_targets = radial, centers, weights.shape[1]
        dtype, lanes = centers.sigmas.dtype, panel_width(centers.sigmas.dtype)
        self._by_target = aligned_zeros((self.n_targets, len(centers.sigmas)), dtype)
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
    tile_steps = TILE_ROWS * min(span, len(centers.sigmas)) * (d + _FORMULA_STEPS + 2 * n_sums)
    # Large tasks keep threads off each other's fresh pages, which both would stop to clear.
    tiles = max(n // (16 * TILE_ROWS * threads), _FEWEST_STEPS_PER_TASK // tile_steps)
    n_rows = TILE_ROWS * max(min(tiles, _MOST_STEPS_PER_TASK // tile_steps), 1)
    n_tasks = -(-n // n_rows) * -(-centers.n_points // span)
    strips = aligned_zeros((min(threads, n_tasks), TILE_ROWS, _STRIP), X.dtype)
    job = consume, formula, X, centers, weights, out, strips, n_rows, span
    run_tasks(_walk_span, n_tasks, *job, n_jobs=n_jobs)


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
    task: int,
    thread: int,
    consume: inlined,
    formula: lanewise,
    X: Array,
    centers: Centers,
    weights: Any,
    out: Array,
    strips: Array,
    rows_per_task: int,
    span_length: int,
) -> None:
    like, squared = register_tile(X), strips[thread]
    span, group = divmod(task, -(-len(X) // rows_per_task))
    last_row = min((group + 1) * rows_per_task, len(X))
    last_column = min((span + 1) * span_length, centers.n_points)
    block_length = _STRIP * max(_BLOCK_BYTES // (_STRIP * X.shape[1] * X.itemsize), 1)
    for block in range(span * span_length, last_column, block_length):
        for row in range(group * rows_per_task, last_row, TILE_ROWS):
            for column in range(block, min(block + block_length, last_column), _STRIP):
                n_columns = min(_STRIP, last_column - column)
                for j in range(0, n_columns, width(like)):
                    panel = (column + j) // width(like)
                    tile = distance_tile(squared_euclidean, like, X, row, centers.panels, panel)
                    store_tile(squared, j, _STRIP, tile, TILE_ROWS, width(like))
                strip = _Strip(squared, row, min(TILE_ROWS, len(X) - row), column, n_columns, span)
                consume(formula, strip, X, centers, weights, out)


@inlined
def _store_values(
    formula: lanewise, strip: _Strip, X: Array, centers: Centers, weights: None, out: Array
) -> None:
    like = zeros(X)
    for j in range(0, strip.n_columns, width(like)):
        sigma = load(centers.sigmas, strip.column + j, like)
        for i in range(strip.n_rows):
            value = formula(load(strip.squared, i * _STRIP + j, like), sigma)
            at = (strip.row + i) * out.shape[1] + strip.column + j
            store(out, at, value, strip.n_columns - j)
            keep_rolled()


@inlined
def _apply(formula: lanewise, strip: _Strip, centers: Centers) -> None:
    """Replaces the squared distances, to the end of their last panel."""
    like = zeros(strip.squared, 1, TILE_COLUMNS)
    for j in range(0, strip.n_columns, width(like)):
        sigma = load(centers.sigmas, strip.column + j, like)
        for at in range(j, strip.n_rows * _STRIP, _STRIP):
            store(strip.squared, at, formula(load(strip.squared, at, like), sigma))
            keep_rolled()


@inlined
def _add_dot_products(
    formula: lanewise, strip: _Strip, X: Array, centers: Centers, weights: Array, sums: Array
) -> None:
    """For a few targets, with lanes across the centres."""
    _apply(formula, strip, centers)
    like = zeros(X, 1, TILE_COLUMNS)
    for target in range(len(weights)):
        for i in range(strip.n_rows):
            total = like
            for j in range(0, strip.n_columns, width(like)):
                weight = load(weights[target], strip.column + j, like)
                total = fma(load(strip.squared, i * _STRIP + j, like), weight, total)
            sums[strip.span, strip.row + i, target] += lane_sum(total)


@inlined
def _add_matrix_product(
    formula: lanewise, strip: _Strip, X: Array, centers: Centers, weights: Array, sums: Array
) -> None:
    """For many targets, which are in panels."""
    _apply(formula, strip, centers)
    like, n_targets = register_tile(X), sums.shape[2]
    values = Rows(strip.squared, 0, _STRIP, 1, TILE_ROWS)
    for target in range(0, n_targets, width(like)):
        panel = Panel(weights[target // width(like)], strip.column * width(like), width(like))
        total = astype(accumulate(add_product, like, values, panel, strip.n_columns), sums)
        at, n_left = strip.row * n_targets + target, n_targets - target
        total += load_tile(sums[strip.span], at, n_targets, total, strip.n_rows, n_left)
        store_tile(sums[strip.span], at, n_targets, total, strip.n_rows, n_left)


@inlined
def _add_gradients(
    slope: lanewise, strip: _Strip, X: Array, centers: Centers, weights: Array, sums: Array
) -> None:
    _apply(slope, strip, centers)
    like, n_features = zeros(X, 1, TILE_COLUMNS), X.shape[1]
    for target in range(len(weights)):
        for feature in range(n_features):
            for i in range(strip.n_rows):
                x, total = X[strip.row + i, feature], like
                for j in range(0, strip.n_columns, width(like)):
                    at = (strip.column + j) * n_features + feature * width(like)
                    pull = (x - load(centers.panels, at, like)) * load(strip.squared[i], j, like)
                    total = fma(pull, load(weights[target], strip.column + j, like), total)
                sums[strip.span, strip.row + i, target, feature] += 2 * lane_sum(total)
