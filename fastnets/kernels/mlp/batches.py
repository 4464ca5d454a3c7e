"""Backpropagation in batches: ∂loss/∂w[o, i] = Σ over examples of delta[o] · value[i].

A step has two phases. Threads first share the examples, for both passes; then they share the
weights, and step each block while its gradient is in the cache. No sum ever crosses threads.
"""

from typing import Any

from fastnets.kernels.examples import Chunk
from fastnets.kernels.mlp.convolution import filter_count, learn_filter
from fastnets.kernels.mlp.layout import Net, Work, carve_work, panel_row, panel_tile
from fastnets.kernels.mlp.losses import apply_loss
from fastnets.kernels.mlp.passes import backward, forward, swap_layout
from fastnets.kernels.mlp.smoothness import add_penalty_deltas, displace, find_penalty
from fastnets.kernels.optimizer import GRADIENT, MEASURE, PARAMETERS, follow_gradient, rescaled
from fastnets.kernels.randomness import add_noise, mix
from fastnets.kernels.training import Plan, Slab, run_batches
from fastnets.runtime import Array, Team, compiled, inlined, spread
from fastnets.simd import (
    TILE_ROWS,
    Panel,
    Rows,
    Tile,
    accumulate,
    add_product,
    lane_sum,
    load,
    load_rows,
    store,
    store_tile,
    width,
    zeros,
)

# Below this many multiplications, waking threads and moving weights costs more than it saves.
WORTH_SHARING = 400_000


@compiled
def train_batches(
    take_step: None, team: Team, net: Net, state: Array, scratch: Array, chunk: Chunk, plan: Plan
) -> float:
    most_rows = net.most_panels * _examples_per_panel(net, state, plan.step.kind)
    return run_batches(_learn, most_rows, (team, net, state, scratch), chunk, plan)


@inlined
def _examples_per_panel(net: Net, like: Array, kind: int) -> int:
    lanes = width(panel_row(like))
    return lanes // 2 if net.objective.smoothness and kind != MEASURE else lanes


@inlined
def _learn(context: Any, chunk: Chunk, slab: Slab) -> float:
    team, net, state, scratch = context
    size = net.most_panels * net.n_units * width(panel_row(state))
    parameters, losses = state[PARAMETERS], scratch[-net.most_panels :]
    if net.objective.weight_noise and slab.step.kind != MEASURE:
        parameters = scratch[3 * size : 3 * size + len(parameters)]
        add_noise(state[PARAMETERS], net.objective.weight_noise, mix(slab.key, 0), parameters)
    work = carve_work(scratch, size, parameters)
    n_panels = -((slab.start - slab.stop) // _examples_per_panel(net, state, slab.step.kind))
    if n_panels * width(panel_row(state)) * net.cost < WORTH_SHARING:
        team = Team(1, 0)
    n_tasks = min(team.size, n_panels)
    spread(team, _pass_panels, n_tasks, (net, work, chunk, slab, n_panels, n_tasks, losses))
    if slab.step.kind != MEASURE:
        n_tasks = filter_count(net.convolution) + len(net.blocks) + 1
        spread(team, _learn_block, n_tasks, (net, work, state, slab, n_panels))
    loss = 0.0
    for panel in range(n_panels):
        loss += losses[panel]
    return loss


@compiled
def _pass_panels(
    task: int,
    thread: int,
    net: Net,
    work: Work,
    chunk: Chunk,
    slab: Slab,
    n_panels: int,
    n_tasks: int,
    losses: Array,
) -> None:
    like, learns = panel_row(work.values), slab.step.kind != MEASURE
    smooths, stop = learns and net.objective.smoothness > 0, (task + 1) * n_panels // n_tasks
    for first in range(task * n_panels // n_tasks, stop, net.group):
        last = min(first + net.group, stop)
        for panel in range(first, last):
            _enter(net, work, chunk, slab, panel)
            if smooths:
                displace(net, work, panel, mix(slab.key, 1))
        forward(net, work, first, last, net.objective.dropout * learns, slab.key)
        for panel in range(first, last):
            at = panel * net.n_units * width(like)
            losses[panel] = find_penalty(net, work, at, slab.share) if smooths else 0.0
            losses[panel] += lane_sum(apply_loss(net, work, at, slab.share, learns, like))
            if smooths:
                add_penalty_deltas(net, work, at)
            for layer in net.layers[: len(net.layers) * learns]:
                swap_layout(net, work, panel, layer.source, layer.n_hidden, True)
        if learns:
            backward(net, work, first, last)


@compiled
def _enter(net: Net, work: Work, chunk: Chunk, slab: Slab, panel: int) -> None:
    """Lanes without an example of their own get a copy of one, with no weight."""
    like, lanes = zeros(work.values), width(panel_row(work.values))
    d, n_targets = chunk.X.shape[1], chunk.y.shape[1]
    n_examples = _examples_per_panel(net, work.values, slab.step.kind)
    start = slab.start + panel * n_examples
    n_examples = min(n_examples, slab.stop - start)
    for lane in range(lanes):
        row, at = start + min(lane, n_examples - 1), (panel * lanes + lane) * net.n_units
        for j in range(0, d, width(like)):
            store(work.rows, at + net.inputs + j, load(chunk.X, row * d + j, like, d - j))
        for k in range(0, n_targets, width(like)):
            targets = load(chunk.y, row * n_targets + k, like, n_targets - k)
            store(work.rows, at + net.targets + k, targets)
    swap_layout(net, work, panel, net.targets, n_targets, False)
    weights = load(chunk.weights, start, panel_row(like), n_examples)
    store(work.values, ((panel + 1) * net.n_units - 1) * lanes, weights)


@compiled
def _learn_block(
    task: int, thread: int, net: Net, work: Work, state: Array, slab: Slab, n_panels: int
) -> None:
    lanes, block = width(panel_row(state)), task - filter_count(net.convolution)
    if block < 0:
        learn_filter(net.convolution, task, net, work, state, n_panels * lanes, slab)
    elif block < len(net.blocks):
        layer = net.layers[net.blocks[block, 0]]
        _learn_weights(net, work, state, slab, n_panels, layer, net.blocks[block, 1:])
    else:
        _learn_biases(net, work, state, slab, n_panels)


@compiled
def _learn_weights(
    net: Net, work: Work, state: Array, slab: Slab, n_panels: int, layer: Any, outputs: Array
) -> None:
    wide, narrow = panel_tile(state), zeros(state, TILE_ROWS, 1)
    for i in range(0, layer.n_in, width(wide)):
        for o in range(outputs[0], outputs[1], TILE_ROWS):
            place = layer, o, outputs[1] - o, i
            if layer.n_in - i > width(narrow):
                _sum_products(net, work, state[GRADIENT], slab.opens, n_panels, place, wide)
            else:
                _sum_products(net, work, state[GRADIENT], slab.opens, n_panels, place, narrow)
    if slab.closes:
        start = layer.weights + outputs[0] * layer.out_stride
        follow_gradient(slab.step, state, start, layer.weights + outputs[1] * layer.out_stride)


@inlined
def _sum_products(
    net: Net, work: Work, gradient: Array, opens: bool, n_panels: int, place: Any, total: Tile
) -> None:
    layer, o, n_rows, i = place
    lanes, at = width(panel_row(gradient)), layer.weights + o * layer.out_stride + i
    if not opens:
        total = load_rows(gradient, at, layer.out_stride, total, n_rows)
    for panel in range(n_panels):
        start = panel * net.n_units * lanes
        deltas = Rows(work.deltas, start + (layer.target + o) * lanes, lanes, 1, TILE_ROWS)
        values = Panel(work.rows, start + layer.source + i, net.n_units)
        total = accumulate(add_product, total, deltas, values, lanes)
    store_tile(gradient, at, layer.out_stride, total, n_rows, width(total))


@compiled
def _learn_biases(net: Net, work: Work, state: Array, slab: Slab, n_panels: int) -> None:
    like, gradient = panel_row(state), state[GRADIENT, net.biases :]
    for layer in net.layers:
        for unit in range(layer.target, layer.target + layer.n_out):
            total = like
            for panel in range(n_panels):
                total += load(work.deltas, (panel * net.n_units + unit) * width(like), like)
            gradient[unit] = lane_sum(total) + (0 if slab.opens else gradient[unit])
    if slab.closes:
        follow_gradient(rescaled(slab.step, 1.0, 0.0), state, net.biases, state.shape[1])
