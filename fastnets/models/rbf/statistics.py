"""What a linear solve needs to know of the rows: products of the columns of [G | 1 | y].

A fit has three steps: ``of`` some rows, ``merge``, and ``solve``. G is only ever held in blocks.
A solution has a row of weights for each unit, and then the biases.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
from scipy import linalg

from fastnets.kernels.examples import Chunk
from fastnets.kernels.gram import LAYER_ROWS
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.models.solvers.factorizations import cholesky
from fastnets.models.solvers.least_squares import merge_roots, products_of, root_of
from fastnets.models.training.chunks import cut
from fastnets.runtime import Array

_BLOCK_NUMBERS = 2**20
_EPSILON = float(np.finfo(np.float64).eps)


def block_rows(layer: HiddenLayer) -> int:
    """The best size for the chunks that ``of`` takes."""
    return LAYER_ROWS * min(max(_BLOCK_NUMBERS // (LAYER_ROWS * max(layer.centers.shape)), 1), 16)


class _Blocks:
    """[G | 1 | y] and the weights, in one buffer. It counts the rows as they pass."""

    def __init__(self, layer: HiddenLayer, chunks: Iterable[Chunk], n_jobs: int | None) -> None:
        self._layer, self._chunks, self._n_jobs = layer, chunks, n_jobs
        self.n_rows, self.rounding = 0, _EPSILON

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        buffer, layer, m = None, self._layer, len(self._layer)
        for part in (part for chunk in self._chunks for part in cut(chunk, block_rows(layer))):
            if buffer is None or len(buffer) < len(part.X):
                buffer = np.ones((len(part.X), m + 1 + part.y.shape[1]))
                network = layer.packed(part.X.dtype)
                self.rounding = float(np.finfo(part.X.dtype).eps)
            block = network.design(part.X, self._n_jobs, buffer[: len(part.X)])
            block[:, m + 1 :] = part.y
            self.n_rows += int(np.count_nonzero(part.weights))
            yield block, part.weights


def _refuse_overflow(products: Array) -> Array:
    if not np.isfinite(products).all():
        raise ValueError(
            "The units' values or the targets overflow: X, y, sample_weight or sigma is too large "
            "or too small for this dtype. Let standardize scale the data, or use float64."
        )
    return products


@dataclass(frozen=True)
class Products:
    """For the normal equations."""

    gram: Array
    n_rows: int
    """Those of positive weight."""
    rounding: float
    """The machine epsilon of G."""

    @classmethod
    def of(cls, layer: HiddenLayer, chunks: Iterable[Chunk], n_jobs: int | None) -> Self:
        """At least one chunk, in standard units."""
        blocks = _Blocks(layer, chunks, n_jobs)
        return cls(_refuse_overflow(products_of(blocks, n_jobs)), blocks.n_rows, blocks.rounding)

    @classmethod
    def merge(cls, parts: list[Self]) -> Self:
        gram = reduce(np.add, (part.gram for part in parts))
        return cls(gram, sum(part.n_rows for part in parts), parts[0].rounding)

    def products(self) -> "Products":
        return self

    def without(self, other: "Products") -> "Products":
        return Products(self.gram - other.gram, self.n_rows - other.n_rows, self.rounding)

    def centered(self, m: int, fit_intercept: bool) -> tuple[Array, Array]:
        """The columns' means, and the products of the offsets from them."""
        if not fit_intercept:
            return np.zeros(len(self.gram)), self.gram
        means = self.gram[m] / self.gram[m, m]
        return means, self.gram - np.outer(self.gram[m], means)

    def noise(self, m: int) -> float:
        """An eigenvalue of GᵀG below this is rounding, of the sums or of G."""
        trace = np.trace(self.gram[:m, :m])
        return float(trace * (_EPSILON + 100 * self.rounding**2 / m)) or 1.0

    def solve(self, alpha: float, penalty: Array, fit_intercept: bool) -> Array:
        """(GᵀG + α · penalty) w = Gᵀy."""
        m = len(penalty)
        means, products = self.centered(m, fit_intercept)
        factor, _ = steadied_cholesky(products[:m, :m] + alpha * penalty, self.noise(m))
        weights = linalg.cho_solve((factor, True), products[:m, m + 1 :], check_finite=False)
        return np.vstack([weights, means[m + 1 :] - means[:m] @ weights])


def steadied_cholesky(matrix: Array, noise: float) -> tuple[Array, float]:
    """The lower factor of ``matrix`` + εI, and ε, which is ``noise`` unless that is too little."""
    diagonal = _refuse_overflow(matrix.diagonal().copy())
    while True:
        np.fill_diagonal(matrix, diagonal + noise)
        with suppress(np.linalg.LinAlgError):
            return cholesky(np.triu(matrix).T), noise
        noise = max(10 * noise, _EPSILON * diagonal.max())


@dataclass(frozen=True)
class Triangle:
    """For the pseudo-inverse: R of a QR factorisation, which has G's singular values.

    Its columns are [1 | G | y], so that dropping the first row subtracts the means.
    """

    upper: Array
    n_rows: int
    rounding: float
    n_centers: int

    @classmethod
    def of(cls, layer: HiddenLayer, chunks: Iterable[Chunk]) -> Self:
        # LAPACK has most of the work, and its threads would spin against ours.
        m, blocks = len(layer), _Blocks(layer, chunks, 1)
        upper = root_of((rows[:, np.r_[m, :m, m + 1 : rows.shape[1]]], w) for rows, w in blocks)
        square = np.pad(upper, ((0, upper.shape[1] - len(upper)), (0, 0)))
        return cls(_refuse_overflow(square), blocks.n_rows, blocks.rounding, m)

    @classmethod
    def merge(cls, parts: list[Self]) -> Self:
        upper = reduce(merge_roots, (part.upper for part in parts))
        n_rows = sum(part.n_rows for part in parts)
        return cls(upper, n_rows, parts[0].rounding, parts[0].n_centers)

    def products(self) -> Products:
        m = self.n_centers
        columns = self.upper[:, np.r_[1 : m + 1, 0, m + 1 : len(self.upper)]]
        return Products(columns.T @ columns, self.n_rows, self.rounding)

    def solve(self, alpha: float, penalty: Array, fit_intercept: bool) -> Array:
        """w = G⁺y, with rows of √(α · penalty) under G. Tiny singular values are dropped."""
        m, rows = self.n_centers, self.upper[int(fit_intercept) :]
        design, targets = rows[:, 1 : m + 1], rows[:, m + 1 :]
        if alpha:
            values, vectors = linalg.eigh(alpha * penalty, driver="evd")
            design = np.vstack([design, (vectors * np.sqrt(np.maximum(values, 0))).T])
        left, values, right = linalg.svd(design, full_matrices=False)
        share = max(_EPSILON * max(self.n_rows, m), 10 * self.rounding)
        kept = values > share * np.linalg.norm(self.upper[:, 1 : m + 1])
        weights = right[kept].T @ (left[: len(targets), kept].T @ targets / values[kept, None])
        if not fit_intercept:
            return np.vstack([weights, np.zeros(weights.shape[1])])
        means = self.upper[0] / self.upper[0, 0]
        return np.vstack([weights, means[m + 1 :] - means[1 : m + 1] @ weights])
