"""The forward and backward passes, for a range of panels.

net[o] = bias[o] + Σᵢ w[o, i] value[i]        delta[i] = slope[i] Σₒ w[o, i] delta[o]
"""

from typing import Any

from fastnets.kernels.mlp.activations import activate, drop_out
from fastnets.kernels.mlp.convolution import convolve
from fastnets.kernels.mlp.layout import Activation, Net, Work, panel_row, panel_tile
from fastnets.runtime import compiled
from fastnets.simd import (
    TILE_ROWS,
    Panel,
    Rows,
    accumulate,
    add_product,
    load,
    load_column,
    load_rows,
    opaque,
    store,
    store_tile,
    transpose_block,
    width,
)


@compiled
def swap_layout(net: Net, work: Work, panel: int, unit: int, n: int, to_rows: bool) -> None:
    """Copies a panel's values of ``n`` units from or to the examples' rows."""
    lanes = width(panel_row(work.values))
    start = panel * lanes * net.n_units
    by_unit, by_example = start + unit * lanes, start + unit
    if to_rows:
        transpose_block(work.values, by_unit, lanes, work.rows, by_example, net.n_units, n, lanes)
    else:
        transpose_block(work.rows, by_example, net.n_units, work.values, by_unit, lanes, lanes, n)


@compiled
def forward(net: Net, work: Work, first: int, last: int, dropout: float, key: int) -> None:
    """From the inputs in ``work.rows`` to every unit's value and slope."""
    for panel in range(first, last):
        swap_layout(net, work, panel, net.inputs, net.n_inputs, False)
        convolve(net.convolution, net, work, panel)
    pass_layers(net, work, first, last, dropout, key)


@compiled
def pass_layers(net: Net, work: Work, first: int, last: int, dropout: float, key: int) -> None:
    """The rest of ``forward``, once the first layer's inputs are in ``work.values``."""
    lanes = width(panel_row(work.values))
    for layer in net.layers:
        for panel in range(first, last if dropout else first):
            at = (panel * net.n_units + layer.source) * lanes
            drop_out(work, at, at + layer.n_hidden * lanes, dropout, key)
        _sum_inputs(net, work, layer, first, last)
        for panel in range(first, last):
            activate_units(work, layer, (panel * net.n_units + layer.target) * lanes)


@compiled
def _sum_inputs(net: Net, work: Work, layer: Any, first: int, last: int) -> None:
    like, n_out, out_stride = panel_tile(work.values), layer.n_out, layer.out_stride
    lanes = width(like)
    for o in range(0, n_out, TILE_ROWS):
        start = opaque(layer.weights + o * out_stride)
        weights = Rows(work.parameters, start, out_stride, layer.in_stride, n_out - o)
        coming = Panel(work.parameters, start + TILE_ROWS * out_stride, TILE_ROWS)
        for panel in range(first, last):
            at = opaque(panel * net.n_units * lanes)
            bias = load_column(work.parameters, net.biases + layer.target + o, 1, like, n_out - o)
            inputs = Panel(work.values, at + layer.source * lanes, lanes)
            total = accumulate(add_product, like + bias, weights, inputs, layer.n_in, coming)
            store_tile(work.values, at + (layer.target + o) * lanes, lanes, total, n_out - o, lanes)


@compiled
def activate_units(work: Work, layer: Any, start: int) -> None:
    """Turns a panel's net inputs into values and slopes."""
    like = panel_row(work.values)
    # The loop would read the layer's own fields again after each store.
    activation = Activation(layer.leak, layer.amplitude, layer.steepness, layer.lift)
    for at in range(start, start + layer.n_out * width(like), width(like)):
        value, slope = activate(activation, load(work.values, at, like))
        store(work.values, at, value)
        store(work.deltas, at, slope)


@compiled
def backward(net: Net, work: Work, first: int, last: int) -> None:
    """From the outputs' deltas to those of every hidden unit."""
    for index in range(len(net.layers) - 1, -1, -1):
        layer = net.layers[index]
        propagate(net, work, layer, first, last, 0, layer.n_hidden)


@compiled
def propagate(
    net: Net, work: Work, layer: Any, first: int, last: int, start: int, stop: int
) -> None:
    """Sends deltas to a range of the layer's inputs. The network's own inputs add them up."""
    like, deltas = panel_tile(work.values), work.deltas
    lanes = width(like)
    for i in range(start, stop, TILE_ROWS):
        weights = Rows(work.parameters, layer.weights + i, 1, layer.out_stride, stop - i)
        coming = Panel(work.parameters, layer.weights + i + lanes, layer.out_stride)
        for panel in range(first, last):
            outputs = Panel(deltas, (panel * net.n_units + layer.target) * lanes, lanes)
            total = accumulate(add_product, like, weights, outputs, layer.n_out, coming)
            at = (panel * net.n_units + layer.source + i) * lanes
            before = load_rows(deltas, at, lanes, like, stop - i)
            total = total * before if i < layer.n_hidden else total + before
            store_tile(deltas, at, lanes, total, stop - i, lanes)
