"""Backpropagation one example at a time: the exact sequential rule, with a unit in each lane.

    forward   value[o] = f(bias[o] + Σᵢ w[o, i] value[i]),  and slope[o] is f′ there
    deltas    delta[o] = slope[o] ∂loss/∂value[o] at the outputs,
              delta[i] = slope[i] Σₒ w[o, i] delta[o] below them
    update    w[o, i] steps along delta[o] value[i], and bias[o] along delta[o]

A step reads and writes each weight once, because its update shares a sweep with its next use. The
first hidden layer's update also sums the next example's inputs. The others' send the deltas back.
"""

from typing import Any

from fastnets.kernels.examples import Chunk
from fastnets.kernels.mlp.activations import activate, drop_out
from fastnets.kernels.mlp.layout import N_WORK_ARRAYS, Net, Work, carve_work
from fastnets.kernels.mlp.losses import apply_loss
from fastnets.kernels.mlp.sweeps import stand_still, update_and_send_back, update_and_sum_next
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
    load_rows,
    one_lane,
    row_sums,
    square_tile,
    store,
    where,
    width,
    zeros,
)


def scratch_size(net: Net) -> int:
    return N_WORK_ARRAYS * net.n_units


@compiled
def train_samples(
    take_step: inlined, team: Team, net: Net, state: Array, scratch: Array, chunk: Chunk, plan: Plan
) -> float:
    work, entry = carve_work(scratch, net.n_units, state[PARAMETERS]), net.layers[0]
    has_hidden, loss = len(net.layers) > 1, 0.0
    if has_hidden:  # No update comes before the first row, to find its sums.
        update_and_sum_next(stand_still, plan.step, state, work, entry, chunk.X, -1)
    for row in range(len(chunk.X)):
        step = planned_step(plan, chunk.first + row, 1)
        loss += learn_example(take_step, step, net, state, work, chunk, row, plan)
        if has_hidden:
            update_and_sum_next(take_step, step, state, work, entry, chunk.X, row)
    return loss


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
    like, layers, learns = zeros(state), net.layers, step.kind != MEASURE
    n_summed = int(len(layers) > 1)
    _present(net, work, chunk, row)

    # The forward pass.
    for index in range(len(layers)):
        layer = layers[index]
        if net.objective.dropout and learns:
            key = mix(plan.seed + index, plan.steps_before + chunk.first + row)
            drop_out(work, layer.source, layer.source + layer.n_hidden, net.objective.dropout, key)
        _forward(net, work, layer, index < n_summed)

    # The outputs' deltas.
    loss = lane_sum(apply_loss(net, work, 0, 1.0, learns, one_lane(state)))

    # The hidden units' deltas, and the update of the weights that they come through.
    for index in range(len(layers) - 1, n_summed - 1, -1):
        update_and_send_back(take_step, step, state, work, layers[index])

    # The update of the biases, which do not decay.
    bias_step = rescaled(step, 1.0, 0.0)
    for unit in range(0, state.shape[1] - net.biases, width(like)):
        take_step(bias_step, state, net.biases + unit, load(work.deltas, unit, like), 1.0)
        keep_rolled()
    return loss


@inlined
def _present(net: Net, work: Work, chunk: Chunk, row: int) -> None:
    """Sets an example's targets and weight, and its inputs if the output layer reads them."""
    like, d, last = zeros(work.values), chunk.X.shape[1], net.layers[-1]
    if last.n_in > last.n_hidden:
        for j in range(0, d, width(like)):
            store(work.values, net.inputs + j, load(chunk.X, row * d + j, like, d - j))
    for k in range(chunk.y.shape[1]):
        work.values[net.targets + k] = chunk.y[row, k]
    work.values[net.n_units - 1] = chunk.weights[row]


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
