"""What a multilayer network gives the training loop."""

from typing import Any

import numpy as np

from fastnets.kernels.mlp import batches, blocks, samples
from fastnets.kernels.mlp.layout import PANEL_VECTORS, Objective
from fastnets.kernels.mlp.packing import pack
from fastnets.models.mlp.architecture import Architecture
from fastnets.models.training.trainer import Learner
from fastnets.runtime import CACHE_LINE_BYTES
from fastnets.simd import lane_count, round_up

_LEVEL_1_BYTES, _INPUTS_WORTH_BLOCKING = 2**15, 64


def learner_for(
    architecture: Architecture,
    dtype: np.dtype[Any],
    objective: Objective,
    batch_size: int,
    solver: str,
) -> Learner:
    """Chooses among the three training routines, and packs for the choice."""
    a, lanes = architecture, lane_count(dtype)
    per_sample, entry_multiple = None, 0
    if batch_size == 1 and solver != "lbfgs":
        if not (a.filters or objective.weight_noise or objective.smoothness):
            per_sample, entry_multiple = samples.train_samples, lanes * bool(a.hidden)
        is_large = a.hidden and a.n_inputs * a.hidden[0] * dtype.itemsize > _LEVEL_1_BYTES
        if per_sample and is_large and a.n_inputs >= _INPUTS_WORTH_BLOCKING and solver == "sgd":
            per_sample, entry_multiple = blocks.train_blocks, PANEL_VECTORS * lanes
    packing = pack(a, dtype, objective, entry_multiple)
    net, in_blocks = packing.net, per_sample is blocks.train_blocks
    scratch_size = max(
        batches.scratch_size(net, packing.size, packing.panel_lanes),
        blocks.scratch_size(net) if in_blocks else samples.scratch_size(net),
    )
    n_weights = sum(n_in * n_out for n_in, n_out in a.shapes)
    return Learner(
        net,
        batches.train_batches,
        per_sample,
        packing.positions,
        packing.size,
        round_up(scratch_size, CACHE_LINE_BYTES),
        net.cost,
        np.arange(len(packing.positions)) < n_weights,
        blocks.BLOCK if in_blocks else 0,
    )
