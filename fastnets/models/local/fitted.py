"""What a local regression keeps of its training data, and how it answers from that."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from fastnets.kernels.local.regression import Fits
from fastnets.models.data.arrays import compute_dtype
from fastnets.models.data.blocks import in_blocks
from fastnets.models.data.norm import Coordinates
from fastnets.models.data.records import Fit, require
from fastnets.models.data.scaling import Scaling
from fastnets.models.local.noise import noise_models
from fastnets.models.local.observations import Effort, Observations
from fastnets.models.local.scaling import standard_points
from fastnets.models.local.smoother import LocalSettings
from fastnets.models.local.statistics import LocalStatistics, pseudovalues, summarize
from fastnets.models.tuning.groups import usual_deviations
from fastnets.models.tuning.noise import NoiseModel, student_reach
from fastnets.runtime import Array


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
        self.coordinates.check()
        n_features = len(self.x_scaling if rows.matrix is None else rows.matrix)
        require(rows.sites.points.shape[1] == n_features, "the sites")
        require(len(self.y_scaling) == k == self.robust_weights[0].size, "the targets")
        require((self.settings.n_neighbors or 0) <= len(self.robust_weights), "the neighbours")

    @property
    def typical_row(self) -> Array:
        return self.x_scaling.shift

    @property
    def alpha(self) -> float:
        return self.settings.ridge * self.weight_unit

    @cached_property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.x_scaling, self.observations.matrix)

    @property
    def spreads(self) -> Array:
        scaled = self.observations.without_norm(self.observations.sites.points, None)
        return usual_deviations(scaled) * np.nan_to_num(self.x_scaling.scale, posinf=0)

    def predict(self, X: Array, effort: Effort) -> Array:
        return self._apply(
            lambda _, fits: self.y_scaling.undo(fits.values[:, 0]), X, [], (), effort
        )

    def with_errors(self, X: Array, effort: Effort) -> tuple[Array, Array]:
        noises = self._noises(effort)

        def both(points: Array, fits: Fits) -> tuple[Array, Array]:
            errors = _sizes(noises, points, fits) * np.sqrt(fits.variances) * self.y_scaling.scale
            return self.y_scaling.undo(fits.values[:, 0]), errors

        return self._apply_pair(both, X, effort)

    def interval(
        self, X: Array, confidence: float, is_for_new_rows: bool, effort: Effort
    ) -> tuple[Array, Array]:
        noises = self._noises(effort)
        if not self.settings.is_tuned:
            reaches = [stdtrit(self._statistics(effort).degrees_of_freedom, (1 + confidence) / 2)]
        elif is_for_new_rows:
            reaches = [noise.reach(confidence) for noise in noises]
        else:
            reaches = [student_reach(confidence, noise.n_errors - 1) for noise in noises]

        def ends(points: Array, fits: Fits) -> tuple[Array, Array]:
            variances = fits.variances + is_for_new_rows * self.weight_unit
            values, margins = fits.values[:, 0], _sizes(noises, points, fits) * np.sqrt(variances)
            margins *= reaches
            return self.y_scaling.undo(values - margins), self.y_scaling.undo(values + margins)

        return self._apply_pair(ends, X, effort)

    def gradient(self, X: Array, effort: Effort) -> Array:
        if self.settings.degree == 0:
            raise ValueError("A fit of degree 0 has no slopes. Use degree 1 or 2.")

        def slopes(points: Array, fits: Fits) -> Array:
            return self.coordinates.pull_back(fits.slopes) * self.y_scaling.scale[:, None]

        return self._apply(slopes, X, ["slopes"], X.shape[1:], effort)

    def statistics(self, effort: Effort) -> LocalStatistics:
        standard = self._statistics(effort)
        scale = standard.residual_scale * self.y_scaling.scale * self.weight_unit**0.5
        return replace(standard, residual_scale=scale.reshape(self.robust_weights.shape[1:])[()])

    def _noises(self, effort: Effort) -> list[NoiseModel]:
        """For each target. With a given neighbourhood it has one size, which is R's."""
        if self.settings.is_tuned:
            return self.keep(
                "noise", lambda: noise_models(self.observations, self.settings, effort.n_jobs)
            )
        scales, n = np.ravel(self._statistics(effort).residual_scale), len(self.observations.y)
        return [NoiseModel.constant(scale, n) for scale in scales]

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
        answer: Callable[[Array, Fits], Array],
        X: Array,
        extras: Collection[str],
        trailing: tuple[int, ...],
        effort: Effort,
    ) -> Array:
        def compute(block: Array) -> Array:
            queries = standard_points(block, self.coordinates, effort.n_jobs)
            job = queries, self.settings, extras, effort.n_jobs, report
            return answer(queries, self.observations.fit_at(*job))

        shape = *self.robust_weights.shape[1:], *trailing
        with effort.progress(len(X) * self.observations.robust.shape[1]) as report:
            return in_blocks(compute, X, shape, compute_dtype(self.dtype, X))

    def _apply_pair(
        self, answer: Callable[[Array, Fits], tuple[Array, Array]], X: Array, effort: Effort
    ) -> tuple[Array, Array]:
        both = self._apply(lambda *fit: np.stack(answer(*fit), -1), X, ["variances"], (2,), effort)
        return both[..., 0].copy(), both[..., 1].copy()


def _sizes(noises: list[NoiseModel], points: Array, fits: Fits) -> Array:
    pairs = zip(noises, fits.values[:, 0].T, strict=True)
    return np.column_stack([noise.deviations(points, values) for noise, values in pairs])
