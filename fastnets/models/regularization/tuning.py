"""Settles what a regularization network was left to choose.

The shared tuner finds the norm, the kernel and the width. One eigendecomposition for each block of
rows then gives the error of every α, and the held-out errors that calibrate the error bars.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from fastnets.kernels.radial import RADIAL_FUNCTIONS, RadialFunction
from fastnets.models.data.arrays import row_slices
from fastnets.models.solvers.kernel_system import KernelSystem
from fastnets.models.solvers.ridge_path import RidgePath
from fastnets.models.solvers.width_search import search_width, walk_downhill
from fastnets.models.tuning.sample import Sample, blocks_around, core_of, draw_blocks, mapped
from fastnets.models.tuning.tuner import is_covariance, refuse_oversized_norm, tune_on
from fastnets.runtime import Array
from fastnets.runtime.resources import refuse_oversized

_ROWS_TO_SCAN, _ROWS_TO_REFINE = 500, 1500
_MOST_ROWS_IN_ONE_BLOCK, _BLOCK_ROWS = 1500, 400
_MOST_BLOCKS_FOR_STRAYS = 4


class Rows(NamedTuple):
    """In float64, with standard targets and positive weights."""

    points: Array
    targets: Array
    weights: Array

    def on(self, rows: Array | slice) -> "Rows":
        return Rows(*(array[rows] for array in self))

    def through(self, matrix: Array | None) -> "Rows":
        return self if matrix is None else self._replace(points=mapped(self.points, matrix))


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
class Request:
    """The estimator's parameters. A width of None is left open."""

    kernel: str
    width: float | None
    norm: str | None
    alpha: str | float
    has_intercept: bool
    least_alpha: float
    """As a share of the largest eigenvalue."""
    most_rows: int
    validation_fraction: float
    rng: np.random.Generator
    verbose: bool
    n_jobs: int | None


class HeldOut(NamedTuple):
    """Errors at some rows, each left out in turn."""

    rows: Array
    misses: Array
    scores: Array
    """The misses, over the roots of the variances that a Gaussian process gives them."""
    leverages: Array


@dataclass(frozen=True)
class Choice:
    matrix: Array | None
    kernel: str
    width: float
    penalties: Array
    """One for each target."""
    sample: Sample | None = None
    alphas: Array | None = None
    errors: Array | None = None
    """The mean squared error for each of the alphas tried."""
    held_out: HeldOut | None = None


def choose(request: Request, rows: Rows, validation: Rows | None) -> Choice:
    kernel, width, alpha, matrix = request.kernel, request.width, request.alpha, None
    given_alpha, n_targets = None if isinstance(alpha, str) else alpha, rows.targets.shape[1]
    if width and given_alpha is not None and request.norm is None:
        return Choice(None, kernel, width, np.full(n_targets, given_alpha))
    refuse_oversized_norm(request.norm, rows.points.shape[1])
    with tqdm(desc="tuning", unit="trial", disable=not request.verbose) as bar:
        sample, start, optimism = Sample.of(*rows, request.n_jobs), None, 1.0
        has_likelihood = kernel == "auto" or is_covariance(kernel, rows.points.shape[1])
        if request.norm or (has_likelihood and not width):
            matrix, found, sigma, _, _, optimism = tune_on(
                sample, request.norm, kernel, given_alpha
            )
            matrix = matrix * (width / sigma) if width and matrix is not None else matrix
            kernel, start = (found, sigma) if has_likelihood else (kernel, None)
        sample = sample.with_strays(*rows, request.n_jobs)
        weights = sample.weights * sample.weight_unit
        distinct = Rows(rows.points[sample.rows], rows.targets[sample.rows], weights)
        recipe = SystemRecipe(RADIAL_FUNCTIONS[kernel], request.has_intercept, request.n_jobs)
        held = validation and validation.through(matrix)
        trials = _Trials(request, recipe, sample, distinct.through(matrix), held, rows.weights, bar)
        width = width or trials.best_width(start)
        blocks, shares = trials.blocks(width)
    path, errors = blocks[0].path, np.average([block.errors for block in blocks], 0, shares)
    penalties = path.best_for_each(errors)
    held_out = None
    if has_likelihood:
        parts = zip(*(block.held_out(penalties, sample) for block in blocks), strict=True)
        tables = [np.concatenate(part) for part in parts]
        once = np.unique(tables[0], return_index=True)[1]  # Blocks overlap.
        places, misses, scores, leverages = (table[once] for table in tables)
        held_out = HeldOut(places, misses, optimism * scores, leverages)
    if given_alpha is not None:
        penalties = np.full(n_targets, given_alpha)
        return Choice(matrix, kernel, width, penalties, sample, held_out=held_out)
    curve = path.alphas, errors.mean(axis=1)
    return Choice(matrix, kernel, width, penalties, sample, *curve, held_out)


class _Block(NamedTuple):
    places: Array
    """In the sample."""
    core: slice
    path: RidgePath
    basis: Array
    errors: Array
    """The core's mean squared error for each alpha and target."""

    def held_out(self, penalties: Array, sample: Sample) -> HeldOut:
        """Cores cover only patches. Other rows count too if their errors are mostly noise."""
        residuals, slack = self.path.residuals(self.basis, penalties)
        is_fair = slack.min(axis=1) > 0.5
        is_fair[self.core] = True
        residuals, slack = residuals[is_fair], np.maximum(slack[is_fair], 1e-300)
        rows = sample.on(self.places[is_fair])
        misses = residuals / slack / np.sqrt(rows.weights * rows.weight_unit)[:, None]
        # A row that is expected to recur will be predicted with itself left in.
        slack += (1 - slack) * rows.recurrences[:, None]
        return HeldOut(rows.rows, misses, residuals / np.sqrt(penalties * slack), 1 - slack)


class _Trials:
    """Scores widths and alphas by the request's criterion, on the rows of the sample."""

    def __init__(
        self,
        request: Request,
        recipe: SystemRecipe,
        sample: Sample,
        rows: Rows,
        validation: Rows | None,
        all_weights: Array,
        bar: tqdm,
    ) -> None:
        self._request, self._recipe, self._sample, self._bar = request, recipe, sample, bar
        self._rows, self._validation = rows, validation
        self._all_weight = min(all_weights.sum(), len(all_weights) * sample.weight_unit)
        self._places = np.argsort(~sample.is_stray, kind="stable")[: request.most_rows]
        if request.alpha == "validation" and validation is None:
            if (n := len(self._places)) < 2:
                raise ValueError("alpha='validation' needs 2 distinct rows, but got 1 sample.")
            n_held = min(math.ceil(request.validation_fraction * n), n - 1)
            places = request.rng.permutation(self._places)
            # Only among the rows that are fitted does a stray show what it does to a fit.
            places = places[np.argsort(sample.is_stray[places], kind="stable")]
            held, self._places = np.split(places, [n_held])
            self._validation = rows.on(held)

    def best_width(self, start: float | None) -> float:
        """``start`` is the likeliest width, if the kernel has a likelihood."""

        def error(n_rows: int, sigma: float) -> float:
            errors = self._try(self._places[:n_rows], sigma).errors.min(axis=0)
            return float(np.exp(np.log(np.maximum(errors, 1e-300)).mean()))

        if start and self._request.alpha in ("gcv", "validation"):
            return walk_downhill(lambda sigma: error(_ROWS_TO_REFINE, sigma), start, (-0.5, 0.5))
        if start or self._recipe.radial.is_polyharmonic:
            return start or _typical_distance(self._rows)
        counts = _ROWS_TO_SCAN, _ROWS_TO_REFINE
        return search_width(error, _typical_distance(self._rows), self._rows.points, counts)

    def blocks(self, sigma: float) -> tuple[list[_Block], list[float]]:
        """With the share of the rows for which each stands.

        Leave-one-out needs only a row's neighbours, so many rows are scored in patches.
        """
        n, most = len(self._sample), self._request.most_rows
        if self._request.alpha in ("gcv", "validation") or n <= min(most, _MOST_ROWS_IN_ONE_BLOCK):
            return [self._try(self._places, sigma)], [1.0]
        count, size = math.ceil(2 * min(2 * n, most) / _BLOCK_ROWS), min(most, _BLOCK_ROWS)
        drawn = draw_blocks(self._rows.points, count, size, self._request.rng)
        added = self._around_missed_strays(drawn, size)
        shares = [1 / len(drawn)] * len(drawn) + [len(each[core_of(each, n)]) / n for each in added]
        first, *others = drawn + added
        block = self._try(first, sigma, core_of(first, n))
        alphas = block.path.alphas
        rest = [self._try(each, sigma, core_of(each, n), alphas) for each in others]
        return [block, *rest], shares

    def _around_missed_strays(self, drawn: list[Array], size: int) -> list[Array]:
        """The wildest strays can call for a larger alpha than all the other rows do."""
        sample = self._sample
        cores = np.concatenate([each[core_of(each, len(sample))] for each in drawn])
        missed = np.setdiff1d(np.flatnonzero(sample.is_stray), cores)
        if not len(missed):
            return []
        order = np.argsort(-abs(sample.targets[missed]).max(axis=1))[:_MOST_BLOCKS_FOR_STRAYS]
        return blocks_around(self._rows.points, missed[order], size, self._request.rng)

    def _try(
        self, places: Array, sigma: float, core: slice = slice(None), alphas: Array | None = None
    ) -> _Block:
        n, alpha, rows = len(places), self._request.alpha, self._rows.on(places)
        refuse_oversized(24 * n * n, f"Tuning on {n:,} rows", "Lower max_tuning_rows.")
        self._bar.update()
        points, targets, weights = rows
        system, roots = self._recipe.system(points, sigma, 0 * weights), np.sqrt(weights)[:, None]
        # The largest eigenvalue grows with the rows, and the least workable alpha with it.
        least = min(self._request.least_alpha * self._all_weight / weights.sum(), 1e-3)
        path, vectors = system.ridge_path(roots, targets, least)
        if alphas is not None:
            path = replace(path, alphas=alphas)
        elif isinstance(alpha, str):
            path = system.steady_part(path, roots)
        else:
            path = replace(path, alphas=np.maximum(path.alphas[:1], alpha))
        if self._validation is not None:
            errors = self._validate(system, path, roots * vectors, rows, self._validation)
        elif alpha == "gcv":
            errors = path.generalized(n, self._recipe.has_intercept) / weights.sum()
        else:
            recurrences = self._sample.recurrences[places[core]]
            errors = (
                path.leave_one_out(vectors[core], recurrences=recurrences) / weights[core].sum()
            )
        return _Block(places, core, path, vectors, errors)

    def _validate(
        self, system: KernelSystem, path: RidgePath, basis: Array, rows: Rows, held: Rows
    ) -> Array:
        # The intercept is whatever makes the weighted mean residual zero.
        shares = (self._recipe.has_intercept * rows.weights / rows.weights.sum())[:, None]
        mean_row, mean_target = system.multiply(shares).T, shares.T @ rows.targets
        errors = np.zeros((len(path.alphas), rows.targets.shape[1]))
        for some in row_slices(len(held.points), 8 * len(shares)):
            roots = np.sqrt(held.weights[some, None])
            features = (system.cross_matrix(held.points[some]) - mean_row) @ basis
            errors += path.validation(roots * features, roots * (held.targets[some] - mean_target))
        return errors / held.weights.sum()


def _typical_distance(rows: Rows) -> float:
    """The root mean square distance from the mean."""
    offsets = rows.points - rows.points[0]
    offsets -= np.average(offsets, axis=0, weights=rows.weights)
    return float(np.average((offsets**2).sum(axis=1), weights=rows.weights)) ** 0.5 or 1.0
