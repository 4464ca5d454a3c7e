"""The error bars of a local regression that tuned itself, from its held-out errors."""

import numpy as np

from fastnets.models.local.held_out import HeldOut, Replicates, blind_spot
from fastnets.models.local.observations import Observations
from fastnets.models.local.smoother import LocalSettings, Smoother, temper
from fastnets.models.tuning.noise import NoiseModel
from fastnets.runtime import Array

_MOST_ROWS, _MOST_NEIGHBORS_IN_ALL = 4000, 2**22


def noise_models(
    rows: Observations, settings: LocalSettings, n_jobs: int | None
) -> list[NoiseModel]:
    """For each target, the size of an error over the root of the variance that is expected of it.

    The covariates are the standard points and values.
    """
    smoothers, k, of_row = rows.smoothers(n_jobs), settings.n_neighbors or 1, rows.sites.of_row
    size = min(_MOST_ROWS, _MOST_NEIGHBORS_IN_ALL // k)
    chosen = np.random.default_rng(0).choice(len(of_row), min(size, len(of_row)), replace=False)
    radius, _ = blind_spot(smoothers[0], n_jobs)
    held = HeldOut(of_row[chosen]).in_groups(rows, max(k, 2), radius, n_jobs)
    points, models = rows.sites.points[held.sites], []
    for smoother, (y, weights) in zip(smoothers, rows.layers(), strict=True):
        has_others = Replicates(smoother, of_row, y, weights).kept_shares[held.sites] > 0
        own = y[chosen], weights[chosen], has_others
        values, variances = _without_rows(smoother, held, settings, *own, n_jobs)
        scores = (y[chosen] - values) / np.sqrt(variances + 1 / rows.weights[chosen].clip(1e-300))[
            :, None
        ]
        models += [NoiseModel.of(points, *pair) for pair in zip(values.T, scores.T, strict=True)]
    return models


def _without_rows(
    smoother: Smoother,
    held: HeldOut,
    settings: LocalSettings,
    y: Array,
    weights: Array,
    has_others: Array,
    n_jobs: int | None,
) -> tuple[Array, Array]:
    """The values and their variances, from the other sites and the other rows of each site."""
    fits = held.fit(smoother, settings, np.array([settings.ridge]), n_jobs, extra="variances")
    targets, is_alone = smoother.targets, np.isnan(fits.values[:, 0, 0])
    temper(fits, settings.caution)
    values, variances = fits.values[:, 0], np.where(is_alone, 0, fits.variances[:, 0])
    values[is_alone] = np.average(targets.means, axis=0, weights=targets.weights)
    totals = targets.weights[held.sites]
    others = np.maximum(totals - weights, 1e-300)
    sums = totals[:, None] * targets.means[held.sites] - weights[:, None] * y
    odds = others * np.where(is_alone, 1e12, settings.peak * fits.leverages[:, 0])
    shares = np.where(has_others & (others > 1e-9 * totals), odds / (1 + odds), 0)
    values = (1 - shares)[:, None] * values + (shares / others)[:, None] * sums
    return values, (1 - shares) ** 2 * variances + shares**2 / others
