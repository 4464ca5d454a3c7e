"""A network packed for prediction."""

from collections import deque
from typing import Any

import numpy as np

from fastnets.kernels.mlp.layout import N_WORK_ARRAYS, Objective
from fastnets.kernels.mlp.losses import LOSSES, identity
from fastnets.kernels.mlp.packing import Blueprint, pack
from fastnets.kernels.mlp.predict import Predictor, Scratch, Units, differentiate_rows, predict_rows
from fastnets.kernels.mlp.predict_linear import MOST_OUTPUTS, predict_linear_rows
from fastnets.runtime import Array, compiled, launcher, run_tasks, thread_count
from fastnets.simd import aligned_zeros, padded

_MULTIPLICATIONS_PER_TASK = 2**21


class PackedNetwork:
    """What is kept between calls, since a row takes microseconds.

    Every X must be C-ordered, and of the same dtype as the first.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        parameters: Array,
        units: Units,
        dtype: np.dtype[Any],
        differentiates: bool,
    ) -> None:
        packing = pack(blueprint, dtype, Objective())
        net, packed = packing.net, aligned_zeros(packing.size, dtype)
        packed[packing.positions] = parameters
        rows = net.group * packing.panel_lanes
        rows_per_task = rows * max(_MULTIPLICATIONS_PER_TASK // (rows * (net.cost + 256)), 1)
        self.dtype = dtype
        self._task = differentiate_rows if differentiates else _prediction_task(blueprint)
        self._launch: Any = None
        self._predictor = Predictor(net, packed, Units(*map(padded, units)), rows_per_task)
        self._work_size = N_WORK_ARRAYS * rows * net.n_units
        self._idle_scratches: deque[Scratch] = deque()

    def run(self, X: Array, out: Array, n_jobs: int | None) -> bool:
        """Fills ``out`` with the outputs or their gradients. Returns whether all went finitely."""
        try:
            scratch = self._idle_scratches.pop()
        except IndexError:  # Another thread may have it.
            n_threads = thread_count(None)
            work = aligned_zeros((n_threads, self._work_size), self.dtype)
            scratch = Scratch(work, np.zeros(n_threads))
        arguments = self._predictor, X, out, scratch
        self._launch = self._launch or launcher(self._task, *arguments)
        n_tasks = -(-len(X) // self._predictor.rows_per_task)
        run_tasks(self._task, n_tasks, *arguments, n_jobs=n_jobs, launch=self._launch)
        if any(scratch.poison.tolist()):
            return False
        self._idle_scratches.append(scratch)
        return True


def _prediction_task(blueprint: Blueprint) -> compiled:
    has_link = LOSSES[blueprint.loss].link is not identity
    is_linear = blueprint.activations == ("identity",) and not has_link
    return (
        predict_linear_rows if is_linear and blueprint.n_outputs <= MOST_OUTPUTS else predict_rows
    )
