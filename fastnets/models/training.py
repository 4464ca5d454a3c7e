"""Runs a model's kernels over its examples: epochs, losses and gradients."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastnets.kernels.examples import Chunk
from fastnets.kernels.optimizer import (
    DIFFERENTIATE,
    GRADIENT,
    MEASURE,
    PARAMETERS,
    Step,
    step_routine,
)
from fastnets.kernels.training import Plan, train_chunk
from fastnets.models.examples import Examples
from fastnets.runtime import Array, compiled, team_of, thread_count
from fastnets.simd import aligned_zeros

# A chunk stays in the cache, and is done with soon enough for Ctrl-C.
_CHUNK_BYTES, _CHUNK_MULTIPLICATIONS = 2**20, 2**29
_ROWS_BETWEEN_AVERAGES = 4096
# With less than this in each step, a thread costs more in moved weights than it saves.
_MULTIPLICATIONS_PER_THREAD = 2**16


@dataclass(frozen=True)
class Learner:
    """What a family of models gives the training loop. ``kernels.training`` has the contract."""

    model: Any
    train_batches: compiled
    train_samples: compiled | None
    """The per-sample routine, if ``batch_size`` is 1 and the family has a quicker way for it."""
    positions: Array
    """Where each parameter, in its natural order, lies in a row of the packed state."""
    size: int
    """The length of that row, in whole vectors."""
    scratch_size: int
    """Each routine gets this much memory of its own, in whole vectors and zero at first."""
    cost: int
    """Roughly how many multiplications predict one row."""
    penalized: Array
    """Which parameters, in their natural order, have weight decay."""
    samples_at_once: int = 1
    """How many rows the per-sample routine works on together, and so can share among threads."""


class Trainer:
    """Holds the packed state. Its methods take and give parameters in their natural order."""

    def __init__(self, learner: Learner, examples: Examples, n_shards: int = 1) -> None:
        self.learner, self.examples, self.steps = learner, examples, 0
        self._states = aligned_zeros((n_shards, GRADIENT + 1, learner.size), examples.dtype)
        self._probe = aligned_zeros((1, GRADIENT + 1, learner.size), examples.dtype)
        n_scratches = min(n_shards, thread_count(examples.n_jobs))
        self._scratches = aligned_zeros((2, n_scratches, learner.scratch_size), examples.dtype)
        row_bytes = (examples.X.shape[1] + examples.y.table.shape[1]) * examples.dtype.itemsize
        self._chunk_rows = max(
            min(_CHUNK_BYTES // row_bytes, _CHUNK_MULTIPLICATIONS // learner.cost), 32
        )

    @property
    def state(self) -> Array:
        """A copy of the parameters, velocities and squares."""
        return self._states[0, :GRADIENT].take(self.learner.positions, axis=1)

    def restore(self, state: Array, steps: int) -> None:
        if self.steps:  # Divergence may have left NaN in the padding.
            self._states[:] = self._scratches[:] = 0
        self.steps = steps
        self._states[:, :GRADIENT, self.learner.positions] = state

    def run_epoch(self, plan: Plan, epoch: int, shuffle: bool) -> float:
        """The mean of the losses that the rows had when their turn came."""
        n_shards, batch = len(self._states), plan.batch_size
        rows = min(self._chunk_rows, _ROWS_BETWEEN_AVERAGES) if n_shards > 1 else self._chunk_rows
        if batch <= 8 * rows or n_shards > 1:
            rows = max(rows // batch, 1) * batch
        per_sample = self.learner.train_samples if batch == 1 else None
        routines = (per_sample, step_routine(plan.step)) if per_sample else None
        losses, at_start = np.zeros(n_shards), self.steps
        shuffle = shuffle and batch < len(self.examples)
        n_threads = self._threads_for(
            self.learner.samples_at_once if per_sample else batch, n_shards
        )
        has_idle_thread = n_threads < thread_count(self.examples.n_jobs)
        for chunk in self.examples.chunks(rows * n_shards, epoch, shuffle, has_idle_thread):
            plan = plan._replace(steps_before=self.steps if n_shards > 1 else at_start)
            self._run(routines, plan, self._states, chunk, losses, n_threads)
            if n_shards > 1:
                self.steps += -(-len(chunk.X) // (n_shards * batch))
            else:
                self.steps = at_start - (-(chunk.first + len(chunk.X)) // batch)
        return float(losses.sum()) / len(self.examples)

    def loss(self, parameters: Array, examples: Examples | Chunk) -> float:
        """The mean loss, without dropout, noise or penalty."""
        chunks = [examples] if isinstance(examples, Chunk) else examples.chunks(self._chunk_rows)
        return self._evaluate(MEASURE, parameters, chunks)

    def loss_and_gradient(self, parameters: Array) -> tuple[float, Array]:
        """The mean training loss without weight decay, and its gradient."""
        loss = self._evaluate(DIFFERENTIATE, parameters, self.examples.chunks(self._chunk_rows))
        return loss, self._probe[0, GRADIENT, self.learner.positions]

    def _evaluate(self, kind: int, parameters: Array, chunks: Iterable[Chunk]) -> float:
        self._probe[0, PARAMETERS, self.learner.positions] = parameters
        losses = np.zeros(1)
        for chunk in chunks:
            plan = Plan(Step(kind), chunk.total, seed=self.examples.order.seed)
            self._run(None, plan, self._probe, chunk, losses, self._threads_for(len(chunk.X)))
        return float(losses[0]) / chunk.total

    def _threads_for(self, n_rows: int, n_shards: int = 1) -> int:
        worthwhile = n_rows * self.learner.cost // _MULTIPLICATIONS_PER_THREAD if n_rows > 1 else 1
        return min(
            n_shards if n_shards > 1 else worthwhile or 1, thread_count(self.examples.n_jobs)
        )

    def _run(
        self, routines: Any, plan: Plan, states: Array, chunk: Chunk, losses: Array, n_threads: int
    ) -> None:
        train, take_step = routines or (self.learner.train_batches, None)
        job = train, take_step, self.learner.model, self._scratches[int(bool(routines))], plan
        with team_of(n_threads) as team:
            train_chunk(team, job, states, chunk, losses)
