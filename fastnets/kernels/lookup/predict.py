"""The weighted sum of several lookup networks' outputs.

Each lane is a unit here, and not an example as in training, so one row pays for few others. A
layer is a matrix of shape (1 + inputs, outputs), biases first, whose rows are padded to whole
vectors. The first layer's matrix is its table.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastnets.kernels.lookup.layer import look_up, unit_row
from fastnets.kernels.mlp.activations import ACTIVATIONS, activate
from fastnets.kernels.mlp.layout import Activation
from fastnets.runtime import Array, compiled, inlined, launcher, run_tasks, thread_count
from fastnets.simd import (
    TILE_COLUMNS,
    TILE_ROWS,
    Panel,
    Rows,
    Tile,
    accumulate,
    add_product,
    aligned_zeros,
    exp,
    keep_rolled,
    lane_count,
    load,
    minimum,
    register_tile,
    round_up,
    store,
    store_tile,
    width,
    zeros,
)

_ROWS_AT_ONCE, _ROWS_PER_TASK = 4 * TILE_ROWS, 40 * TILE_ROWS
_LARGEST_EXPONENT = 60.0

_LAYER = np.dtype(
    [
        *((name, np.intp) for name in ("start", "n_in", "n_out")),
        *((name, np.float64) for name in Activation._fields),
    ]
)
_VOTE = np.dtype([("first", np.intp), ("last", np.intp), ("weight", np.float32), ("exp", np.bool_)])


class Vote(NamedTuple):
    layers: Sequence[Array]
    activation: str
    is_exponential: bool
    """Whether its outputs are the logarithms of what is summed."""
    weight: float


class _Packed(NamedTuple):
    firsts: Array
    parameters: Array
    layers: Array
    votes: Array
    stride: int
    """The widest layer's."""


class PackedVotes:
    """What is kept between calls, since a row takes microseconds."""

    def __init__(self, firsts: Array, votes: Sequence[Vote]) -> None:
        layers, ends, matrices, size = [], [], [], 0
        for vote in votes:
            for matrix in vote.layers:
                n_out = round_up(matrix.shape[1], lane_count(np.float32))
                layers.append((size, len(matrix) - 1, n_out, *ACTIVATIONS[vote.activation]))
                matrices.append(matrix)
                size += len(matrix) * n_out
            last = len(layers) - 1
            ends.append((last + 1 - len(vote.layers), last, vote.weight, vote.is_exponential))
        parameters = aligned_zeros(size, np.float32)
        for (start, n_in, n_out, *_), matrix in zip(layers, matrices, strict=True):
            padded = parameters[start : start + (1 + n_in) * n_out].reshape(-1, n_out)
            padded[:, : matrix.shape[1]] = matrix
        described, stride = np.array(layers, _LAYER), max(layer[2] for layer in layers)
        self._packed = _Packed(firsts, parameters, described, np.array(ends, _VOTE), stride)
        self._n_outputs = matrices[-1].shape[1]
        self._launch: Any = None

    def outputs(self, places: Array, n_jobs: int | None) -> Array:
        """For C-ordered float32 places."""
        out = np.zeros((len(places), self._n_outputs), np.float32)
        shape = thread_count(n_jobs), 2, _ROWS_AT_ONCE * self._packed.stride
        arguments = self._packed, places, out, aligned_zeros(shape, np.float32)
        self._launch = self._launch or launcher(_sum_votes, *arguments)
        n_tasks = -(-len(places) // _ROWS_PER_TASK)
        run_tasks(_sum_votes, n_tasks, *arguments, n_jobs=n_jobs, launch=self._launch)
        return out


@compiled
def _sum_votes(
    task: int, thread: int, packed: _Packed, places: Array, out: Array, scratches: Array
) -> None:
    end = min((task + 1) * _ROWS_PER_TASK, len(places))
    for vote in packed.votes:
        for start in range(task * _ROWS_PER_TASK, end, _ROWS_AT_ONCE):
            n_rows = min(_ROWS_AT_ONCE, end - start)
            values, nets = scratches[thread, 0], scratches[thread, 1]
            _look_up_rows(packed, packed.layers[vote.first], places[start : start + n_rows], nets)
            for index in range(vote.first + 1, vote.last + 1):
                _activate(packed.layers[index - 1], nets, values, n_rows)
                _multiply(packed.layers[index], packed.parameters, values, nets, n_rows)
            _add_vote(vote, nets, packed.layers[vote.last].n_out, out[start : start + n_rows])


@compiled
def _look_up_rows(packed: _Packed, layer: Any, places: Array, nets: Array) -> None:
    matrix, n = packed.parameters[layer.start :], layer.n_out
    for row in range(len(places)):
        look_up(packed.firsts, places[row], matrix[n:], matrix[:n], nets[row * n :])


@compiled
def _activate(layer: Any, nets: Array, values: Array, n_rows: int) -> None:
    like = unit_row(nets)
    activation = Activation(layer.leak, layer.amplitude, layer.steepness, layer.lift)
    for at in range(0, n_rows * layer.n_out, width(like)):
        store(values, at, activate(activation, load(nets, at, like))[0])
        keep_rolled()


@compiled
def _multiply(layer: Any, parameters: Array, values: Array, nets: Array, n_rows: int) -> None:
    if layer.n_out % width(register_tile(nets)):
        _multiply_tiles(layer, parameters, values, nets, n_rows, zeros(nets, TILE_ROWS, 1))
    elif n_rows == 1:
        _multiply_tiles(layer, parameters, values, nets, n_rows, zeros(nets, 1, TILE_COLUMNS))
    else:
        _multiply_tiles(layer, parameters, values, nets, n_rows, register_tile(nets))


@inlined
def _multiply_tiles(
    layer: Any, parameters: Array, values: Array, nets: Array, n_rows: int, like: Tile
) -> None:
    n_in, n_out = layer.n_in, layer.n_out
    for unit in range(0, n_out, width(like)):
        weights = Panel(parameters, layer.start + n_out + unit, n_out)
        for row in range(0, n_rows, TILE_ROWS):
            total = like + load(parameters, layer.start + unit, like)
            inputs = Rows(values, row * n_in, n_in, 1, n_rows - row)
            total = accumulate(add_product, total, inputs, weights, n_in)
            store_tile(nets, row * n_out + unit, n_out, total, TILE_ROWS, width(like))


@compiled
def _add_vote(vote: Any, nets: Array, stride: int, out: Array) -> None:
    like, n = zeros(nets), out.shape[1]
    for row in range(len(out)):
        for k in range(0, n, width(like)):
            value = load(nets, row * stride + k, like)
            if vote.exp:
                value = exp(minimum(value, _LARGEST_EXPONENT))
            total = load(out, row * n + k, like, n - k) + value * vote.weight
            store(out, row * n + k, total, n - k)
            keep_rolled()
