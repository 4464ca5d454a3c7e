"""Locally weighted regression in any number of features: LOESS as an estimator."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastnets.kernels.local.neighborhoods import KERNELS
from fastnets.models.data.frames import naming_columns
from fastnets.models.data.inputs import (
    as_sample_weight,
    check_choice,
    check_integer,
    check_real,
    is_auto,
)
from fastnets.models.data.norm import split_norm
from fastnets.models.data.scaling import scales_features
from fastnets.models.estimator.base import Regressor, as_targets
from fastnets.models.estimator.state import all_or_nothing, learned
from fastnets.models.local.fitted import LocalFit
from fastnets.models.local.fitting import LocalRequest, fit_local
from fastnets.models.local.observations import Effort
from fastnets.models.local.smoother import LocalSettings
from fastnets.models.local.statistics import LocalStatistics
from fastnets.models.tuning.bars import check_interval
from fastnets.runtime import Array, thread_count

_MOST_TERMS = 1000


class LocallyWeightedRegressor(Regressor):
    """Fits a weighted polynomial around each query. With ``alpha=0`` it is R's ``loess``.

    With none of ``n_neighbors``, ``span`` and ``bandwidth``, leave-one-out chooses the number of
    neighbours. Equal rows of X then count as one neighbour, and rows without weight as none.

    Parameters
    ----------
    n_neighbors : int, optional
        How many rows each fit uses.
    span : float, optional
        The same, as a share of the rows. Above 1, it widens the bandwidth by its square root.
    bandwidth : float, optional
        The kernel's width. The default is the distance to the last neighbour. Given alone, it
        weights all the rows.
    norm : "auto", "diagonal", "full", None or array-like of shape (k, n_features), default="auto"
        The matrix C of the distance ‖C(x − q)‖. "auto" learns it, unless a neighbourhood is given.
        The next two force a form, and None is Euclidean.
    kernel : {"tricube", "epanechnikov", "uniform", "gaussian", "inverse_distance"}
        The weight, as a function of distance over bandwidth.
    degree : {0, 1, 2}, default=1
        The degree of the polynomial.
    alpha : float or "auto", default="auto"
        The ridge on all but the constant term. "auto" chooses it by leave-one-out, and lets the
        fit fall back to the neighbours' mean where a query lies outside them.
    robust_iter : int, default=0
        How many times to refit with less weight on large residuals. R's "symmetric" is 3.
    solver : {"exact", "gradient"}, default="exact"
        "gradient" reaches the same fit by the batch gradient rule.
    standardize : bool or "auto", default="auto"
        Whether to divide the features by their trimmed standard deviations. "auto" does, unless
        ``bandwidth`` or a matrix ``norm`` is given.
    n_jobs : int, optional
        The number of threads. The default is every core.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    n_neighbors_ : int or None
        The number of neighbours in use. None means all rows, under ``bandwidth``.
    alpha_ : float
        The ridge in use.
    norm_ : ndarray of shape (k, n_features)
        The C in use, in the units of X.
    scale_ : ndarray of shape (n_features,)
        What each feature is divided by.
    robust_weights_ : ndarray, shaped like y
        The robustness weights of the last fit. Outliers have 0.
    """

    _fitted: LocalFit

    n_neighbors_ = learned("settings.n_neighbors")
    alpha_ = learned()
    norm_ = learned("coordinates.norm")
    scale_ = learned("x_scaling.scale")
    robust_weights_ = learned()

    def __init__(
        self,
        n_neighbors: int | None = None,
        *,
        span: float | None = None,
        bandwidth: float | None = None,
        norm: ArrayLike | str | None = "auto",
        kernel: str = "tricube",
        degree: int = 1,
        alpha: float | str = "auto",
        robust_iter: int = 0,
        solver: str = "exact",
        standardize: bool | str = "auto",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.span = span
        self.bandwidth = bandwidth
        self.norm = norm
        self.kernel = kernel
        self.degree = degree
        self.alpha = alpha
        self.robust_iter = robust_iter
        self.solver = solver
        self.standardize = standardize
        self.n_jobs = n_jobs
        self.verbose = verbose

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Stores the data, chooses what was left open, and runs the robust passes.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
            Multiplies the kernel's weights. Standard errors take it as an inverse variance.
        """
        X = self._start_fit(X)
        y = as_targets(y, len(X))
        weights = as_sample_weight(sample_weight, len(X))
        weights = np.ones(len(X)) if weights is None else weights
        self._fitted = fit_local(X, y, weights, self._request(*X.shape), self._effort)
        return self

    @naming_columns
    def predict(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The value of the local fit at each row of X.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
        return_std : bool, default=False
            Whether to return the values' standard errors too.

        Returns
        -------
        values : ndarray of shape (n_queries,) or (n_queries, n_outputs)
        errors : ndarray of the same shape, if ``return_std``
        """
        answer = self._fitted.with_errors if return_std else self._fitted.predict
        return answer(self._check_X(X), self._effort)

    @naming_columns
    def predict_interval(
        self, X: ArrayLike, confidence: float = 0.95, kind: str = "prediction"
    ) -> tuple[Array, Array]:
        """The lower and upper ends of an interval around each prediction.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
        confidence : float, default=0.95
        kind : {"prediction", "confidence"}, default="prediction"
            Whether the interval is for a new observation of weight 1, or for the mean.

        Returns
        -------
        lower, upper : ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        wanted = check_interval(confidence, kind)
        return self._fitted.interval(self._check_X(X), *wanted, self._effort)

    @naming_columns
    def gradient(self, X: ArrayLike) -> Array:
        """The slopes of the local fit at each row of X, which estimate the function's gradient.

        The shape is (n_queries, n_features), or (n_queries, n_outputs, n_features) for a 2-D y.
        """
        return self._fitted.gradient(self._check_X(X), self._effort)

    def statistics(self) -> LocalStatistics:
        """The residual scale and the degrees of freedom, which R reports as ``s`` and ``df``."""
        return self._fitted.statistics(self._effort)

    @property
    def _effort(self) -> Effort:
        return Effort(self.n_jobs, self.verbose)

    def _request(self, n_rows: int, n_features: int) -> LocalRequest:
        check_choice(self.kernel, "kernel", KERNELS)
        check_choice(self.degree, "degree", (0, 1, 2))
        check_choice(self.solver, "solver", ("exact", "gradient"))
        thread_count(self.n_jobs)
        k, bandwidth, stretch, ridge = None, None, 1.0, 0.0
        if self.n_neighbors is not None and self.span is not None:
            raise ValueError("Give n_neighbors or span, not both.")
        if self.n_neighbors is not None:
            k = check_integer(self.n_neighbors, "n_neighbors")
            if k > n_rows:
                raise ValueError(f"n_neighbors={k} is more than the rows of X, n_samples={n_rows}.")
        if self.span is not None:
            span = check_real(self.span, "span", "(0, inf)")
            k, stretch = max(min(int(n_rows * min(span, 1) + 1e-5), n_rows), 1), max(span, 1.0)
        if self.bandwidth is not None:
            bandwidth = check_real(self.bandwidth, "bandwidth", "[1e-100, 1e100]")
        if not is_auto(self.alpha):
            ridge = check_real(self.alpha, 'alpha, unless "auto",')
        by_gradient = self.solver == "gradient"
        settings = LocalSettings(
            self.kernel, int(self.degree), by_gradient, k, bandwidth, stretch, ridge
        )
        form, matrix = split_norm(self.norm, n_features)
        if settings.n_terms(n_features if matrix is None else len(matrix)) > _MOST_TERMS:
            raise ValueError(
                f"A polynomial of degree {self.degree} in {n_features} features has more than "
                f"{_MOST_TERMS} terms. Use a lower degree or fewer features."
            )
        return LocalRequest(
            settings,
            is_auto(self.alpha) and settings.degree > 0,
            scales_features(self.standardize, bandwidth is not None or matrix is not None),
            check_integer(self.robust_iter, "robust_iter", 0),
            None if form == "auto" and not settings.is_open else form,
            matrix,
        )
