"""The error of a ridge fit for every alpha, from one eigendecomposition.

Rows are scaled by the roots of their weights, and unpenalised terms such as an intercept are
projected out. The fit is then U diag(s / (s + α)) Uᵀy, where U has orthonormal columns: the
eigenvectors of a kernel matrix, or the left singular vectors of a design matrix, whose squared
singular values are then s. Every error here is a sum over rows and targets.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastnets.models.data.arrays import row_slices
from fastnets.models.data.inputs import check_choice, check_real
from fastnets.runtime import Array

CRITERIA = ("loo", "gcv", "validation")
_ALPHAS_PER_DECADE = 4


def check_alpha(alpha: Any) -> str | float:
    if isinstance(alpha, str):
        check_choice(alpha, "alpha, if not a number,", CRITERIA)
        return alpha
    return check_real(alpha, "alpha")


def alphas_for(largest_eigenvalue: float, smallest: float) -> Array:
    """Candidates, from ``smallest`` to 100 times the largest eigenvalue."""
    count = round(_ALPHAS_PER_DECADE * np.log10(100 / smallest)) + 1
    return (largest_eigenvalue or 1.0) * np.geomspace(smallest, 100, count)


def refuse_if_all_overflow(scores: Array) -> None:
    """``scores`` has one number for each alpha."""
    if not np.isfinite(scores).any():
        raise ValueError(
            "No alpha can be chosen, because the fit overflows float64 at each of them. "
            "Rescale X, y or sample_weight."
        )


@dataclass(frozen=True)
class RidgePath:
    eigenvalues: Array
    """s."""
    projections: Array
    """Uᵀy, with a column for each target."""
    alphas: Array

    @property
    def _unfitted(self) -> Array:
        """α / (s + α), a column for each alpha. Residuals built on it do not cancel."""
        return self.alphas / (self.eigenvalues[:, None] + self.alphas)

    def leave_one_out(
        self,
        basis: Array,
        residuals: Array | float = 0.0,
        slack: Array | float = 0.0,
        recurrences: Array | None = None,
    ) -> Array:
        """Σ (residual / (1 − leverage))² over some rows of U.

        ``residuals`` and ``slack`` are those rows' residuals and 1 − leverage at α = 0. Both are
        zero where U spans all that is not projected out, as for a kernel matrix.
        ``recurrences`` is the share of each row's term that is its plain squared residual.
        """
        unfitted, errors = self._unfitted, np.zeros(len(self.alphas))
        residuals = np.broadcast_to(residuals, (len(basis), self.projections.shape[1]))
        slack = np.broadcast_to(np.maximum(slack, 0), len(basis))
        recurrences = np.zeros(len(basis)) if recurrences is None else recurrences
        for rows in row_slices(len(basis), basis[:1].nbytes):
            divisors = basis[rows] ** 2 @ unfitted + slack[rows, None]
            # A row that unpenalised terms fit exactly says nothing about alpha.
            divisors[divisors == 0] = np.inf
            for projection, residual in zip(self.projections.T, residuals[rows].T, strict=True):
                misses = basis[rows] @ (unfitted * projection[:, None]) + residual[:, None]
                errors += (1 - recurrences[rows]) @ (misses / divisors) ** 2
                errors += recurrences[rows] @ misses**2
        return errors

    def generalized(self, n_rows: int, n_unpenalized: int, residual_sum: float = 0.0) -> Array:
        """Like ``leave_one_out`` with every leverage replaced by their mean, and so without U.

        ``residual_sum`` is the squared error at α = 0.
        """
        unfitted = self._unfitted
        errors = (self.projections**2).sum(axis=1) @ unfitted**2 + max(residual_sum, 0)
        freedom = max(n_rows - n_unpenalized - len(unfitted), 0) + unfitted.sum(axis=0)
        return errors * (n_rows / np.where(freedom == 0, np.inf, freedom)) ** 2

    def validation(self, features: Array, targets: Array) -> Array:
        """The squared error on other rows, whose prediction is ``features`` @ (Uᵀy / (s + α))."""
        inverse = 1 / (self.eigenvalues[:, None] + self.alphas)
        errors = np.zeros(len(self.alphas))
        for projection, target in zip(self.projections.T, targets.T, strict=True):
            misses = features @ (inverse * projection[:, None]) - target[:, None]
            errors += (misses**2).sum(axis=0)
        return errors

    def best(self, errors: Array) -> float:
        """The alpha with the least error. Ties, to within rounding, go to the smoother fit."""
        refuse_if_all_overflow(errors)
        return float(self.alphas[errors <= np.nanmin(errors) * (1 + 1e-9)][-1])
