"""Coordinates in which a weighted norm is the Euclidean one."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastnets.kernels.norm import map_rows
from fastnets.models.data.inputs import as_matrix, finite_copy
from fastnets.models.data.records import Record, require_table
from fastnets.models.data.scaling import Scaling
from fastnets.runtime import Array


def as_norm(norm: ArrayLike | None, n_features: int) -> Array | None:
    """A private copy of the matrix C of ‖Cx‖."""
    if norm is None:
        return None
    matrix = as_matrix(norm, "norm")
    if matrix.shape[1] != n_features:
        raise ValueError(f"norm has {matrix.shape[1]} columns, but X has {n_features} features.")
    return finite_copy(matrix, "norm", np.float64, 1)


def middle_of(X: Array) -> Array:
    """An origin among the bulk of the rows, so that rounding after a shift is slight."""
    sample = np.sort(X[:: len(X) // 64 + 1], axis=0)
    return sample[len(sample) // 2].astype(np.float64)


@dataclass(frozen=True)
class Coordinates(Record, stored_as="coordinates"):
    """``C (x − shift) / scale`` in float64, where no C is the identity."""

    scaling: Scaling
    matrix: Array | None

    def check(self) -> None:
        if self.matrix is not None:
            require_table(self.matrix, "the norm", None, len(self.scaling))

    def of(self, X: Array, n_jobs: int | None) -> Array:
        with np.errstate(over="ignore"):
            points = self.scaling.apply(X, np.float64, n_jobs)
        points = points if self.matrix is None else map_rows(points, self.matrix, n_jobs)
        if not np.isfinite(points).all():
            raise ValueError("The points overflow float64 once they are scaled. Rescale the data.")
        return points

    def pull_back(self, gradients: Array) -> Array:
        """Gradients in these coordinates, as gradients in x."""
        return (gradients if self.matrix is None else gradients @ self.matrix) / self.scaling.scale
