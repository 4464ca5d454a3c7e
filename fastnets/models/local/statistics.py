"""The residual scale and degrees of freedom of a local regression, by Cleveland and Grosse's rules.

The fitted values are Ly, with L the smoother matrix under the prior weights alone. The residuals
then have the covariance M = (I − L)(I − L)ᵀ, in units of the noise.
"""

from dataclasses import dataclass, replace

import numpy as np

from fastnets.models.local.sites import Sites, SiteTargets
from fastnets.models.local.smoother import Geometry, LocalSettings, Report, Smoother
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads

MOST_EXACT_ROWS = 2000


@dataclass(frozen=True)
class LocalStatistics:
    """What ``LocallyWeightedRegressor.statistics`` returns.

    Attributes
    ----------
    residual_scale : float or ndarray of shape (n_outputs,)
        The estimated standard deviation of the noise, for a sample weight of 1.
    trace_hat, one_delta, two_delta : float
        The traces of L, M and M². Above 2,000 rows, ``two_delta`` is taken to be ``one_delta``.
    degrees_of_freedom : float
        ``one_delta ** 2 / two_delta``, for Student's t.
    equivalent_parameters : float
        The trace of LLᵀ.
    """

    residual_scale: float | Array
    trace_hat: float
    one_delta: float
    two_delta: float
    degrees_of_freedom: float
    equivalent_parameters: float


def summarize(
    geometry: Geometry,
    sites: Sites,
    y: Array,
    weights: Array,
    settings: LocalSettings,
    n_jobs: int | None,
    report: Report,
) -> LocalStatistics:
    """Takes one pass over the sites, and memory in proportion to them."""
    n_rows, of_row = len(y), sites.of_row
    is_exact = n_rows <= MOST_EXACT_ROWS
    targets = SiteTargets.of(sites, y, weights, np.ones(n_rows))
    extras = ["variances", "rows"] if is_exact else ["variances"]
    fits = Smoother(geometry, targets).fit(
        sites.points, replace(settings, caution=0.0), n_jobs, extras, report
    )
    trace = settings.peak * float((targets.weights * fits.leverages[:, 0]).sum())
    squares = float(fits.variances[of_row].sum())
    one_delta = two_delta = n_rows - 2 * trace + squares
    if one_delta < 1e-9 * n_rows:
        raise ValueError(
            "The fit passes through every training point, so the noise cannot be estimated. "
            "Use a larger neighbourhood, a lower degree or another kernel."
        )
    if is_exact:
        shares = weights / np.where(targets.weights > 0, targets.weights, 1)[of_row]
        residual_maker = np.eye(n_rows) - fits.rows[np.ix_(of_row, of_row)] * shares
        with blas_threads(n_jobs):
            two_delta = float(np.square(residual_maker @ residual_maker.T).sum())
    residuals = y - fits.values[of_row, 0]
    scale = np.sqrt((weights[:, None] * residuals**2).sum(axis=0) / one_delta)
    return LocalStatistics(scale, trace, one_delta, two_delta, one_delta**2 / two_delta, squares)


def pseudovalues(y: Array, fitted: Array, weights: Array, robust: Array) -> Array:
    """Targets whose plain fit has about the same noise as the robust fit to y."""
    residuals = y - fitted
    sizes = np.sqrt(weights)[:, None] * np.abs(residuals)
    limit = 6 * np.median(sizes, axis=0)
    u = np.where(robust > 0, sizes, 0) / np.where(limit > 1e-13, limit, np.inf)
    slopes = np.sqrt(robust) * (1 - 5 * u**2)
    return fitted + robust * residuals / slopes.mean(axis=0)
