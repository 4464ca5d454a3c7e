"""Tikhonov's solution: a radial function at every training row, with weights (G + αI)⁻¹d."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.data.arrays import as_weights, compute_dtype
from fastnets.models.data.frames import naming_columns
from fastnets.models.data.inputs import (
    as_sample_weight,
    check_choice,
    check_integer,
    check_real,
    finite,
    is_auto,
)
from fastnets.models.data.norm import Coordinates, as_norm
from fastnets.models.data.scaling import Moments, Scaling, result_dtype, scales_features
from fastnets.models.estimator.base import Regressor, as_targets, seed_from
from fastnets.models.estimator.state import all_or_nothing, learned
from fastnets.models.regularization.fitted import RegularizationFit
from fastnets.models.regularization.nystroem_solver import NystroemSolver
from fastnets.models.regularization.tuning import Sample, SystemRecipe, Tuner
from fastnets.models.solvers.kernel_system import KernelSystem, warn_of_misfit
from fastnets.models.solvers.ridge_path import check_alpha
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads, fits_in_memory, refuse_oversized

_MOST_ROWS_FOR_DIRECT = 20_000
# Shares of the largest eigenvalue. Below them, rounding spoils the solution or stalls the steps.
_LEAST_ALPHA = {"direct": 1e-12, "cg": 1e-7}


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

    _fitted: RegularizationFit

    dual_coef_ = learned()
    intercept_ = learned()
    X_fit_ = learned("rows")
    sigma_ = learned()
    alpha_ = learned()
    alphas_ = learned(optional=True)
    alpha_errors_ = learned(optional=True)
    signal_std_ = learned()
    noise_std_ = learned()
    solver_ = learned()
    n_iter_ = learned()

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
        weights = np.ones(len(X)) if weights is None else weights.copy()
        is_used, columns = weights > 0, y.reshape(len(y), -1)
        coordinates, unit = self._coordinates(X, weights, sigma)
        points = coordinates.of(X[is_used], self.n_jobs)
        solver = self._choose_solver(len(points), points.shape[1], alpha)
        moments = Moments.of(columns, "y", weights, self.n_jobs)
        scaling = Scaling.standard(moments, centered=self.fit_intercept)
        sample = Sample(points, scaling.apply(columns[is_used], np.float64), weights[is_used])
        held = self._validation_sample(X_val, y_val, coordinates, scaling)
        recipe = SystemRecipe(RADIAL_FUNCTIONS[self.kernel], bool(self.fit_intercept), self.n_jobs)
        width, curve = sigma and sigma / unit, {}
        with blas_threads(self.n_jobs, len(points)):
            if width is None or isinstance(alpha, str):
                choice = self._tuner(recipe, alpha, sample, held, solver).choose(
                    width, self.verbose
                )
                width = choice.sigma
            if isinstance(alpha, str):
                alpha = choice.path.best(choice.errors)
                with np.errstate(over="ignore"):
                    errors = choice.errors * np.mean(scaling.scale**2)
                curve = {"alphas": choice.path.alphas, "alpha_errors": errors}
            system = recipe.penalized(points, width, alpha, sample.weights)
            solved, offset, n_iter = self._solve(system, solver, sample.targets, scaling)
        dual = np.zeros(columns.shape)
        with np.errstate(over="ignore"):
            dual[is_used] = as_weights(solved * scaling.scale, np.float64)
        freedom = max(len(points) - recipe.has_intercept, 1)
        likeliest = np.sqrt(abs((solved * sample.targets).sum(axis=0)) / freedom) * scaling.scale
        signal = likeliest if self.standardize else np.ones_like(likeliest)
        self._fitted = RegularizationFit(
            rows=np.array(X, compute_dtype(X), order="C"),
            row_weights=weights,
            coordinates=coordinates,
            kernel=self.kernel,
            width=width,
            has_intercept=recipe.has_intercept,
            dtype=result_dtype(X, y, moments).name,
            dual_coef=dual.reshape(y.shape),
            intercept=scaling.undo(offset).reshape(y.shape[1:])[()],
            signal_std=signal.reshape(y.shape[1:])[()],
            sigma=width * unit,
            alpha=alpha,
            solver=solver,
            n_iter=n_iter,
            **curve,
        )
        return self

    @naming_columns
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
        mean = self._fitted.predict(X, self.n_jobs)
        if not return_std:
            return mean
        return mean, self._fitted.deviations(X, self.tol, self.max_iter, self.n_jobs)

    @naming_columns
    def gradient(self, X: ArrayLike) -> Array:
        """The fit's gradient, of shape (rows, features) or (rows, targets, features)."""
        return self._fitted.gradient(self._check_X(X), self.n_jobs)

    def _check_parameters(self) -> tuple[float | None, str | float]:
        check_choice(self.kernel, "kernel", RADIAL_FUNCTIONS)
        check_choice(self.solver, "solver", ("auto", "direct", "cg"))
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        check_integer(self.max_tuning_rows, "max_tuning_rows", 2)
        check_integer(self.max_iter, "max_iter")
        check_real(self.tol, "tol", "(0, 1)")
        check_real(self.validation_fraction, "validation_fraction", "(0, 1)")
        name = "sigma, if not 'auto',"
        sigma = None if is_auto(self.sigma) else check_real(self.sigma, name, "(0, inf)")
        return sigma, check_alpha(self.alpha)

    def _coordinates(self, X: Array, weights: Array, sigma: Any) -> tuple[Coordinates, float]:
        """With the unit of σ in them."""
        d, moments = X.shape[1], Moments.of(X, "X", weights, self.n_jobs)
        matrix = as_norm(self.norm, d)
        if scales_features(self.standardize, sigma is not None or matrix is not None):
            return Coordinates(Scaling.standard(moments), matrix), 1.0
        # A power of two avoids overflow, and is exact. It would change the height of some kernels.
        length = (sigma if matrix is None else None) or moments.deviation.max() or 1.0
        is_free = RADIAL_FUNCTIONS[self.kernel].sigma_power == 0
        unit = 2.0 ** (math.frexp(length)[1] - 1) if is_free else 1.0
        origin = np.zeros(d) if matrix is None else moments.mean
        return Coordinates(Scaling(origin, np.full(d, unit)), matrix), unit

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

    def _validation_sample(
        self, X: Any, y: Any, coordinates: Coordinates, scaling: Scaling
    ) -> Sample | None:
        if X is None and y is None:
            return None
        if X is None or self.alpha != "validation":
            raise ValueError("X_val and y_val go together, and need alpha='validation'.")
        X = finite(self._check_X(X, "X_val"), "X_val", np.float64)
        columns = as_targets(y, len(X), "y_val").reshape(len(X), -1)
        if columns.shape[1] != len(scaling.scale):
            raise ValueError(
                f"y_val has {columns.shape[1]} targets, but y has {len(scaling.scale)}."
            )
        points = coordinates.of(X, self.n_jobs)
        return Sample(points, scaling.apply(columns, np.float64), np.ones(len(X)))

    def _tuner(
        self, recipe: SystemRecipe, alpha: Any, sample: Sample, held: Sample | None, solver: str
    ) -> Tuner:
        rng = np.random.default_rng(seed_from(self.random_state))
        some = sample.distinct(self.max_tuning_rows, rng)
        # The largest eigenvalue grows with the rows, and the least workable alpha with it.
        least = min(_LEAST_ALPHA[solver] * sample.weights.sum() / some.weights.sum(), 1e-3)
        if alpha == "validation" and held is None:
            if (n := len(some.points)) < 2:
                raise ValueError("alpha='validation' needs 2 distinct rows, but got 1 sample.")
            order, n_held = rng.permutation(n), min(math.ceil(self.validation_fraction * n), n - 1)
            some, held = some.on(order[n_held:]), some.on(order[:n_held])
        return Tuner(recipe, alpha, some, held, least)

    def _solve(
        self, system: KernelSystem, solver: str, targets: Array, scaling: Scaling
    ) -> tuple[Array, Array, int]:
        """The weights and the intercept in standard units, and the number of steps."""
        if solver == "direct":
            solution = replace(system, verbose=self.verbose).solve(targets)
            warn_of_misfit(solution.misfit, scaling.scale.max(), "Raise alpha.")
            return solution.weights, solution.coefficients.sum(axis=0), 1
        iterate = NystroemSolver(system, self.tol, self.max_iter, self.verbose)
        weights, offset = iterate(np.hstack([targets, system.terms])), np.zeros(())
        if system.terms.size:
            offset = weights[:, :-1].sum(axis=0) / weights[:, -1].sum()
            weights = weights[:, :-1] - offset * weights[:, -1:]
        return weights, offset, iterate.n_steps
