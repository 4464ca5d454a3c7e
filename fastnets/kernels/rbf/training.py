"""Gradient training of an RBF network's weights, centres and shapes.

With δ = z − y and a unit's signal s = δ · w, the gradient of ½‖δ‖² is

    δ φ for the weights,    −2 s · slope · (x − t) for a round unit's centre,    s ∂φ/∂σ for its σ.

Under cross-entropy, δ is the probabilities less y. Every φ depends on σ² alone, so the width is
|σ| and stays positive.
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
from fastnets.kernels.rbf.network import (
    Layout,
    Network,
    combine,
    measure,
    units_of,
)
from fastnets.kernels.rbf.shapes import (
    Units,
    add_gradient,
    only_real,
    own_sigma,
    unit_row,
    weighted_sums,
)
from fastnets.kernels.training import Plan, Slab, planned_step, run_batches
from fastnets.runtime import Array, Team, compiled, inlined, spread
from fastnets.simd import (
    TILE_ROWS,
    Panel,
    Part,
    Tile,
    carve,
    fma,
    keep_rolled,
    lane_numbers,
    lane_sum,
    load,
    panel_width,
    store,
    where,
    width,
    zeros,
)

_SLAB_ROWS, _MOST_PANELS_PER_GROUP = 44 * TILE_ROWS, 8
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
    panels_per_group: int
    loss: compiled
    """One of ``losses.LOSSES``. The per-sample rule is for the squared error alone."""


def panels_per_group(layout: Layout) -> int:
    return min(-(-layout.n_panels // 2), _MOST_PANELS_PER_GROUP)


class _Lengths(NamedTuple):
    """Of a slab's scratch, which has three tables ``[row, unit]`` for each panel, then groups."""

    table: int
    panels: int
    group: int
    """A spare table, and the group's share of the outputs."""


class _SampleScratch(NamedTuple):
    """The per-sample rule's: a number for each unit, or for each output."""

    squared: Part
    values: Part
    slopes: Part
    errors: Part


@inlined
def _slab_layout(layout: Layout, n_rows: int, lanes: int) -> _Lengths:
    table, outputs = n_rows * lanes, n_rows * (layout.size - layout.biases_at)
    return _Lengths(table, _TABLES_PER_PANEL * layout.n_panels * table, table + outputs)


@inlined
def _sample_layout(layout: Layout, lanes: int) -> _SampleScratch:
    size, overhang = layout.n_panels * lanes, TILE_ROWS * lanes  # ``measure`` writes whole tiles.
    return _SampleScratch(size + overhang, size, size, layout.size - layout.biases_at)


def scratch_size(layout: Layout, dtype: np.dtype) -> int:
    lanes, n_groups = panel_width(dtype), -(-layout.n_panels // panels_per_group(layout))
    slab = _slab_layout.function(layout, _SLAB_ROWS, lanes)
    return max(slab.panels + n_groups * slab.group, sum(_sample_layout.function(layout, lanes)))


class _Pass(NamedTuple):
    """What the tasks of one slab share."""

    model: Trainable
    state: Array
    scratch: Array
    lengths: _Lengths
    X: Array
    slab: Slab


@inlined
def _table(work: _Pass, panel: int, which: int) -> int:
    return (panel * _TABLES_PER_PANEL + which) * work.lengths.table


@inlined
def _group_tables(work: _Pass, group: int) -> tuple[int, int]:
    """Where a group's spare table and its outputs start."""
    start = work.lengths.panels + group * work.lengths.group
    return start, start + work.lengths.table


@inlined
def _panels_of(work: _Pass, group: int) -> tuple[int, int]:
    size = work.model.panels_per_group
    return group * size, min((group + 1) * size, work.model.network.layout.n_panels)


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
    """A task has the same group of units on both ways, so only outputs pass between threads."""
    team, model, state, scratch = context
    layout, start, stop = model.network.layout, slab.start, slab.stop
    n_rows, n_groups = stop - start, -(-layout.n_panels // model.panels_per_group)
    lengths = _slab_layout(layout, -(-n_rows // TILE_ROWS) * TILE_ROWS, width(unit_row(state)))
    work = _Pass(model, state, scratch, lengths, chunk.X[start:stop], slab)

    spread(team, _forward, n_groups, (work,))
    errors = scratch[_group_tables(work, 0)[1] :][: n_rows * layout.n_outputs]
    for group in range(1, n_groups):
        outputs = scratch[_group_tables(work, group)[1] :]
        for i in range(len(errors)):
            errors[i] += outputs[i]
    loss = model.loss(errors, chunk.y[start:stop], chunk.weights[start:stop], slab.share)
    if slab.step.kind != MEASURE:
        spread(team, _backward, n_groups, (work, errors))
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
        nothing = unit_row(state)
        for at in range(start, stop, width(nothing)):
            store(state[GRADIENT], at, nothing)


@inlined
def _close(slab: Slab, rate: float, decay: float, state: Array, start: int, stop: int) -> None:
    if slab.closes:
        follow_gradient(rescaled(slab.step, rate, decay), state, start, stop)


@compiled
def _forward(group: int, thread: int, work: _Pass) -> None:
    (radial, shape, layout), scratch = work.model.network, work.scratch
    first, stop = _panels_of(work, group)
    for panel in range(first, stop):
        units, squared = (
            units_of(layout, work.state, panel),
            scratch[_table(work, panel, _SQUARED) :],
        )
        values_at, slopes_at = _table(work, panel, _VALUES), _table(work, panel, _SLOPES)
        measure(shape, units, work.X, squared)
        sigma = shape.sigma(units)
        for at in range(0, len(work.X) * width(sigma), width(sigma)):
            r2 = load(squared, at, sigma)
            store(scratch, values_at + at, radial.value(r2, sigma))
            store(scratch, slopes_at + at, radial.slope(r2, sigma))
            keep_rolled()
    spare_at, outputs_at = _group_tables(work, group)
    values = Panel(scratch, _table(work, 0, _VALUES), _table(work, 1, 0))
    outputs = scratch[outputs_at : outputs_at + len(work.X) * layout.n_outputs]
    combine(layout, work.state, values, first, stop, scratch[spare_at:], outputs)


@inlined
def _signal(units: Units, errors: Array, at: int, n_outputs: int) -> Tile:
    """∂loss/∂φ for one row."""
    like = unit_row(errors)
    signal = load(units.state, units.weights_at, like) * errors[at]
    for output in range(1, n_outputs):
        weights = load(units.state, units.weights_at + output * width(like), like)
        signal = fma(weights, errors[at + output], signal)
        keep_rolled()
    return signal


@compiled
def _backward(group: int, thread: int, work: _Pass, errors: Array) -> None:
    first, stop = _panels_of(work, group)
    for panel in range(first, stop):
        _train_panel(panel, work, errors)


@inlined
def _train_panel(panel: int, work: _Pass, errors: Array) -> None:
    (radial, shape, layout), rates, _, _ = work.model
    state, slab, n_rows, n_outputs = work.state, work.slab, len(work.X), layout.n_outputs
    units, after = units_of(layout, state, panel), units_of(layout, state, panel + 1)
    _open(slab, state, units.weights_at, after.weights_at)
    _open(slab, state, units.centers_at, after.centers_at)
    _open(slab, state, units.shapes_at, after.shapes_at)

    squared = work.scratch[_table(work, panel, _SQUARED) :]
    values = work.scratch[_table(work, panel, _VALUES) :]
    pulls, widening = work.scratch[_table(work, panel, _SLOPES) :], unit_row(state)
    for i in range(n_rows):
        at, signal = i * width(widening), _signal(units, errors, i * n_outputs, n_outputs)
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
        gradient = only_real(units, weighted_sums(errors, n_rows, n_outputs, output, values), 0.0)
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
    (radial, shape, layout), rates, _, _ = model
    like, vector, X, k, loss = unit_row(state), zeros(state), chunk.X, layout.n_outputs, 0.0
    lanes, size = width(like), layout.n_panels * width(like)
    squared, values, slopes, errors = carve(scratch, _sample_layout(layout, lanes))
    last = units_of(layout, state, layout.n_panels - 1)
    store(state, last.shapes_at, own_sigma(last))  # So that no division needs a mask.
    for panel in range(layout.n_panels):
        measure(shape, units_of(layout, state, panel), X[:1], squared[panel * lanes :])

    for row in range(len(X)):
        # The forward pass, and the errors.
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

        # The updates: of the weights and widths, then the centres, then the biases.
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
    squared = unit_row(x)
    for a in range(len(x)):
        at = units.centers_at + a * width(pull)
        moved = take_step(step, units.state, at, load(units.state, at, pull) - x[a], pull)
        squared = squared_euclidean(squared, upcoming[a], moved)
        keep_rolled()
    return squared
