"""Lays a network out for this CPU's vectors, as ``kernels.mlp.layout`` describes."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Protocol

import numpy as np

from fastnets.kernels.mlp.activations import ACTIVATIONS
from fastnets.kernels.mlp.convolution import Convolution
from fastnets.kernels.mlp.layout import LAYER, PANEL_VECTORS, Net, Objective
from fastnets.kernels.mlp.losses import loss_number
from fastnets.runtime import CACHE_LINE_BYTES, Array
from fastnets.simd import TILE_ROWS, lane_count, round_up

_LEVEL_2_BYTES = 2**19


class Blueprint(Protocol):
    """What packing reads of a model's ``Architecture``, which explains the fields."""

    @property
    def n_inputs(self) -> int: ...
    @property
    def hidden(self) -> tuple[int, ...]: ...
    @property
    def n_outputs(self) -> int: ...
    @property
    def activations(self) -> tuple[str, ...]: ...
    @property
    def loss(self) -> str: ...
    @property
    def filters(self) -> Any: ...
    @property
    def n_hints(self) -> int: ...
    @property
    def shapes(self) -> list[tuple[int, int]]: ...


@dataclass(frozen=True)
class Packing:
    net: Net
    positions: Array
    """Where each parameter lies: every layer's (inputs, outputs) matrix, then every bias."""
    size: int
    panel_lanes: int


def pack(
    blueprint: Blueprint, dtype: np.dtype[Any], objective: Objective, entry_multiple: int = 0
) -> Packing:
    """With ``entry_multiple``, the first layer is stored by input, in rows of such a length."""
    a, lanes, line = blueprint, lane_count(dtype), CACHE_LINE_BYTES // dtype.itemsize

    def unaliased(count: int, multiple: int) -> int:
        """Rows a large power of two apart would compete for a few sets of the cache."""
        count = round_up(count, multiple)
        return count + max(line, multiple) * (count % (4 * line) == 0 and count > 4 * line)

    pooled = [a.filters.n_units] if a.filters else []
    groups = [a.n_outputs, *pooled, *a.hidden, a.n_inputs, a.n_outputs, *pooled]
    starts = list(accumulate((round_up(group, lanes) for group in groups), initial=0))
    n_hidden_groups = len(pooled) + len(a.hidden)
    inputs, targets = starts[n_hidden_groups + 1 : n_hidden_groups + 3]
    n_units = (round_up(starts[-1] + 1, line) // line | 1) * line

    convolution, weights, biases, end = None, [], [], 0
    if a.filters:
        convolution, taps, own_biases = _pack_filters(a.filters, a.activations[0], lanes, starts)
        weights, biases, end = [taps], [own_biases], int(own_biases[-1]) + lanes

    layers = np.zeros(len(a.hidden) + 1, LAYER)
    for index, (n_in, n_out) in enumerate(a.shapes[len(pooled) :]):
        group = index + len(pooled)
        source, n_hidden = (starts[group], groups[group]) if group else (inputs, 0)
        target = starts[group + 1] if group < n_hidden_groups else 0
        columns = np.arange(n_in)
        if n_in > n_hidden:
            columns[n_hidden:] += inputs - source - n_hidden
        n_in, start = int(columns[-1]) + 1, round_up(end, line)
        if index == 0 and entry_multiple:
            strides = 1, unaliased(n_out, entry_multiple)
            end = start + n_in * strides[1]
        else:
            strides = unaliased(n_in, lanes), 1
            end = start + n_out * strides[0]
        activation = ACTIVATIONS[a.activations[group]]
        layers[index] = n_in, n_hidden, n_out, source, target, start, *strides, *activation
        weights.append(start + columns[:, None] * strides[1] + np.arange(n_out) * strides[0])

    size = (round_up(end + inputs, line) // line | 1) * line
    biases += [size - inputs + layer["target"] + np.arange(layer["n_out"]) for layer in layers]
    panel_lanes = PANEL_VECTORS * lanes
    panel_bytes = 3 * n_units * panel_lanes * dtype.itemsize
    net = Net(
        layers,
        convolution,
        objective._replace(loss=loss_number(a.loss), n_hints=a.n_hints),
        a.n_inputs,
        a.n_outputs - a.n_hints,
        inputs,
        targets,
        n_units,
        size - inputs,
        _blocks_of(layers),
        end + (convolution.windows.size * weights[0].size if convolution else 0),
        4 if end * dtype.itemsize > _LEVEL_2_BYTES // 4 else 1,
        max(_LEVEL_2_BYTES // panel_bytes, 256 // panel_lanes),
    )
    positions = np.concatenate([part.ravel() for part in (*weights, *biases)])
    return Packing(net, positions, size, panel_lanes)


def _blocks_of(layers: Array) -> Array:
    ranges = []
    for index, n_out in enumerate(layers["n_out"].tolist()):
        step = TILE_ROWS * (4 if n_out >= 96 else 2)
        ranges += [(index, start, min(start + step, n_out)) for start in range(0, n_out, step)]
    return np.array(ranges, np.intp)


def _pack_filters(
    filters: Any, activation: str, lanes: int, starts: list[int]
) -> tuple[Convolution, Array, Array]:
    """The kernel's description, and the positions of the taps and of the biases."""
    _, n_columns, n_channels = filters.image
    n_lines, n_taps = filters.kernel[0], filters.kernel[1] * n_channels
    line_stride = round_up(n_taps, lanes)
    stride = n_lines * line_stride + lanes
    fields = 0, 0, filters.count, 0, starts[1], 0, stride, line_stride, *ACTIVATIONS[activation]
    grid_row, grid_column, row, column = np.indices((*filters.grid, *filters.pool))
    row, column = row + grid_row * filters.pool[0], column + grid_column * filters.pool[1]
    windows = ((row * n_columns + column) * n_channels).reshape(-1, row[0, 0].size)
    layer = np.array([fields], LAYER)
    convolution = Convolution(layer, windows, n_lines, n_taps, n_columns * n_channels, starts[-2])
    taps = (np.arange(n_lines)[:, None] * line_stride + np.arange(n_taps)).reshape(-1, 1)
    firsts = np.arange(filters.count) * stride
    return convolution, taps + firsts, firsts + n_lines * line_stride
