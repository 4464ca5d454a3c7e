"""The training rows of a local regression, and fits to them in standard units."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from fastnets.kernels.local.regression import Fits
from fastnets.kernels.norm import map_rows
from fastnets.models.data.records import Record, require, require_table
from fastnets.models.local.sites import Sites, SiteTargets
from fastnets.models.local.smoother import Geometry, LocalSettings, Report, Smoother
from fastnets.runtime import Array


class Effort(NamedTuple):
    """How to work. It changes no result."""

    n_jobs: int | None
    verbose: bool

    @contextmanager
    def progress(self, n_fits: int) -> Iterator[Report]:
        if not self.verbose:  # Even a disabled bar costs a good part of a one-row prediction.
            yield lambda count: None
            return
        with tqdm(total=n_fits, unit="fit") as bar:
            yield bar.update


@dataclass(frozen=True)
class Observations(Record, stored_as="local_observations"):
    """The training rows, in standard units."""

    sites: Sites
    y: Array
    weights: Array
    robust: Array
    """One column for all outputs, or one each after a robust pass."""
    matrix: Array | None = None
    """The norm under which the sites were placed."""

    def check(self) -> None:
        n, k = require_table(self.y, "the targets", len(self.sites.of_row), None)
        require_table(self.weights, "the sample weights", n)
        require(
            require_table(self.robust, "the robust weights", n, None)[1] in (1, k), "the weights"
        )

    def without_norm(self, points: Array, n_jobs: int | None) -> Array:
        if self.matrix is None:
            return points
        return map_rows(points, np.ascontiguousarray(np.linalg.pinv(self.matrix)), n_jobs)

    def layers(self) -> Iterator[tuple[Array, Array]]:
        """Targets and their weights, for each column of ``robust``."""
        columns = np.hsplit(self.y, self.robust.shape[1])
        return zip(columns, self.weights * self.robust.T, strict=True)

    def smoothers(self, n_jobs: int | None) -> list[Smoother]:
        def build() -> list[Smoother]:
            geometry = self.sites.keep("geometry", lambda: Geometry(self.sites, n_jobs))
            variances = 1 / np.where(self.weights > 1e-300, self.weights, np.inf)
            layers = (SiteTargets.of(self.sites, *layer, variances) for layer in self.layers())
            return [Smoother(geometry, targets) for targets in layers]

        return self.keep("smoothers", build)

    def fit_at(
        self,
        queries: Array,
        settings: LocalSettings,
        extras: Collection[str],
        n_jobs: int | None,
        report: Report,
    ) -> Fits:
        parts = [
            each.fit(queries, settings, n_jobs, extras, report) for each in self.smoothers(n_jobs)
        ]
        if len(parts) == 1:
            return parts[0]
        return parts[0]._replace(
            values=np.concatenate([part.values for part in parts], axis=2),
            slopes=np.concatenate([part.slopes for part in parts], axis=1),
            variances=np.concatenate([part.variances for part in parts], axis=1),
        )

    def fitted_values(self, settings: LocalSettings, effort: Effort) -> Array:
        with effort.progress(len(self.sites.points) * self.robust.shape[1]) as report:
            fits = self.fit_at(self.sites.points, settings, [], effort.n_jobs, report)
        return fits.values[self.sites.of_row, 0]
