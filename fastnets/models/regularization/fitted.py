"""What the fit of a regularization network learned."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastnets.kernels.kernel_matrix import Expansion, pack_centers
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.data.arrays import compute_dtype
from fastnets.models.data.blocks import in_blocks
from fastnets.models.data.inputs import check_choice, check_real
from fastnets.models.data.norm import Coordinates
from fastnets.models.data.records import FLOAT, Fit, require, require_table
from fastnets.models.regularization.fitting import Iterative
from fastnets.models.regularization.tuning import SystemRecipe
from fastnets.models.solvers.posterior import Posterior
from fastnets.models.solvers.ridge_path import sharing_an_alpha
from fastnets.models.tuning.bars import ErrorBars
from fastnets.models.tuning.few_rows import FewRows
from fastnets.models.tuning.groups import usual_deviations
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads, refuse_oversized

_MOST_NUMBERS_IN_FACTORS = 2**25


@dataclass(frozen=True)
class RegularizationFit(Fit, stored_as="regularization_fit"):
    """The fields from ``dual_coef`` to ``alpha_errors`` are the estimator's attributes."""

    rows: Array
    row_weights: Array
    coordinates: Coordinates
    kernel: str
    width: float
    """σ, in those coordinates."""
    has_intercept: bool
    dtype: str
    dual_coef: Array
    intercept: Any
    signal_std: Any
    sigma: float
    alpha: Any
    solver: str
    n_iter: int
    alphas: Array | None = None
    alpha_errors: Array | None = None
    bars: ErrorBars | None = None
    few_rows: FewRows | None = None

    def check(self) -> None:
        n, _ = require_table(self.rows, "X_fit_", None, len(self.coordinates.scaling), dtypes=FLOAT)
        require_table(self.dual_coef, "dual_coef_", n, *np.shape(self.intercept))
        require_table(self.row_weights, "the sample weights", n)
        require(self.dual_coef.size and self.row_weights.max() > 0, "the weights")
        check_real(self.width, "sigma", "(0, inf)")
        check_choice(self.kernel, "kernel", RADIAL_FUNCTIONS)
        k, matrix = np.size(self.intercept), self.coordinates.matrix
        require(np.shape(self.alpha) in ((), (k,)) and len(self.error_bars.sizes) == k, "alpha_")
        if few := self.few_rows:
            d = self.rows.shape[1] if matrix is None else len(matrix)
            require(
                (few.points.shape[1], few.targets.shape[1]) == (d, k), "the rows for error bars"
            )

    @property
    def norm(self) -> Array:
        """With which the kernel's width is ``sigma``."""
        return self.coordinates.norm * (self.sigma / self.width)

    @property
    def spreads(self) -> Array:
        return usual_deviations(self.rows[self.row_weights > 0])

    @property
    def typical_row(self) -> Array:
        return self.rows[0]

    @property
    def noise_std(self) -> Any:
        return self.signal_std * self.alpha**0.5

    def predict(self, X: Array, n_jobs: int | None) -> Array:
        def values(points: Array) -> Array:
            return self._expansion(n_jobs).values(points, n_jobs) + self.intercept

        return self._apply(values, X, (), n_jobs)

    def gradient(self, X: Array, n_jobs: int | None) -> Array:
        def slopes(points: Array) -> Array:
            return self.coordinates.pull_back(self._expansion(n_jobs).gradients(points, n_jobs))

        return self._apply(slopes, X, X.shape[1:], n_jobs)

    def deviations(
        self, X: Array, adds_noise: bool, iterative: Iterative, n_jobs: int | None
    ) -> Array:
        """Of the function, or of a new observation. ``iterative`` is for "cg"."""
        few, k = self.few_rows, len(self._penalties)
        spare = few.numbers_per_query if few else len(self.rows)
        out = np.empty((len(X), k), compute_dtype(self.dtype, X))

        def located(rows: Array) -> tuple[Array, Array]:
            points = self.coordinates.of(rows, n_jobs)
            return points, self._expansion(n_jobs).values(points, n_jobs) + self.intercept

        def of_few(few: FewRows, rows: Array) -> Array:
            points, values = located(rows)
            return few.deviations(points / self.width, values, adds_noise)

        def at_alpha(alpha: float, columns: Array) -> Array:
            posterior = self._posterior(alpha, iterative, n_jobs)

            def deviations(rows: Array) -> Array:
                points, values = located(rows)
                variances = posterior.variances(points)[:, None]
                return self.error_bars.deviations(rows, values, variances, adds_noise)[:, columns]

            return in_blocks(deviations, X, columns.shape, out.dtype, spare + k)

        with blas_threads(n_jobs):
            if few:
                out = in_blocks(partial(of_few, few), X, (k,), out.dtype, spare)
            else:
                for alpha, columns in sharing_an_alpha(self._penalties):
                    out[:, columns] = at_alpha(alpha, columns)
        return out.reshape(len(X), *self.dual_coef.shape[1:])

    def reaches(self, confidence: float, adds_noise: bool) -> Array:
        return (self.few_rows or self.error_bars).reaches(confidence, adds_noise)

    @property
    def error_bars(self) -> ErrorBars:
        """Where nothing was tuned, the fit is read as the Gaussian process that it states."""
        return self.bars or ErrorBars.constant(self.signal_std, self._penalties, len(self.rows))

    @property
    def _penalties(self) -> Array:
        return np.full(np.size(self.intercept), self.alpha, np.float64)

    def _apply(
        self,
        compute: Callable[[Array], Array],
        X: Array,
        trailing: tuple[int, ...],
        n_jobs: int | None,
    ) -> Array:
        shape, dtype = (*self.dual_coef.shape[1:], *trailing), compute_dtype(self.dtype, X)
        return in_blocks(lambda b: compute(self.coordinates.of(b, n_jobs)), X, shape, dtype)

    def _expansion(self, n_jobs: int | None) -> Expansion:
        """In float64 for any input, because large weights of both signs cancel."""

        def pack() -> Expansion:
            points = self.coordinates.of(self.rows, n_jobs)
            centers = pack_centers(RADIAL_FUNCTIONS[self.kernel], points, self.width, n_jobs)
            return Expansion(centers, self.dual_coef.reshape(len(points), -1))

        return self.keep("expansion", pack)

    def _posterior(self, alpha: float, iterative: Iterative, n_jobs: int | None) -> Posterior:
        """Several large factors are not kept, so that only one is in memory at a time."""
        factorize = partial(self._factorized, alpha, iterative, n_jobs)
        count = len(np.unique(self._penalties))
        is_kept = count == 1 or count * len(self.rows) ** 2 <= _MOST_NUMBERS_IN_FACTORS
        return self.keep(alpha, factorize) if is_kept else factorize()

    def _factorized(self, alpha: float, iterative: Iterative, n_jobs: int | None) -> Posterior:
        is_used = self.row_weights > 0
        if self.solver != "cg":
            n = int(is_used.sum())
            refuse_oversized(8 * n * n, f"An error bar from {n:,} rows", "Fit with solver='cg'.")
        recipe = SystemRecipe(RADIAL_FUNCTIONS[self.kernel], self.has_intercept, n_jobs)
        points = self.coordinates.of(self.rows[is_used], n_jobs)
        system = recipe.penalized(points, self.width, alpha, self.row_weights[is_used])
        return Posterior(system, iterative if self.solver == "cg" else None)
