"""∂loss/∂w[o, i] = Σ delta[o] · value[i], and ∂loss/∂bias[o] = Σ delta[o], over some panels."""

from typing import Any

from fastnets.kernels.mlp.layout import Net, Work, panel_row, panel_tile
from fastnets.runtime import Array, compiled, inlined
from fastnets.simd import (
    TILE_ROWS,
    Panel,
    Rows,
    Tile,
    accumulate,
    add_product,
    keep_rolled,
    lane_sum,
    load,
    load_rows,
    store_tile,
    width,
    zeros,
)


@compiled
def sum_block(
    net: Net, work: Work, block: int, first: int, last: int, gradient: Array, adds: bool
) -> tuple[int, int]:
    """One of ``net.blocks``, or after them the biases. Returns the range of those parameters."""
    if block == len(net.blocks):
        _sum_biases(net, work, first, last, gradient[net.biases :], adds)
        return net.biases, net.biases + net.inputs
    layer, start, stop = (
        net.layers[net.blocks[block, 0]],
        net.blocks[block, 1],
        net.blocks[block, 2],
    )
    wide, narrow = panel_tile(gradient), zeros(gradient, TILE_ROWS, 1)
    for i in range(0, layer.n_in, width(wide)):
        for o in range(start, stop, TILE_ROWS):
            place = layer, o, stop - o, i
            if layer.n_in - i > width(narrow):
                _sum_products(net, work, first, last, gradient, adds, place, wide)
            else:
                _sum_products(net, work, first, last, gradient, adds, place, narrow)
    return layer.weights + start * layer.out_stride, layer.weights + stop * layer.out_stride


@inlined
def _sum_products(
    net: Net,
    work: Work,
    first: int,
    last: int,
    gradient: Array,
    adds: bool,
    place: Any,
    total: Tile,
) -> None:
    layer, o, n_rows, i = place
    lanes, at = width(panel_row(gradient)), layer.weights + o * layer.out_stride + i
    if adds:
        total = load_rows(gradient, at, layer.out_stride, total, n_rows)
    for panel in range(first, last):
        start = panel * net.n_units * lanes
        deltas = Rows(work.deltas, start + (layer.target + o) * lanes, lanes, 1, TILE_ROWS)
        values = Panel(work.rows, start + layer.source + i, net.n_units)
        coming = Panel(work.rows, values.offset + lanes, net.n_units)
        total = accumulate(add_product, total, deltas, values, lanes, coming)
    store_tile(gradient, at, layer.out_stride, total, n_rows, width(total))


@compiled
def _sum_biases(net: Net, work: Work, first: int, last: int, gradient: Array, adds: bool) -> None:
    like = panel_row(gradient)
    for layer in net.layers:
        for unit in range(layer.target, layer.target + layer.n_out):
            total = like
            for panel in range(first, last):
                total += load(work.deltas, (panel * net.n_units + unit) * width(like), like)
                keep_rolled()
            gradient[unit] = lane_sum(total) + (gradient[unit] if adds else 0)
