"""Chooses alpha from one eigendecomposition, and a small network's sigma by trying some."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
from scipy import linalg
from scipy.sparse import csr_array

from fastnets.kernels.examples import Chunk
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.data.copies import Copies, totals_by
from fastnets.models.rbf.centers import spacing
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.models.rbf.statistics import Products, steadied_cholesky
from fastnets.models.solvers.ridge_path import RidgePath
from fastnets.models.solvers.width_search import walk_downhill
from fastnets.models.training.chunks import cut, head
from fastnets.models.tuning.groups import bounded_weights, near_copies
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads

# In units of tr GᵀG / tr G₀.
_ALPHAS, _PIVOT_ALPHA = np.geomspace(1e-12, 1e4, 33), 1e-5
FEWEST_SCORED_ROWS = 2000
_SCORING_MULTIPLICATIONS, _SCORED_BLOCK = 2**33, 2048
_TRIAL_CENTERS, _TRIAL_ROWS = 256, 4096
_LEAST_GAIN, _RESOLVING_WIDTH = 0.002, 2.0


@dataclass(frozen=True)
class Grouped:
    """Some of a fit's rows, of positive weight, in groups of near copies that go out together."""

    rows: Chunk
    """In the order of their groups."""
    places: Array
    """Where they were before."""
    copies: Copies
    weights: Array
    """Of each group. Each further copy also stands for those that are not among these rows."""
    recurrences: Array
    n_observations: int
    """How many of all the fit's rows are no copies."""

    @classmethod
    def of(cls, rows: Chunk, n_rows: int, n_jobs: int | None) -> Self:
        used = np.flatnonzero(rows.weights) if rows.weights.any() else np.arange(1)
        groups = near_copies(rows.X[used], rows.y[used], n_jobs).groups
        rows = chosen_rows(rows, places := used[np.argsort(groups, kind="stable")])
        copies, share = Copies.among(np.sort(groups)[:, None]), min(len(used) / n_rows, 1)
        own, recurrences = rows.weights[copies.firsts], copies.recurrences(rows.X)
        weights = own + (totals_by(copies.groups, rows.weights) - own) / share
        sizes = np.where(recurrences > 0, 1, 1 + (copies.counts - 1) / share)
        n_observations = round(n_rows * np.mean(1 / sizes[copies.groups]))
        return cls(rows, places, copies, np.maximum(weights, 1e-300), recurrences, n_observations)


def chosen_rows(rows: Chunk, places: Array) -> Chunk:
    return Chunk(rows.X[places], rows.y[places], rows.weights[places], 0, len(places))


class Spectrum:
    """A basis for the weights in which GᵀG and the penalty are both diagonal.

    Either may be singular, so it is their sum that is factorised. Errors are weighted means of
    squares, with a row for each alpha and a column for each target.
    """

    def __init__(
        self, layer: HiddenLayer, products: Products, penalty: Array, fit_intercept: bool
    ) -> None:
        m = len(layer)
        self._layer, self._n_rows, self._n_free = layer, products.n_rows, int(fit_intercept)
        self._means, centered = products.centered(m, fit_intercept)
        self._total_weight = products.gram[m, m]
        unit = max(np.trace(centered[:m, :m]), products.noise(m)) / np.trace(penalty)
        pivot = _PIVOT_ALPHA * unit
        factor, noise = steadied_cholesky(centered[:m, :m] + pivot * penalty, products.noise(m))
        whitened = linalg.lapack.dsygst(pivot * penalty.T, factor, lower=True, overwrite_a=True)[0]
        penalized, vectors = linalg.eigh(
            whitened, driver="evd", overwrite_a=True, check_finite=False
        )
        basis = linalg.solve_triangular(
            factor, vectors, "T", True, overwrite_b=True, check_finite=False
        )
        rounding = noise * np.vecdot(basis.T, basis.T)
        fitted = np.maximum(1 - penalized, rounding)
        self._basis, self._is_real = basis / np.sqrt(fitted), fitted > 2 * rounding
        projections = self._basis.T @ centered[:m, m + 1 :]
        self._residuals = centered.diagonal()[m + 1 :] - np.sum(projections**2, axis=0)
        eigenvalues = pivot * fitted / np.maximum(penalized, np.finfo(np.float64).eps)
        self.path = RidgePath(eigenvalues, projections, unit * _ALPHAS)

    def errors(self, criterion: str, sample: Chunk, n_jobs: int | None) -> Array:
        """``sample`` is in random order, and for "validation" is not in the products."""
        if criterion == "validation":
            return self._validation(sample)
        m, path = len(self._layer), self.path
        per_row = m * (m + len(path.alphas) * sample.y.shape[1])
        rows = head(sample, max(_SCORING_MULTIPLICATIONS // per_row, FEWEST_SCORED_ROWS))
        grouped = Grouped.of(rows, self._n_rows, n_jobs)
        if criterion == "loo":
            return self.leave_one_out(grouped)
        real = RidgePath(
            path.eigenvalues[self._is_real], path.projections[self._is_real], path.alphas
        )
        errors = real.generalized(grouped.n_observations, self._n_free, self._residuals)
        return errors / self._total_weight

    def leave_one_out(self, grouped: Grouped) -> Array:
        bounded, n = bounded_weights(grouped.weights), len(grouped.weights)
        errors = np.zeros((len(self.path.alphas), grouped.rows.y.shape[1]))
        for first in range(0, n, _SCORED_BLOCK):
            some = slice(first, first + _SCORED_BLOCK)
            says = bounded[some] / grouped.weights[some]
            parts = self._unpenalized(grouped, some)
            errors += self.path.leave_one_out(*parts, grouped.recurrences[some], says)
        return errors / bounded.sum()

    def residuals(self, grouped: Grouped, alphas: Array) -> tuple[Array, Array]:
        """Each group's residuals, and 1 less its leverage, at each target's alpha."""
        basis, residuals, slack = self._unpenalized(grouped, slice(0, None))
        unfitted, more_slack = self.path.residuals(basis, np.maximum(alphas, self.path.alphas[0]))
        roots = np.sqrt(grouped.weights)[:, None]
        return (residuals + unfitted) / roots, np.maximum(slack, 0)[:, None] + more_slack

    def _unpenalized(self, grouped: Grouped, some: slice) -> tuple[Array, Array, Array]:
        """For the means of some groups: rows of U, and the residuals and 1 − leverage at α = 0."""
        groups, weights = grouped.copies.groups, grouped.weights[some]
        places = np.flatnonzero((some.start <= groups) & (groups < some.start + len(weights)))
        design, targets = self._centered(rows := chosen_rows(grouped.rows, places))
        if len(places) > len(weights):
            members, shares = (
                groups[places] - some.start,
                np.maximum(rows.weights, 1e-30, dtype=float),
            )
            shares /= totals_by(members, shares)[members]
            averaging = csr_array((shares, (members, np.arange(len(places)))))
            design, targets = averaging @ design, averaging @ targets
        roots = np.sqrt(weights)[:, None]
        basis = design @ self._basis
        basis *= roots
        slack = 1 - np.vecdot(basis, basis) - self._n_free * weights / self._total_weight
        return basis, targets * roots - basis @ self.path.projections, slack

    def _validation(self, rows: Chunk) -> Array:
        errors = np.zeros((len(self.path.alphas), rows.y.shape[1]))
        if not rows.weights.any():
            return errors
        rows = rows._replace(weights=bounded_weights(rows.weights.astype(np.float64)))
        for chunk in cut(rows, _SCORED_BLOCK):
            (design, targets), roots = self._centered(chunk), np.sqrt(chunk.weights)[:, None]
            features = (roots * design) @ self._basis * self.path.eigenvalues
            errors += self.path.validation(features, roots * targets)
        return errors / rows.weights.sum()

    def _centered(self, chunk: Chunk) -> tuple[Array, Array]:
        m = len(self._layer)
        design = np.empty((len(chunk.X), m))
        self._layer.packed(chunk.X.dtype).design(chunk.X, 1, design)  # BLAS has the threads.
        design -= self._means[:m]
        return design, chunk.y - self._means[m + 1 :]


def local_sigma(layer: HiddenLayer, X: Array, n_jobs: int | None) -> float:
    """A width at which neighbouring units overlap, whatever the targets."""
    reach = RADIAL_FUNCTIONS[layer.kernel].reach
    return reach * spacing(layer.centers, X[:_TRIAL_ROWS], n_jobs)


def tuned_sigma(
    layer: HiddenLayer, sample: Chunk, alpha: float | str, fit_intercept: bool, n_jobs: int | None
) -> tuple[float, float]:
    """The least leave-one-out error of a smaller network, and the factor on the widths for it."""
    trial, rows = layer.first(_TRIAL_CENTERS), head(sample, _TRIAL_ROWS)
    start, grouped = local_sigma(trial, rows.X, n_jobs), Grouped.of(rows, len(rows.X), n_jobs)

    @cache
    def error(sigma: float) -> float:
        candidate = trial.widened(sigma)
        products = Products.of(candidate, [rows], n_jobs)
        spectrum = Spectrum(candidate, products, candidate.penalty(n_jobs), fit_intercept)
        if not isinstance(alpha, str):
            least = spectrum.path.alphas[0]
            spectrum.path = replace(spectrum.path, alphas=np.array([max(alpha, least)]))
        return float(spectrum.leave_one_out(grouped).min(axis=0).sum())

    with blas_threads(1):
        sigma = walk_downhill(error, start, (1, -1, -0.5, 0.5), _LEAST_GAIN)
    if len(trial) == len(layer):
        return error(sigma), sigma
    # More centres allow narrower units, unless the targets and not the gaps set the width.
    gap_closed = start - local_sigma(layer, rows.X, n_jobs)
    return error(sigma), sigma - min(sigma / start, _RESOLVING_WIDTH) * gap_closed
