"""The dense system of an expansion in radial functions, held in one n × n matrix:

    (sign · G + diag(smoothing)) w + P c = d,    Pᵀ w = 0

P holds the unpenalised terms, such as a polynomial. Projecting them out of the matrix leaves one
that is positive definite for most kernels, so Cholesky serves at half the cost of LU.
"""

import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import LinAlgWarning, get_blas_funcs, solve_triangular

from fastnets.kernels.kernel_matrix import Centers, Expansion, fill_kernel_matrix, pack_centers
from fastnets.kernels.radial import RadialFunction
from fastnets.models.data.records import Record
from fastnets.models.solvers import factorizations
from fastnets.models.solvers.factorizations import Solver
from fastnets.models.solvers.ridge_path import RidgePath, alphas_for, refuse_if_all_overflow
from fastnets.runtime import Array

MISFIT_TOLERANCE = 1e-6
"""How far a solution may miss its equations, as a share of the largest target."""
JITTERS = tuple(10.0**power for power in range(-15, -4, 2))
"""Extra smoothing for an ill-conditioned system, as shares of the matrix's entries."""
NOISE_WEIGHT = 100
"""How much worse rounding noise around the sites is than a misfit at them."""
NEGLIGIBLE_NOISE = 1e-5
"""Noise under this share of the misfit is no reason for more jitter."""
RANK_TOLERANCE = 1e-10
_FEWEST_ROWS_FOR_FLOAT32, _WORST_CONDITION_FOR_FLOAT32 = 2500, 1e6
_BULK = 0.9  # The share of the points that are no strays.
_EPSILON = np.finfo(np.float64).eps


@dataclass(frozen=True)
class Solution(Record, stored_as="kernel_solution"):
    weights: Array
    coefficients: Array
    misfit: float


@dataclass(frozen=True)
class KernelSystem:
    """All arrays are float64. Targets have columns, each scaled to about 1."""

    radial: RadialFunction
    points: Array
    sigma: float
    smoothing: Array
    terms: Array
    """P."""
    sign: float
    is_definite: bool
    """Whether sign · G is positive definite in theory, once P is projected out."""
    n_jobs: int | None
    verbose: bool = False

    @property
    def _threads(self) -> int | None:
        """On a small system, our threads would only spin against those of BLAS."""
        return self.n_jobs if self.points.size * len(self.points) > 2**21 else 1

    @cached_property
    def centers(self) -> Centers:
        return pack_centers(self.radial, self.points, self.sigma, self.n_jobs)

    def cross_matrix(self, queries: Array, dtype: DTypeLike = np.float64) -> Array:
        """sign · φ, from each query to each point."""
        out = np.empty((len(queries), len(self.points)), dtype)
        fill_kernel_matrix(queries, self.centers, out, self._threads)
        return out if self.sign > 0 else np.negative(out, out=out)

    def multiply(self, weights: Array) -> Array:
        products = Expansion(self.centers, weights).values(self.points, self._threads)
        return self.sign * products + self.smoothing[:, None] * weights

    @cached_property
    def entry_size(self) -> float:
        size = float(abs(self.cross_matrix(self.points[:1])).max())
        if not (size < 1e300 and 1e-150 < self.sigma < 1e150):
            raise ValueError("The kernel overflows float64 at this width. Rescale the data.")
        return size or 1.0

    def solve(self, targets: Array) -> Solution:
        """The solution, or failing that the steadiest near one. Callers must check its misfit."""
        size = self.entry_size
        if self._suits_float32(size):
            # The factor takes half the time, and refinement brings back all of float64's digits.
            with suppress(np.linalg.LinAlgError):
                solution = Solution(*self._refine(self.factorize(np.float32), targets, 1e-13, 12))
                if solution.misfit < 1e-10:
                    return solution
        attempts = [(self.is_definite, jitter) for jitter in (0.0, *JITTERS)]
        if self.is_definite:  # Rounding spoils the definiteness of flat kernels before their use.
            attempts.insert(1, (False, 0.0))
        best, least_error = None, np.inf
        for is_definite, jitter in attempts:
            nearby, smoothing = self, self.smoothing + jitter * size
            if jitter or is_definite != self.is_definite:
                nearby = replace(self, smoothing=smoothing, is_definite=is_definite)
            try:
                found = self._refine(nearby.factorize(), targets, MISFIT_TOLERANCE / 100, 2)
            except np.linalg.LinAlgError:
                continue
            weights, coefficients, misfit = found
            # Huge weights can match the sites and still leave rounding noise all around them.
            noise = _EPSILON * size * float(np.linalg.norm(weights, axis=0).max())
            if (error := misfit + NOISE_WEIGHT * noise) < least_error:
                best, least_error = Solution(weights, coefficients, max(misfit, noise)), error
            if best and (best.misfit <= MISFIT_TOLERANCE or noise < NEGLIGIBLE_NOISE * misfit):
                break
        if best is None:
            raise np.linalg.LinAlgError("The kernel matrix is singular, even with some smoothing.")
        if best.misfit > MISFIT_TOLERANCE and self._has_strays():
            return min(best, self._solve_bordered(targets), key=partial(self._bulk_misfit, targets))
        return best

    def factorize(self, dtype: DTypeLike = np.float64) -> Solver:
        """A function from d to w."""
        scales, basis = self._balance, self._balanced_terms[0]
        matrix = self._projected(scales, basis, self.entry_size + self.smoothing.min(), dtype)
        if self.is_definite:
            solve = factorizations.definite_solver(matrix, self.n_jobs, self.verbose)
        else:
            solve = factorizations.symmetric_solver(matrix, self.n_jobs, self.verbose)
        return lambda targets: scales * _reject(basis, solve(_reject(basis, scales * targets)))

    def whitener(self) -> Solver:
        """A function from k to L⁻¹k, where LLᵀ is this definite system, which has no terms."""
        scales, unchecked = self._balance, {"lower": True, "check_finite": False}
        factor = factorizations.cholesky(self._projected(scales, self.terms, 0.0), self.n_jobs)
        return lambda k: solve_triangular(factor, scales * k, overwrite_b=True, **unchecked)

    def ridge_path(self, roots: Array, targets: Array, smallest: float) -> tuple[RidgePath, Array]:
        """The path over further smoothing, and its U. ``roots`` are those of the rows' weights."""
        # P's own directions get an eigenvalue below all others, and so are easily dropped.
        lowest = -(self.entry_size * 4 * (roots**2).sum() + self.smoothing.max())
        basis = truncated_svd(roots * self.terms)[0]
        matrix = self._projected(roots, basis, lowest)
        values, vectors = factorizations.eigh(matrix, self.n_jobs)
        values, vectors = values[basis.shape[1] :], vectors[:, basis.shape[1] :]
        # Some kernels have negative eigenvalues, which no alpha may cancel exactly.
        alphas = alphas_for(np.maximum(values, -1.3 * values).max(initial=0.0), smallest)
        return RidgePath(values, vectors.T @ (roots * targets), alphas), vectors

    def steady_part(self, path: RidgePath, roots: Array) -> RidgePath:
        """Without the alphas whose weights are so large that rounding would show in the fit."""
        squares = (path.projections**2).mean(axis=1) @ (
            path.eigenvalues[:, None] + path.alphas
        ) ** -2
        noises = _EPSILON * self.entry_size * np.sqrt(squares * np.mean(roots**2))
        refuse_if_all_overflow(noises)
        return replace(path, alphas=path.alphas[noises <= max(MISFIT_TOLERANCE / 100, noises[-1])])

    def _has_strays(self) -> bool:
        """Whether a few distant points have huge entries, which projecting spreads over all."""
        distances = np.linalg.norm(self.points - np.median(self.points, axis=0), axis=1)
        return self.radial.min_degree >= 0 and distances.max() > 5 * np.quantile(distances, _BULK)

    def _solve_bordered(self, targets: Array) -> Solution:
        """By LU on the system as it is written, where each row has rounding of its own size."""
        n, n_terms = self.terms.shape
        matrix = np.zeros((n + n_terms, n + n_terms))
        fill_kernel_matrix(self.points, self.centers, matrix[:n], self._threads)
        matrix *= self.sign
        matrix[np.diag_indices(n)] += self.smoothing
        matrix[:n, n:], matrix[n:, :n] = self.terms, self.terms.T
        right = np.pad(targets, ((0, n_terms), (0, 0)))
        unknowns = np.zeros_like(right)
        with suppress(np.linalg.LinAlgError):
            unknowns = factorizations.general_solver(matrix.T, self.n_jobs, self.verbose)(right)
        weights, coefficients = np.split(unknowns, [n])
        misfit = self._misses(targets, weights, coefficients).max()
        return Solution(weights, coefficients, float(misfit))

    def _misses(self, targets: Array, weights: Array, coefficients: Array) -> Array:
        return abs(targets - self.multiply(weights) - self.terms @ coefficients).max(axis=1)

    def _bulk_misfit(self, targets: Array, solution: Solution) -> float:
        misses = self._misses(targets, solution.weights, solution.coefficients)
        return float(np.quantile(misses, _BULK))

    def _suits_float32(self, size: float) -> bool:
        n, least, most = len(self.points), self.smoothing.min(), self.smoothing.max()
        is_large = self.is_definite and n >= _FEWEST_ROWS_FOR_FLOAT32
        is_in_range = min(size, 1 / max(size, most)) > 1e-10
        return is_large and is_in_range and n * size < _WORST_CONDITION_FOR_FLOAT32 * least

    def _refine(
        self, solve: Solver, targets: Array, goal: float, most_steps: int
    ) -> tuple[Array, Array, float]:
        """w, c and their misfit. Solves again for what is missed, while that helps."""
        weights, residuals, misfit = np.zeros_like(targets), targets, np.inf
        basis, sizes, rotation = self._balanced_terms
        fit_terms = (rotation.T / sizes) @ (basis * self._balance).T
        for _ in range(most_steps):
            weights += solve(residuals)
            rest = targets - self.multiply(weights)
            residuals = rest - self.terms @ (coefficients := fit_terms @ rest)
            before, misfit = misfit, float(abs(residuals).max())
            if not goal < misfit < before / 4:
                break
        return weights, coefficients, misfit

    @cached_property
    def _balanced_terms(self) -> tuple[Array, Array, Array]:
        return truncated_svd(self._balance * self.terms)

    @cached_property
    def _balance(self) -> Array:
        """Row scales that keep one point's heavy smoothing from drowning the other points."""
        diagonal = self.entry_size + self.smoothing[:, None]
        return np.sqrt(diagonal.min() / diagonal)

    def _projected(
        self, scales: Array, basis: Array, eigenvalue: float, dtype: DTypeLike = np.float64
    ) -> Array:
        """The lower triangle of ΠAΠ + eigenvalue · QQᵀ, where Q is ``basis`` and Π is I − QQᵀ."""
        matrix = self.cross_matrix(self.points, dtype).T  # LAPACK works in place on this order.
        if dtype == np.float32:  # Products of tiny entries would be denormal, and very slow.
            matrix += 1e-10 * self.entry_size
        matrix[np.diag_indices(len(matrix))] += self.smoothing
        if (scales != 1).any():
            matrix *= scales
            matrix *= scales.T
        if basis.size:
            gemm, syr2k = get_blas_funcs(("gemm", "syr2k"), dtype=dtype)
            image = gemm(1.0, matrix, basis)
            image -= basis @ (basis.T @ image + eigenvalue * np.eye(basis.shape[1])) / 2
            matrix = syr2k(-1.0, basis, image, 1.0, matrix, lower=1, overwrite_c=1)
        return matrix


def truncated_svd(columns: Array) -> tuple[Array, Array, Array]:
    """U, the singular values and Vᵀ, for the directions that are more than rounding."""
    left, sizes, right = np.linalg.svd(columns, full_matrices=False)
    rank = np.count_nonzero(sizes > RANK_TOLERANCE * sizes[:1])
    return left[:, :rank], sizes[:rank], right[:rank]


def _reject(basis: Array, columns: Array) -> Array:
    return columns - basis @ (basis.T @ columns)


def warn_of_misfit(misfit: float, unit: float, advice: str) -> None:
    """``misfit`` is a share of ``unit``, the size of the targets."""
    if not misfit <= MISFIT_TOLERANCE:
        warnings.warn(
            f"The system is ill-conditioned: its solution has a misfit of {misfit * unit:.2g}, "
            f"on values that vary by {unit:.2g}. {advice}",
            LinAlgWarning,
            stacklevel=3,
        )
