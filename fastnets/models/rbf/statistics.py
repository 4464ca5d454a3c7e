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
from fastnets.kernels.gram import LAYER_ROWS, Gram
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.models.solvers.factorizations import cholesky
from fastnets.models.training.chunks import cut
from fastnets.runtime import Array

_BLOCK_NUMBERS, _REFLECTORS_PER_STEP = 2**20, 32
_EPSILON = float(np.finfo(np.float64).eps)


def block_rows(layer: HiddenLayer) -> int:
    """The best size for the chunks that ``of`` takes."""
    return LAYER_ROWS * min(max(_BLOCK_NUMBERS // (LAYER_ROWS * max(layer.centers.shape)), 1), 16)


def _blocks(
    layer: HiddenLayer, chunks: Iterable[Chunk], n_jobs: int | None
) -> Iterator[tuple[Array, Chunk]]:
    """[G | 1 | y], in one buffer that the first block sizes."""
    buffer, m = None, len(layer)
    for part in (part for chunk in chunks for part in cut(chunk, block_rows(layer))):
        if buffer is None or len(buffer) < len(part.X):
            buffer = np.ones((len(part.X), m + 1 + part.y.shape[1]))
            network = layer.packed(part.X.dtype)
        block = network.design(part.X, n_jobs, buffer[: len(part.X)])
        block[:, m + 1 :] = part.y
        yield block, part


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
        gram, n_rows = None, 0
        for block, part in _blocks(layer, chunks, n_jobs):
            gram = gram or Gram(block.shape[1], min(block_rows(layer), part.total))
            gram.add(block, part.weights, n_jobs)
            n_rows += int(np.count_nonzero(part.weights))
        assert gram
        return cls(_refuse_overflow(gram.total()), n_rows, float(np.finfo(part.X.dtype).eps))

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
        m, upper, n_rows = len(layer), None, 0
        # LAPACK has most of the work, and its threads would spin against ours.
        for block, part in _blocks(layer, chunks, 1):
            order = np.r_[m, :m, m + 1 : block.shape[1]]
            rows = np.multiply(
                block[:, order], np.sqrt(part.weights, dtype=float)[:, None], order="F"
            )
            upper = _absorb(np.zeros((len(order),) * 2) if upper is None else upper, rows)
            n_rows += int(np.count_nonzero(part.weights))
        assert upper is not None
        return cls(_refuse_overflow(upper), n_rows, float(np.finfo(part.X.dtype).eps), m)

    @classmethod
    def merge(cls, parts: list[Self]) -> Self:
        upper = reduce(_absorb, (part.upper for part in parts))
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


def _absorb(upper: Array, rows: Array) -> Array:
    return linalg.lapack.dtpqrt(0, min(_REFLECTORS_PER_STEP, len(upper)), upper, rows)[0]
