"""Tikhonov's solution: a radial function at every training row, with weights (G + αI)⁻¹d."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastnets.kernels.kernel_matrix import Expansion, pack_centers
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.data.arrays import as_weights, compute_dtype, contiguous, row_slices
from fastnets.models.data.inputs import (
    as_sample_weight,
    check_choice,
    check_integer,
    check_real,
    finite,
    is_auto,
)
from fastnets.models.data.norm import Coordinates, as_norm
from fastnets.models.data.scaling import Moments, Scaling, scales_features
from fastnets.models.estimator.base import Regressor, as_targets, seed_from
from fastnets.models.estimator.state import all_or_nothing
from fastnets.models.regularization.nystroem_solver import NystroemSolver
from fastnets.models.regularization.tuning import Sample, SystemRecipe, Tuner
from fastnets.models.solvers.kernel_system import KernelSystem, warn_of_misfit
from fastnets.models.solvers.ridge_path import check_alpha
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads, fits_in_memory, refuse_oversized

_MOST_ROWS_FOR_DIRECT = 20_000
# Shares of the largest eigenvalue. Below them, rounding spoils the solution or stalls the steps.
_LEAST_ALPHA = {"direct": 1e-12, "cg": 1e-7}

_Halves = tuple[Array, Array]
"""Two forms of some columns. For any a and b, aᵀA⁻¹b is a's first times b's second."""


class RegularizationNetwork(Regressor):
    """Kernel ridge regression that chooses its own width and penalty.

    The fit is Σ wⱼ φ(‖x − xⱼ‖) + b, where (G + αI) w + b = d and Σ wⱼ = 0.

    Parameters
    ----------
    kernel : str, default="gaussian"
        Any kernel of `kernel_matrix`.
    sigma : float or "auto", default="auto"
        The width. "auto" chooses it by ``alpha``'s criterion, or else by leave-one-out.
    norm : array-like of shape (k, n_features), optional
        The matrix C of the distance ‖C(x − y)‖.
    alpha : float, "loo", "gcv" or "validation", default="loo"
        The penalty, or the error that chooses it: leave-one-out, generalised cross-validation, or
        that on ``X_val`` or on rows held out.
    fit_intercept : bool, default=True
        Whether to fit b, which is not penalised.
    solver : "auto", "direct" or "cg", default="auto"
        "direct" factorises one n × n matrix, and "cg" needs only linear memory. "auto" is "direct"
        up to 20,000 rows, if the matrix fits.
    standardize : bool or "auto", default="auto"
        Whether to scale the features to unit variance. "auto" does unless ``sigma`` or ``norm`` is
        given.
    max_tuning_rows : int, default=4000
        With more rows than this, σ and α are chosen on a random sample.
    validation_fraction : float, default=0.2
        The share held out by ``alpha="validation"`` when there is no ``X_val``.
    tol : float, default=1e-7
        The relative residual at which "cg" stops.
    max_iter : int, default=500
        The most steps that "cg" takes.
    random_state : int, RandomState, Generator or None, default=0
        Draws the sample for tuning, and the rows held out.
    verbose : bool, default=False
        Whether to show progress bars.
    n_jobs : int, optional
        Threads; all cores by default.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
    intercept_ : float or ndarray of shape (n_targets,)
    X_fit_ : ndarray of shape (n_samples, n_features)
    sigma_ : float
        In standard deviations if the features were standardised, else in their own units.
    alpha_ : float
    alphas_, alpha_errors_ : ndarray
        The alphas tried and their mean squared errors, if ``alpha`` is not a number.
    signal_std_, noise_std_ : float or ndarray of shape (n_targets,)
        The scale of the Gaussian process behind ``return_std``, and of the noise about it.
    solver_ : str
    n_iter_ : int
    """

    def __init__(
        self,
        kernel: str = "gaussian",
        *,
        sigma: float | str = "auto",
        norm: ArrayLike | None = None,
        alpha: float | str = "loo",
        fit_intercept: bool = True,
        solver: str = "auto",
        standardize: bool | str = "auto",
        max_tuning_rows: int = 4000,
        validation_fraction: float = 0.2,
        tol: float = 1e-7,
        max_iter: int = 500,
        random_state: Any = 0,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.sigma = sigma
        self.norm = norm
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.standardize = standardize
        self.max_tuning_rows = max_tuning_rows
        self.validation_fraction = validation_fraction
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        X_val: ArrayLike | None = None,
        y_val: ArrayLike | None = None,
    ) -> Self:
        """Choose whatever was left open, and solve for the weights.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
        sample_weight : array-like of shape (n_samples,), optional
        X_val, y_val : array-like, optional
            The rows that score ``alpha="validation"``. By default some of X are held out.
        """
        sigma, alpha = self._check_parameters()
        X = self._start_fit(X)
        y, weights = as_targets(y, len(X)), as_sample_weight(sample_weight, len(X))
        self._weights = np.ones(len(X)) if weights is None else weights.copy()
        self._kernel, self._has_intercept = self.kernel, bool(self.fit_intercept)
        self._target_shape, is_used = y.shape[1:], self._weights > 0
        unit = self._choose_coordinates(X, sigma)
        self.X_fit_ = np.array(X, compute_dtype(X), order="C")
        points = self._coordinates.of(X[is_used], self.n_jobs)
        self.solver_ = self._choose_solver(len(points), points.shape[1], alpha)
        columns = y.reshape(len(y), -1)
        scaling = self._target_scaling(columns)
        sample = Sample(points, scaling.apply(columns[is_used], np.float64), self._weights[is_used])
        held = self._validation_sample(X_val, y_val, scaling)
        with blas_threads(self.n_jobs, len(points)):
            self._tune(sample, held, sigma and sigma / unit, alpha, scaling)
            self.sigma_ = self._sigma * unit
            self._solve(sample, scaling, is_used)
        _ = self._expansion  # Packed now, because scikit-learn wants predict to change nothing.
        return self

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The fit at each row, and optionally its standard deviation as a Gaussian process.

        The deviation is that of the function. For a new observation, add ``noise_std_`` in
        quadrature. Its first use factorises the matrix again, and keeps the factor.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
        return_std : bool, default=False

        Returns
        -------
        values : ndarray of shape (n_queries,) or (n_queries, n_targets)
        deviations : ndarray of the same shape, if ``return_std``
        """
        X = self._check_X(X)
        mean = self._stream(X, self._values, 0)
        return (mean, self._stream(X, self._deviations, len(self.X_fit_))) if return_std else mean

    def gradient(self, X: ArrayLike) -> Array:
        """The fit's gradient, of shape (rows, features) or (rows, targets, features)."""
        X = self._check_X(X)
        return self._stream(X, self._gradients, X.shape[1] * self._expansion.n_targets)

    def _check_parameters(self) -> tuple[float | None, str | float]:
        check_choice(self.kernel, "kernel", RADIAL_FUNCTIONS)
        check_choice(self.solver, "solver", ("auto", "direct", "cg"))
        check_choice(self.standardize, "standardize", ("auto", True, False))
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        check_integer(self.max_tuning_rows, "max_tuning_rows", 2)
        check_integer(self.max_iter, "max_iter")
        check_real(self.tol, "tol", "(0, 1)")
        check_real(self.validation_fraction, "validation_fraction", "(0, 1)")
        name = "sigma, if not 'auto',"
        sigma = None if is_auto(self.sigma) else check_real(self.sigma, name, "(0, inf)")
        return sigma, check_alpha(self.alpha)

    def _choose_coordinates(self, X: Array, sigma: float | None) -> float:
        """Returns the unit of σ in those coordinates."""
        d, moments = X.shape[1], Moments.of(X, "X", self._weights, self.n_jobs)
        matrix = as_norm(self.norm, d)
        if scales_features(self.standardize, sigma is not None or matrix is not None):
            self._coordinates = Coordinates(Scaling.standard(moments), matrix)
            return 1.0
        # A power of two avoids overflow, and is exact. It would change the height of some kernels.
        length = (sigma if matrix is None else None) or moments.deviation.max() or 1.0
        is_free = RADIAL_FUNCTIONS[self.kernel].sigma_power == 0
        unit = 2.0 ** (math.frexp(length)[1] - 1) if is_free else 1.0
        origin = np.zeros(d) if matrix is None else moments.mean
        self._coordinates = Coordinates(Scaling(origin, np.full(d, unit)), matrix)
        return unit

    def _choose_solver(self, n: int, n_features: int, alpha: str | float) -> str:
        can_iterate = alpha != 0 and RADIAL_FUNCTIONS[self.kernel].is_positive_definite(n_features)
        needs = "needs alpha above 0 and a positive definite kernel, such as 'gaussian'"
        if self.solver == "cg" and not can_iterate:
            raise ValueError(f"solver='cg' {needs}.")
        is_large = n > _MOST_ROWS_FOR_DIRECT or not fits_in_memory(8 * n * n)
        if self.solver == "cg" or (self.solver == "auto" and is_large and can_iterate):
            return "cg"
        advice = f"Use RBFNetworkRegressor, or solver='cg', which {needs}."
        refuse_oversized(8 * n * n, f"A direct solve for {n:,} rows", advice)
        return "direct"

    def _target_scaling(self, columns: Array) -> Scaling:
        moments = Moments.of(columns, "y", self._weights, self.n_jobs)
        return Scaling.standard(moments, centered=self.fit_intercept)

    def _validation_sample(self, X: Any, y: Any, scaling: Scaling) -> Sample | None:
        if X is None and y is None:
            return None
        if X is None or self.alpha != "validation":
            raise ValueError("X_val and y_val go together, and need alpha='validation'.")
        X = finite(self._check_X(X), "X_val", np.float64)
        columns = as_targets(y, len(X), "y_val").reshape(len(X), -1)
        if columns.shape[1] != len(scaling.scale):
            raise ValueError(
                f"y_val has {columns.shape[1]} targets, but y has {len(scaling.scale)}."
            )
        points = self._coordinates.of(X, self.n_jobs)
        return Sample(points, scaling.apply(columns, np.float64), np.ones(len(X)))

    def _tune(
        self,
        sample: Sample,
        held: Sample | None,
        sigma: float | None,
        alpha: str | float,
        scaling: Scaling,
    ) -> None:
        if sigma is not None and not isinstance(alpha, str):
            self._sigma, self.alpha_ = sigma, alpha
            return
        rng = np.random.default_rng(seed_from(self.random_state))
        some = sample.distinct(self.max_tuning_rows, rng)
        # The largest eigenvalue grows with the rows, and the least workable alpha with it.
        least = min(_LEAST_ALPHA[self.solver_] * sample.weights.sum() / some.weights.sum(), 1e-3)
        if alpha == "validation" and held is None:
            if (n := len(some.points)) < 2:
                raise ValueError("alpha='validation' needs 2 distinct rows, but got 1 sample.")
            order, n_held = rng.permutation(n), min(math.ceil(self.validation_fraction * n), n - 1)
            some, held = some.on(order[n_held:]), some.on(order[:n_held])
        choice = Tuner(self._recipe, alpha, some, held, least).choose(sigma, self.verbose)
        self._sigma = choice.sigma
        self.alpha_ = choice.path.best(choice.errors) if isinstance(alpha, str) else alpha
        if isinstance(alpha, str):
            with np.errstate(over="ignore"):
                self.alphas_ = choice.path.alphas
                self.alpha_errors_ = choice.errors * np.mean(scaling.scale**2)

    def _solve(self, sample: Sample, scaling: Scaling, is_used: Array) -> None:
        system, targets = self._system(), sample.targets
        if self.solver_ == "direct":
            solution = replace(system, verbose=self.verbose).solve(targets)
            warn_of_misfit(solution.misfit, scaling.scale.max(), "Raise alpha.")
            weights, offset, self.n_iter_ = solution.weights, solution.coefficients.sum(axis=0), 1
        else:
            solver = NystroemSolver(system, self.tol, self.max_iter, self.verbose)
            weights, offset = solver(np.hstack([targets, system.terms])), 0.0
            if self._has_intercept:
                offset = weights[:, :-1].sum(axis=0) / weights[:, -1].sum()
                weights = weights[:, :-1] - offset * weights[:, -1:]
            self.n_iter_ = solver.n_steps
        dual = np.zeros((len(is_used), targets.shape[1]))
        with np.errstate(over="ignore"):
            dual[is_used] = as_weights(weights * scaling.scale, np.float64)
        freedom = max(len(targets) - self._has_intercept, 1)
        likeliest = np.sqrt(abs((weights * targets).sum(axis=0)) / freedom) * scaling.scale
        signal = likeliest if self.standardize else np.ones_like(likeliest)
        self.dual_coef_ = dual.reshape(-1, *self._target_shape)
        self.intercept_, self.signal_std_, self.noise_std_ = (
            each.reshape(self._target_shape)[()]
            for each in (scaling.undo(np.asarray(offset)), signal, signal * self.alpha_**0.5)
        )

    @property
    def _recipe(self) -> SystemRecipe:
        return SystemRecipe(RADIAL_FUNCTIONS[self._kernel], self._has_intercept, self.n_jobs)

    def _system(self) -> KernelSystem:
        is_used = self._weights > 0
        points = self._coordinates.of(self.X_fit_[is_used], self.n_jobs)
        with np.errstate(over="ignore"):
            smoothing = np.minimum(self.alpha_ / self._weights[is_used], 1e290)
        return self._recipe.system(points, self._sigma, smoothing)

    @cached_property
    def _expansion(self) -> Expansion:
        """In float64 for any input, because large weights of both signs cancel."""
        points = self._coordinates.of(self.X_fit_, self.n_jobs)
        centers = pack_centers(self._recipe.radial, points, self._sigma, self.n_jobs)
        return Expansion(centers, self.dual_coef_.reshape(len(points), -1))

    @cached_property
    def _posterior(self) -> tuple[KernelSystem, Callable[[Array], _Halves], _Halves | None]:
        """The system A without its intercept, a function to ``_Halves``, and the intercept's."""
        full = self._system()
        if not full.is_definite:
            raise ValueError("return_std needs a positive definite kernel, such as 'gaussian'.")
        smoothing = np.maximum(full.smoothing, 1e-14 * len(full.points) * full.entry_size)
        system = replace(full, terms=full.terms[:, :0], smoothing=smoothing)
        is_direct, settings = self.solver_ == "direct", (self.tol, self.max_iter, False)
        solve = system.whitener() if is_direct else NystroemSolver(system, *settings)
        if is_direct:  # BLAS has nearly all the work, and its threads would spin against ours.
            system = replace(system, n_jobs=1)

        def split(columns: Array) -> _Halves:
            solved = solve(columns)
            return solved if is_direct else columns, solved

        return system, split, split(full.terms) if self._has_intercept else None

    def _values(self, points: Array) -> Array:
        return self._expansion.values(points, self.n_jobs) + self.intercept_

    def _gradients(self, points: Array) -> Array:
        return self._coordinates.pull_back(self._expansion.gradients(points, self.n_jobs))

    def _deviations(self, points: Array) -> Array:
        with blas_threads(self.n_jobs):
            system, split, level = self._posterior
            left, right = split(system.cross_matrix(points).T)
            variances = system.entry_size - np.vecdot(left.T, right.T)
            if level:
                variances += (1 - level[1][:, 0] @ left) ** 2 / np.vdot(*level)
        return np.sqrt(np.maximum(variances, 0))[:, None] * self.signal_std_

    def _stream(self, X: Array, evaluate: Callable[[Array], Array], n_temporaries: int) -> Array:
        """Applies a function whose second axis is the targets to each block of rows."""
        dtype, parts = compute_dtype(self.X_fit_, X), []
        for rows in row_slices(len(X), 8 * (X.shape[1] + n_temporaries)):
            block = finite(X[rows], "X", np.float64, rows.start)
            parts.append(contiguous(evaluate(self._coordinates.of(block, self.n_jobs)), dtype))
        out = np.concatenate(parts)
        if not np.isfinite(out).all():
            raise ValueError(f"The prediction overflows {dtype}. Rescale the data.")
        return out.reshape(len(X), *self._target_shape, *out.shape[2:])
