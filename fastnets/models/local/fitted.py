"""What a local regression keeps of its training data, and how it answers from that."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit
from tqdm.auto import tqdm

from fastnets.kernels.local.regression import Fits
from fastnets.models.data.arrays import compute_dtype
from fastnets.models.data.blocks import in_blocks
from fastnets.models.data.records import Fit, Record, require, require_table
from fastnets.models.data.scaling import Scaling
from fastnets.models.local.scaling import standard_points
from fastnets.models.local.sites import Sites, SiteTargets
from fastnets.models.local.smoother import Geometry, LocalSettings, Report, Smoother
from fastnets.models.local.statistics import LocalStatistics, pseudovalues, summarize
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

    def check(self) -> None:
        n, k = require_table(self.y, "the targets", len(self.sites.of_row), None)
        require_table(self.weights, "the sample weights", n)
        require(
            require_table(self.robust, "the robust weights", n, None)[1] in (1, k), "the weights"
        )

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


@dataclass(frozen=True)
class LocalFit(Fit, stored_as="local_fit"):
    observations: Observations
    settings: LocalSettings
    x_scaling: Scaling
    y_scaling: Scaling
    weight_unit: float
    dtype: str
    robust_weights: Array
    """For every row that ``fit`` got, in the shape of y."""

    def check(self) -> None:
        rows, k = self.observations, self.observations.y.shape[1]
        require(rows.sites.points.shape[1] == len(self.x_scaling), "the sites")
        require(len(self.y_scaling) == k == self.robust_weights[0].size, "the targets")
        require((self.settings.n_neighbors or 0) <= len(self.robust_weights), "the neighbours")

    @property
    def typical_row(self) -> Array:
        return self.x_scaling.shift

    @property
    def alpha(self) -> float:
        return self.settings.ridge * self.weight_unit

    def predict(self, X: Array, effort: Effort) -> Array:
        return self._apply(lambda fits: self.y_scaling.undo(fits.values[:, 0]), X, [], (), effort)

    def with_errors(self, X: Array, effort: Effort) -> tuple[Array, Array]:
        noise = self._statistics(effort).residual_scale

        def both(fits: Fits) -> tuple[Array, Array]:
            errors = noise * np.sqrt(fits.variances) * self.y_scaling.scale
            return self.y_scaling.undo(fits.values[:, 0]), errors

        return self._apply_pair(both, X, effort)

    def interval(
        self, X: Array, confidence: float, is_for_new_rows: bool, effort: Effort
    ) -> tuple[Array, Array]:
        statistics = self._statistics(effort)
        reach = stdtrit(statistics.degrees_of_freedom, (1 + confidence) / 2)

        def ends(fits: Fits) -> tuple[Array, Array]:
            variances, values = (
                fits.variances + is_for_new_rows * self.weight_unit,
                fits.values[:, 0],
            )
            margins = reach * statistics.residual_scale * np.sqrt(variances)
            return self.y_scaling.undo(values - margins), self.y_scaling.undo(values + margins)

        return self._apply_pair(ends, X, effort)

    def gradient(self, X: Array, effort: Effort) -> Array:
        if self.settings.degree == 0:
            raise ValueError("A fit of degree 0 has no slopes. Use degree 1 or 2.")

        def slopes(fits: Fits) -> Array:
            return fits.slopes / self.x_scaling.scale * self.y_scaling.scale[:, None]

        return self._apply(slopes, X, ["slopes"], X.shape[1:], effort)

    def statistics(self, effort: Effort) -> LocalStatistics:
        standard = self._statistics(effort)
        scale = standard.residual_scale * self.y_scaling.scale * self.weight_unit**0.5
        return replace(standard, residual_scale=scale.reshape(self.robust_weights.shape[1:])[()])

    def _statistics(self, effort: Effort) -> LocalStatistics:
        def summary() -> LocalStatistics:
            rows, y = self.observations, self.observations.y
            if (rows.robust != 1).any():
                fitted = rows.fitted_values(self.settings, effort)
                y = pseudovalues(y, fitted, rows.weights, rows.robust)
            with effort.progress(len(rows.sites.points)) as report:
                data = rows.smoothers(effort.n_jobs)[0].geometry, rows.sites, y, rows.weights
                return summarize(*data, self.settings, effort.n_jobs, report)

        return self.keep("statistics", summary)

    def _apply(
        self,
        answer: Callable[[Fits], Array],
        X: Array,
        extras: Collection[str],
        trailing: tuple[int, ...],
        effort: Effort,
    ) -> Array:
        def compute(block: Array) -> Array:
            queries = standard_points(block, self.x_scaling)
            job = queries, self.settings, extras, effort.n_jobs, report
            return answer(self.observations.fit_at(*job))

        shape = *self.robust_weights.shape[1:], *trailing
        with effort.progress(len(X) * self.observations.robust.shape[1]) as report:
            return in_blocks(compute, X, shape, compute_dtype(self.dtype, X))

    def _apply_pair(
        self, answer: Callable[[Fits], tuple[Array, Array]], X: Array, effort: Effort
    ) -> tuple[Array, Array]:
        both = self._apply(lambda fits: np.stack(answer(fits), -1), X, ["variances"], (2,), effort)
        return both[..., 0].copy(), both[..., 1].copy()
