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
from fastnets.models.data.norm import Coordinates, split_norm
from fastnets.models.data.scaling import Moments, Scaling, result_dtype, scales_features
from fastnets.models.estimator.base import Regressor, as_targets, seed_from
from fastnets.models.estimator.state import all_or_nothing, learned
from fastnets.models.regularization.fitted import RegularizationFit
from fastnets.models.regularization.fitting import error_bars, few_rows, solve
from fastnets.models.regularization.nystroem_solver import NystroemSolver
from fastnets.models.regularization.tuning import Request, Rows, choose
from fastnets.models.solvers.kernel_system import KernelSystem
from fastnets.models.solvers.ridge_path import check_alpha, one_or_each
from fastnets.models.tuning.bars import check_interval, interval
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads, fits_in_memory, refuse_oversized

_MOST_ROWS_FOR_DIRECT = 20_000
# Shares of the largest eigenvalue. Below them, rounding spoils the solution or stalls the steps.
_LEAST_ALPHA = {"direct": 1e-12, "cg": 1e-7}


class RegularizationNetwork(Regressor):
    """Kernel ridge regression that chooses its own norm, kernel, width and penalty.

    The fit is Σ wⱼ φ(‖C(x − xⱼ)‖) + b, where (G + αI) w + b = d and Σ wⱼ = 0.

    Parameters
    ----------
    kernel : str, default="auto"
        Any kernel of `kernel_matrix`. "auto" chooses among "exponential", "matern32", "matern52"
        and "gaussian", and is the last if ``sigma`` is given.
    sigma : float or "auto", default="auto"
        The width.
    norm : "auto", "diagonal", "full", None or array-like of shape (k, n_features), default="auto"
        The matrix C. "auto" learns it, unless ``sigma`` is given, in the form with the least
        held-out error. The next two force a form, and None is Euclidean.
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
        given in numbers.
    max_tuning_rows : int, default=4000
        The most rows on which alphas are scored.
    validation_fraction : float, default=0.2
        The share held out by ``alpha="validation"`` when there is no ``X_val``.
    tol : float, default=1e-7
        The relative residual at which "cg" stops.
    max_iter : int, default=500
        The most steps that "cg" takes.
    random_state : int, RandomState, Generator or None, default=0
        Draws those rows, and the rows held out.
    verbose : bool, default=False
        Whether to show progress bars.
    n_jobs : int, optional
        Threads; all cores by default.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n_samples,) or (n_samples, n_targets)
    intercept_ : float or ndarray of shape (n_targets,)
    X_fit_ : ndarray of shape (n_samples, n_features)
    kernel_ : str
    norm_ : ndarray of shape (k, n_features)
        The C in use, in the units of X.
    sigma_ : float
        In the distance of ``norm_``.
    alpha_ : float, or ndarray of shape (n_targets,) if the targets need different ones
    alphas_, alpha_errors_ : ndarray
        The alphas tried and their mean squared errors, if ``alpha`` is not a number.
    signal_std_, noise_std_ : float or ndarray of shape (n_targets,)
        The scale of the Gaussian process that the fit stands for, and of the noise about it.
    solver_ : str
    n_iter_ : int
    """

    _fitted: RegularizationFit

    dual_coef_ = learned()
    intercept_ = learned()
    X_fit_ = learned("rows")
    kernel_ = learned()
    norm_ = learned()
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
        kernel: str = "auto",
        *,
        sigma: float | str = "auto",
        norm: ArrayLike | str | None = "auto",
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
        form, given = split_norm(self.norm, X.shape[1])
        coordinates, unit = self._coordinates(X, weights, sigma, given)
        points = coordinates.of(X[is_used], self.n_jobs)
        solver = self._choose_solver(len(points), points.shape[1], alpha)
        moments = Moments.of(columns, "y", weights, self.n_jobs)
        scaling = Scaling.standard(moments, centered=self.fit_intercept)
        rows = Rows(points, scaling.apply(columns[is_used], np.float64), weights[is_used])
        request = self._request(sigma and sigma / unit, form, alpha, solver)
        with blas_threads(self.n_jobs, len(points)):
            choice = choose(request, rows, self._validation(X_val, y_val, coordinates, scaling))
            rows, iterative = (
                rows.through(choice.matrix),
                self._iterative if solver == "cg" else None,
            )
            solved, offset, n_iter = solve(request, choice, rows, scaling, iterative)
        dual = np.zeros(columns.shape)
        with np.errstate(over="ignore"):
            dual[is_used] = as_weights(solved * scaling.scale, np.float64)
            errors = None if choice.errors is None else choice.errors * np.mean(scaling.scale**2)
        freedom = max(len(points) - request.has_intercept, 1)
        likeliest = np.sqrt(abs((solved * rows.targets).sum(axis=0)) / freedom) * scaling.scale
        signal = likeliest if self.standardize else np.ones_like(likeliest)
        self._fitted = RegularizationFit(
            rows=np.array(X, compute_dtype(X), order="C"),
            row_weights=weights,
            coordinates=replace(coordinates, matrix=choice.matrix if form else given),
            kernel=choice.kernel,
            width=choice.width,
            has_intercept=request.has_intercept,
            dtype=result_dtype(X, y, moments).name,
            dual_coef=dual.reshape(y.shape),
            intercept=scaling.undo(offset).reshape(y.shape[1:])[()],
            signal_std=signal.reshape(y.shape[1:])[()],
            sigma=choice.width * unit,
            alpha=one_or_each(choice.penalties),
            solver=solver,
            n_iter=n_iter,
            alphas=choice.alphas,
            alpha_errors=errors,
            bars=error_bars(choice, X[is_used], rows, scaling),
            few_rows=few_rows(choice, rows, scaling),
        )
        return self

    @naming_columns
    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The fit at each row, and optionally the standard deviation of the fitted function.

        The first use of ``return_std`` factorises the matrix again, and keeps the factor. Where
        targets differ in alpha and their factors would pass 256 MB, each use factorises anew.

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
        return mean, self._fitted.deviations(X, False, self._iterative, self.n_jobs)

    @naming_columns
    def predict_interval(
        self, X: ArrayLike, confidence: float = 0.95, kind: str = "prediction"
    ) -> tuple[Array, Array]:
        """The lower and upper ends of an interval around each prediction.

        ``kind`` is "prediction" for a new observation of weight 1, or "confidence" for the mean.
        """
        (confidence, adds_noise), X = check_interval(confidence, kind), self._check_X(X)
        deviations = self._fitted.deviations(X, adds_noise, self._iterative, self.n_jobs)
        reaches = self._fitted.reaches(confidence, adds_noise)
        return interval(self._fitted.predict(X, self.n_jobs), deviations, reaches)

    @naming_columns
    def gradient(self, X: ArrayLike) -> Array:
        """The fit's gradient, of shape (rows, features) or (rows, targets, features)."""
        return self._fitted.gradient(self._check_X(X), self.n_jobs)

    def _check_parameters(self) -> tuple[float | None, str | float]:
        check_choice(self.kernel, "kernel", ("auto", *RADIAL_FUNCTIONS))
        check_choice(self.solver, "solver", ("auto", "direct", "cg"))
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        check_integer(self.max_tuning_rows, "max_tuning_rows", 2)
        check_integer(self.max_iter, "max_iter")
        check_real(self.tol, "tol", "(0, 1)")
        check_real(self.validation_fraction, "validation_fraction", "(0, 1)")
        name = "sigma, if not 'auto',"
        sigma = None if is_auto(self.sigma) else check_real(self.sigma, name, "(0, inf)")
        return sigma, check_alpha(self.alpha)

    def _coordinates(
        self, X: Array, weights: Array, sigma: Any, matrix: Array | None
    ) -> tuple[Coordinates, float]:
        """With the unit of σ in them."""
        d, moments = X.shape[1], Moments.of(X, "X", weights, self.n_jobs)
        if scales_features(self.standardize, sigma is not None or matrix is not None):
            return Coordinates(Scaling.standard(moments), matrix), 1.0
        # A power of two avoids overflow, and is exact. It would change the height of some kernels.
        length = (sigma if matrix is None else None) or moments.deviation.max() or 1.0
        is_free = RADIAL_FUNCTIONS[self._plain_kernel].sigma_power == 0
        unit = 2.0 ** (math.frexp(length)[1] - 1) if is_free else 1.0
        origin = np.zeros(d) if matrix is None else moments.mean
        return Coordinates(Scaling(origin, np.full(d, unit)), matrix), unit

    def _choose_solver(self, n: int, n_features: int, alpha: str | float) -> str:
        radial = RADIAL_FUNCTIONS[self._plain_kernel]
        can_iterate = alpha != 0 and radial.is_positive_definite(n_features)
        needs = "needs alpha above 0 and a positive definite kernel, such as 'gaussian'"
        if self.solver == "cg" and not can_iterate:
            raise ValueError(f"solver='cg' {needs}.")
        is_large = n > _MOST_ROWS_FOR_DIRECT or not fits_in_memory(8 * n * n)
        if self.solver == "cg" or (self.solver == "auto" and is_large and can_iterate):
            return "cg"
        advice = f"Use RBFNetworkRegressor, or solver='cg', which {needs}."
        refuse_oversized(8 * n * n, f"A direct solve for {n:,} rows", advice)
        return "direct"

    def _validation(
        self, X: Any, y: Any, coordinates: Coordinates, scaling: Scaling
    ) -> Rows | None:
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
        return Rows(points, scaling.apply(columns, np.float64), np.ones(len(X)))

    def _request(
        self, width: float | None, form: str | None, alpha: str | float, solver: str
    ) -> Request:
        """A given width is a length in the user's own norm and kernel, so "auto" leaves both."""
        return Request(
            self._plain_kernel if width else self.kernel,
            width,
            None if width and form == "auto" else form,
            alpha,
            bool(self.fit_intercept),
            _LEAST_ALPHA[solver],
            self.max_tuning_rows,
            self.validation_fraction,
            np.random.default_rng(seed_from(self.random_state)),
            self.verbose,
            self.n_jobs,
        )

    @property
    def _plain_kernel(self) -> str:
        """All of the candidates for "auto" are positive definite and of one height, as this is."""
        return "gaussian" if self.kernel == "auto" else self.kernel

    def _iterative(self, system: KernelSystem) -> NystroemSolver:
        return NystroemSolver(system, self.tol, self.max_iter, self.verbose)
