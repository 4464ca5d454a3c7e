"""Backpropagation one example at a time: the exact sequential rule, with a unit in each lane.

The first hidden layer's weights are stored by input, so that one sweep both steps them for this
example and sums the next one's net inputs. The other layers' are stored by output, so that one
sweep both sends the deltas back and steps them. Either way a step reads and writes a weight once.
"""

from typing import Any

from fastnets.kernels.examples import Chunk
from fastnets.kernels.mlp.activations import activate, drop_out
from fastnets.kernels.mlp.layout import Net, Work, carve_work
from fastnets.kernels.mlp.losses import apply_loss
from fastnets.kernels.optimizer import MEASURE, PARAMETERS, Step, rescaled
from fastnets.kernels.randomness import mix
from fastnets.kernels.training import Plan, planned_step
from fastnets.runtime import Array, Team, compiled, inlined
from fastnets.simd import (
    Tile,
    fma,
    keep_rolled,
    lane_numbers,
    lane_sum,
    load,
    load_column,
    load_rows,
    one_lane,
    row_sums,
    square_tile,
    store,
    where,
    width,
    zeros,
)


@compiled
def train_samples(
    take_step: inlined, team: Team, net: Net, state: Array, scratch: Array, chunk: Chunk, plan: Plan
) -> float:
    work, entry = carve_work(scratch, net.n_units, state[PARAMETERS]), net.layers[0]
    n, d = chunk.X.shape
    has_hidden, loss = len(net.layers) > 1, 0.0
    if has_hidden:
        matrix = entry.weights, entry.in_stride, d, entry.n_out
        _sweep(_stand_still, plan.step, state, matrix, work, entry.target, (chunk.X, 0, 0), True)
    for row in range(n):
        step = planned_step(plan, chunk.first + row, 1)
        loss += learn_example(take_step, step, net, state, work, chunk, row, plan)
        if has_hidden:
            matrix = entry.weights, entry.in_stride, d, entry.n_out
            inputs = chunk.X, row * d, min(row + 1, n - 1) * d
            _sweep(take_step, step, state, matrix, work, entry.target, inputs, True)
    return loss


@inlined
def _stand_still(step: Step, state: Array, at: int, a: Tile, b: Tile) -> Tile:
    return load(state, at, a)


@inlined
def learn_example(
    take_step: inlined,
    step: Step,
    net: Net,
    state: Array,
    work: Work,
    chunk: Chunk,
    row: int,
    plan: Plan,
) -> float:
    """Steps all but the first hidden layer's weights, given their sums in ``work.rows``."""
    like, layers = zeros(state), net.layers
    d, n_targets = chunk.X.shape[1], chunk.y.shape[1]
    if layers[-1].n_in > layers[-1].n_hidden:
        for j in range(0, d, width(like)):
            store(work.values, net.inputs + j, load(chunk.X, row * d + j, like, d - j))
    for k in range(n_targets):
        work.values[net.targets + k] = chunk.y[row, k]
    work.values[net.n_units - 1] = chunk.weights[row]

    n_given, learns = int(len(layers) > 1), step.kind != MEASURE
    for index in range(len(layers)):
        layer = layers[index]
        if net.objective.dropout and learns:
            key = mix(plan.seed + index, plan.steps_before + chunk.first + row)
            drop_out(work, layer.source, layer.source + layer.n_hidden, net.objective.dropout, key)
        _forward(net, work, layer, index < n_given)
    loss = lane_sum(apply_loss(net, work, 0, 1.0, learns, one_lane(state)))
    for index in range(len(layers) - 1, n_given - 1, -1):
        layer = layers[index]
        matrix = layer.weights, layer.out_stride, layer.n_out, layer.n_in
        deltas = work.deltas, layer.target, layer.target
        _sweep(take_step, step, state, matrix, work, layer.source, deltas, False)
    bias_step = rescaled(step, 1.0, 0.0)
    for unit in range(0, state.shape[1] - net.biases, width(like)):
        take_step(bias_step, state, net.biases + unit, load(work.deltas, unit, like), 1.0)
        keep_rolled()
    return loss


@inlined
def _forward(net: Net, work: Work, layer: Any, is_summed: bool) -> None:
    like, n_out, stride = zeros(work.values), layer.n_out, layer.out_stride
    if is_summed:
        for o in range(0, n_out, width(like)):
            _fire(net, work, layer, o, load(work.rows, layer.target + o, like))
    elif n_out == 1:
        _fire(net, work, layer, 0, like + _dot(work, layer.weights, layer.source, layer.n_in))
    else:
        for o in range(0, n_out, width(like)):
            start, source, products = layer.weights + o * stride, layer.source, square_tile(like)
            for i in range(0, layer.n_in, width(like)):
                weights = load_rows(work.parameters, start + i, stride, products, n_out - o)
                products = fma(weights, load(work.values, source + i, like), products)
                keep_rolled()
            _fire(net, work, layer, o, row_sums(products))


@inlined
def _fire(net: Net, work: Work, layer: Any, o: int, total: Tile) -> None:
    """Activates a vector of units, given their sums without the biases."""
    unit, like = layer.target + o, zeros(total)
    value, slope = activate(layer, total + load(work.parameters, net.biases + unit, like))
    if layer.n_out - o < width(like):
        is_real = lane_numbers(like) < layer.n_out - o
        value, slope = where(is_real, value, like), where(is_real, slope, like)
    store(work.values, unit, value)
    store(work.deltas, unit, slope)
    keep_rolled()


@inlined
def _dot(work: Work, weights_at: int, unit: int, n: int) -> float:
    """A lone output would wait on one chain of sums, so it gets four."""
    four, one, i = zeros(work.values, 1, 4), zeros(work.values), 0
    while n - i > 3 * width(one):
        four = fma(
            load(work.parameters, weights_at + i, four), load(work.values, unit + i, four), four
        )
        i += width(four)
        keep_rolled()
    while i < n:
        one = fma(load(work.parameters, weights_at + i, one), load(work.values, unit + i, one), one)
        i += width(one)
        keep_rolled()
    return lane_sum(four) + lane_sum(one)


@inlined
def _sweep(
    take_step: inlined,
    step: Step,
    state: Array,
    matrix: Any,
    work: Work,
    unit: int,
    scalars: Any,
    is_entry: bool,
) -> None:
    """Steps a ``matrix`` (offset, stride, lines, columns) by an outer product, and applies it.

    ``scalars`` is an array, and two offsets in it: of the outer product's factors for each line,
    and of the multipliers. The other factors, and the result, belong to the units from ``unit`` on.
    """
    offset, stride, n_lines, n_columns = matrix
    four, two, one = zeros(state, 1, 4), zeros(state, 1, 2), zeros(state)
    j = 0
    while j < n_columns:
        strip = offset + j, stride, n_lines
        if n_columns - j > 3 * width(one):
            j += _sweep_strip(
                take_step, step, state, strip, work, unit + j, scalars, is_entry, four
            )
        elif n_columns - j > width(one):
            j += _sweep_strip(take_step, step, state, strip, work, unit + j, scalars, is_entry, two)
        else:
            j += _sweep_strip(take_step, step, state, strip, work, unit + j, scalars, is_entry, one)


@inlined
def _sweep_strip(
    take_step: inlined,
    step: Step,
    state: Array,
    strip: Any,
    work: Work,
    unit: int,
    scalars: Any,
    is_entry: bool,
    total: Tile,
) -> int:
    offset, stride, n_lines = strip
    array, factors_at, multipliers_at = scalars
    factor = load(work.deltas if is_entry else work.values, unit, total)
    for line in range(n_lines):
        at = offset + line * stride
        multiplier = load_column(array, multipliers_at + line, 0, total, 1)
        before = load(state, at, total)
        after = take_step(
            step, state, at, factor, load_column(array, factors_at + line, 0, total, 1)
        )
        total = fma(after if is_entry else before, multiplier, total)
        keep_rolled()
    if is_entry:
        store(work.rows, unit, total)
    else:
        store(work.deltas, unit, total * load(work.deltas, unit, total))
    return width(total)
