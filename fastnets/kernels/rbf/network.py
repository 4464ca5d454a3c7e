"""The forward pass of an RBF network, z = b + Σⱼ wⱼ φ(rⱼ, σⱼ), and what linear solvers need of it.

A row of the packed state holds the weights, the centres and the shapes, each in panels
``[panel, number, unit]``, and then the biases. Scratch tables are ``[panel, row, unit]``.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastnets.kernels.radial import RadialFunction
from fastnets.kernels.rbf.losses import squared_error
from fastnets.kernels.rbf.shapes import Shape, Units, unit_row, weighted_sums
from fastnets.runtime import Array, compiled, inlined, run_tasks, thread_count
from fastnets.simd import (
    TILE_ROWS,
    Panel,
    aligned_zeros,
    fma,
    keep_rolled,
    lane_sum,
    lanewise,
    load,
    load_rows,
    load_tile,
    panel_width,
    register_tile,
    store,
    store_tile,
    width,
)

BLOCK_ROWS = 4 * TILE_ROWS
_STEPS_PER_TASK, _FORMULA_STEPS = 2**22, 12
_MOST_PARTIAL_SUMS = 2**22


class Layout(NamedTuple):
    n_centers: int
    n_features: int
    n_outputs: int
    n_shape_numbers: int
    n_panels: int
    centers_at: int
    shapes_at: int
    biases_at: int
    size: int


class Network(NamedTuple):
    radial: RadialFunction
    shape: Shape
    layout: Layout


class _Rows(NamedTuple):
    """Rows to pass through a network."""

    network: Network
    state: Array
    X: Array
    per_task: int
    scratch: Array


def lay_out(m: int, d: int, k: int, n_shape_numbers: int, dtype: np.dtype) -> Layout:
    lanes = panel_width(dtype)
    n_panels = -(-m // lanes)
    centers_at = n_panels * lanes * k
    shapes_at = centers_at + n_panels * lanes * d
    biases_at = shapes_at + n_panels * lanes * n_shape_numbers
    size = biases_at + -(-k // lanes) * lanes
    return Layout(m, d, k, n_shape_numbers, n_panels, centers_at, shapes_at, biases_at, size)


def positions(layout: Layout, dtype: np.dtype) -> Array:
    """Where the weights, centres and shapes, each ``[unit, number]``, and the biases lie."""
    lanes = panel_width(dtype)
    panel, lane = np.divmod(np.arange(layout.n_centers)[:, None], lanes)
    starts = 0, layout.centers_at, layout.shapes_at
    counts = layout.n_outputs, layout.n_features, layout.n_shape_numbers
    tables = [
        (start + panel * count * lanes + lane + np.arange(count) * lanes).ravel()
        for start, count in zip(starts, counts, strict=True)
    ]
    return np.concatenate([*tables, layout.biases_at + np.arange(layout.n_outputs)])


def steps_per_row(layout: Layout) -> int:
    numbers = layout.n_features + layout.n_shape_numbers + layout.n_outputs
    return layout.n_centers * (numbers + _FORMULA_STEPS)


@inlined
def units_of(layout: Layout, state: Array, panel: int) -> Units:
    first = panel * width(unit_row(state))
    return Units(
        state,
        first * layout.n_outputs,
        layout.centers_at + first * layout.n_features,
        layout.shapes_at + first * layout.n_shape_numbers,
        layout.n_centers - first,
    )


@compiled
def measure(shape: Shape, units: Units, X: Array, squared: Array) -> None:
    """Squared distances from the rows of X to one panel, in whole tiles."""
    step = width(unit_row(X))
    for row in range(0, len(X), TILE_ROWS):
        store_tile(squared, row * step, step, shape.squared(units, X, row), TILE_ROWS, step)


@compiled
def combine(
    layout: Layout, state: Array, values: Panel, first: int, stop: int, spare: Array, outputs: Array
) -> None:
    """What some panels add to the outputs, flat and row by row. The first panel brings the biases.

    ``values.step`` leads from one panel's table to the next, and ``spare`` holds a tile.
    """
    like = register_tile(state)
    step, n_outputs, n_rows = width(like), layout.n_outputs, len(outputs) // layout.n_outputs
    for row in range(0, n_rows, TILE_ROWS):
        for output in range(n_outputs):
            total = like
            for panel in range(first, stop):
                at = values.offset + panel * values.step + row * step
                weights = load(state, (panel * n_outputs + output) * step, like)
                total = fma(load_rows(values.array, at, step, like, TILE_ROWS), weights, total)
                keep_rolled()
            store_tile(spare, 0, step, total, TILE_ROWS, step)
            bias = state[0, layout.biases_at + output] if first == 0 else state.dtype.type(0)
            for i in range(min(TILE_ROWS, n_rows - row)):
                outputs[(row + i) * n_outputs + output] = (
                    lane_sum(load(spare, i * step, like)) + bias
                )


@compiled
def _activate(
    formula: lanewise,
    shape: Shape,
    units: Units,
    X: Array,
    squared: Array,
    out: Array,
    at: int,
    stride: int,
) -> None:
    measure(shape, units, X, squared)
    sigma = shape.sigma(units)
    for i in range(len(X)):
        values = formula(load(squared, i * width(sigma), sigma), sigma)
        store(out, at + i * stride, values, units.n_real)
        keep_rolled()


def _rows_per_task(layout: Layout) -> int:
    return BLOCK_ROWS * max(_STEPS_PER_TASK // (BLOCK_ROWS * steps_per_row(layout)), 1)


def _scratch(layout: Layout, X: Array, n_tasks: int, n_jobs: int | None) -> Array:
    """For each thread, a spare panel and then the values of a block of rows."""
    rows = min(BLOCK_ROWS, -(-len(X) // TILE_ROWS) * TILE_ROWS)
    threads = min(thread_count(n_jobs), n_tasks)
    return aligned_zeros((threads, layout.n_panels + 1, rows * panel_width(X.dtype)), X.dtype)


def fill_design(
    formula: lanewise, network: Network, state: Array, X: Array, out: Array, n_jobs: int | None
) -> None:
    """``out[i, j] = formula(r², σ)``. Columns past the units are left alone."""
    rows = _rows_per_task(network.layout)
    scratch = aligned_zeros((thread_count(n_jobs), BLOCK_ROWS * panel_width(X.dtype)), X.dtype)
    job = _Rows(network, state, X, rows, scratch)
    run_tasks(_fill_rows, -(-len(X) // rows), formula, job, out, n_jobs=n_jobs)


@compiled
def _fill_rows(task: int, thread: int, formula: lanewise, job: _Rows, out: Array) -> None:
    (_, shape, layout), state, X, rows, scratch = job
    step, stride = width(unit_row(X)), out.shape[1]
    for row in range(task * rows, min((task + 1) * rows, len(X)), BLOCK_ROWS):
        for panel in range(layout.n_panels):
            units, at = units_of(layout, state, panel), row * stride + panel * step
            _activate(
                formula, shape, units, X[row : row + BLOCK_ROWS], scratch[thread], out, at, stride
            )


class Predictor:
    def __init__(self, network: Network, state: Array) -> None:
        self._network, self._state = network, state
        self._run_block: Callable[..., None] | None = None

    def __call__(self, X: Array, n_jobs: int | None) -> Array:
        layout = self._network.layout
        outputs = np.empty((len(X), layout.n_outputs), X.dtype)
        if len(X) <= TILE_ROWS:  # Starting a task would cost more than the work.
            scratch = np.zeros((layout.n_panels + 1, TILE_ROWS * panel_width(X.dtype)), X.dtype)
            block = self._network, self._state, X, scratch, outputs.ravel()
            self._run_block = self._run_block or _predict_block.specialize(*block)
            self._run_block(*block)
            return outputs
        rows = _rows_per_task(layout)
        n_tasks = -(-len(X) // rows)
        job = _Rows(self._network, self._state, X, rows, _scratch(layout, X, n_tasks, n_jobs))
        run_tasks(_predict_rows, n_tasks, job, outputs.ravel(), n_jobs=n_jobs)
        return outputs


@compiled
def _predict_rows(task: int, thread: int, job: _Rows, outputs: Array) -> None:
    network, state, X, rows, scratch = job
    for row in range(task * rows, min((task + 1) * rows, len(X)), BLOCK_ROWS):
        block = outputs[row * network.layout.n_outputs :]
        _predict_block(network, state, X[row : row + BLOCK_ROWS], scratch[thread], block)


@inlined
def _predict_block(
    network: Network, state: Array, X: Array, scratch: Array, outputs: Array
) -> None:
    radial, shape, layout = network
    spare, values, step = scratch[0], scratch[1:], width(unit_row(X))
    for panel in range(layout.n_panels):
        units = units_of(layout, state, panel)
        _activate(radial.value, shape, units, X, spare, values, panel * len(spare), step)
    tables, outputs = Panel(values, 0, len(spare)), outputs[: len(X) * layout.n_outputs]
    combine(layout, state, tables, 0, layout.n_panels, spare, outputs)


def weight_gradient(
    network: Network, state: Array, X: Array, y: Array, weights: Array, n_jobs: int | None
) -> tuple[Array, Array]:
    """Gᵀe and Σe for the weighted errors e = weights · (z − y). Each value of φ serves twice."""
    layout, lanes = network.layout, panel_width(X.dtype)
    most_tasks = max(_MOST_PARTIAL_SUMS // layout.centers_at, 2)
    rows = max(4 * _rows_per_task(layout), -(-len(X) // most_tasks))
    n_tasks, errors = -(-len(X) // rows), np.empty(y.shape, X.dtype)
    sums = aligned_zeros((n_tasks, layout.n_panels, layout.n_outputs, lanes), X.dtype)
    job = _Rows(network, state, X, rows, _scratch(layout, X, n_tasks, n_jobs))
    run_tasks(_correlate_rows, n_tasks, job, y, weights, errors.ravel(), sums, n_jobs=n_jobs)
    by_unit = sums.sum(axis=0).transpose(0, 2, 1).reshape(-1, layout.n_outputs)
    return by_unit[: layout.n_centers], errors.sum(axis=0)


@compiled
def _correlate_rows(
    task: int, thread: int, job: _Rows, y: Array, weights: Array, errors: Array, sums: Array
) -> None:
    network, state, X, rows, scratch = job
    like, n_outputs, last = unit_row(X), y.shape[1], min((task + 1) * rows, len(X))
    for row in range(task * rows, last, BLOCK_ROWS):
        stop = min(row + BLOCK_ROWS, last)
        block = errors[row * n_outputs :]
        _predict_block(network, state, X[row:stop], scratch[thread], block)
        squared_error(block, y[row:stop], weights[row:stop], 1.0)
        for panel in range(network.layout.n_panels):
            values, totals = scratch[thread, 1 + panel], sums[task, panel]
            for output in range(0, n_outputs, TILE_ROWS):
                at, step, n_left = output * width(like), width(like), n_outputs - output
                total = weighted_sums(block, stop - row, n_outputs, output, values)
                total += load_tile(totals, at, step, total, n_left, step)
                store_tile(totals, at, step, total, n_left, step)
