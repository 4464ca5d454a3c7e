"""Epochs of a chosen length, so that a schedule need not wait for a pass, nor stop after each."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from fastnets.kernels.examples import Chunk, list_rows
from fastnets.models.training.examples import SAMPLE_ROWS, Examples


@dataclass(frozen=True, kw_only=True)
class Stretches(Examples):
    """Each epoch is the next ``length`` rows of an endless series of shuffled passes."""

    whole: Examples
    length: int

    @classmethod
    def of(cls, whole: Examples, length: int) -> Self:
        shared = {each.name: getattr(whole, each.name) for each in fields(Examples) if each.init}
        return cls(**shared, whole=whole, length=length)

    def __len__(self) -> int:
        return self.length

    def sample(self, n_rows: int = SAMPLE_ROWS) -> Chunk:
        return self.whole.sample(n_rows)

    def chunks(
        self, size: int, epoch: int | None = None, shuffle: bool = False, read_ahead: bool = False
    ) -> Iterator[Chunk]:
        rows, done = np.empty(self.length, np.intp), 0
        while done < self.length:
            n_passes, first = divmod((epoch or 0) * self.length + done, len(self.whole))
            part = rows[done : done + len(self.whole) - first]
            list_rows(self.order._replace(shuffle=n_passes), first, part)
            done += len(part)
        return self.whole.on(rows).chunks(size)
