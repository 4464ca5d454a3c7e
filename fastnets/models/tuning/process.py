"""A Gaussian process on a block of rows: its likelihood, its gradient and its held-out errors.

A target is a constant plus a function of covariance s²φ(‖Mx − Mx′‖), plus noise of variance
s² · noise / weight. The constant is integrated out, and s² takes its likeliest value.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, eigh, lapack

from fastnets.kernels.kernel_matrix import fill_kernel_matrix, pack_centers
from fastnets.kernels.pair_gradient import pair_gradient
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.tuning.sample import Sample, mapped
from fastnets.runtime import Array

LEAST_NOISE, MOST_NOISE = 1e-10, 1e3
_MEMORY = 0.85
_TINY = 1e-20  # Stands in for the variance of a constant target.


def covariances(kernel: str, queries: Array, points: Array) -> Array:
    """φ between C-ordered float64 rows, at a width of 1."""
    out = np.empty((len(queries), len(points)))
    fill_kernel_matrix(queries, pack_centers(RADIAL_FUNCTIONS[kernel], points, 1.0, 1), out, 1)
    return out


class Slopes(NamedTuple):
    """The deviance, which is −2 log likelihood for each row and target, and its gradients."""

    deviance: float
    matrix: Array
    log_noises: Array
    variances: Array
    """The s² of each target."""


class _Inverse(NamedTuple):
    """P, the inverse covariance with the constant projected out, for targets of equal noise."""

    columns: Array
    lower: Array
    log_determinant: float
    duals: Array
    """P y."""


@dataclass(frozen=True)
class Process:
    kernel: str
    matrix: Array
    """M or its diagonal, in which the width is 1."""
    noises: Array
    """One for each target. Each distinct value costs a factorisation."""

    def slopes(self, block: Sample, earlier: Array | None = None) -> Slopes:
        """With the ``earlier`` blocks' s², the gradients are at a running mean of s²."""
        (n, n_targets), points = block.targets.shape, mapped(block.points, self.matrix)
        deviance, by_noise, by_entry = 0.0, np.zeros(n_targets), 0.0
        all_variances = np.empty(n_targets)
        for columns, lower, log_determinant, duals in self._inverses(points, block):
            variances = np.maximum(np.vecdot(duals.T, block.targets.T[columns]) / (n - 1), _TINY)
            deviance += len(columns) * log_determinant + (n - 1) * np.log(variances).sum()
            if earlier is not None:
                variances += _MEMORY * (earlier[columns] - variances)
            all_variances[columns] = variances
            part = blas.dsyrk(-1.0, duals / np.sqrt(variances), len(columns), lower, 0, 1, 1)
            by_noise[columns] = part.diagonal() @ (self.noises[columns[0]] / block.weights)
            by_noise[columns] /= len(columns)
            by_entry = np.add(part, by_entry, out=part)
        by_point = 2 * pair_gradient(RADIAL_FUNCTIONS[self.kernel], points, np.transpose(by_entry))
        size = block.targets.size
        product = np.vecdot if self.matrix.ndim == 1 else np.inner
        by_matrix = product(by_point.T, block.points.T)
        return Slopes(deviance / size, by_matrix / size, by_noise / size, all_variances)

    def misses(self, block: Sample) -> Array:
        """Each target less its prediction from the other rows."""
        misses = np.empty_like(block.targets)
        for inverse in self._inverses(mapped(block.points, self.matrix), block):
            misses[:, inverse.columns] = inverse.duals / inverse.lower.diagonal()[:, None]
        return misses

    def deviances(self, block: Sample, noises: Array) -> Array:
        """For each of some other noises, a row of each target's deviance."""
        n, roots = len(block), np.sqrt(block.weights)
        points = mapped(block.points, self.matrix)
        matrix = covariances(self.kernel, points, points) * roots * roots[:, None]
        values, vectors = eigh(matrix, overwrite_a=True, check_finite=False, driver="evd")
        precisions = 1 / (np.maximum(values, 0) + noises[:, None])
        level, targets = roots @ vectors, (block.targets.T * roots) @ vectors
        certainties = (precisions @ level**2)[:, None]
        squares = precisions @ targets.T**2 - ((precisions * level) @ targets.T) ** 2 / certainties
        log_determinants = np.log(certainties) - np.log(precisions).sum(axis=1, keepdims=True)
        return (log_determinants + (n - 1) * np.log(np.maximum(squares / (n - 1), _TINY))) / n

    def _inverses(self, points: Array, block: Sample) -> Iterator[_Inverse]:
        for noise in np.unique(self.noises):
            columns, has_failed = np.flatnonzero(self.noises == noise), True
            smoothing = noise / block.weights
            while has_failed:
                matrix = covariances(self.kernel, points, points)
                matrix.flat[:: len(matrix) + 1] += smoothing
                factor, has_failed = lapack.dpotrf(matrix.T, lower=1, clean=0, overwrite_a=1)
                smoothing = 10 * smoothing + LEAST_NOISE
            log_determinant = 2 * np.log(factor.diagonal()).sum()
            # Products with the inverse would lose the digits that noise-free targets need.
            right = np.column_stack([np.ones(len(block)), block.targets[:, columns]])
            solved = lapack.dpotrs(factor, right, lower=1)[0]
            level, certainty = solved[:, 0], solved[:, 0].sum()
            duals = solved[:, 1:] - np.outer(level, solved[:, 1:].sum(axis=0) / certainty)
            lower = lapack.dpotri(factor, lower=1, overwrite_c=1)[0]
            lower = blas.dsyr(-1 / certainty, level, a=lower, lower=1, overwrite_a=1)
            yield _Inverse(columns, lower, log_determinant + np.log(certainty), duals)
