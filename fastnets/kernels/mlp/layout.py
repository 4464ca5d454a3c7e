"""Where a network's units and parameters lie.

Units are numbered [outputs | hidden layers, in order | inputs | targets | the example's weight],
each group padded to whole vectors. Inputs follow the last hidden layer, so an output layer with
skip connections simply reads on. Parameters are each layer's weights, then one bias for each unit
before the inputs. Padding is zero.

In batches, each lane is an example: a panel holds ``values[unit, lane]`` for a few of them. No
layer size then wastes lanes, and no weights are ever transposed. Per sample, each lane is a unit.
"""

from typing import Any, NamedTuple

import numpy as np

from fastnets.runtime import Array, inlined
from fastnets.simd import TILE_ROWS, Tile, zeros

PANEL_VECTORS = 2
N_WORK_ARRAYS = 3


class Activation(NamedTuple):
    """``amplitude · tanh(steepness · net) + lift``. Without amplitude, ``max(net, leak · net)``.

    With both an amplitude and a leak, the sigmoid is a gate, which multiplies ``net``.
    """

    leak: float
    amplitude: float
    steepness: float
    lift: float


# The weight from input i to output o is at ``weights + o · out_stride + i · in_stride``. ``source``
# and ``target`` are the first units on either side; the first ``n_hidden`` inputs are hidden units.
LAYER = np.dtype(
    [
        *((name, np.intp) for name in ("n_in", "n_hidden", "n_out", "source", "target")),
        *((name, np.intp) for name in ("weights", "out_stride", "in_stride")),
        *((name, np.float64) for name in Activation._fields),
    ]
)


class Objective(NamedTuple):
    loss: int = 0
    """A place in ``losses.LOSSES``. Packing fills it in, and ``n_hints`` too."""
    loss_parameter: float = np.inf
    """Huber's δ, or the quantile."""
    n_hints: int = 0
    """How many of the last outputs are hints."""
    dropout: float = 0.0
    weight_noise: float = 0.0
    smoothness: float | None = None
    """None, unlike 0, leaves the penalty out of the machine code."""
    bias_rate: float = 1.0
    """0 keeps the biases as they are."""


class Net(NamedTuple):
    layers: Array
    convolution: Any
    """A ``Convolution`` that comes before the layers, or None."""
    objective: Objective
    n_inputs: int
    n_targets: int
    inputs: int
    targets: int
    n_units: int
    biases: int
    blocks: Array
    """Rows of (layer, first output, last output + 1): the tasks of the weight update."""
    cost: int
    group: int
    """How many panels pass through a layer together, so that its weights are fetched once."""
    most_panels: int


class Work(NamedTuple):
    values: Array
    """What each unit puts out, by panel."""
    deltas: Array
    """The slope of each unit's activation, until the backward pass makes it ∂loss/∂net."""
    rows: Array
    """The values again, by example: ``rows[example, unit]``."""
    parameters: Array


@inlined
def panel_row(like: Any) -> Tile:
    return zeros(like, 1, PANEL_VECTORS)


@inlined
def panel_tile(like: Any) -> Tile:
    return zeros(like, TILE_ROWS, PANEL_VECTORS)


@inlined
def carve_work(scratch: Array, size: int, parameters: Array) -> Work:
    """Takes ``N_WORK_ARRAYS · size`` numbers from the start of the scratch."""
    return Work(scratch[:size], scratch[size : 2 * size], scratch[2 * size : 3 * size], parameters)
