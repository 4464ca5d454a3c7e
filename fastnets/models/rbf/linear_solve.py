"""Fits an RBF network's output weights to its examples, with the hidden layer held still."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from fastnets.kernels.examples import Chunk
from fastnets.models.data.arrays import BLOCK_BYTES
from fastnets.models.rbf.cross_entropy import STEPS, CrossEntropy
from fastnets.models.rbf.fitted import Penalty
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.models.rbf.sampling import sample_size
from fastnets.models.rbf.solvers import LinearProblem, OutputWeights
from fastnets.models.rbf.statistics import block_rows
from fastnets.models.training.examples import Examples
from fastnets.runtime import Array

_MOST_DIRECT_CENTERS = 3000


def cg_pays(layer: HiddenLayer, examples: Examples) -> bool:
    """Some thirty passes against the one that forms GᵀG. Each feature and target adds to a pass."""
    (m, d), k = layer.centers.shape, examples.y.table.shape[1]
    return m > _MOST_DIRECT_CENTERS + 100 * (d + k) and len(examples) > 20 * m


@dataclass(frozen=True)
class LinearSolve:
    solver: str
    alpha: float | str
    """In the units of the user's sample weights."""
    fit_intercept: bool
    validation_fraction: float
    verbose: bool
    serves_each: bool = False
    loss: str = "squared_error"

    def alpha_for(self, examples: Examples) -> float | str:
        """The examples' weights have mean 1, so alpha shrinks with them."""
        return self.alpha if isinstance(self.alpha, str) else self.alpha / examples.mean_weight

    def _problem(
        self, layer: HiddenLayer, sample: Chunk, examples: Examples, validation: Examples | None
    ) -> LinearProblem:
        is_held = validation is not None and self.alpha == "validation"
        return LinearProblem(
            layer,
            self.alpha_for(examples),
            self.fit_intercept,
            sample,
            examples.n_jobs,
            validation.sample(sample_size(0)) if validation and is_held else None,
            self.validation_fraction,
            uses_svd=self.solver == "svd",
            is_ridge=self.solver == "hybrid",
            serves_each=self.serves_each and self.solver in ("direct", "svd"),
        )

    def __call__(
        self, layer: HiddenLayer, sample: Chunk, examples: Examples, validation: Examples | None
    ) -> tuple[OutputWeights, Penalty]:
        """By least squares, whatever the loss."""
        problem = self._problem(layer, sample, examples, validation)
        if self.solver == "cg":
            in_float64 = replace(examples, dtype=np.dtype(np.float64))
            rows = BLOCK_BYTES // (8 * examples.X.shape[1]) + 1
            found = problem.solve_by_cg(
                lambda: in_float64.chunks(rows), len(examples), self.verbose
            )
        else:
            found = problem.solve(_statistics(problem, examples, self.verbose))
        return self._with_penalty(found, examples)

    def for_loss(
        self,
        layer: HiddenLayer,
        sample: Chunk,
        examples: Examples,
        validation: Examples | None,
        squares: tuple[OutputWeights, Penalty],
    ) -> tuple[OutputWeights, Penalty]:
        """Goes on from the solution by least squares, if the loss is another."""
        if self.loss == "squared_error":
            return squares
        entropy = CrossEntropy(self._problem(layer, sample, examples, validation), self.loss)
        start = OutputWeights(entropy.zeros, squares[0].alpha)
        if isinstance(self.alpha, str):
            start = entropy.choose_alpha(start.alpha)
        return self._with_penalty(entropy.solve(examples, start, STEPS), examples)

    def improved(
        self, layer: HiddenLayer, sample: Chunk, examples: Examples, output: Array, alpha: float
    ) -> Array:
        """Weights after a few more steps on the cross-entropy, for a layer that has moved."""
        entropy = CrossEntropy(self._problem(layer, sample, examples, None), self.loss)
        start = OutputWeights(output.astype(np.float64), alpha / examples.mean_weight)
        return entropy.solve(examples, start, STEPS // 4).output

    def _with_penalty(
        self, found: OutputWeights, examples: Examples
    ) -> tuple[OutputWeights, Penalty]:
        unit = examples.mean_weight
        alpha = found.alpha * unit if isinstance(self.alpha, str) else self.alpha
        return found, Penalty(alpha, found.alphas * unit, found.errors)


def _statistics(problem: LinearProblem, examples: Examples, verbose: bool) -> Any:
    """On a cluster, each task gets only what it needs of the problem."""
    none = np.empty(0)
    light = replace(problem, sample=Chunk(none, none, none, 0, 0), validation=None, n_jobs=1)
    verbose = verbose and type(examples) is Examples  # Not a bar for each task.

    def of(part: Examples) -> Any:
        return replace(light, n_jobs=part.n_jobs).statistics(_chunks(part, light.layer, verbose))

    return examples.reduce(of, lambda first, second: light.merge([first, second]))


def _chunks(examples: Examples, layer: HiddenLayer, verbose: bool) -> Iterator[Chunk]:
    with tqdm(total=len(examples), unit="row", disable=not verbose) as bar:
        for chunk in examples.chunks(block_rows(layer)):
            yield chunk
            bar.update(len(chunk.X))
