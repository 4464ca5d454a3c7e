"""Chooses the number of neighbours and the ridge of a local regression, by leave-one-out."""

from dataclasses import replace

import numpy as np
from tqdm.auto import tqdm

from fastnets.kernels.local.regression import Fits, fit_cost
from fastnets.models.local.fitted import Effort, Observations
from fastnets.models.local.smoother import LocalSettings, Smoother
from fastnets.runtime import Array

# In units of a typical neighbourhood's weighted sum of squares along one feature. The least is
# not 0, because a column that is constant nearby would then take a share of the intercept.
_RIDGES = np.array([1e-12, 1e-6, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 4, 100])
_GROWTH = 1.6
_MOST_NEIGHBORS = 1000
_SAMPLE_SIZES = 50, 2000
_WORK = 2**30
_AS_GOOD = 1.002  # Among errors this close, fewer neighbours are quicker.
_CHANCE_COPIES = 8


class Replicates:
    """How much of each site to leave out, and the scatter of its rows about their mean.

    One row goes, so that a replicated design is judged at its own sites. But a few rows that agree
    in y too are copies of one observation, and go together.
    """

    def __init__(self, smoother: Smoother, of_row: Array, y: Array, weights: Array) -> None:
        targets, n_rows = smoother.targets, np.bincount(of_row)
        squares = np.square(y - targets.means.take(of_row, axis=0)).sum(axis=1)
        self.scatter = np.bincount(of_row, weights * squares)
        are_copies = (self.scatter <= 1e-28 * targets.weights) & (n_rows <= _CHANCE_COPIES)
        self.kept_shares = 1 - 1 / np.where(are_copies, smoother.geometry.counts, n_rows)


def choose(
    rows: Observations,
    settings: LocalSettings,
    choose_size: bool,
    choose_ridge: bool,
    effort: Effort,
) -> LocalSettings:
    """The settings with the least error at a sample of the sites, summed over the smoothers."""
    (n_jobs, verbose), smoothers = effort, rows.smoothers(effort.n_jobs)
    geometry, layers = smoothers[0].geometry, zip(smoothers, rows.layers(), strict=True)
    replicates = [Replicates(smoother, rows.sites.of_row, *layer) for smoother, layer in layers]
    n_sites = len(geometry.points)
    n_features = max(sum(np.ptp(column) > 0 for column in geometry.points.T), 1)
    if choose_ridge:  # Farther out, the weights are so small that any ridge would flatten the fit.
        settings = replace(settings, gaussian_gap=3.0)
    n_terms, n_outputs = settings.n_terms(n_features), smoothers[0].targets.means.shape[1]
    sizes = [settings.n_neighbors]
    if choose_size:
        sizes = _sizes(n_sites, n_terms, any(each.kept_shares.any() for each in replicates))
    longest = min(sizes[-1] or n_sites, n_sites)
    cost = fit_cost(n_terms, n_outputs, longest, len(_RIDGES) if choose_ridge else 1)
    sample = _sample(smoothers, int(np.clip(_WORK // cost, *_SAMPLE_SIZES)))
    centers, candidates = geometry.points[sample], None
    if choose_size and not geometry.is_scan_quicker(0):
        candidates = geometry.nearest(centers, longest + 1, n_jobs)
        settings = replace(settings, shuns_scan=True)

    def fit(
        smoother: Smoother, trial: LocalSettings, ridges: Array, count: int | None = None
    ) -> Fits:
        if trial.n_neighbors:  # The site that is left out takes up a place.
            trial = replace(trial, n_neighbors=trial.n_neighbors + 1)
        return smoother.fit_without(centers[:count], candidates, trial, ridges, n_jobs)

    best, least, misses = settings, np.inf, 0
    for size in tqdm(sizes, "leave-one-out", disable=not verbose):
        trial, ridges = replace(settings, n_neighbors=size), np.array([settings.ridge])
        if choose_ridge:
            spreads = fit(smoothers[0], trial, np.empty(0), 100).spreads
            typical = np.median(spreads[spreads > 0]) if spreads.any() else 1.0
            ridges = _RIDGES * typical / n_features
        errors = sum(
            _errors(fit(smoother, trial, ridges), smoother, own, sample, settings.peak)
            for smoother, own in zip(smoothers, replicates, strict=True)
        )
        lowest = np.sum(errors, axis=0).min()
        if lowest * _AS_GOOD < least:
            best = replace(trial, ridge=float(ridges[_last_as_good(np.asarray(errors))]))
            least, misses = lowest, 0
        elif size and size > 4 * n_terms and (misses := misses + 1) == 3:
            break
    return best


def _last_as_good(errors: Array) -> int:
    """The most ridge within half a standard error of the best. It guards against odd queries."""
    excess = errors - errors[:, errors.sum(axis=0).argmin(), None]
    return np.flatnonzero(excess.sum(axis=0) <= 0.5 * np.linalg.norm(excess, axis=0))[-1]


def _sizes(n_sites: int, n_terms: int, has_replicates: bool) -> list[int | None]:
    most = min(n_sites, max(_MOST_NEIGHBORS, 2 * n_terms))
    fewest = min(max(3, n_terms // 2), most)
    steps = np.geomspace(fewest, most, int(np.log(most / fewest) / np.log(_GROWTH)) + 2)
    return [*sorted({round(step) for step in steps} | ({1} if has_replicates else set()))]


def _sample(smoothers: list[Smoother], size: int) -> Array:
    weighted = np.flatnonzero(sum(smoother.targets.weights for smoother in smoothers))
    return np.random.default_rng(0).choice(weighted, min(size, len(weighted)), replace=False)


def _errors(fits: Fits, smoother: Smoother, rows: Replicates, sample: Array, peak: float) -> Array:
    """For each sampled site and each ridge, the weighted squared error over the site's rows.

    The other sites act like one observation of their fit, with a weight of 1 / leverage. The
    prediction for a row is the weighted mean of that and the rows that stay.
    """
    targets = smoother.targets
    weights, means = targets.weights[sample, None], targets.means[sample, None]
    is_alone = np.isnan(fits.values[:, :1, :1])
    overall = np.average(targets.means, axis=0, weights=targets.weights)
    misses = np.square(means - np.where(is_alone, overall, fits.values)).sum(axis=2)
    own = weights * peak * np.where(is_alone[:, 0], 1e12 / np.mean(targets.weights), fits.leverages)
    own = np.minimum(own, 1e100)
    kept = 1 + own * rows.kept_shares[sample, None]
    scatter = rows.scatter[sample, None] * np.square((1 + own) / kept)
    return scatter + weights * misses / np.square(kept)
