"""Gradient training of an RBF network's weights, centres and shapes.

With δ = z − y and a unit's signal s = δ · w, the gradient of ½‖δ‖² is

    δ φ for the weights,    −2 s · slope · (x − t) for a round unit's centre,    s ∂φ/∂σ for its σ.

Every φ depends on σ² alone, so the width is |σ| and stays positive.
"""

from typing import Any, NamedTuple

import numpy as np

from fastnets.kernels.distances import squared_euclidean
from fastnets.kernels.examples import Chunk
from fastnets.kernels.optimizer import (
    GRADIENT,
    MEASURE,
    Step,
    follow_gradient,
    rescaled,
)
from fastnets.kernels.radial import log_sigma_slope
from fastnets.kernels.rbf_network import (
    BLOCK_ROWS,
    Layout,
    Network,
    combine,
    measure,
    units_of,
    weigh_errors,
)
from fastnets.kernels.rbf_shapes import (
    Units,
    add_gradient,
    only_real,
    own_sigma,
    panel_row,
    weighted_sums,
)
from fastnets.kernels.training import Plan, Slab, planned_step, run_batches
from fastnets.runtime import Array, Team, compiled, inlined, spread
from fastnets.simd import (
    TILE_ROWS,
    Tile,
    fma,
    lane_numbers,
    lane_sum,
    load,
    panel_width,
    store,
    where,
    width,
    zeros,
)
from fastnets.simd.microkernel import keep_rolled

_SLAB_ROWS = 11 * BLOCK_ROWS
_SQUARED, _VALUES, _SLOPES, _TABLES_PER_PANEL = range(4)


class Rates(NamedTuple):
    """Factors on the step's rate."""

    weights: float
    centers: float
    shapes: float
    biases: float


class Trainable(NamedTuple):
    network: Network
    rates: Rates


def scratch_size(layout: Layout, dtype: np.dtype) -> int:
    n_tables = _TABLES_PER_PANEL * layout.n_panels + 1
    return _SLAB_ROWS * (n_tables * panel_width(dtype) + layout.size - layout.biases_at)


class _Pass(NamedTuple):
    """What the tasks of one slab share."""

    model: Trainable
    state: Array
    scratch: Array
    """Three tables ``[row, unit]`` for each panel, and then a spare one."""
    table_size: int
    X: Array
    errors: Array
    slab: Slab


@inlined
def _table(work: _Pass, panel: int, which: int, row: int) -> int:
    """Where a row of a table starts in the scratch memory."""
    return (panel * _TABLES_PER_PANEL + which) * work.table_size + row * width(panel_row(work.X))


@compiled
def train_batches(
    take_step: None,
    team: Team,
    model: Trainable,
    state: Array,
    scratch: Array,
    chunk: Chunk,
    plan: Plan,
) -> float:
    return run_batches(_learn, _SLAB_ROWS, (team, model, state, scratch), chunk, plan)


@compiled
def _learn(context: Any, chunk: Chunk, slab: Slab) -> float:
    """Threads share the rows on the way forward and the units on the way back, so none sums."""
    team, model, state, scratch = context
    layout, start, stop = model.network.layout, slab.start, slab.stop
    table_size = -(-(stop - start) // TILE_ROWS) * TILE_ROWS * width(panel_row(state))
    errors_at = (_TABLES_PER_PANEL * layout.n_panels + 1) * table_size
    errors = scratch[errors_at : errors_at + (stop - start) * layout.n_outputs]
    work = _Pass(model, state, scratch, table_size, chunk.X[start:stop], errors, slab)

    spread(team, _forward, -(-(stop - start) // BLOCK_ROWS), (work,))
    loss = weigh_errors(errors, chunk.y[start:stop], chunk.weights[start:stop], slab.share)
    if slab.step.kind != MEASURE:
        spread(team, _backward, layout.n_panels, (work,))
        _open(slab, state, layout.biases_at, layout.size)
        for output in range(layout.n_outputs):
            total = 0.0
            for i in range(output, len(errors), layout.n_outputs):
                total += errors[i]
            state[GRADIENT, layout.biases_at + output] += total
        _close(slab, model.rates.biases, 0.0, state, layout.biases_at, layout.size)
    return loss


@compiled
def _open(slab: Slab, state: Array, start: int, stop: int) -> None:
    if slab.opens:
        nothing = panel_row(state)
        for at in range(start, stop, width(nothing)):
            store(state[GRADIENT], at, nothing)


@inlined
def _close(slab: Slab, rate: float, decay: float, state: Array, start: int, stop: int) -> None:
    if slab.closes:
        follow_gradient(rescaled(slab.step, rate, decay), state, start, stop)


@compiled
def _forward(task: int, thread: int, work: _Pass) -> None:
    (radial, shape, layout), row = work.model.network, task * BLOCK_ROWS
    X = work.X[row : row + BLOCK_ROWS]
    for panel in range(layout.n_panels):
        units, squared = (
            units_of(layout, work.state, panel),
            work.scratch[_table(work, panel, _SQUARED, row) :],
        )
        values, slopes = (
            work.scratch[_table(work, panel, _VALUES, row) :],
            work.scratch[_table(work, panel, _SLOPES, row) :],
        )
        measure(shape, units, X, squared)
        sigma = shape.sigma(units)
        for i in range(len(X)):
            r2 = load(squared, i * width(sigma), sigma)
            store(values, i * width(sigma), radial.value(r2, sigma))
            store(slopes, i * width(sigma), radial.slope(r2, sigma))
            keep_rolled()
    outputs = work.errors[row * layout.n_outputs : (row + len(X)) * layout.n_outputs]
    values, spare = (
        work.scratch[_table(work, 0, _VALUES, row) :],
        work.scratch[_table(work, layout.n_panels, 0, row) :],
    )
    combine(layout, work.state, values, _TABLES_PER_PANEL * work.table_size, spare, outputs)


@inlined
def _signal(units: Units, errors: Array, at: int, n_outputs: int) -> Tile:
    """∂loss/∂φ for one row."""
    like = panel_row(errors)
    signal = load(units.state, units.weights_at, like) * errors[at]
    for output in range(1, n_outputs):
        weights = load(units.state, units.weights_at + output * width(like), like)
        signal = fma(weights, errors[at + output], signal)
        keep_rolled()
    return signal


@compiled
def _backward(panel: int, thread: int, work: _Pass) -> None:
    (radial, shape, layout), rates = work.model
    state, slab, n_rows, n_outputs = work.state, work.slab, len(work.X), layout.n_outputs
    units, after = units_of(layout, state, panel), units_of(layout, state, panel + 1)
    _open(slab, state, units.weights_at, after.weights_at)
    _open(slab, state, units.centers_at, after.centers_at)
    _open(slab, state, units.shapes_at, after.shapes_at)

    squared, values = (
        work.scratch[_table(work, panel, _SQUARED, 0) :],
        work.scratch[_table(work, panel, _VALUES, 0) :],
    )
    pulls, widening = work.scratch[_table(work, panel, _SLOPES, 0) :], panel_row(state)
    for i in range(n_rows):
        at, signal = i * width(widening), _signal(units, work.errors, i * n_outputs, n_outputs)
        r2, value, slope = (
            load(squared, at, signal),
            load(values, at, signal),
            load(pulls, at, signal),
        )
        widening = fma(signal, log_sigma_slope(value, slope, r2, radial.sigma_power), widening)
        store(pulls, at, 2.0 * signal * slope)
        keep_rolled()
    shape.pull_back(units, work.X, pulls, widening, squared)
    for output in range(0, n_outputs, TILE_ROWS):
        gradient = only_real(
            units, weighted_sums(work.errors, n_rows, n_outputs, output, values), 0.0
        )
        add_gradient(
            state, units.weights_at + output * width(gradient), gradient, n_outputs - output
        )

    _close(slab, rates.weights, 1.0, state, units.weights_at, after.weights_at)
    _close(slab, rates.centers, 0.0, state, units.centers_at, after.centers_at)
    _close(slab, rates.shapes, 0.0, state, units.shapes_at, after.shapes_at)


@compiled
def train_samples(
    take_step: inlined,
    team: Team,
    model: Trainable,
    state: Array,
    scratch: Array,
    chunk: Chunk,
    plan: Plan,
) -> float:
    """The per-sample rule for round units. A centre that has just moved meets the next row."""
    (radial, shape, layout), rates = model
    like, vector, X, k, loss = panel_row(state), zeros(state), chunk.X, layout.n_outputs, 0.0
    lanes, size = width(like), layout.n_panels * width(like)
    squared, values, slopes = scratch, scratch[size:], scratch[2 * size :]
    errors, last = scratch[3 * size :], units_of(layout, state, layout.n_panels - 1)
    store(state, last.shapes_at, own_sigma(last))  # So that no division needs a mask.
    for panel in range(layout.n_panels):
        measure(shape, units_of(layout, state, panel), X[:1], squared[panel * lanes :])

    for row in range(len(X)):
        for at in range(0, size, width(vector)):
            r2, sigma = load(squared, at, vector), load(state, layout.shapes_at + at, vector)
            store(values, at, radial.value(r2, sigma))
            store(slopes, at, radial.slope(r2, sigma))
            keep_rolled()
        for output in range(k):
            total = like
            for panel in range(layout.n_panels):
                weights = load(state, (panel * k + output) * lanes, like)
                total = fma(load(values, panel * lanes, like), weights, total)
                keep_rolled()
            error = lane_sum(total) + (state[0, layout.biases_at + output] - chunk.y[row, output])
            errors[output] = chunk.weights[row] * error
            loss += 0.5 * errors[output] * error
        store(values, size - lanes, only_real(last, load(values, size - lanes, like), 0.0))

        step = planned_step(plan, chunk.first + row, 1)
        learning, stretching = rescaled(step, rates.weights, 1.0), rescaled(step, rates.shapes, 0.0)
        for panel in range(layout.n_panels):
            units, at = units_of(layout, state, panel), panel * lanes
            value, slope = load(values, at, like), load(slopes, at, like)
            signal = _signal(units, errors, 0, k)
            store(slopes, at, 2.0 * signal * slope)
            for output in range(k):
                take_step(learning, state, units.weights_at + output * lanes, value, errors[output])
                keep_rolled()
            widening = log_sigma_slope(value, slope, load(squared, at, like), radial.sigma_power)
            widening /= load(state, units.shapes_at, like)
            take_step(stretching, state, units.shapes_at, widening, signal)
        moving, x, upcoming = (
            rescaled(step, rates.centers, 0.0),
            X[row],
            X[min(row + 1, len(X) - 1)],
        )
        for panel in range(layout.n_panels):
            units, pull = units_of(layout, state, panel), load(slopes, panel * lanes, like)
            store(squared, panel * lanes, _move(take_step, moving, units, pull, x, upcoming))
        shifting = rescaled(step, rates.biases, 0.0)
        for output in range(0, k, width(vector)):
            gradient = where(lane_numbers(vector) < k - output, load(errors, output, vector), 0.0)
            take_step(shifting, state, layout.biases_at + output, gradient, 1.0)
    return loss


@inlined
def _move(
    take_step: inlined, step: Step, units: Units, pull: Tile, x: Array, upcoming: Array
) -> Tile:
    """Steps a panel's centres, and returns their squared distances from the upcoming row."""
    squared = panel_row(x)
    for a in range(len(x)):
        at = units.centers_at + a * width(pull)
        moved = take_step(step, units.state, at, load(units.state, at, pull) - x[a], pull)
        squared = squared_euclidean(squared, upcoming[a], moved)
        keep_rolled()
    return squared
