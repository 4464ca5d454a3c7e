"""Locally weighted regression in any number of features: LOESS as an estimator."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit
from tqdm.auto import tqdm

from fastnets.kernels.local.neighborhoods import KERNELS
from fastnets.kernels.local.regression import Fits
from fastnets.models.data.arrays import compute_dtype
from fastnets.models.data.copies import distinct_rows
from fastnets.models.data.inputs import (
    as_sample_weight,
    check_choice,
    check_integer,
    check_real,
    finite,
    finite_blocks,
    is_auto,
)
from fastnets.models.data.scaling import Scaling, scales_features
from fastnets.models.estimator.base import Regressor, as_targets
from fastnets.models.estimator.state import all_or_nothing
from fastnets.models.local.robustness import robustness_weights
from fastnets.models.local.scaling import binary_scaling, trimmed_scaling
from fastnets.models.local.selection import Replicates, choose
from fastnets.models.local.sites import Sites, SiteTargets
from fastnets.models.local.smoother import Geometry, LocalSettings, Report, Smoother
from fastnets.models.local.statistics import LocalStatistics, pseudovalues, summarize
from fastnets.runtime import Array, thread_count

_MOST_TERMS = 1000
_LARGEST = 1e50  # Fourth powers of lengths, and of their reciprocals, stay within float64.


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
    kernel : {"tricube", "epanechnikov", "uniform", "gaussian", "inverse_distance"}
        The weight, as a function of distance over bandwidth.
    degree : {0, 1, 2}, default=1
        The degree of the polynomial.
    alpha : float or "auto", default="auto"
        The ridge on all but the constant term. "auto" chooses it by leave-one-out.
    robust_iter : int, default=0
        How many times to refit with less weight on large residuals. R's "symmetric" is 3.
    solver : {"exact", "gradient"}, default="exact"
        "gradient" reaches the same fit by the batch gradient rule.
    standardize : bool or "auto", default="auto"
        Whether to divide the features by their trimmed standard deviations. "auto" does, unless
        ``bandwidth`` is given.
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
    scale_ : ndarray of shape (n_features,)
        What each feature is divided by.
    robust_weights_ : ndarray, shaped like y
        The robustness weights of the last fit. Outliers have 0.
    """

    def __init__(
        self,
        n_neighbors: int | None = None,
        *,
        span: float | None = None,
        bandwidth: float | None = None,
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
        self._dtype, self._output_shape = compute_dtype(X).name, y.shape[1:]
        self._weight_unit = float(weights.max())
        self._settings = settings = self._check_settings(*X.shape)
        choose_size = settings.n_neighbors is None and settings.bandwidth is None
        choose_ridge = isinstance(self.alpha, str) and settings.degree > 0

        X, y = finite(X, "X", np.float64), finite(y, "y", np.float64).reshape(len(X), -1)
        robust_weights = np.ones(y.shape)
        rows = np.flatnonzero(weights) if choose_size and not weights.all() else slice(None)
        self._store_sites(X[rows], choose_size)
        self._y_scaling = binary_scaling(y[rows])
        if not (choose_ridge or settings.ridge):
            # R's answer to a singular fit depends on y's zero, so y is not shifted.
            self._y_scaling = binary_scaling(np.array([0 * y[0], np.abs(y[rows]).max(axis=0)]))
        self._y = self._y_scaling.apply(y[rows], np.float64)
        self._weights, self._robust = weights[rows] / self._weight_unit, np.ones((len(self._y), 1))

        for iteration in range(check_integer(self.robust_iter, "robust_iter", 0) + 1):
            if iteration and not self._reweigh():
                break
            smoothers = self._smoothers
            if choose_size or choose_ridge:
                replicates = [
                    Replicates(smoother, self._sites.of_row, *layer)
                    for smoother, layer in zip(smoothers, self._layers(), strict=True)
                ]
                self._settings = choose(
                    smoothers,
                    replicates,
                    settings,
                    choose_size,
                    choose_ridge,
                    self.n_jobs,
                    self.verbose,
                )
        robust_weights[rows] = self._robust
        self.robust_weights_ = robust_weights.reshape(-1, *self._output_shape)
        self.n_neighbors_ = self._settings.n_neighbors
        self.alpha_ = self._settings.ridge * self._weight_unit
        self.scale_ = self._scaling.scale.copy()
        return self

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
        X = self._check_X(X)
        values, errors = self._allocate(X), self._allocate(X) if return_std else None
        noise = self._statistics.residual_scale if return_std else None
        for rows, fits in self._stream(X, ["variances"] if return_std else []):
            self._deliver(values, rows, fits.values[:, 0], self._y_scaling.shift)
            if errors is not None:
                self._deliver(errors, rows, noise * np.sqrt(fits.variances), 0.0)
        return values if errors is None else (values, errors)

    def predict_interval(
        self, X: ArrayLike, confidence: float = 0.95, kind: str = "prediction"
    ) -> tuple[Array, Array]:
        """The lower and upper ends of an interval around each prediction, from Student's t.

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
        confidence = check_real(confidence, "confidence", "(0, 1)")
        check_choice(kind, "kind", ("prediction", "confidence"))
        X = self._check_X(X)
        ends = self._allocate(X), self._allocate(X)
        t = stdtrit(self._statistics.degrees_of_freedom, (1 + confidence) / 2)
        for rows, fits in self._stream(X, ["variances"]):
            variances = fits.variances + (kind == "prediction") * self._weight_unit
            margins = t * self._statistics.residual_scale * np.sqrt(variances)
            for end, margin in zip(ends, (-margins, margins), strict=True):
                self._deliver(end, rows, fits.values[:, 0] + margin, self._y_scaling.shift)
        return ends

    def gradient(self, X: ArrayLike) -> Array:
        """The slopes of the local fit at each row of X, which estimate the function's gradient.

        The shape is (n_queries, n_features), or (n_queries, n_outputs, n_features) for a 2-D y.
        """
        X = self._check_X(X)
        if self._settings.degree == 0:
            raise ValueError("A fit of degree 0 has no slopes. Use degree 1 or 2.")
        slopes = self._allocate(X, X.shape[1])
        for rows, fits in self._stream(X, ["slopes"]):
            self._deliver(slopes, rows, fits.slopes / self._scaling.scale, 0.0)
        return slopes

    def statistics(self) -> LocalStatistics:
        """The residual scale and the degrees of freedom, which R reports as ``s`` and ``df``."""
        self._check_fitted()
        scale = self._statistics.residual_scale * self._y_scaling.scale * self._weight_unit**0.5
        return replace(self._statistics, residual_scale=scale.reshape(self._output_shape)[()])

    def _check_settings(self, n_rows: int, n_features: int) -> LocalSettings:
        check_choice(self.kernel, "kernel", KERNELS)
        check_choice(self.degree, "degree", (0, 1, 2))
        check_choice(self.solver, "solver", ("exact", "gradient"))
        check_choice(self.standardize, "standardize", ("auto", True, False))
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
            ridge = check_real(self.alpha, 'alpha, unless "auto",') / self._weight_unit
        by_gradient = self.solver == "gradient"
        settings = LocalSettings(
            self.kernel, int(self.degree), by_gradient, k, bandwidth, stretch, min(ridge, 1e300)
        )
        if settings.n_terms(n_features) > _MOST_TERMS:
            raise ValueError(
                f"A polynomial of degree {self.degree} in {n_features} features has more than "
                f"{_MOST_TERMS} terms. Use a lower degree or fewer features."
            )
        return settings

    def _store_sites(self, X: Array, count_once: bool) -> None:
        firsts, of_row = distinct_rows(X)
        points = X.take(firsts, axis=0)
        if scales_features(self.standardize, self.bandwidth is not None):
            self._scaling = trimmed_scaling(points if count_once else X)
        else:
            self._scaling = Scaling.identity(X.shape[1])
        points = self._standard(points)
        if 0 < np.abs(points).max() < 1 / _LARGEST:
            raise ValueError(f"X is smaller than {1 / _LARGEST} in size. Use standardize=True.")
        counts = np.ones(len(points)) if count_once else np.bincount(of_row).astype(np.float64)
        self._sites = Sites(points, counts, of_row)

    def _standard(self, X: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            standard = self._scaling.apply(X, np.float64)
        if not np.abs(standard).max() <= _LARGEST:
            raise ValueError(
                f"X has values beyond ±{_LARGEST} after scaling, which is too far out."
            )
        return standard

    def _layers(self) -> Iterator[tuple[Array, Array]]:
        """Targets and their weights: one layer for all outputs, or one each after a robust pass."""
        columns = np.hsplit(self._y, self._robust.shape[1])
        return zip(columns, self._weights * self._robust.T, strict=True)

    @cached_property
    def _smoothers(self) -> list[Smoother]:
        return self._build_smoothers(Geometry(self._sites, self.n_jobs))

    def _build_smoothers(self, geometry: Geometry) -> list[Smoother]:
        variances = 1 / np.where(self._weights > 1e-300, self._weights, np.inf)
        layers = (SiteTargets.of(self._sites, *layer, variances) for layer in self._layers())
        return [Smoother(geometry, targets) for targets in layers]

    def _reweigh(self) -> bool:
        """One robust pass, unless it would leave an output no weight."""
        residuals, previous = self._y - self._fitted(), np.broadcast_to(self._robust, self._y.shape)
        ranges = np.ptp(self._y, axis=0)
        robust = np.column_stack([*map(robustness_weights, residuals.T, previous.T, ranges)])
        if not (self._weights * robust.T).any(axis=1).all():
            return False
        self._robust = robust
        self._smoothers = self._build_smoothers(self._smoothers[0].geometry)
        return True

    def _fitted(self) -> Array:
        with self._progress(len(self._sites.points) * len(self._smoothers)) as report:
            return self._fit_at(self._sites.points, [], report).values[self._sites.of_row, 0]

    @cached_property
    def _statistics(self) -> LocalStatistics:
        y, geometry = self._y, self._smoothers[0].geometry
        if (self._robust != 1).any():
            y = pseudovalues(y, self._fitted(), self._weights, self._robust)
        with self._progress(len(self._sites.points)) as report:
            data = geometry, self._sites, y, self._weights
            return summarize(*data, self._settings, self.n_jobs, report)

    @contextmanager
    def _progress(self, n_fits: int) -> Iterator[Report]:
        if not self.verbose:  # Even a disabled bar costs a good part of a one-row prediction.
            yield lambda count: None
            return
        with tqdm(total=n_fits, unit="fit") as bar:
            yield bar.update

    def _fit_at(self, queries: Array, extras: Collection[str], report: Report) -> Fits:
        parts = [
            smoother.fit(queries, self._settings, self.n_jobs, extras, report)
            for smoother in self._smoothers
        ]
        if len(parts) == 1:
            return parts[0]
        return parts[0]._replace(
            values=np.concatenate([part.values for part in parts], axis=2),
            slopes=np.concatenate([part.slopes for part in parts], axis=1),
            variances=np.concatenate([part.variances for part in parts], axis=1),
        )

    def _stream(self, X: Array, extras: Collection[str]) -> Iterator[tuple[slice, Fits]]:
        with self._progress(len(X) * len(self._smoothers)) as report:
            for rows, block in finite_blocks(X, "X", np.float64):
                yield rows, self._fit_at(self._standard(block), extras, report)

    def _allocate(self, X: Array, *trailing: int) -> Array:
        return np.empty((len(X), *self._output_shape, *trailing), compute_dtype(self._dtype, X))

    def _deliver(self, result: Array, rows: slice, standard: Array, shift: Array | float) -> None:
        """Stores results in y's units."""
        scale = self._y_scaling.scale.reshape(-1, *[1] * (standard.ndim - 2))
        block = result[rows]
        with np.errstate(over="ignore"):
            block[...] = (standard * scale + shift).reshape(block.shape)
        if np.count_nonzero(np.isfinite(block)) < block.size:
            raise ValueError(
                f"A result overflows {result.dtype}: y is too large, or X too far out."
            )
