"""What the neighbour models keep of their training data."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from fastnets.kernels.neighbors.averaging import Averager, Ballots
from fastnets.models.data.arrays import compute_dtype
from fastnets.models.data.records import DOUBLE, FLOAT, INDEX, Fit, require, require_table
from fastnets.models.neighbors.queries import Search
from fastnets.models.neighbors.search import SearchIndex
from fastnets.models.neighbors.space import SearchSpace
from fastnets.runtime import Array


@dataclass(frozen=True)
class NeighborsFit(Fit, stored_as="neighbors_fit"):
    points: Array
    space: SearchSpace
    dtype: str
    """The narrowest in which to predict."""
    row_weights: Array | None = None
    targets: Array | None = None
    """Values, or places in ``classes``."""
    classes: list[Array] | None = None
    """For each column of y."""

    def check(self) -> None:
        n, d = require_table(self.points, "points_", None, None, dtypes=FLOAT)
        require(not self.space.coordinates or len(self.space.coordinates.scaling) == d, "the norm")
        if self.row_weights is not None:
            require_table(self.row_weights, "the sample weights", n)
        if self.targets is not None:
            shape = n, *[None] * (self.targets.ndim == 2)
            require_table(self.targets, "y", *shape, dtypes=INDEX if self.classes else DOUBLE)
        if self.classes:
            codes, sizes = np.asarray(self.targets).reshape(n, -1), [*map(len, self.classes)]
            require(codes.shape[1] == len(sizes) and ((codes >= 0) & (codes < sizes)).all(), "y")

    @property
    def typical_row(self) -> Array:
        return self.points[0]

    @property
    def n_samples_fit(self) -> int:
        return len(self.points)

    @property
    def labels(self) -> Any:
        return self.classes[0] if self.classes and len(self.classes) == 1 else self.classes

    @cached_property
    def class_starts(self) -> list[int]:
        return [*accumulate(map(len, self.classes or []), initial=0)]

    @cached_property
    def averager(self) -> Averager:
        table = np.asarray(self.targets).reshape(len(self.points), -1)
        return Averager(Ballots(table, np.array(self.class_starts)) if self.classes else table)

    def search(self, X: Array | None, algorithm: str, n_jobs: int | None) -> Search:
        """For the rows of X, or else for each point among the others.

        Queries in float64 search a float64 copy of a float32 fit, so that neither is rounded.
        """
        queries, n_candidates = self.points if X is None else X, len(self.points) - (X is None)
        is_alike = queries.dtype == self.points.dtype
        dtype = queries.dtype if is_alike else compute_dtype(self.points, queries)
        if (index := self._indexes.get(dtype)) is None:
            points = self.space.place(self.points.astype(dtype, copy=False), False, n_jobs)
            index = self._indexes[dtype] = SearchIndex(points, algorithm, self.space.metric, n_jobs)
        return Search(queries, self.space, index, X is None, n_candidates, n_jobs)

    @cached_property
    def _indexes(self) -> dict[np.dtype, SearchIndex]:
        return {}
