"""Fits a local regression: stores the rows, chooses what was left open, and runs robust passes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastnets.models.data.copies import distinct_rows
from fastnets.models.data.inputs import finite
from fastnets.models.data.scaling import Scaling, result_dtype
from fastnets.models.local.fitted import Effort, LocalFit, Observations
from fastnets.models.local.peaks import PeakKeeper
from fastnets.models.local.robustness import robustness_weights
from fastnets.models.local.scaling import (
    binary_scaling,
    refuse_tiny,
    standard_points,
    trimmed_scaling,
)
from fastnets.models.local.selection import choose
from fastnets.models.local.sites import Sites
from fastnets.models.local.smoother import LocalSettings
from fastnets.runtime import Array


class LocalRequest(NamedTuple):
    """Checked parameters. The ridge is in the units of the user's sample weights."""

    settings: LocalSettings
    chooses_ridge: bool
    scales_features: bool
    n_robust_passes: int

    @property
    def chooses_size(self) -> bool:
        return self.settings.n_neighbors is None and self.settings.bandwidth is None


def fit_local(
    X: Array, y: Array, weights: Array, request: LocalRequest, effort: Effort
) -> LocalFit:
    dtype, robust_weights, unit = result_dtype(X, y).name, np.ones(y.shape), float(weights.max())
    X, y = finite(X, "X", np.float64), finite(y, "y", np.float64).reshape(len(X), -1)
    given = settings = replace(request.settings, ridge=min(request.settings.ridge / unit, 1e300))
    kept = np.flatnonzero(weights) if request.chooses_size and not weights.all() else slice(None)
    sites, x_scaling = _sites_of(X[kept], request)
    y_scaling = binary_scaling(y[kept])
    if not (request.chooses_ridge or settings.ridge):
        # R's answer to a singular fit depends on y's zero, so y is not shifted.
        y_scaling = binary_scaling(np.array([0 * y[0], np.abs(y[kept]).max(axis=0)]))
    targets = y_scaling.apply(y[kept], np.float64)
    rows = Observations(sites, targets, weights[kept] / unit, np.ones((len(targets), 1)))
    for iteration in range(request.n_robust_passes + 1):
        if iteration:
            robust = _robust_weights(rows, settings, effort)
            if not (rows.weights * robust.T).any(axis=1).all():  # An output would have no weight.
                break
            rows = replace(rows, robust=robust)
        if request.chooses_size or request.chooses_ridge:
            settings = choose(rows, given, request.chooses_size, request.chooses_ridge, effort)
    robust_weights.reshape(y.shape)[kept] = rows.robust
    return LocalFit(rows, settings, x_scaling, y_scaling, unit, dtype, robust_weights)


def _sites_of(X: Array, request: LocalRequest) -> tuple[Sites, Scaling]:
    firsts, of_row = distinct_rows(X)
    points, counts_once = X.take(firsts, axis=0), request.chooses_size
    scaling = Scaling.identity(X.shape[1])
    if request.scales_features:
        scaling = trimmed_scaling(points if counts_once else X)
    points = refuse_tiny(standard_points(points, scaling))
    counts = np.ones(len(points)) if counts_once else np.bincount(of_row).astype(np.float64)
    return Sites(points, counts, of_row), scaling


def _robust_weights(rows: Observations, settings: LocalSettings, effort: Effort) -> Array:
    residuals = rows.y - rows.fitted_values(settings, effort)
    previous, ranges = np.broadcast_to(rows.robust, rows.y.shape), np.ptp(rows.y, axis=0)
    plain = map(robustness_weights, residuals.T, previous.T, ranges)
    geometry = rows.smoothers(effort.n_jobs)[0].geometry
    keeper = PeakKeeper(geometry, rows.sites, rows.weights, settings)
    return np.column_stack([*map(keeper.spare, rows.y.T, residuals.T, plain)])
