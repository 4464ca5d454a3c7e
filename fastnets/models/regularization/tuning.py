"""Chooses a regularization network's σ and α. Each σ costs one eigendecomposition."""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from tqdm.auto import tqdm

from fastnets.kernels.radial import RadialFunction
from fastnets.models.data.arrays import row_slices
from fastnets.models.data.copies import merge_copies
from fastnets.models.solvers.kernel_system import KernelSystem
from fastnets.models.solvers.ridge_path import RidgePath
from fastnets.models.solvers.width_search import search_width
from fastnets.runtime import Array
from fastnets.runtime.resources import refuse_oversized

_ROWS_TO_SCAN, _ROWS_TO_REFINE = 500, 1500


class Sample(NamedTuple):
    """Rows in float64, with standard targets and positive weights."""

    points: Array
    targets: Array
    weights: Array
    recurrences: Array | None = None
    """Those of ``merge_copies``."""

    def on(self, rows: Array | slice) -> "Sample":
        return Sample(*(array[rows] for array in self if array is not None))

    def distinct(self, most: int, rng: np.random.Generator) -> "Sample":
        """Rows in random order. Copies become one heavier row, lest they vouch for each other."""
        some = self.on(rng.permutation(len(self.points))[:most])
        kept, weights, recurrences = merge_copies(some.points, some.targets, some.weights)
        merged = Sample(some.points[kept], some.targets[kept], weights, recurrences)
        # The shuffle depends on the set of rows alone, so that weights act exactly like repeats,
        # and on their order by value, which no change of units alters.
        by_value = np.lexsort(np.hstack([merged.points, merged.targets]).T[::-1])
        return merged.on(np.random.default_rng(0).permutation(by_value))


@dataclass(frozen=True)
class SystemRecipe:
    """A regularization network, but for σ and α."""

    radial: RadialFunction
    has_intercept: bool
    n_jobs: int | None

    def system(self, points: Array, sigma: float, smoothing: Array) -> KernelSystem:
        terms = np.ones((len(points), int(self.has_intercept)))
        is_definite = self.radial.is_positive_definite(points.shape[1])
        return KernelSystem(
            self.radial, points, sigma, smoothing, terms, 1.0, is_definite, self.n_jobs
        )

    def penalized(self, points: Array, sigma: float, alpha: float, weights: Array) -> KernelSystem:
        with np.errstate(over="ignore"):
            return self.system(points, sigma, np.minimum(alpha / weights, 1e290))


@dataclass(frozen=True)
class Choice:
    sigma: float
    path: RidgePath
    errors: Array
    """The mean squared error for each of the path's alphas."""


@dataclass(frozen=True)
class Tuner:
    recipe: SystemRecipe
    alpha: str | float
    training: Sample
    validation: Sample | None
    least_alpha: float
    """As a share of the largest eigenvalue."""

    def choose(self, sigma: float | None, verbose: bool) -> Choice:
        n = len(self.training.points)
        refuse_oversized(24 * n * n, f"Tuning on {n:,} rows", "Lower max_tuning_rows.")
        with tqdm(desc="tuning", unit="trial", disable=not verbose) as bar:

            @cache
            def trial(n_rows: int, sigma: float) -> Choice:
                bar.update()
                return self._on_first(n_rows)._try(sigma)

            def error(n_rows: int, sigma: float) -> float:
                return trial(min(n_rows, n), sigma).errors.min()

            if sigma is None:
                sigma = typical_distance(self.training)
                if not self.recipe.radial.is_polyharmonic:
                    rows = _ROWS_TO_SCAN, _ROWS_TO_REFINE
                    sigma = search_width(error, sigma, self.training.points, rows)
            return trial(n if isinstance(self.alpha, str) else min(n, 2), sigma)

    def _on_first(self, n_rows: int) -> Self:
        return replace(self, training=self.training.on(slice(n_rows)))

    def _try(self, sigma: float) -> Choice:
        points, targets, weights, recurrences = self.training
        system, roots = self.recipe.system(points, sigma, 0 * weights), np.sqrt(weights)[:, None]
        path, vectors = system.ridge_path(roots, targets, self.least_alpha)
        if isinstance(self.alpha, str):
            path = system.steady_part(path, roots)
        else:
            path = replace(path, alphas=np.maximum(path.alphas[:1], self.alpha))
        if self.validation is not None:
            errors = self._validate(system, path, roots * vectors, self.validation)
        elif self.alpha == "gcv":
            errors = path.generalized(len(points), self.recipe.has_intercept) / weights.sum()
        else:
            errors = path.leave_one_out(vectors, recurrences=recurrences) / weights.sum()
        return Choice(sigma, path, errors / targets.shape[1])

    def _validate(self, system: KernelSystem, path: RidgePath, basis: Array, held: Sample) -> Array:
        _, targets, weights, _ = self.training
        # The intercept is whatever makes the weighted mean residual zero.
        shares = (self.recipe.has_intercept * weights / weights.sum())[:, None]
        mean_row, mean_target = system.multiply(shares).T, shares.T @ targets
        errors = np.zeros(len(path.alphas))
        for rows in row_slices(len(held.points), 8 * len(weights)):
            roots = np.sqrt(held.weights[rows, None])
            features = (system.cross_matrix(held.points[rows]) - mean_row) @ basis
            errors += path.validation(roots * features, roots * (held.targets[rows] - mean_target))
        return errors / held.weights.sum()


def typical_distance(sample: Sample) -> float:
    """The root mean square distance from the mean."""
    offsets = sample.points - sample.points[0]
    offsets -= np.average(offsets, axis=0, weights=sample.weights)
    return float(np.average((offsets**2).sum(axis=1), weights=sample.weights)) ** 0.5 or 1.0
