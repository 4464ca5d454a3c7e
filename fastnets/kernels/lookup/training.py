"""Backpropagation in batches, through a lookup layer and the dense layers of ``kernels.mlp``.

The dense layers take the lookup's units for their inputs, and count them as hidden, so that deltas
flow back to them. A row of the state holds the dense parameters, then the lookup's. One thread does
all the work, since a committee's members fill the cores.
"""

from typing import Any, NamedTuple

import numpy as np

from fastnets.kernels.examples import Chunk
from fastnets.kernels.lookup.layer import (
    Lookup,
    add_deltas,
    clear,
    follow_links,
    look_up,
    sum_table,
    weights_in,
)
from fastnets.kernels.mlp.gradient import sum_block
from fastnets.kernels.mlp.layout import N_WORK_ARRAYS, Net, Objective, Work, carve_work, panel_row
from fastnets.kernels.mlp.losses import apply_loss
from fastnets.kernels.mlp.packing import Blueprint, pack
from fastnets.kernels.mlp.passes import activate_units, backward, pass_layers, swap_layout
from fastnets.kernels.optimizer import (
    GRADIENT,
    MEASURE,
    PARAMETERS,
    Step,
    follow_gradient,
    rescaled,
)
from fastnets.kernels.training import Plan, Slab, run_batches
from fastnets.runtime import Array, Team, compiled, inlined
from fastnets.simd import (
    Part,
    carve,
    keep_rolled,
    lane_count,
    lane_sum,
    load,
    round_up,
    store,
    transpose_block,
    width,
)

_SLAB_ROWS = 64  # Whole panels at any vector width, whose units stay in the cache.


class Factors(NamedTuple):
    """What the lookup's parameters make of the step's rate and decay."""

    row_rate: float
    scale_rate: float
    scale_decay: float


class LookupNet(NamedTuple):
    lookup: Lookup
    net: Net
    entry: Array
    """One ``LAYER``, which gives the lookup's units their number and their activation."""
    start: int
    """Where the lookup's parameters begin."""
    factors: Factors


class _Scratch(NamedTuple):
    work: Part
    table: Part
    table_gradient: Part
    deltas: Part
    """Of the lookup's units, for one panel, by example."""


def pack_lookup(
    lookup: Lookup, dense: Blueprint, objective: Objective, factors: Factors
) -> tuple[LookupNet, Array, int]:
    """The kernel's description, where the parameters lie, and the length of a row of the state.

    The lookup's units have the activation of the first dense layer.
    """
    packing = pack(dense, np.dtype(np.float32), objective)
    packing.net.layers["n_hidden"][0] = lookup.n_units
    entry = packing.net.layers[:1].copy()
    entry["n_out"] = lookup.n_units
    end = packing.size + (lookup.n_rows + 1) * lookup.n_units + 2 * len(lookup.firsts)
    positions = np.concatenate([packing.positions, np.arange(packing.size, end)])
    model = LookupNet(lookup, packing.net, entry, packing.size, factors)
    return model, positions, round_up(end, lane_count(np.float32))


@inlined
def _layout(model: LookupNet) -> _Scratch:
    n_units, n_values = model.lookup.n_units, _SLAB_ROWS * model.net.n_units
    table_size = model.lookup.n_rows * n_units
    return _Scratch(N_WORK_ARRAYS * n_values, table_size, table_size, _SLAB_ROWS * n_units)


def scratch_size(model: LookupNet) -> int:
    return sum(_layout.function(model))


@compiled
def train_lookup(
    take_step: None,
    team: Team,
    model: LookupNet,
    state: Array,
    scratch: Array,
    chunk: Chunk,
    plan: Plan,
) -> float:
    return run_batches(_learn, _SLAB_ROWS, (model, state, scratch), chunk, plan)


@inlined
def _learn(context: Any, chunk: Chunk, slab: Slab) -> float:
    model, state, memory = context
    lookup, net, scratch = model.lookup, model.net, carve(memory, _layout(model))
    work = carve_work(scratch.work, _SLAB_ROWS * net.n_units, state[PARAMETERS])
    weights = weights_in(lookup, state[PARAMETERS][model.start :])
    gradient = weights_in(lookup, state[GRADIENT][model.start :])
    if slab.opens:
        sum_table(lookup, weights, scratch.table)
        clear(gradient.biases)
    like, learns, loss = panel_row(state), slab.step.kind != MEASURE, 0.0
    n_panels = -((slab.start - slab.stop) // width(like))
    for panel in range(n_panels):
        start = slab.start + panel * width(like)
        stop, at = min(start + width(like), slab.stop), panel * width(like) * net.n_units
        _enter(model, work, panel, chunk, start, stop, scratch.table, weights.biases)
        pass_layers(net, work, panel, panel + 1, 0.0, 0)
        loss += lane_sum(apply_loss(net, work, at, slab.share, learns, like))
        if learns:
            _pass_back(model, work, panel, chunk.X[start:stop], scratch, gradient.biases)
    for block in range(len(net.blocks) + 1 if learns else 0):
        sum_block(net, work, block, 0, n_panels, state[GRADIENT], not slab.opens)
    if learns and slab.closes:
        follow_links(lookup, weights, scratch.table_gradient, gradient)
        _take_step(model, state, slab.step)
    return loss


@compiled
def _enter(
    model: LookupNet,
    work: Work,
    panel: int,
    chunk: Chunk,
    start: int,
    stop: int,
    table: Array,
    biases: Array,
) -> None:
    """Lanes without an example of their own get a copy of one, with no weight."""
    net, like = model.net, panel_row(table)
    lanes, at = width(like), panel * width(like) * net.n_units
    for lane in range(lanes):
        row, out = min(start + lane, stop - 1), work.rows[at + lane * net.n_units + net.inputs :]
        look_up(model.lookup.firsts, chunk.X[row], table, biases, out)
        for k in range(net.n_targets):
            work.values[at + (net.targets + k) * lanes + lane] = chunk.y[row, k]
            keep_rolled()
    weights = load(chunk.weights, start, like, stop - start)
    store(work.values, at + (net.n_units - 1) * lanes, weights)
    swap_layout(net, work, panel, net.inputs, net.n_inputs, False)
    activate_units(work, model.entry[0], at + net.inputs * lanes)


@compiled
def _pass_back(
    model: LookupNet, work: Work, panel: int, places: Array, scratch: _Scratch, biases: Array
) -> None:
    net, n, lanes = model.net, model.lookup.n_units, width(panel_row(biases))
    for layer in net.layers:
        swap_layout(net, work, panel, layer.source, layer.n_hidden, True)
    backward(net, work, panel, panel + 1)
    at = (panel * net.n_units + net.inputs) * lanes
    transpose_block(work.deltas, at, lanes, scratch.deltas, 0, n, n, lanes)
    for row in range(len(places)):
        deltas = scratch.deltas[row * n :]
        add_deltas(model.lookup.firsts, places[row], deltas, scratch.table_gradient, biases)


@inlined
def _take_step(model: LookupNet, state: Array, step: Step) -> None:
    lookup, factors, for_biases = model.lookup, model.factors, rescaled(step, 1.0, 0.0)
    biases_at = model.start + lookup.n_rows * lookup.n_units
    scales_at = biases_at + lookup.n_units
    follow_gradient(step, state, 0, model.net.biases)
    follow_gradient(for_biases, state, model.net.biases, model.start)
    follow_gradient(rescaled(step, factors.row_rate, 1.0), state, model.start, biases_at)
    follow_gradient(for_biases, state, biases_at, scales_at)
    for_scales = rescaled(step, factors.scale_rate, factors.scale_decay)
    follow_gradient(for_scales, state, scales_at, state.shape[1])
