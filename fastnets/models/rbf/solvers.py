"""The output weights of a fixed hidden layer: directly, by the SVD, or by conjugate gradients."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from fastnets.kernels.examples import Chunk
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.models.rbf.statistics import Products, Triangle, steadied_cholesky
from fastnets.models.rbf.tuning import Grouped, Spectrum
from fastnets.models.solvers.conjugate_gradients import conjugate_gradients
from fastnets.models.solvers.ridge_path import one_or_each, sharing_an_alpha
from fastnets.models.training.chunks import head
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads

_SERIAL_CENTERS = 300  # Up to here, BLAS's threads cost more than they save.
_CG_TOLERANCE, _CG_STEPS = 1e-5, 300
_PRECONDITIONER_ROWS_PER_CENTER, _CG_TUNING_CENTERS = 4, 1000


@dataclass(frozen=True)
class OutputWeights:
    output: Array
    """A row of weights for each unit, and then the biases."""
    alpha: Any
    """A number, or one for each target."""
    n_steps: int = 1
    alphas: Array = field(default_factory=lambda: np.empty(0))
    errors: Array = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class LinearProblem:
    """Minimises Σ weight · ‖z − y‖² + α wᵀPw. Everything is in standard units.

    ``solve(merge([statistics(block) for block in blocks]))`` is the same for any blocks.
    """

    layer: HiddenLayer
    alpha: float | str
    fit_intercept: bool
    sample: Chunk
    """Some of the rows, in random order, on which alphas are scored."""
    n_jobs: int | None
    validation: Chunk | None = None
    """Other rows, for ``alpha="validation"``. Without them, some of the sample are held out."""
    validation_fraction: float = 0.1
    uses_svd: bool = False
    is_ridge: bool = False
    """P is I, even where it could be G₀."""
    serves_each: bool = False
    """Whether each target may have an alpha of its own."""

    @cached_property
    def penalty(self) -> Array:
        is_plain = self.is_ridge or self.alpha == 0
        return np.eye(len(self.layer)) if is_plain else self.layer.penalty(self.n_jobs)

    def statistics(self, chunks: Iterable[Chunk]) -> Products | Triangle:
        if not self.uses_svd:
            return Products.of(self.layer, chunks, self.n_jobs)
        with blas_threads(self.n_jobs):
            return Triangle.of(self.layer, chunks)

    def merge(self, parts: list[Any]) -> Products | Triangle:
        with blas_threads(self.n_jobs):
            return type(parts[0]).merge(parts)

    def solve(self, statistics: Products | Triangle) -> OutputWeights:
        penalty, alpha = self.penalty, self.alpha
        with blas_threads(self.n_jobs if len(penalty) > _SERIAL_CENTERS else 1):
            if not isinstance(alpha, str):
                return OutputWeights(statistics.solve(alpha, penalty, self.fit_intercept), alpha)
            alphas, *curve = self._choose_alphas(statistics.products())
            output = np.empty((len(penalty) + 1, len(alphas)))
            for alpha, columns in sharing_an_alpha(alphas):
                output[:, columns] = statistics.solve(alpha, penalty, self.fit_intercept)[
                    :, columns
                ]
            return OutputWeights(output, one_or_each(alphas), 1, *curve)

    def _choose_alphas(self, products: Products) -> tuple[Array, Array, Array]:
        rows = self.sample
        if self.alpha == "validation" and self.validation is not None:
            rows = self.validation
        elif self.alpha == "validation":
            rows = self.held_out(products.n_rows)
            products = products.without(Products.of(self.layer, [rows], self.n_jobs))
        spectrum = Spectrum(self.layer, products, self.penalty, self.fit_intercept)
        path, errors = spectrum.path, spectrum.errors(str(self.alpha), rows, self.n_jobs)
        shared = np.full(errors.shape[1], path.best(errors))
        alphas = path.best_for_each(errors) if self.serves_each else shared
        return alphas, path.alphas, errors.sum(axis=1)

    def held_out(self, n_rows: int) -> Chunk:
        """Whole groups of near copies, unless their rows are expected to recur."""
        if (n := len(self.sample.X)) < 2:
            raise ValueError("alpha='validation' cannot split 1 sample; pass X_val and y_val.")
        count = min(max(round(self.validation_fraction * n_rows), 1), n - 1)
        grouped = Grouped.of(self.sample, n_rows, self.n_jobs)
        groups = grouped.copies.groups
        if grouped.recurrences.any() or not groups.any():
            return head(self.sample, count)
        n_groups = np.clip(groups[min(count, len(groups) - 1)], 1, groups[-1])
        return head(grouped.rows, grouped.copies.firsts[n_groups])

    def solve_by_cg(
        self, chunks: Callable[[], Iterable[Chunk]], total_weight: float, verbose: bool
    ) -> OutputWeights:
        """``chunks`` makes a pass over the rows, in float64. An alpha is chosen on the sample.

        Like Falkon's, the preconditioner is the same system with the centres in place of the rows.
        A few sampled rows for each centre join them, which saves most of the steps.
        """
        if isinstance(self.alpha, str):
            smaller = replace(self, layer=self.layer.first(_CG_TUNING_CENTERS))
            chosen = smaller.solve(smaller.statistics([self.sample]))
            solved = replace(self, alpha=chosen.alpha).solve_by_cg(chunks, total_weight, verbose)
            return replace(solved, alphas=chosen.alphas, errors=chosen.errors)
        m, alpha, size = len(self.layer), self.alpha, len(self.layer) + self.fit_intercept
        factor, noise = self._preconditioner(alpha, total_weight)

        def gradient(output: Array, has_targets: bool) -> Array:
            network, total = self.layer.packed(np.float64, output), np.zeros_like(output)
            for chunk in chunks():
                y = chunk.y if has_targets else np.zeros_like(chunk.y)
                total += network.output_gradient(chunk._replace(y=y), self.n_jobs)
            total[:m] += alpha * (self.penalty @ output[:m]) + noise * output[:m]
            return linalg.solve_triangular(factor, total[:size], lower=True, check_finite=False)

        def unwhiten(vectors: Array) -> Array:
            output = np.zeros((m + 1, vectors.shape[1]))
            output[:size] = linalg.solve_triangular(factor, vectors, "T", True, check_finite=False)
            return output

        # Preconditioning on both sides makes the residual a measure of the predictions' error.
        with blas_threads(1):
            right = -gradient(np.zeros((m + 1, self.sample.y.shape[1])), True)
        whitened, n_steps = conjugate_gradients(
            lambda v: gradient(unwhiten(v), False),
            np.copy,
            right,
            _CG_TOLERANCE,
            _CG_STEPS,
            verbose,
        )
        return OutputWeights(unwhiten(whitened), alpha, max(n_steps, 1))

    def _preconditioner(self, alpha: float, total_weight: float) -> tuple[Array, float]:
        m, size = len(self.layer), len(self.layer) + self.fit_intercept
        rows = head(self.sample, max(_PRECONDITIONER_ROWS_PER_CENTER * m, 2048))
        weights = np.concatenate([rows.weights, np.full(m, rows.weights.mean())], dtype=np.float64)
        X, weights = (
            np.vstack([rows.X, self.layer.centers], dtype=np.float64),
            weights / weights.sum(),
        )
        stand_ins = Chunk(X, np.empty((len(X), 0)), weights * total_weight, 0, len(X))
        products = Products.of(self.layer, [stand_ins], self.n_jobs)
        noise = replace(products, rounding=float(np.finfo(rows.X.dtype).eps)).noise(m)
        system = products.gram[:size, :size]
        system[:m, :m] += alpha * self.penalty
        with blas_threads(self.n_jobs):
            return steadied_cholesky(system, noise)
