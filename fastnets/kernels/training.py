"""The compiled part of the one training loop: batches within a chunk, and shards.

A family of models supplies ``train(take_step, team, model, state, scratch, chunk, plan)``, which
returns the chunk's weighted sum of losses. ``model`` is the family's own description of itself.
Per-sample routines call ``take_step``; the others get None for it, and call ``run_batches``.
A per-sample routine also measures losses, at a rate of 0, so that a fit compiles only one of them.
"""

from typing import Any, NamedTuple

from fastnets.kernels.examples import Chunk
from fastnets.kernels.optimizer import N_KEPT_ROWS, Step, numbered, rescaled
from fastnets.kernels.randomness import mix
from fastnets.runtime import Array, Team, compiled, inlined, keep_together, spread
from fastnets.simd import keep_rolled, load, store, width, zeros


class Plan(NamedTuple):
    """How to train on one pass. ``step.decay`` is α, before it is shared among rows."""

    step: Step
    batch_size: int
    steps_before: int = 0
    penalty_rows: float = 0.0
    """The rows that share the penalty α‖w‖²/2. Zero stands for each batch's own."""
    seed: int = 0


class Slab(NamedTuple):
    """Rows of a chunk that belong to one batch."""

    start: int
    stop: int
    opens: bool
    """Their gradient replaces the state's. Otherwise it is added."""
    closes: bool
    """The step is due once their gradient is in."""
    share: float
    """One over the batch's size."""
    step: Step
    key: int
    """Seeds whatever is random about these rows."""


@inlined
def planned_step(plan: Plan, batch: int, n_rows: int) -> Step:
    """The step for a pass's batch of that number and size."""
    step = numbered(plan.step, plan.steps_before + batch)
    return rescaled(step, 1.0, 1 / (plan.penalty_rows or n_rows))


@inlined
def run_batches(learn: compiled, most_rows: int, context: Any, chunk: Chunk, plan: Plan) -> float:
    """Sums ``learn(context, chunk, slab)`` over slabs of at most ``most_rows`` rows."""
    loss, start = 0.0, 0
    while start < len(chunk.X):
        batch, done = divmod(chunk.first + start, plan.batch_size)
        size = min(plan.batch_size, chunk.total - batch * plan.batch_size)
        n_rows = min(size - done, most_rows, len(chunk.X) - start)
        step = planned_step(plan, batch, size)
        key = mix(mix(plan.seed, plan.steps_before + batch), done)
        slab = Slab(start, start + n_rows, done == 0, done + n_rows == size, 1 / size, step, key)
        loss += learn(context, chunk, slab)
        start += n_rows
    return loss


@compiled
def train_chunk(team: Team, job: Any, states: Array, chunk: Chunk, losses: Array) -> None:
    """Trains each shard's state on its share of the chunk, then gives them all their mean."""
    keep_together(team, _train_shards, (job, states, chunk, losses))


@compiled
def _train_shards(team: Team, job: Any, states: Array, chunk: Chunk, losses: Array) -> None:
    n_shards = min(len(states), len(chunk.X))
    team_within = team if n_shards == 1 else Team(1, 0, 0)
    spread(team, _train_shard, n_shards, (team_within, job, states, chunk, n_shards, losses))
    if len(states) > 1:
        average_shards(states, n_shards)


@compiled
def _train_shard(
    shard: int,
    thread: int,
    team: Team,
    job: Any,
    states: Array,
    chunk: Chunk,
    n_shards: int,
    losses: Array,
) -> None:
    train, take_step, model, scratches, plan = job
    if len(states) > 1:
        n = len(chunk.X)
        start, stop = shard * n // n_shards, (shard + 1) * n // n_shards
        X, y, weights = chunk.X[start:stop], chunk.y[start:stop], chunk.weights[start:stop]
        chunk = Chunk(X, y, weights, 0, stop - start)
        seed = mix(plan.seed, shard)
        plan = Plan(plan.step, plan.batch_size, plan.steps_before, plan.penalty_rows, seed)
    losses[shard] += train(take_step, team, model, states[shard], scratches[thread], chunk, plan)


@compiled
def average_shards(states: Array, n_trained: int) -> None:
    """Gives every shard the mean of the first ``n_trained``, optimiser state included."""
    like = zeros(states)
    for at in range(0, N_KEPT_ROWS * states.shape[2], width(like)):
        count = N_KEPT_ROWS * states.shape[2] - at
        mean = load(states[0], at, like, count)
        for shard in range(1, n_trained):
            mean += (load(states[shard], at, like, count) - mean) * (1 / (shard + 1))
            keep_rolled()
        for shard in range(len(states)):
            store(states[shard], at, mean, count)
            keep_rolled()
