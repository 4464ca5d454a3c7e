"""Runs a model's kernels over its examples: epochs, losses and gradients."""

import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import singledispatch
from typing import Any

import numpy as np

from fastnets.kernels.examples import Chunk
from fastnets.kernels.optimizer import (
    ADAM,
    DIFFERENTIATE,
    GRADIENT,
    MEASURE,
    N_KEPT_ROWS,
    N_STATE_ROWS,
    PARAMETERS,
    PLAIN,
    Step,
    step_routine,
)
from fastnets.kernels.training import Plan, train_chunk
from fastnets.models.training.examples import Examples
from fastnets.models.training.outliers import tamed
from fastnets.models.training.thread_choice import ThreadChoice
from fastnets.runtime import Array, compiled, team_of, thread_count, usable_threads
from fastnets.simd import aligned_zeros

# A chunk stays in the cache, and is done with soon enough for Ctrl-C.
_CHUNK_BYTES, _CHUNK_MULTIPLICATIONS = 2**22, 2**29
_ROWS_BETWEEN_AVERAGES = 4096
# A step and the idle lanes of a small batch take as long as this many more rows.
_ROWS_WORTH_A_STEP = 16
_STILL = Step(PLAIN)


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
    samples_at_once: int = 0
    """How many rows' work the per-sample routine can share among threads."""


class Trainer:
    """Holds the packed state. Its methods take and give parameters in their natural order."""

    def __init__(
        self, learner: Learner, examples: Examples, step: Step = _STILL, n_shards: int = 1
    ) -> None:
        """``step`` is like those to come."""
        self.learner, self.examples, self.steps, self._step = learner, examples, 0, step
        self._n_threads = thread_count(examples.n_jobs)
        self._states = aligned_zeros((n_shards, N_STATE_ROWS, learner.size), examples.dtype)
        self._probe = aligned_zeros((1, N_STATE_ROWS, learner.size), examples.dtype)
        shape = 2, min(n_shards, self._n_threads), learner.scratch_size
        self._scratches = aligned_zeros(shape, examples.dtype)
        row_bytes = (examples.X.shape[1] + examples.y.table.shape[1]) * examples.dtype.itemsize
        self._chunk_rows = max(
            min(_CHUNK_BYTES // row_bytes, _CHUNK_MULTIPLICATIONS // learner.cost), 32
        )
        self._threads: ThreadChoice | None = None
        self._routines: dict[Any, Callable[..., None]] = {}

    @property
    def state(self) -> Array:
        """A copy of the parameters, velocities and squares."""
        return self._states[0, :N_KEPT_ROWS].take(self.learner.positions, axis=1)

    def restore(self, state: Array, steps: int) -> None:
        if self.steps:  # Divergence may have left NaN in the padding.
            self._states[:] = self._scratches[:] = 0
        self.steps = steps
        self._states[:, :N_KEPT_ROWS, self.learner.positions] = state

    def run_epoch(self, plan: Plan, epoch: int, shuffle: bool) -> float:
        """The mean of the losses that the rows had when their turn came."""
        n_shards, batch, n = len(self._states), plan.batch_size, len(self.examples)
        threads = self._threads = self._threads or self._threads_for(batch, n_shards)
        size = n_shards * self._rows_per_shard(batch)
        reads_ahead = threads.best < usable_threads(self.examples.n_jobs)
        losses, at_start = np.zeros(n_shards), self.steps
        for chunk in self.examples.chunks(size, epoch, shuffle and batch < n, reads_ahead):
            plan = plan._replace(steps_before=self.steps if n_shards > 1 else at_start)
            with threads.timing(len(chunk.X)) as n_threads:
                self._run(plan, self._states, chunk, losses, n_threads)
            done = chunk.first + len(chunk.X)
            self.steps = at_start - (-done // (n_shards * batch))
        return float(losses.sum()) / n

    def loss(self, parameters: Array, examples: Examples | Chunk, tames: bool = False) -> float:
        """The mean loss, without dropout, noise or penalty. It may tame wild rows."""
        chunks = [examples] if isinstance(examples, Chunk) else examples.chunks(self._chunk_rows)
        return self._evaluate(MEASURE, parameters, map(tamed, chunks) if tames else chunks)

    def loss_and_gradient(self, parameters: Array) -> tuple[float, Array]:
        """The mean training loss without weight decay, and its gradient."""
        loss = self._evaluate(DIFFERENTIATE, parameters, self.examples.chunks(self._chunk_rows))
        return loss, self._probe[0, GRADIENT, self.learner.positions]

    def _evaluate(self, kind: int, parameters: Array, chunks: Iterable[Chunk]) -> float:
        self._probe[:] = 0
        self._probe[0, PARAMETERS, self.learner.positions] = parameters
        losses, step = np.zeros(1), self._step._replace(kind=kind, rate=0.0, decay=0.0)
        for chunk in chunks:
            plan = Plan(step, chunk.total, seed=self.examples.order.seed)
            self._run(plan, self._probe, chunk, losses, self._threads_for(len(chunk.X)).best)
        return float(losses[0]) / chunk.total

    def _rows_per_shard(self, batch: int) -> int:
        """In one chunk. Whole batches, unless a batch is many times a chunk."""
        if len(self._states) > 1:
            rows = min(self._chunk_rows, _ROWS_BETWEEN_AVERAGES)
        elif batch > 8 * self._chunk_rows:
            return self._chunk_rows
        else:  # Nothing hides the reading of an epoch's first chunk, so that must be a small part.
            rows = min(self._chunk_rows, max(len(self.examples) // 12, self._chunk_rows // 4))
        is_quick = self.learner.train_samples is not None and self._step.kind != ADAM
        step_cost = (batch + (0 if is_quick else _ROWS_WORTH_A_STEP)) * self.learner.cost
        return max(min(rows // batch, _CHUNK_MULTIPLICATIONS // step_cost), 1) * batch

    def _threads_for(self, n_rows: int, n_shards: int = 1) -> ThreadChoice:
        if n_shards > 1:
            return ThreadChoice(sys.maxsize, min(n_shards, self._n_threads))
        if self.learner.train_samples is not None:
            n_rows = self.learner.samples_at_once
        return ThreadChoice(n_rows * self.learner.cost, self._n_threads)

    def _run(self, plan: Plan, states: Array, chunk: Chunk, losses: Array, n_threads: int) -> None:
        learner, step = self.learner, self._step if plan.step.kind == MEASURE else plan.step
        if learner.train_samples is None or step.kind == DIFFERENTIATE:
            job: Any = learner.train_batches, None, learner.model, self._scratches[0], plan
        else:
            job = learner.train_samples, step_routine(step), learner.model, self._scratches[1], plan
        with team_of(min(n_threads, usable_threads(self.examples.n_jobs))) as team:
            if job[:2] not in self._routines:
                self._routines[job[:2]] = train_chunk.specialize(team, job, states, chunk, losses)
            self._routines[job[:2]](team, job, states, chunk, losses)


@singledispatch
def trainer_for(
    examples: Examples, learner_for: Callable[[Examples], Learner], step: Step, n_shards: int
) -> Trainer:
    """``fastnets.dask`` registers another for examples that lie on a cluster."""
    return Trainer(learner_for(examples), examples, step, n_shards)
