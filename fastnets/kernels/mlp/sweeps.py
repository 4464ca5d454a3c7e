"""The per-sample update of a layer, in the same sweep that next uses its weights.

A layer's gradient for one example is the outer product delta[o] · value[i]. Stepping by it reads
every weight, so the sweep also multiplies the matrix by a vector while the weight is at hand.
"""

from typing import Any, NamedTuple

from fastnets.kernels.mlp.layout import Work
from fastnets.kernels.optimizer import Step
from fastnets.runtime import Array, inlined
from fastnets.simd import Tile, fma, keep_rolled, load, load_column, store, width, zeros


class _Sweep(NamedTuple):
    """A matrix in the state, with a scalar for each line and a unit for each column."""

    weights: int
    stride: int
    n_lines: int
    n_columns: int
    units: int
    scalars: Array
    factors: int
    """Where in ``scalars`` the lines' factors of the gradient start."""
    multipliers: int
    """Where the vector starts that the matrix multiplies."""
    is_forward: bool


@inlined
def update_and_send_back(
    take_step: inlined, step: Step, state: Array, work: Work, layer: Any
) -> None:
    """Steps a layer stored by output, and finds its inputs' deltas from the old weights."""
    matrix = layer.weights, layer.out_stride, layer.n_out, layer.n_in
    sweep = _Sweep(*matrix, layer.source, work.deltas, layer.target, layer.target, False)
    _run(take_step, step, state, work, sweep)


@inlined
def update_and_sum_next(
    take_step: inlined, step: Step, state: Array, work: Work, layer: Any, X: Array, row: int
) -> None:
    """Steps a first layer stored by input, and puts the next row's sums into ``work.rows``."""
    n, d = X.shape
    matrix = layer.weights, layer.in_stride, d, layer.n_out
    sweep = _Sweep(*matrix, layer.target, X, max(row, 0) * d, min(row + 1, n - 1) * d, True)
    _run(take_step, step, state, work, sweep)


@inlined
def stand_still(step: Step, state: Array, at: int, a: Tile, b: Tile) -> Tile:
    """A ``take_step`` for a sweep that only sums."""
    return load(state, at, a)


@inlined
def _run(take_step: inlined, step: Step, state: Array, work: Work, sweep: _Sweep) -> None:
    """Covers the columns with the widest strips that fit."""
    four, two, one = zeros(state, 1, 4), zeros(state, 1, 2), zeros(state)
    j = 0
    while j < sweep.n_columns:
        if sweep.n_columns - j > 3 * width(one):
            j += _run_strip(take_step, step, state, work, sweep, j, four)
        elif sweep.n_columns - j > width(one):
            j += _run_strip(take_step, step, state, work, sweep, j, two)
        else:
            j += _run_strip(take_step, step, state, work, sweep, j, one)


@inlined
def _run_strip(
    take_step: inlined, step: Step, state: Array, work: Work, sweep: _Sweep, j: int, total: Tile
) -> int:
    weights, stride, n_lines, _, units, scalars, factors, multipliers, is_forward = sweep
    unit = units + j
    by_column = load(work.deltas if is_forward else work.values, unit, total)
    for line in range(n_lines):
        at = weights + j + line * stride
        multiplier = load_column(scalars, multipliers + line, 0, total, 1)
        before = load(state, at, total)
        by_line = load_column(scalars, factors + line, 0, total, 1)
        after = take_step(step, state, at, by_column, by_line)
        total = fma(after if is_forward else before, multiplier, total)
        keep_rolled()
    if is_forward:
        store(work.rows, unit, total)
    else:
        store(work.deltas, unit, total * load(work.deltas, unit, total))
    return width(total)
