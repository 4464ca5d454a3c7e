"""Fits a local regression: stores the rows, chooses what was left open, and runs robust passes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastnets.kernels.norm import map_rows
from fastnets.models.data.copies import distinct_rows
from fastnets.models.data.inputs import finite
from fastnets.models.data.norm import Coordinates, middle_of
from fastnets.models.data.scaling import Scaling, result_dtype
from fastnets.models.local.fitted import LocalFit
from fastnets.models.local.observations import Effort, Observations
from fastnets.models.local.peaks import PeakKeeper
from fastnets.models.local.robustness import robustness_weights
from fastnets.models.local.scaling import (
    binary_scaling,
    refuse_tiny,
    standard_points,
    trimmed_scaling,
)
from fastnets.models.local.selection import Selector
from fastnets.models.local.sites import Sites
from fastnets.models.local.smoother import LocalSettings
from fastnets.models.tuning.tuner import tune
from fastnets.runtime import Array

_CLEARLY = 1.15  # A quick score is rough.


class LocalRequest(NamedTuple):
    """Checked parameters. The ridge is in the units of the user's sample weights."""

    settings: LocalSettings
    chooses_ridge: bool
    scales_features: bool
    n_robust_passes: int
    form: str | None
    """Of the norm to learn."""
    matrix: Array | None
    """The norm that was given."""


def fit_local(
    X: Array, y: Array, weights: Array, request: LocalRequest, effort: Effort
) -> LocalFit:
    dtype, robust_weights, unit = result_dtype(X, y).name, np.ones(y.shape), float(weights.max())
    X, y = finite(X, "X", np.float64), finite(y, "y", np.float64).reshape(len(X), -1)
    given = replace(request.settings, ridge=min(request.settings.ridge / unit, 1e300))
    kept = np.flatnonzero(weights) if given.is_open and not weights.all() else slice(None)
    sites, x_scaling = _sites_of(X[kept], request, effort)
    y_scaling = binary_scaling(y[kept])
    if not (request.chooses_ridge or given.ridge):
        # R's answer to a singular fit depends on y's zero, so y is not shifted.
        y_scaling = binary_scaling(np.array([0 * y[0], np.abs(y[kept]).max(axis=0)]))
    targets = y_scaling.apply(y[kept], np.float64)
    rows = Observations(
        sites, targets, weights[kept] / unit, np.ones((len(targets), 1)), request.matrix
    )
    selector, chosen = Selector(rows, given, request.chooses_ridge, effort), None
    if request.form and (found := _with_learned_norm(selector, request.form)):
        rows, chosen = found
    is_anything_open = given.is_open or request.chooses_ridge
    settings = chosen or (replace(selector, rows=rows).choose() if is_anything_open else given)
    for _ in range(request.n_robust_passes):
        robust = _robust_weights(rows, settings, effort)
        if not (rows.weights * robust.T).any(axis=1).all():  # An output would have no weight.
            break
        rows = replace(rows, robust=robust)
        settings = replace(selector, rows=rows).choose() if is_anything_open else given
    robust_weights.reshape(y.shape)[kept] = rows.robust
    return LocalFit(rows, settings, x_scaling, y_scaling, unit, dtype, robust_weights)


def _with_learned_norm(
    plain: Selector, form: str
) -> tuple[Observations, LocalSettings | None] | None:
    """The rows under the norm, and any settings that were chosen on the way.

    The norm is learned for a global fit, so "auto" also asks whether it suits local ones.
    """
    rows, sites, n_jobs = plain.rows, plain.rows.sites, plain.effort.n_jobs
    if form == "auto" and sites.points.shape[1] == 1:
        return None
    points = sites.points[sites.of_row]
    matrix = tune(points, rows.y, rows.weights, norm=form, kernel="matern32", n_jobs=n_jobs).matrix
    if matrix is None:
        return None
    placed = replace(sites, points=map_rows(sites.points, matrix, n_jobs))
    rows = replace(rows, sites=placed, matrix=matrix)
    if form != "auto":
        return rows, None
    settings = (learned := replace(plain, rows=rows)).choose()
    errors = [each.error_at(settings.n_neighbors) for each in (learned, plain)]
    return None if errors[0] > _CLEARLY * errors[1] else (rows, settings)


def _sites_of(X: Array, request: LocalRequest, effort: Effort) -> tuple[Sites, Scaling]:
    firsts, of_row = distinct_rows(X)
    points, counts_once = X.take(firsts, axis=0), request.settings.is_open
    scaling = Scaling.identity(X.shape[1])
    if request.scales_features:
        scaling = trimmed_scaling(points if counts_once else X)
    elif request.matrix is not None:
        scaling = replace(scaling, shift=middle_of(points))
    coordinates = Coordinates(scaling, request.matrix)
    points = refuse_tiny(standard_points(points, coordinates, effort.n_jobs))
    counts = np.ones(len(points)) if counts_once else np.bincount(of_row).astype(np.float64)
    return Sites(points, counts, of_row), scaling


def _robust_weights(rows: Observations, settings: LocalSettings, effort: Effort) -> Array:
    residuals = rows.y - rows.fitted_values(settings, effort)
    previous, ranges = np.broadcast_to(rows.robust, rows.y.shape), np.ptp(rows.y, axis=0)
    plain = map(robustness_weights, residuals.T, previous.T, ranges)
    geometry = rows.smoothers(effort.n_jobs)[0].geometry
    keeper = PeakKeeper(geometry, rows.sites, rows.weights, settings)
    return np.column_stack([*map(keeper.spare, rows.y.T, residuals.T, plain)])
