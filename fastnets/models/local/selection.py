"""Chooses the number of neighbours, the ridge and the caution of a local regression."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from fastnets.kernels.local.regression import Fits, fit_cost
from fastnets.models.data.copies import totals_by
from fastnets.models.local.held_out import HeldOut, Replicates, blind_spot
from fastnets.models.local.observations import Effort, Observations
from fastnets.models.local.sites import Sites
from fastnets.models.local.smoother import LocalSettings, Smoother, remoteness, trust
from fastnets.models.tuning.groups import bounded_weights
from fastnets.runtime import Array

# In units of a typical neighbourhood's weighted sum of squares along one feature. The least is
# not 0, because a column that is constant nearby would then take a share of the intercept.
_RIDGES = np.array([1e-12, 1e-6, 1e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 4, 100])
# A query is outside its neighbours from this remoteness on, plus a few times a typical query's.
_OUTSIDE, _TIMES_TYPICAL = 6, 3
_MORE_CAUTION = 1, 6
_GROWTH = 1.6
_MOST_NEIGHBORS, _MOST_OF_MANY = 1000, 10_000
_SAMPLE_SIZES, _QUICK_SAMPLE = (50, 2000), 300
_WORK = 2**30
_AS_GOOD = 1.002  # Among errors this close, fewer neighbours are quicker.
_FEWEST_TO_POOL, _CELLS_PER_NEIGHBORHOOD, _MOST_FEATURES_TO_POOL = 100, 12, 4


class Choice(NamedTuple):
    settings: LocalSettings
    error: float
    """The geometric mean over the targets, so that each counts by the share that it gains."""


@dataclass(frozen=True)
class Selector:
    """Judges by the held-out error at a sample of the sites."""

    rows: Observations
    given: LocalSettings
    chooses_ridge: bool
    effort: Effort

    def choose(self) -> LocalSettings:
        found = self._among_sites().settings
        k, (n, d) = found.n_neighbors or 0, self.rows.sites.points.shape
        is_noisy = self.given.is_open and k >= _FEWEST_TO_POOL
        cell = k // _CELLS_PER_NEIGHBORHOOD
        if not (is_noisy and d <= _MOST_FEATURES_TO_POOL and n >= cell * _SAMPLE_SIZES[1] // 2):
            return found
        # The noise of single rows hides what more neighbours gain. That of their means does not.
        pooled = replace(self, rows=_pooled(self.rows, cell, self.effort)).choose()
        size = min((pooled.n_neighbors or 1) * cell, _MOST_OF_MANY, n)
        return replace(pooled, n_neighbors=size) if size > k else found

    def error_at(self, size: int | None) -> float:
        """A quick score, of that one size, on the same sites for any norm."""
        return self._among_sites(size).error

    def _among_sites(self, around: int | None = None) -> Choice:
        (n_jobs, verbose), settings, rows = self.effort, self.given, self.rows
        smoothers = rows.smoothers(n_jobs)
        points, layers = rows.sites.points, zip(smoothers, rows.layers(), strict=True)
        replicates = [Replicates(smoother, rows.sites.of_row, *layer) for smoother, layer in layers]
        n_features = max(sum(np.ptp(column) > 0 for column in points.T), 1)
        if self.chooses_ridge:  # Farther out, weights are so small that any ridge flattens the fit.
            settings = replace(settings, gaussian_gap=3.0)
        n_terms, sizes, n_blind = settings.n_terms(n_features), [settings.n_neighbors], 0
        if self.given.is_open:
            radius, n_blind = blind_spot(smoothers[0], n_jobs)
            has_replicates = any(each.kept_shares.any() for each in replicates)
            sizes = _sizes(len(points), n_terms, n_blind, has_replicates, around)
        longest = min(sizes[-1] or len(points), len(points))
        n_ridges = len(_RIDGES) if self.chooses_ridge else 1
        cost = fit_cost(n_terms, smoothers[0].targets.means.shape[1], longest, n_ridges)
        n_held = _QUICK_SAMPLE if around else int(np.clip(_WORK // cost, *_SAMPLE_SIZES))
        held = HeldOut.drawn(smoothers, n_held)
        if self.given.is_open:
            held = held.in_groups(rows, longest, radius, n_jobs)
            settings = replace(settings, shuns_scan=True, is_tuned=True)
        best, misses = Choice(settings, np.inf), 0
        for size in tqdm(sizes, "leave-one-out", disable=not verbose):
            trial, ridges = replace(settings, n_neighbors=size), np.array([settings.ridge])
            if self.chooses_ridge:
                spreads = held.fit(smoothers[0], trial, np.empty(0), n_jobs, 100).spreads
                typical = np.median(spreads[spreads > 0]) if spreads.any() else 1.0
                ridges = _RIDGES * typical / n_features
            trials = [
                _Trial(held.fit(smoother, trial, ridges, n_jobs), smoother, own, held.sites, trial)
                for smoother, own in zip(smoothers, replicates, strict=True)
            ]
            found = self._best_of(trials, ridges)
            if found.error * _AS_GOOD < best.error:
                best, misses = found, 0
            elif size and size > 4 * n_terms + n_blind and (misses := misses + 1) == 3:
                break
        return best

    def _best_of(self, trials: list["_Trial"], ridges: Array) -> Choice:
        def errors(trusts: list[Array] | float) -> Array:
            each = trusts if isinstance(trusts, list) else [trusts] * len(trials)
            return np.concatenate([*map(_Trial.errors, trials, each)], axis=2)

        cautions, tables = [np.zeros(len(ridges))], [errors(1.0)]
        if self.chooses_ridge:
            # Where planes leave little that the neighbours' mean would leave, they may reach far.
            shares = _scores(tables[0]) / _scores(errors(0.0))
            outside = _OUTSIDE + _TIMES_TYPICAL * np.median(trials[0].remoteness, axis=0)
            cautions = [more * np.minimum(shares, 1) ** 0.5 / outside for more in _MORE_CAUTION]
            tables = [errors([trust(t.remoteness, each) for t in trials]) for each in cautions]
        place = int(np.argmin([_scores(table).min() for table in tables]))
        column = _last_as_good(tables[place])
        ridge, caution = float(ridges[column]), float(cautions[place][column])
        settings = replace(trials[0].settings, ridge=ridge, caution=caution)
        return Choice(settings, float(_scores(tables[place]).min()))


class _Trial:
    """Held-out fits of one size to one layer of targets."""

    def __init__(
        self,
        fits: Fits,
        smoother: Smoother,
        rows: Replicates,
        sites: Array,
        settings: LocalSettings,
    ) -> None:
        targets, is_alone = smoother.targets, np.isnan(fits.values[:, :1, :1])
        overall = np.average(targets.means, axis=0, weights=targets.weights)
        weights, means = targets.weights[sites, None], fits.means[:, None]
        self.settings, self.remoteness = settings, remoteness(fits)
        self._misses = targets.means[sites, None] - np.where(is_alone, overall, means)
        self._tilts = np.where(is_alone, 0, fits.values - means)
        # The other sites act like one observation of their fit, with a weight of 1 / leverage. The
        # prediction for a row is the weighted mean of that and the rows that stay.
        leverages = np.where(is_alone[:, 0], 1e12 / np.mean(targets.weights), fits.leverages)
        own = np.minimum(weights * settings.peak * leverages, 1e100)
        kept = 1 + own * rows.kept_shares[sites, None]
        says = bounded_weights(weights + 1e-300) / (weights + 1e-300)
        self._scatter = (says * np.square((1 + own) / kept))[..., None] * rows.scatter[sites, None]
        self._weights = (says * weights / np.square(kept))[..., None]

    def errors(self, trusts: Array | float) -> Array:
        """The weighted squared error over a site's rows, by site, ridge and target."""
        misses = self._misses - np.expand_dims(trusts, -1) * self._tilts
        return self._scatter + self._weights * np.square(misses)


def _scores(errors: Array) -> Array:
    return np.exp(np.log(errors.sum(axis=0) + 1e-300).mean(axis=1))


def _last_as_good(errors: Array) -> int:
    """The most ridge within half a standard error of the best. It guards against odd queries."""
    best = errors[:, _scores(errors).argmin(), None]
    excess = ((errors - best) / (best.sum(axis=0) + 1e-100)).sum(axis=2)
    return np.flatnonzero(excess.sum(axis=0) <= 0.5 * np.linalg.norm(excess, axis=0))[-1]


def _sizes(
    n_sites: int, n_terms: int, n_blind: int, has_replicates: bool, around: int | None
) -> list[int | None]:
    """``n_blind`` of the neighbours are left out, and count all the same, as a query's would."""
    if around:
        return [around]
    most = min(n_sites - n_blind, max(_MOST_NEIGHBORS, 2 * n_terms, n_blind))
    fewest = min(max(3, n_terms // 2, n_blind // 8), most)
    steps = np.geomspace(fewest, most, int(np.log(most / fewest) / np.log(_GROWTH)) + 2)
    sizes = {n_blind + round(step) for step in steps}
    return [*sorted(sizes | ({1} if has_replicates else set()))]


def _pooled(rows: Observations, cell: int, effort: Effort) -> Observations:
    """One row for each run of so many nearby sites."""
    order = rows.smoothers(effort.n_jobs)[0].geometry.index.tree_order(effort.n_jobs)
    cell_of_site = np.empty(len(order), np.intp)
    cell_of_site[order] = np.arange(len(order)) // cell
    cells = cell_of_site[rows.sites.of_row]
    weights = rows.weights * rows.robust.min(axis=1) + 1e-100
    totals, table = (
        totals_by(cells, weights),
        np.hstack([rows.sites.points[rows.sites.of_row], rows.y]),
    )
    means = totals_by(cells, weights[:, None] * table) / totals[:, None]
    points, y = (part.copy() for part in np.hsplit(means, [rows.sites.points.shape[1]]))
    n = len(totals)
    return Observations(Sites(points, np.ones(n), np.arange(n)), y, totals, np.ones((n, 1)))
