"""Coordinates in which a weighted norm is the Euclidean one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastnets.kernels.norm import map_rows
from fastnets.models.data.inputs import as_matrix, check_choice, finite_copy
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


def split_norm(norm: Any, n_features: int) -> tuple[str | None, Array | None]:
    """The parameter ``norm``, as the form to learn and the matrix that was given."""
    if not isinstance(norm, str):
        return None, as_norm(norm, n_features)
    check_choice(norm, "norm, if not None or an array,", ("auto", "diagonal", "full"))
    return norm, None


def squared_up(matrix: Array) -> Array:
    """A square matrix with the same norm."""
    k, d = matrix.shape
    return np.linalg.qr(matrix).R if k > d else np.pad(matrix, ((0, d - k), (0, 0)))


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

    @property
    def norm(self) -> Array:
        """The matrix C in the user's units."""
        scale = self.scaling.scale
        return np.diag(1 / scale) if self.matrix is None else self.matrix / scale

    def pull_back(self, gradients: Array) -> Array:
        """Gradients in these coordinates, as gradients in x."""
        return (gradients if self.matrix is None else gradients @ self.matrix) / self.scaling.scale
