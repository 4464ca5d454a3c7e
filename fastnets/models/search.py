"""Exact neighbour search over a fixed set of points."""

import numpy as np
from scipy.spatial import KDTree

from fastnets.runtime import Array, thread_count

_POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}


class SearchIndex:
    """An index of finite, C-ordered float points. Queries are finite and have their dtype."""

    def __init__(
        self,
        points: Array,
        algorithm: str = "auto",
        metric: str = "euclidean",
        n_jobs: int | None = None,
    ) -> None:
        self._tree, self._power, self._dtype = KDTree(points), _POWERS[metric], points.dtype

    def query(
        self, queries: Array, k: int, n_jobs: int | None, ordered: bool = True
    ) -> tuple[Array, Array]:
        """Distances and indices of each query's k nearest points. The farthest is always last."""
        if k > self._tree.n:
            raise ValueError(f"Cannot find {k} neighbours among {self._tree.n} points.")
        distances, indices = self._tree.query(
            queries, k, p=self._power, workers=thread_count(n_jobs)
        )
        return distances.reshape(-1, k).astype(self._dtype), indices.reshape(-1, k)

    def query_radius(
        self, queries: Array, radius: float, n_jobs: int | None
    ) -> tuple[Array, Array, Array]:
        """Offsets, distances and indices, in CSR form, of the points within the radius."""
        rows = self._tree.query_ball_point(
            queries, radius, p=self._power, workers=thread_count(n_jobs), return_sorted=True
        )
        counts = [len(row) for row in rows]
        indices = np.concatenate(rows).astype(np.intp)
        gaps = self._tree.data[indices] - np.repeat(queries, counts, axis=0)
        distances = np.linalg.norm(gaps, self._power, axis=1).astype(self._dtype)
        return np.cumsum([0, *counts]), distances, indices

    def locality_order(self, queries: Array) -> Array:
        """A permutation that puts nearby queries together."""
        return KDTree(queries).indices
