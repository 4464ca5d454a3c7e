"""Training examples on a cluster, behind the interface of those on one machine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed

from fastnets.dask.arrays import compute, merged, task
from fastnets.dask.blocks import Block, Blocks
from fastnets.kernels.examples import Chunk, Order, list_rows
from fastnets.models.training.examples import SAMPLE_ROWS, Examples, T
from fastnets.runtime import Array
from fastnets.runtime.resources import refuse_oversized


@dataclass(frozen=True, kw_only=True)
class ClusterExamples(Examples):
    """``source`` has the rows. X and the weights are Dask arrays, and y has no rows."""

    source: Blocks
    is_unordered: bool
    """Whether a block's rows come in another order each time that it is computed."""
    rows_per_round: int | None
    sides: Blocks | None = None
    """This side of a split that ``order`` cannot describe."""

    def split(self, fraction: float, spares_rare: bool = False) -> tuple[Examples, Examples]:
        if self.is_unordered:  # Else the two sides would overlap.
            return replace(self, source=self.source.persist(), is_unordered=False).split(
                fraction, spares_rare
            )
        return super().split(fraction, spares_rare)

    def __len__(self) -> int:
        return sum(self.sides.sizes) if self.sides else super().__len__()

    def _sparing(self, is_rare: Array, parts: tuple[Any, Any]) -> tuple[Examples, Examples]:
        sides = []
        for side in parts:
            own = [task(_own_side, side.order, a, is_rare)(part) for part, a, _ in self.source]
            sizes = compute([task(_size)(part) for part in own])
            sides.append(replace(side, sides=Blocks(own, sizes)))
        return (sides[0], sides[1]) if len(sides[1]) else parts

    def on(self, rows: Array) -> Examples:
        return self._fetch(self.source.on(rows))

    def sample(self, n_rows: int = SAMPLE_ROWS) -> Chunk:
        rows = np.empty(min(n_rows, super().__len__()), np.intp)
        list_rows(self.order._replace(shuffle=0 if n_rows < len(self) else -1), 0, rows)
        return self.on(rows).sample(len(rows))

    def chunks(self, size: int, *arguments: Any, **keywords: Any) -> Iterator[Chunk]:
        """Brings the blocks to this process, one at a time."""
        for part, first, _ in self.blocks:
            for chunk in self._fetch(part).chunks(size, *arguments, **keywords):
                yield chunk._replace(first=first + chunk.first, total=len(self))

    def reduce(self, function: Callable[[Examples], T], merge: Callable[[T, T], T]) -> T:
        apply = task(_apply, function, self.template)
        return compute(merged([apply(part) for part, _, _ in self.blocks], merge))

    @cached_property
    def template(self) -> Examples:
        """No rows, but all that a task needs to read some."""
        nothing = self.with_rows(np.empty((0, self.X.shape[1])), self.y, None)
        return replace(nothing, n_jobs=1)

    @property
    def blocks(self) -> Blocks:
        """The rows on this side of the validation split."""
        return vars(self).get("_held") or self._own_blocks

    def hold(self, mixed: bool) -> None:
        """Keeps the rows in memory, for the many passes of training."""
        if "_held" in vars(self):
            return
        if not hasattr(get_scheduler(), "__self__"):  # A client's workers can spill to disk.
            row_bytes = self.X.shape[1] * self.X.dtype.itemsize + 8 * self.y.table.shape[1]
            advice = "Start a distributed.Client, or pass a memory map to the model's own fit."
            refuse_oversized(2 * len(self) * row_bytes, "Training on Dask's threads", advice)
        blocks = self.blocks.mixed(self.order.seed) if mixed else self.blocks
        vars(self)["_held"] = blocks.persist()

    @cached_property
    def _own_blocks(self) -> Blocks:
        if self.sides or not self.order.n_held:
            return self.sides or self.source
        parts = [task(_own_side, self.order, a, None)(part) for part, a, _ in self.source]
        return Blocks(parts, [int(_is_own(self.order, a, b).sum()) for _, a, b in self.source])

    def _fetch(self, part: Delayed) -> Examples:
        block = compute(part)
        return self.with_rows(block.X, block.y, block.weights)


def _apply(function: Callable[[Examples], T], template: Examples, block: Block) -> T:
    return function(template.with_rows(block.X, block.y, block.weights))


def _is_own(order: Order, start: int, stop: int) -> Array:
    """Which of these rows are in the order. One is held out of each of ``n_held`` even runs."""
    first = max(start * order.n_held // order.n_rows - 1, 0)
    held = np.empty(min(stop * order.n_held // order.n_rows + 2, order.n_held) - first, np.intp)
    list_rows(order._replace(is_held=True), first, held)
    is_own = np.full(stop - start, not order.is_held)
    is_own[held[(start <= held) & (held < stop)] - start] = order.is_held
    return is_own


def _own_side(order: Order, start: int, is_rare: Array | None, block: Block) -> Block:
    is_own = _is_own(order, start, start + len(block.X))
    if is_rare is not None:
        is_own[is_rare[block.y.labels]] = not order.is_held
    return block.on(np.flatnonzero(is_own))


def _size(block: Block) -> int:
    return len(block.X)
