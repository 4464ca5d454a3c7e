"""Keeps a robust pass from erasing a feature of clean data.

Where noise is slight, a local fit misses every row of a peak by many times the median residual.
It also misses all the rows around an outlier. The difference shows once those rows lose their
weight: the fit then comes closer to an outlier's neighbours, and moves away from a peak.
"""

from dataclasses import dataclass, replace

import numpy as np

from fastnets.models.local.robustness import biweights
from fastnets.models.local.sites import Sites, SiteTargets
from fastnets.models.local.smoother import Geometry, LocalSettings, Smoother
from fastnets.runtime import Array

_MOST_OF_A_NEIGHBORHOOD = 0.6
_FEWEST_NEIGHBORS = 7  # Among fewer, two outliers would be most of a neighbourhood.
_ROUNDING = 1e-14  # Targets are near 1.


@dataclass(frozen=True)
class PeakKeeper:
    geometry: Geometry
    sites: Sites
    weights: Array
    settings: LocalSettings

    def spare(self, y: Array, residuals: Array, robust: Array) -> Array:
        """``robust``, but with the rows of a peak judged against their neighbours' residuals."""
        rows = np.flatnonzero(robust == 0)
        rows = rows[self._local_means(1 - robust, rows) > _MOST_OF_A_NEIGHBORHOOD]
        if not (len(rows) and (self.weights * robust).any()):
            return robust
        k, h = self.settings.n_neighbors, self.settings.bandwidth
        # It must reach across the gap, and an outlier may have driven the ridge up.
        wider = replace(self.settings, n_neighbors=k and 2 * k, bandwidth=h and 2 * h, ridge=0.0)
        without = y - self._fit(y, self.weights * robust, wider, np.arange(len(y)))
        sizes = abs(residuals)
        growth = np.log((abs(without) + _ROUNDING) / (sizes + _ROUNDING))
        rows = rows[self._local_means(growth, rows) > 0]
        # A geometric mean is about as robust as a median, if no exact fit drags it to zero.
        logs = np.log(np.maximum(sizes, sizes[robust == 0].min()))
        spared = robust.copy()
        spared[rows] = biweights(sizes[rows], 6 * np.exp(self._local_means(logs, rows)))
        return spared

    def _local_means(self, values: Array, rows: Array) -> Array:
        k = self.settings.n_neighbors
        settings = replace(self.settings, degree=0, n_neighbors=k and max(k, _FEWEST_NEIGHBORS))
        return self._fit(values, self.weights, settings, rows)

    def _fit(self, values: Array, weights: Array, settings: LocalSettings, rows: Array) -> Array:
        if not len(rows):
            return np.empty(0)
        targets = SiteTargets.of(self.sites, values[:, None], weights, np.ones(len(values)))
        needed, places = np.unique(self.sites.of_row[rows], return_inverse=True)
        smoother, n_jobs = Smoother(self.geometry, targets), self.geometry.n_jobs
        fits = smoother.fit(self.sites.points[needed], settings, n_jobs, [], lambda count: None)
        return fits.values[places, 0, 0]
