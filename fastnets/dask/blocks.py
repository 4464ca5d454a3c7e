"""Checked training rows in blocks, wherever Dask keeps them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import dask
import numpy as np
from dask.delayed import Delayed
from dask.sizeof import sizeof

from fastnets.dask.arrays import task
from fastnets.models.training.examples import Targets
from fastnets.runtime import Array

# Each block is dealt out to at most this many, so that the tasks grow only as the blocks do.
_BLOCKS_MIXED_TOGETHER = 32


@dataclass(frozen=True)
class Block:
    X: Array
    y: Targets
    weights: Array | None

    def on(self, rows: Array | slice) -> "Block":
        weights = None if self.weights is None else self.weights[rows]
        return Block(self.X[rows], self.y.on(rows), weights)


@sizeof.register(Block)
def _(block: Block) -> int:
    """Workers spill to disk by this figure."""
    return sizeof([block.X, block.y.table, block.y.labels, block.weights])


def joined(blocks: list[Block]) -> Block:
    first = blocks[0]
    if len(blocks) == 1:
        return first
    if first.y.labels is None:
        y = Targets(np.concatenate([block.y.table for block in blocks]))
    else:
        y = Targets(first.y.table, np.concatenate([block.y.labels for block in blocks]))
    weights = None if first.weights is None else np.concatenate([b.weights for b in blocks])
    return Block(np.concatenate([block.X for block in blocks]), y, weights)


@dataclass(frozen=True)
class Blocks:
    parts: list[Delayed]
    sizes: list[int]

    def __iter__(self) -> Iterator[tuple[Delayed, int, int]]:
        """Each block that has rows, with its first row and the row after its last."""
        bounds = pairwise(np.cumsum([0, *self.sizes]).tolist())
        return ((part, a, b) for part, (a, b) in zip(self.parts, bounds, strict=True) if a < b)

    def between(self, start: int, stop: int) -> Delayed:
        return task(joined)(
            [
                task(_take, slice(max(start - a, 0), stop - a))(part)
                for part, a, b in self
                if a < stop and start < b
            ]
        )

    def on(self, rows: Array) -> Delayed:
        """Any rows, in the order given."""
        order = np.argsort(rows)
        ranked = rows[order]
        own = ((part, ranked[slice(*ranked.searchsorted([a, b]))] - a) for part, a, b in self)
        pieces = [task(_take, places)(part) for part, places in own if len(places)]
        return task(_take, np.argsort(order))(task(joined)(pieces))

    def mixed(self, seed: int) -> "Blocks":
        """As many blocks, each a random share of others from all over the data."""
        everything, parts, sizes = list(self), [], []
        n_groups = -(-len(everything) // _BLOCKS_MIXED_TOGETHER)
        for group in (everything[first::n_groups] for first in range(n_groups)):
            hands = [task(_deal, [seed, a], len(group))(part) for part, a, _ in group]
            for place, (_, first, _) in enumerate(group):
                parts.append(task(_gather, [seed, first, 1])([hand[place] for hand in hands]))
                sizes.append(sum(len(range(place, b - a, len(group))) for _, a, b in group))
        return Blocks(parts, sizes)

    def persist(self) -> Self:
        return type(self)(list(dask.persist(*self.parts)), self.sizes)


def _take(rows: Array | slice, block: Block) -> Block:
    return block.on(rows)


def _deal(seed: list[int], n_hands: int, block: Block) -> list[Block]:
    order = np.random.default_rng(seed).permutation(len(block.X))
    return [block.on(np.sort(order[hand::n_hands])) for hand in range(n_hands)]


def _gather(seed: list[int], pieces: list[Block]) -> Block:
    block = joined(pieces)
    return block.on(np.random.default_rng(seed).permutation(len(block.X)))
