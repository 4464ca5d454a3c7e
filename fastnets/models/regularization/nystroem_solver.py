"""Solves (G + diag(smoothing)) w = d in linear memory, by conjugate gradients.

The preconditioner is the same matrix with G replaced by its Nyström approximation through a few
landmarks, BBᵀ. Woodbury's identity inverts it, and B is applied by kernel products, never stored.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import blas, cho_factor, cho_solve, lapack, solve_triangular

from fastnets.kernels.kernel_matrix import Expansion
from fastnets.models.data.arrays import row_slices
from fastnets.models.solvers.conjugate_gradients import Operator, conjugate_gradients
from fastnets.models.solvers.kernel_system import KernelSystem
from fastnets.runtime import Array

_MOST_LANDMARKS = 3000
_FAINTEST = 1e-9
"""The least smoothing, as a share of G's trace, at which Woodbury's identity survives rounding."""


class NystroemSolver:
    """For a positive definite G and positive smoothing. It ignores the system's terms."""

    def __init__(self, system: KernelSystem, tol: float, max_iter: int, verbose: bool) -> None:
        self._system, self._settings = system, (tol, max_iter, verbose)
        self._precondition, self.n_steps = _preconditioner(system), 0

    def __call__(self, targets: Array) -> Array:
        weights, self.n_steps = conjugate_gradients(
            self._system.multiply, self._precondition, targets, *self._settings
        )
        return weights


def _preconditioner(system: KernelSystem) -> Operator:
    (n, _), size, n_jobs = system.points.shape, system.entry_size, system.n_jobs
    precisions = 1 / system.smoothing[:, None]
    precisions *= min(1, 1 / (_FAINTEST * size * precisions.sum()))
    # More landmarks than this would cost more to set up than they save in steps.
    count = min(int(12 * n**0.5), _MOST_LANDMARKS, n)
    candidates = system.points[np.random.default_rng(0).choice(n, count, replace=False)]
    # Pivoting drops the landmarks that add nothing which the smoothing does not drown.
    inner = replace(system, points=candidates).cross_matrix(candidates).T
    negligible = min(max(1 / precisions.sum(), _FAINTEST * size), size / 2)
    root, pivots, rank, _ = lapack.dpstrf(inner, negligible, lower=1, overwrite_a=1)
    root, landmarks = np.asfortranarray(root[:rank, :rank]), candidates[pivots[:rank] - 1]

    core, to_landmarks = np.eye(rank, order="F"), replace(system, points=landmarks)
    for rows in row_slices(n, 2 * rank):
        block = to_landmarks.cross_matrix(system.points[rows])
        block *= np.sqrt(precisions[rows])
        whitened = blas.dtrsm(1.0, root, block.T, lower=1, overwrite_b=1)
        core = blas.dsyrk(1.0, whitened, 1.0, core, lower=1, overwrite_c=1)
    factor = cho_factor(core, lower=True, overwrite_a=True)

    def precondition(residuals: Array) -> Array:
        gathered = Expansion(system.centers, precisions * residuals).values(landmarks, n_jobs)
        solved = cho_solve(factor, solve_triangular(root, gathered, lower=True), check_finite=False)
        weights = solve_triangular(root, solved, lower=True, trans="T")
        explained = Expansion(to_landmarks.centers, weights).values(system.points, n_jobs)
        return precisions * (residuals - explained)

    return precondition
