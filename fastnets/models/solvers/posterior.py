"""The variance that a Gaussian process has left, once it has seen a system's points."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastnets.models.solvers.kernel_system import KernelSystem, Solver
from fastnets.runtime import Array


class NoErrorBarsError(ValueError):
    """The fitted model, unlike others of its class, cannot give them."""


class Posterior:
    """The system's smoothing is the noise, and its one term, if any, a mean with a flat prior.

    ``iterative`` makes a solver for a system that is too large to factorise.
    """

    def __init__(
        self, system: KernelSystem, iterative: Callable[[KernelSystem], Solver] | None = None
    ) -> None:
        if not system.is_definite:
            raise NoErrorBarsError("Error bars need a positive definite kernel, as 'gaussian' is.")
        smoothing = np.maximum(system.smoothing, 1e-14 * len(system.points) * system.entry_size)
        plain = replace(system, terms=system.terms[:, :0], smoothing=smoothing)
        self._is_direct = iterative is None
        self._solve = iterative(plain) if iterative else plain.whitener()
        # With a factor, BLAS has nearly all the work, and its threads would spin against ours.
        self._system = replace(plain, n_jobs=1) if self._is_direct else plain
        self._level = self._halves(system.terms) if system.terms.size else None

    def variances(self, points: Array) -> Array:
        left, right = self._halves(self._system.cross_matrix(points).T)
        variances = self._system.entry_size - np.vecdot(left.T, right.T)
        if self._level:
            variances += (1 - self._level[1][:, 0] @ left) ** 2 / np.vdot(*self._level)
        return np.maximum(variances, 0)

    def left_out_variances(self) -> Array:
        """At each of the system's points, had it not been seen. The mean counts as known."""
        left, right = self._halves(np.eye(len(self._system.points)))
        return np.maximum(1 / np.vecdot(left.T, right.T) - self._system.smoothing, 0)

    def _halves(self, columns: Array) -> tuple[Array, Array]:
        """Two forms of the columns. For any a and b, aᵀA⁻¹b is a's first times b's second."""
        solved = self._solve(columns)
        return solved if self._is_direct else columns, solved
