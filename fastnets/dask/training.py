"""Epochs on a cluster. In a round each shard trains on some rows, and then all get their mean."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastnets.dask.arrays import compute, merged, task
from fastnets.dask.blocks import Block
from fastnets.dask.examples import ClusterExamples
from fastnets.kernels.examples import Chunk
from fastnets.kernels.optimizer import Step
from fastnets.kernels.randomness import mix
from fastnets.kernels.training import Plan, average_shards
from fastnets.models.training.examples import Examples
from fastnets.models.training.trainer import Learner, Trainer, trainer_for
from fastnets.runtime import Array

# More shards take fewer steps in an epoch, so without ``n_shards`` there are only a few.
_MOST_AUTOMATIC_SHARDS, _FEWEST_ROWS_PER_SHARD = 8, 2048
_ROUNDS_PER_EPOCH, _MOST_ROWS_PER_ROUND = 4, 2**16


@dataclass(frozen=True)
class _Recipe:
    """Each task packs for its own CPU, which need not be like the client's."""

    template: Examples
    learner_for: Callable[[Examples], Learner]
    step: Step

    def trainer(self, block: Block, seed: int) -> Trainer:
        examples = self.template.with_rows(block.X, block.y, block.weights)
        examples = replace(examples, order=examples.order._replace(seed=seed))
        return Trainer(self.learner_for(examples), examples, self.step)


class ClusterTrainer(Trainer):
    """The state stays in this process, so a lost worker costs only its tasks."""

    examples: ClusterExamples

    def __init__(
        self,
        examples: ClusterExamples,
        learner_for: Callable[[Examples], Learner],
        step: Step,
        n_shards: int,
    ) -> None:
        if n_shards == 1:
            most = min(len(examples) // _FEWEST_ROWS_PER_SHARD, _MOST_AUTOMATIC_SHARDS)
            n_shards = max(min(len(examples.source.parts), most), 1)
        super().__init__(learner_for(examples), examples, step, n_shards)
        recipe = _Recipe(examples.template, learner_for, step)
        self._recipe = task(lambda: recipe)().persist()

    def run_epoch(self, plan: Plan, epoch: int, shuffle: bool) -> float:
        self.examples.hold(mixed=shuffle)
        rounds, loss = self._rounds(plan.batch_size, shuffle), 0.0
        if shuffle:
            np.random.default_rng([plan.seed, epoch]).shuffle(rounds)
        for shards in rounds:
            state, plan = self.state, plan._replace(steps_before=self.steps)
            results = compute(
                [
                    task(_train, state, plan, epoch, shuffle, shard, start)(
                        self._recipe, self.examples.blocks.between(start, stop)
                    )
                    for shard, (start, stop) in enumerate(shards)
                ]
            )
            states = np.array([state for state, _, _ in results])
            average_shards(states, len(states))
            self.restore(states[0], max(steps for _, steps, _ in results))
            loss += sum(total for _, _, total in results)
        return loss / len(self.examples)

    def loss(self, parameters: Array, examples: Examples | Chunk, tames: bool = False) -> float:
        if not isinstance(examples, ClusterExamples):
            return super().loss(parameters, examples, tames)
        return float(self._mean(partial(_loss, parameters, tames), examples))

    def loss_and_gradient(self, parameters: Array) -> tuple[float, Array]:
        both = self._mean(partial(_loss_and_gradient, parameters), self.examples)
        return float(both[0]), both[1:].astype(self.examples.dtype)

    def _mean(self, measure: Callable[[Trainer], Any], examples: ClusterExamples) -> Any:
        examples.hold(mixed=False)
        parts = [task(_total, measure)(self._recipe, part) for part, _, _ in examples.blocks]
        return compute(merged(parts, np.add)) / len(examples)

    def _rounds(self, batch: int, is_mixed: bool) -> list[list[tuple[int, int]]]:
        """Each shard's rows in each round.

        Rows in their own order go to the shards as on one machine. Of mixed rows each shard has
        one long stretch, so that the shards of a round lie on different workers.
        """
        n, n_shards = len(self.examples), len(self._states)
        if rows := self.examples.rows_per_round:
            rows = max(rows // batch, 1) * batch
        else:
            rows = min(n // (n_shards * _ROUNDS_PER_EPOCH), _MOST_ROWS_PER_ROUND)
            rows = max(-(-rows // batch) * batch, self._rows_per_shard(batch))
        sizes = np.zeros((-(-n // (n_shards * rows)), n_shards), np.intp)
        for shares, first in zip(sizes, range(0, n, n_shards * rows), strict=True):
            total = min(n_shards * rows, n - first)
            shares[:] = np.diff(np.arange(n_shards + 1) * total // n_shards)
        order: Any = "F" if is_mixed else "C"
        stops = np.cumsum(sizes.ravel(order)).reshape(sizes.shape, order=order)
        bounds = np.stack([stops - sizes, stops], axis=2).tolist()
        return [[(a, b) for a, b in shards if a < b] for shards in bounds]


trainer_for.register(ClusterExamples, ClusterTrainer)


def _train(
    state: Array,
    plan: Plan,
    epoch: int,
    shuffle: bool,
    shard: int,
    first_row: int,
    recipe: _Recipe,
    block: Block,
) -> tuple[Array, int, float]:
    trainer = recipe.trainer(block, mix(plan.seed, first_row))
    trainer.restore(state, plan.steps_before)
    loss = trainer.run_epoch(plan._replace(seed=mix(plan.seed, shard)), epoch, shuffle)
    return trainer.state, trainer.steps, loss * len(block.X)


def _total(measure: Callable[[Trainer], Any], recipe: _Recipe, block: Block) -> Any:
    return measure(recipe.trainer(block, recipe.template.order.seed)) * len(block.X)


def _loss(parameters: Array, tames: bool, trainer: Trainer) -> float:
    return trainer.loss(parameters, trainer.examples, tames)


def _loss_and_gradient(parameters: Array, trainer: Trainer) -> Array:
    loss, gradient = trainer.loss_and_gradient(parameters)
    return np.append(np.float64(loss), gradient)
