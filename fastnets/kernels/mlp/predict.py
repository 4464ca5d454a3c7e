"""Outputs and their gradients, straight from the user's rows to results in the user's units."""

from typing import NamedTuple

import numpy as np

from fastnets.kernels.examples import Source, standardize
from fastnets.kernels.mlp.convolution import propagate_to_pixels
from fastnets.kernels.mlp.layout import Net, Work, carve_work, panel_row
from fastnets.kernels.mlp.losses import apply_link
from fastnets.kernels.mlp.passes import backward, forward, propagate, swap_layout
from fastnets.runtime import Array, compiled
from fastnets.simd import keep_rolled, lane_sum, load, store, width, zeros


class Units(NamedTuple):
    """``x_shift`` and ``x_factor`` make inputs standard; ``y_scale`` and ``y_shift`` undo that."""

    x_shift: Array
    x_factor: Array
    y_shift: Array
    y_scale: Array


class Predictor(NamedTuple):
    net: Net
    parameters: Array
    units: Units
    rows_per_task: int


class Scratch(NamedTuple):
    """By thread."""

    work: Array
    poison: Array
    """Zero, until an input or a result that is not finite makes it NaN."""


@compiled
def _enter(predictor: Predictor, work: Work, X: Array, start: int, stop: int) -> float:
    """Returns NaN if a row is not finite, and otherwise 0."""
    net, like = predictor.net, zeros(np.float64)
    source, poison = Source(X, predictor.units.x_shift, predictor.units.x_factor), like
    for row in range(start, stop):
        for j in range(0, net.n_inputs, width(like)):
            standard = standardize(source, row, j, like)
            store(work.rows, (row - start) * net.n_units + net.inputs + j, standard)
            poison += standard * 0
            keep_rolled()
    return lane_sum(poison)


@compiled
def predict_rows(
    task: int, thread: int, predictor: Predictor, X: Array, out: Array, scratch: Scratch
) -> None:
    net, units, like = predictor.net, predictor.units, zeros(np.float64)
    lanes, n_out = width(panel_row(out)), out.shape[1]
    work = carve_work(scratch.work[thread], net.group * net.n_units * lanes, predictor.parameters)
    end, poison = min((task + 1) * predictor.rows_per_task, len(X)), 0.0
    for start in range(task * predictor.rows_per_task, end, net.group * lanes):
        stop = min(start + net.group * lanes, end)
        n_panels = -((start - stop) // lanes)
        poison += _enter(predictor, work, X, start, stop)
        forward(net, work, 0, n_panels, 0.0, 0)
        for panel in range(n_panels):
            apply_link(net, work.values, panel * net.n_units * lanes, panel_row(out))
            swap_layout(net, work, panel, 0, n_out, True)
        for row in range(start, stop):
            for k in range(0, n_out, width(like)):
                standard = load(work.rows, (row - start) * net.n_units + k, like)
                result = standard * load(units.y_scale, k, like) + load(units.y_shift, k, like)
                store(out, row * n_out + k, result, (stop - row) * n_out - k)
                keep_rolled()
        for at in range(start * n_out, stop * n_out, lanes):
            poison += lane_sum(load(out, at, panel_row(out), stop * n_out - at) * 0)
            keep_rolled()
    scratch.poison[thread] += poison


@compiled
def differentiate_rows(
    task: int, thread: int, predictor: Predictor, X: Array, out: Array, scratch: Scratch
) -> None:
    """``out[row, k, j]`` is ∂zₖ/∂xⱼ, for the outputs z that the loss sees."""
    net, units, like = predictor.net, predictor.units, panel_row(out)
    lanes, end = width(like), min((task + 1) * predictor.rows_per_task, len(X))
    work = carve_work(scratch.work[thread], net.n_units * lanes, predictor.parameters)
    for start in range(task * predictor.rows_per_task, end, lanes):
        n_rows = min(lanes, end - start)
        poison = _enter(predictor, work, X, start, start + n_rows)
        for k in range(out.shape[1]):
            forward(net, work, 0, 1, 0.0, 0)  # The backward pass uses up the slopes.
            for unit in range(net.layers[-1].n_out):
                store(
                    work.deltas,
                    unit * lanes,
                    load(work.deltas, unit * lanes, like) * int(unit == k),
                )
            for unit in range(net.inputs, net.inputs + net.n_inputs):
                store(work.deltas, unit * lanes, like)
            backward(net, work, 0, 1)
            for layer in net.layers:
                propagate(net, work, layer, 0, 1, layer.n_in - _n_raw(net, layer), layer.n_in)
            propagate_to_pixels(net.convolution, net, work, n_rows)
            for row in range(n_rows):
                for j in range(net.n_inputs):
                    slope = work.deltas[(net.inputs + j) * lanes + row] * units.x_factor[j]
                    out[start + row, k, j] = slope * units.y_scale[k]
                    poison += out[start + row, k, j] * 0
        scratch.poison[thread] += poison


@compiled
def _n_raw(net: Net, layer: np.void) -> int:
    """How many of a layer's inputs are the network's own."""
    return net.n_inputs if layer["n_in"] > layer["n_hidden"] else 0
