"""Backpropagation in batches.

Threads first share the examples, for both passes. Then they exchange whichever is smaller. Either
they share the weights, read each other's units, and step each block while its gradient is in the
cache; or each piece of the batch sums a gradient of its own. Sizes alone decide, never the team.
A piece has one panel, which it refills for many rounds, so that exchanges are rare.
"""

from typing import Any, NamedTuple

from fastnets.kernels.examples import Chunk
from fastnets.kernels.mlp.convolution import filter_count, learn_filter
from fastnets.kernels.mlp.gradient import sum_block
from fastnets.kernels.mlp.layout import N_WORK_ARRAYS, Net, Work, carve_work, panel_row
from fastnets.kernels.mlp.losses import apply_loss
from fastnets.kernels.mlp.passes import backward, forward, swap_layout
from fastnets.kernels.mlp.smoothness import add_penalty_deltas, displace, find_penalty
from fastnets.kernels.optimizer import (
    GRADIENT,
    MEASURE,
    PARAMETERS,
    Step,
    follow_gradient,
    rescaled,
)
from fastnets.kernels.randomness import add_noise, mix
from fastnets.kernels.training import Plan, Slab, run_batches
from fastnets.runtime import Array, Team, compiled, inlined, spread
from fastnets.simd import Part, carve, keep_rolled, lane_sum, load, store, width, zeros

_LOSS_STRIDE = 16  # Keeps the panels' losses on cache lines of their own.
_MOST_PIECES, _MOST_ROUNDS = 8, 16


class _Scratch(NamedTuple):
    work: Part
    noisy_parameters: Part
    pieces: Part
    """Each piece's gradient."""
    losses: Part
    """Each panel's."""


class _Shares(NamedTuple):
    """How a slab's panels are dealt out."""

    n_panels: int
    n_tasks: int
    piece_size: int
    """The length of the gradient that each task sums, or 0."""


@inlined
def _layout(net: Net, n_parameters: int, lanes: int) -> _Scratch:
    n_values = net.most_panels * net.n_units * lanes
    n_losses = net.most_panels * _LOSS_STRIDE
    return _Scratch(N_WORK_ARRAYS * n_values, n_parameters, n_values // 2, n_losses)


def scratch_size(net: Net, n_parameters: int, panel_lanes: int) -> int:
    return sum(_layout.function(net, n_parameters, panel_lanes))


@compiled
def train_batches(
    take_step: None, team: Team, net: Net, state: Array, scratch: Array, chunk: Chunk, plan: Plan
) -> float:
    n_rounds = _MOST_ROUNDS if _count_pieces(net, net.most_panels, state) else 1
    most_rows = n_rounds * net.most_panels * _examples_per_panel(net, state, plan.step.kind)
    return run_batches(_learn, most_rows, (team, net, state, scratch), chunk, plan)


@inlined
def _examples_per_panel(net: Net, like: Array, kind: int) -> int:
    lanes = width(panel_row(like))
    return lanes // 2 if net.objective.smoothness is not None and kind != MEASURE else lanes


@inlined
def _learn(context: Any, chunk: Chunk, slab: Slab) -> float:
    team, net, state, memory = context
    lanes, size, learns = width(panel_row(state)), state.shape[1], slab.step.kind != MEASURE
    scratch, parameters = carve(memory, _layout(net, size, lanes)), state[PARAMETERS]
    if net.objective.weight_noise and learns:
        parameters = scratch.noisy_parameters
        add_noise(state[PARAMETERS], net.objective.weight_noise, mix(slab.key, 0), parameters)
    work = carve_work(scratch.work, len(scratch.work) // N_WORK_ARRAYS, parameters)
    pieces, losses = scratch.pieces, scratch.losses
    n_panels = -((slab.start - slab.stop) // _examples_per_panel(net, state, slab.step.kind))
    n_pieces = _count_pieces(net, min(n_panels, net.most_panels), state)
    n_panels = n_pieces or n_panels
    n_tasks = n_pieces or min(team.size, n_panels)
    shares = _Shares(n_panels, n_tasks, size * (n_pieces > 0 and learns))
    spread(team, _pass_share, n_tasks, (net, work, chunk, slab, shares, pieces, losses))
    if n_pieces and learns:
        _follow_pieces(net, state, slab, pieces, n_pieces)
    elif learns:
        # A small network's state stays in the cache, if each thread keeps to the same blocks.
        n_blocks = filter_count(net.convolution) + len(net.blocks) + 1
        n_tasks = team.size if net.group == 1 else n_blocks
        spread(team, _learn_blocks, n_tasks, (net, work, state, slab, n_panels, n_tasks))
    loss = 0.0
    for panel in range(n_panels):
        loss += losses[panel * _LOSS_STRIDE]
        keep_rolled()
    return loss


@inlined
def _count_pieces(net: Net, n_panels: int, state: Array) -> int:
    """A power of two, or 0 if gradients would be more to exchange than the units' values."""
    n_values, count = n_panels * width(panel_row(state)) * net.n_units, 1
    while 2 * count <= min(n_panels, n_values // (2 * state.shape[1]), _MOST_PIECES):
        count *= 2
    return count if count > 1 and filter_count(net.convolution) == 0 else 0


@compiled
def _pass_share(
    task: int,
    thread: int,
    net: Net,
    work: Work,
    chunk: Chunk,
    slab: Slab,
    shares: _Shares,
    pieces: Array,
    losses: Array,
) -> None:
    n_panels, n_tasks, piece_size = shares
    start, stop = task * n_panels // n_tasks, (task + 1) * n_panels // n_tasks
    per_panel = _examples_per_panel(net, work.values, slab.step.kind)
    for panel in range(start, stop):
        losses[panel * _LOSS_STRIDE] = 0
        keep_rolled()
    for row in range(slab.start, slab.stop - start * per_panel, n_panels * per_panel):
        key = slab.key if row == slab.start else mix(slab.key, row - slab.start)
        rest = Slab(row, slab.stop, slab.opens, slab.closes, slab.share, slab.step, key)
        for first in range(start, stop, net.group):
            _pass_panels(net, work, chunk, rest, first, min(first + net.group, stop), losses)
        for block in range(len(net.blocks) + 1 if piece_size else 0):
            sum_block(net, work, block, start, stop, pieces[task * piece_size :], row > slab.start)


@inlined
def _pass_panels(
    net: Net, work: Work, chunk: Chunk, slab: Slab, first: int, last: int, losses: Array
) -> None:
    like, learns = panel_row(work.values), slab.step.kind != MEASURE
    smoothness = net.objective.smoothness
    smooths = learns and smoothness is not None
    for panel in range(first, last):
        _enter(net, work, chunk, slab, panel)
        if smooths:
            displace(smoothness, net, work, panel, mix(slab.key, 1))
    forward(net, work, first, last, net.objective.dropout * learns, slab.key)
    for panel in range(first, last):
        at = panel * net.n_units * width(like)
        loss = find_penalty(smoothness, net, work, at, slab.share) if smooths else 0.0
        loss += lane_sum(apply_loss(net, work, at, slab.share, learns, like))
        losses[panel * _LOSS_STRIDE] += loss
        if smooths:
            add_penalty_deltas(smoothness, net, work, at)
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
            keep_rolled()
        for k in range(0, n_targets, width(like)):
            targets = load(chunk.y, row * n_targets + k, like, n_targets - k)
            store(work.rows, at + net.targets + k, targets)
            keep_rolled()
    swap_layout(net, work, panel, net.targets, n_targets, False)
    weights = load(chunk.weights, start, panel_row(like), n_examples)
    store(work.values, ((panel + 1) * net.n_units - 1) * lanes, weights)


@compiled
def _learn_blocks(
    task: int,
    thread: int,
    net: Net,
    work: Work,
    state: Array,
    slab: Slab,
    n_panels: int,
    n_tasks: int,
) -> None:
    n_filters, n_rows = filter_count(net.convolution), n_panels * width(panel_row(state))
    for block in range(task - n_filters, len(net.blocks) + 1, n_tasks):
        if block < 0:
            learn_filter(net.convolution, block + n_filters, net, work, state, n_rows, slab)
            continue
        start, stop = sum_block(net, work, block, 0, n_panels, state[GRADIENT], not slab.opens)
        if slab.closes:
            step = slab.step if start < net.biases else _for_biases(net, slab.step)
            follow_gradient(step, state, start, stop)


@compiled
def _follow_pieces(net: Net, state: Array, slab: Slab, pieces: Array, n_pieces: int) -> None:
    like, size, gradient = zeros(state), state.shape[1], state[GRADIENT]
    for at in range(0, size, width(like)):
        total = like if slab.opens else load(gradient, at, like)
        for piece in range(n_pieces):
            total += load(pieces, piece * size + at, like)
            keep_rolled()
        store(gradient, at, total)
        keep_rolled()
    if slab.closes:
        follow_gradient(slab.step, state, 0, net.biases)
        follow_gradient(_for_biases(net, slab.step), state, net.biases, size)


@inlined
def _for_biases(net: Net, step: Step) -> Step:
    return rescaled(step, net.objective.bias_rate, 0.0)
