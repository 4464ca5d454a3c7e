"""Chooses alpha from one eigendecomposition, and sigma by trying some on a sample."""

from dataclasses import replace

import numpy as np
from scipy import linalg

from fastnets.kernels.examples import Chunk
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.data.copies import merge_copies
from fastnets.models.rbf.centers import spacing
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.models.rbf.statistics import Products, steadied_cholesky
from fastnets.models.solvers.ridge_path import RidgePath
from fastnets.models.solvers.width_search import walk_downhill
from fastnets.models.training.chunks import cut, head
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads

# In units of tr GᵀG / tr G₀.
_ALPHAS, _PIVOT_ALPHA = np.geomspace(1e-12, 1e4, 33), 1e-5
_SCORING_MULTIPLICATIONS, _FEWEST_SCORED_ROWS, _SCORED_BLOCK = 2**33, 2000, 2048
_TRIAL_CENTERS, _TRIAL_ROWS = 256, 4096
_LEAST_GAIN, _RESOLVING_WIDTH = 0.002, 2.0


class Spectrum:
    """A basis for the weights in which GᵀG and the penalty are both diagonal.

    Either may be singular, so it is their sum that is factorised.
    """

    def __init__(
        self, layer: HiddenLayer, products: Products, penalty: Array, fit_intercept: bool
    ) -> None:
        m = len(layer)
        self._layer, self._n_rows, self._n_free = layer, products.n_rows, int(fit_intercept)
        self._means, centered = products.centered(m, fit_intercept)
        self._mean_leverage = self._n_free / products.gram[m, m]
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
        self._residual = np.trace(centered[m + 1 :, m + 1 :]) - np.sum(projections**2)
        eigenvalues = pivot * fitted / np.maximum(penalized, np.finfo(np.float64).eps)
        self.path = RidgePath(eigenvalues, projections, unit * _ALPHAS)

    def _in_basis(self, chunk: Chunk) -> tuple[Array, Array]:
        """Rows of U and of the centred targets, times the roots of their weights."""
        m, roots = len(self._layer), np.sqrt(chunk.weights, dtype=np.float64)[:, None]
        design = np.empty((len(chunk.X), m))
        self._layer.packed(chunk.X.dtype).design(chunk.X, 1, design)  # BLAS has the threads.
        design -= self._means[:m]
        design *= roots
        return design @ self._basis, (chunk.y - self._means[m + 1 :]) * roots

    def errors(self, criterion: str, rows: Chunk) -> Array:
        """For each alpha, the weighted mean over rows of the squared error.

        ``rows`` are in random order. For "loo" they are in the products, for "validation" not.
        """
        path, m = self.path, len(self._layer)
        if criterion == "gcv":
            real = RidgePath(
                path.eigenvalues[self._is_real], path.projections[self._is_real], path.alphas
            )
            errors = real.generalized(self._n_rows, self._n_free, self._residual)
            return errors / (self._n_rows * rows.weights.mean())
        if criterion == "loo":
            per_row = m * (m + len(path.alphas) * rows.y.shape[1])
            rows = head(rows, max(_SCORING_MULTIPLICATIONS // per_row, _FEWEST_SCORED_ROWS))
            rows, recurrences = self._merge_copies(rows)
        errors = np.zeros(len(path.alphas))
        for chunk in cut(rows, _SCORED_BLOCK):
            basis, targets = self._in_basis(chunk)
            if criterion == "validation":
                errors += path.validation(basis * path.eigenvalues, targets)
            else:
                slack = 1 - np.vecdot(basis, basis) - self._mean_leverage * chunk.weights
                residuals = targets - basis @ path.projections
                shares = recurrences[chunk.first :][: len(basis)]
                errors += path.leave_one_out(basis, residuals, slack, shares)
        return errors / (rows.weights.sum(dtype=np.float64) or 1.0)

    def _merge_copies(self, rows: Chunk) -> tuple[Chunk, Array]:
        share = min(len(rows.X) / self._n_rows, 1)
        kept, weights, recurrences = merge_copies(rows.X, rows.y, rows.weights, share)
        return Chunk(rows.X[kept], rows.y[kept], weights, 0, len(kept)), recurrences


def local_sigma(layer: HiddenLayer, X: Array, n_jobs: int | None) -> float:
    """A width at which neighbouring units overlap, whatever the targets."""
    reach = RADIAL_FUNCTIONS[layer.kernel].reach
    return reach * spacing(layer.centers, X[:_TRIAL_ROWS], n_jobs)


def tuned_sigma(
    layer: HiddenLayer, sample: Chunk, alpha: float | str, fit_intercept: bool, n_jobs: int | None
) -> float:
    """The factor on the layer's widths with the least leave-one-out error, in a smaller network."""
    trial, rows = layer.first(_TRIAL_CENTERS), head(sample, _TRIAL_ROWS)
    start = local_sigma(trial, rows.X, n_jobs)

    def error(sigma: float) -> float:
        candidate = trial.widened(sigma)
        products = Products.of(candidate, [rows], n_jobs)
        spectrum = Spectrum(candidate, products, candidate.penalty(n_jobs), fit_intercept)
        if not isinstance(alpha, str):
            least = spectrum.path.alphas[0]
            spectrum.path = replace(spectrum.path, alphas=np.array([max(alpha, least)]))
        return float(spectrum.errors("loo", rows).min())

    with blas_threads(1):
        sigma = walk_downhill(error, start, (1, -1, -0.5, 0.5), _LEAST_GAIN)
    if len(trial) == len(layer):
        return sigma
    # More centres allow narrower units, unless the targets and not the gaps set the width.
    gap_closed = start - local_sigma(layer, rows.X, n_jobs)
    return sigma - min(sigma / start, _RESOLVING_WIDTH) * gap_closed
