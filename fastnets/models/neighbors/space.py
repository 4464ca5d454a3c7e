"""Reduces a user's metric and norm to a plain search among suitably placed rows."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastnets.kernels.distances import METRICS
from fastnets.models.data.inputs import check_choice, finite
from fastnets.models.data.norm import Coordinates, as_norm, middle_of
from fastnets.models.data.records import Record
from fastnets.models.data.scaling import Scaling
from fastnets.runtime import Array

_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}


@dataclass(frozen=True)
class SearchSpace(Record, stored_as="search_space"):
    """Cosine distances are found on the unit sphere, where 1 − cos θ = ‖a − b‖² / 2."""

    metric: str
    is_cosine: bool
    coordinates: Coordinates | None

    def check(self) -> None:
        check_choice(self.metric, "metric", METRICS)

    @classmethod
    def of(cls, metric: str, norm: ArrayLike | None, points: Array) -> Self:
        check_choice(metric, "metric", [*METRICS, "cosine", *_ALIASES])
        d, is_cosine, coordinates = points.shape[1], metric == "cosine", None
        if norm is not None:
            origin = np.zeros(d) if is_cosine else middle_of(points)
            coordinates = Coordinates(Scaling(origin, np.ones(d)), as_norm(norm, d))
        return cls(
            "euclidean" if is_cosine else _ALIASES.get(metric, metric), is_cosine, coordinates
        )

    def place(self, rows: Array, are_queries: bool, n_jobs: int | None) -> Array:
        dtype = rows.dtype
        if self.coordinates is not None:
            rows = self.coordinates.of(rows, n_jobs)
        if self.is_cosine:
            return _on_sphere(rows, -1 if are_queries else -2, dtype)
        return rows if self.coordinates is None else finite(rows, "X times norm", dtype)

    def search_radius(self, radius: float) -> float:
        """A radius among the placed rows that takes in all within the user's, and a few more."""
        return math.sqrt(2 * radius) * (1 + 1e-5) if self.is_cosine else radius

    def convert(self, distances: Array) -> None:
        """Turns distances between placed rows into the user's, in place."""
        if self.is_cosine:
            np.minimum(distances * distances / 2, 2, out=distances)


def _on_sphere(rows: Array, zeros_axis: int, dtype: np.dtype) -> Array:
    """Unit rows, with two more axes: rows of zeros lie along one, at right angles to all else."""
    placed = np.zeros((len(rows), rows.shape[1] + 2), dtype)
    directions, largest = placed[:, :-2], np.abs(rows).max(axis=1, keepdims=True)
    np.divide(rows, np.where(largest > 0, largest, 1), directions)
    placed[:, zeros_axis] = largest[:, 0] == 0
    placed /= np.sqrt(np.einsum("ij,ij->i", placed, placed))[:, None]
    return placed
