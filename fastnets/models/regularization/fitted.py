"""What the fit of a regularization network learned."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastnets.kernels.kernel_matrix import Expansion, pack_centers
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.data.arrays import compute_dtype
from fastnets.models.data.blocks import in_blocks
from fastnets.models.data.inputs import check_choice, check_real
from fastnets.models.data.norm import Coordinates
from fastnets.models.data.records import FLOAT, Fit, require, require_table
from fastnets.models.regularization.nystroem_solver import NystroemSolver
from fastnets.models.regularization.tuning import SystemRecipe
from fastnets.models.solvers.kernel_system import KernelSystem
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads

_Halves = tuple[Array, Array]
"""Two forms of some columns. For any a and b, aᵀA⁻¹b is a's first times b's second."""


@dataclass(frozen=True)
class RegularizationFit(Fit, stored_as="regularization_fit"):
    """The fields from ``dual_coef`` on are the estimator's attributes of those names."""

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
    alpha: float
    solver: str
    n_iter: int
    alphas: Array | None = None
    alpha_errors: Array | None = None

    def check(self) -> None:
        n, _ = require_table(self.rows, "X_fit_", None, len(self.coordinates.scaling), dtypes=FLOAT)
        require_table(self.dual_coef, "dual_coef_", n, *np.shape(self.intercept))
        require_table(self.row_weights, "the sample weights", n)
        require(self.dual_coef.size and self.row_weights.max() > 0, "the weights")
        check_real(self.width, "sigma", "(0, inf)")
        check_choice(self.kernel, "kernel", RADIAL_FUNCTIONS)

    @property
    def typical_row(self) -> Array:
        return self.rows[0]

    @property
    def noise_std(self) -> Any:
        return self.signal_std * self.alpha**0.5

    def predict(self, X: Array, n_jobs: int | None) -> Array:
        def values(points: Array) -> Array:
            return self._expansion(n_jobs).values(points, n_jobs) + self.intercept

        return self._apply(values, X, (), 0, n_jobs)

    def gradient(self, X: Array, n_jobs: int | None) -> Array:
        def slopes(points: Array) -> Array:
            return self.coordinates.pull_back(self._expansion(n_jobs).gradients(points, n_jobs))

        return self._apply(slopes, X, X.shape[1:], 0, n_jobs)

    def deviations(self, X: Array, tol: float, max_iter: int, n_jobs: int | None) -> Array:
        """Of the function, as a Gaussian process. ``tol`` and ``max_iter`` are for "cg"."""

        def deviations(points: Array) -> Array:
            left, right = split(system.cross_matrix(points).T)
            variances = system.entry_size - np.vecdot(left.T, right.T)
            if level:
                variances += (1 - level[1][:, 0] @ left) ** 2 / np.vdot(*level)
            return np.sqrt(np.maximum(variances, 0))[:, None] * self.signal_std

        with blas_threads(n_jobs):
            system, split, level = self.keep("A⁻¹", lambda: self._posterior(tol, max_iter, n_jobs))
            return self._apply(deviations, X, (), len(self.rows), n_jobs)

    def _apply(
        self,
        compute: Callable[[Array], Array],
        X: Array,
        trailing: tuple[int, ...],
        spare: int,
        n_jobs: int | None,
    ) -> Array:
        shape, dtype = (*self.dual_coef.shape[1:], *trailing), compute_dtype(self.dtype, X)
        return in_blocks(lambda b: compute(self.coordinates.of(b, n_jobs)), X, shape, dtype, spare)

    def _expansion(self, n_jobs: int | None) -> Expansion:
        """In float64 for any input, because large weights of both signs cancel."""

        def pack() -> Expansion:
            points = self.coordinates.of(self.rows, n_jobs)
            centers = pack_centers(RADIAL_FUNCTIONS[self.kernel], points, self.width, n_jobs)
            return Expansion(centers, self.dual_coef.reshape(len(points), -1))

        return self.keep("expansion", pack)

    def _posterior(
        self, tol: float, max_iter: int, n_jobs: int | None
    ) -> tuple[KernelSystem, Callable[[Array], _Halves], _Halves | None]:
        """The system A without its intercept, a function to ``_Halves``, and the intercept's."""
        is_used = self.row_weights > 0
        recipe = SystemRecipe(RADIAL_FUNCTIONS[self.kernel], self.has_intercept, n_jobs)
        points = self.coordinates.of(self.rows[is_used], n_jobs)
        full = recipe.penalized(points, self.width, self.alpha, self.row_weights[is_used])
        if not full.is_definite:
            raise ValueError("return_std needs a positive definite kernel, such as 'gaussian'.")
        smoothing = np.maximum(full.smoothing, 1e-14 * len(full.points) * full.entry_size)
        system = replace(full, terms=full.terms[:, :0], smoothing=smoothing)
        is_direct = self.solver == "direct"
        solve = system.whitener() if is_direct else NystroemSolver(system, tol, max_iter, False)
        if is_direct:  # BLAS has nearly all the work, and its threads would spin against ours.
            system = replace(system, n_jobs=1)

        def split(columns: Array) -> _Halves:
            solved = solve(columns)
            return solved if is_direct else columns, solved

        return system, split, split(full.terms) if self.has_intercept else None
