"""Settles what a hidden layer was left to choose: the norm, the kernel, the centres, the width."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastnets.kernels.examples import Chunk
from fastnets.models.data.norm import split_norm, squared_up
from fastnets.models.rbf.class_weights import within_classes
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.models.rbf.linear_solve import LinearSolve
from fastnets.models.rbf.recipe import LayerRecipe
from fastnets.models.rbf.sampling import FEW_ROWS, sample_of, sample_size
from fastnets.models.rbf.tuning import local_sigma, tuned_sigma
from fastnets.models.training.examples import Examples
from fastnets.models.tuning.groups import are_usual
from fastnets.models.tuning.tuner import Tuning, is_covariance, tune
from fastnets.runtime import Array

_MOST_CENTERS_FOR_DETAIL = 4000
_MOST_LOSS, _NOTABLE_LOSS = 3.0, 0.02  # As a factor on the error, and as a share of the variance.
# On noise-free targets, units many gaps wide lose more to rounding than the tuner knows.
_NOISE_FREE, _WIDE = 1e-4, 4.0
_LEAST_STRETCH = 0.03


@dataclass(frozen=True)
class Design:
    """A recipe without "auto" for its kernel, and the norm in which its units are round."""

    recipe: LayerRecipe
    matrix: Array | None
    """C, for standard features."""
    tuning: Tuning | None = None
    rival_kernel: str | None = None
    """One that a small network should try too."""

    @classmethod
    def of(
        cls,
        recipe: LayerRecipe,
        examples: Examples,
        may_learn: bool,
        solves: bool,
        has_classes: bool = False,
    ) -> Self:
        """Unless ``may_learn``, only a form that was forced is learned."""
        is_open = may_learn and recipe.sigma == "auto" and recipe.covariance == "spherical"
        form, given = split_norm(recipe.norm, examples.X.shape[1])
        form = None if form == "auto" and not is_open else form
        plain = replace(recipe, kernel="gaussian") if recipe.kernel == "auto" else recipe
        if form is None and not (is_open and solves):
            return cls(plain, given)
        X, y, weights, *_ = sample_of(through(examples, given), sample_size(0))
        weights = within_classes(weights, y) if has_classes else weights
        kernel = recipe.kernel if is_open and solves else plain.kernel
        tuning = tune(X, y, weights, norm=form, kernel=kernel, n_jobs=examples.n_jobs)
        matrix = tuning.matrix if form else given
        if matrix is not None and form and recipe.sigma not in ("auto", "dmax"):
            matrix = matrix * (float(recipe.sigma) / tuning.sigma)
        elif matrix is not None and form and not solves:
            # Steps move centres in every direction, and would fling them far along a flat one.
            left, sizes, right = np.linalg.svd(matrix)
            matrix = left * np.maximum(sizes, _LEAST_STRETCH * min(tuning.sigma, 1)) @ right
        if kernel != "auto":
            return cls(plain, matrix, tuning if is_open else None)
        return cls(replace(recipe, kernel=tuning.kernel), matrix, tuning, plain.kernel)

    def layer(
        self, count: int, examples: Examples, solve: LinearSolve | None, fits_shapes: bool
    ) -> tuple[HiddenLayer, Chunk]:
        """With the sample on which it was placed. The examples are already in the norm."""
        recipe, n_jobs = self.recipe, examples.n_jobs
        needs_many = fits_shapes or isinstance(recipe.centers, str)
        sample = sample_of(examples, sample_size(count) if needs_many else FEW_ROWS)
        layer = recipe.place(count, sample, examples, fits_shapes)
        if sigma := recipe.given_sigma(layer):
            return layer.widened(sigma), sample
        if solve is None:
            return layer.widened(local_sigma(layer, sample.X, n_jobs)), sample
        if self.tuning and self._is_ample(solve, layer):
            gap = local_sigma(layer, sample.X, n_jobs)
            if self.tuning.unexplained > _NOISE_FREE or self.tuning.sigma < _WIDE * gap:
                return layer.widened(max(self.tuning.sigma, gap)), sample
        settings = sample, solve.alpha_for(examples), solve.fit_intercept, n_jobs
        kernels = {layer.kernel, self.rival_kernel or layer.kernel}
        trials = [(*tuned_sigma(replace(layer, kernel=k), *settings), k) for k in sorted(kernels)]
        _, sigma, kernel = min(trials)
        return replace(layer, kernel=kernel).widened(sigma), sample

    def larger_counts(self, solve: LinearSolve, layer: HiddenLayer, sample: Chunk) -> list[int]:
        """Those to try in turn, while the network misses detail."""
        if not (self.tuning and self._is_ample(solve, layer)):
            return []
        most = min(len(sample.X), _MOST_CENTERS_FOR_DETAIL)
        return sorted({min(factor * len(layer), most) for factor in (2, 4)} - {len(layer)})

    def misses_detail(self, sample: Chunk, errors: Array) -> bool:
        """Whether the network's held-out errors are far above the tuner's, on these rows.

        The tuner saw no strays, and would have missed each of them by its whole size.
        """
        if self.tuning is None:
            return False
        y = sample.y.astype(np.float64)
        variance = y[are_usual(y)].var(axis=0).sum()
        reached = self.tuning.unexplained * variance + max(y.var(axis=0).sum() - variance, 0)
        return bool(errors.min() > _MOST_LOSS * reached + _NOTABLE_LOSS * variance)

    def _is_ample(self, solve: LinearSolve, layer: HiddenLayer) -> bool:
        """Whether the network is near enough to the tuner's process to take its width."""
        has_likelihood = is_covariance(layer.kernel, layer.centers.shape[1])
        return has_likelihood and self.recipe.asked == "auto" and isinstance(solve.alpha, str)


def through(examples: Examples, matrix: Array | None) -> Examples:
    return examples if matrix is None else replace(examples, x_matrix=squared_up(matrix))


def automatic_count(n_rows: int, solves: bool, is_penalized: bool) -> int:
    if solves and is_penalized:
        return min(math.ceil(16 * n_rows**0.5), 1000)
    return min(math.ceil(2 * n_rows**0.5), 1000 if solves else 256)
