"""The error of a ridge fit for every alpha, from one eigendecomposition.

Rows are scaled by the roots of their weights, and unpenalised terms such as an intercept are
projected out. The fit is then U diag(s / (s + α)) Uᵀy, where U has orthonormal columns: the
eigenvectors of a kernel matrix, or the left singular vectors of a design matrix, whose squared
singular values are then s. Errors are sums over rows, with a row for each alpha and a column for
each target.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastnets.models.data.arrays import row_slices
from fastnets.models.data.inputs import check_choice, check_real
from fastnets.runtime import Array

CRITERIA = ("loo", "gcv", "validation")
_ALPHAS_PER_DECADE = 4
_PRICE_OF_SHARING = 1.05  # The most by which a shared alpha may raise a target's squared error.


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


def sharing_an_alpha(alphas: Array) -> Iterator[tuple[float, Array]]:
    """Each distinct alpha, and the targets that have it."""
    return ((float(alpha), np.flatnonzero(alphas == alpha)) for alpha in np.unique(alphas))


def one_or_each(alphas: Array) -> Any:
    """The targets' alphas as ``alpha_`` shows them: a number, if they agree."""
    return float(alphas[0]) if (alphas == alphas[0]).all() else alphas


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
        says: Array | float = 1.0,
    ) -> Array:
        """Σ (residual / (1 − leverage))² over some rows of U.

        ``residuals`` and ``slack`` are those rows' residuals and 1 − leverage at α = 0. Both are
        zero where U spans all that is not projected out, as for a kernel matrix.
        ``recurrences`` is the share of each row's term that is its plain squared residual.
        ``says`` are factors on the terms.
        """
        unfitted, errors = self._unfitted, np.zeros((self.projections.shape[1], len(self.alphas)))
        residuals = np.broadcast_to(residuals, (len(basis), self.projections.shape[1]))
        slack = np.broadcast_to(np.maximum(slack, 0), len(basis))
        recurrences = np.zeros(len(basis)) if recurrences is None else recurrences
        predicted, recalled = says * (1 - recurrences), says * recurrences
        for rows in row_slices(len(basis), basis[:1].nbytes):
            divisors = basis[rows] ** 2 @ unfitted + slack[rows, None]
            # A row that unpenalised terms fit exactly says nothing about alpha.
            divisors[divisors == 0] = np.inf
            for error, projection, residual in zip(
                errors, self.projections.T, residuals[rows].T, strict=True
            ):
                misses = basis[rows] @ (unfitted * projection[:, None]) + residual[:, None]
                error += predicted[rows] @ (misses / divisors) ** 2 + recalled[rows] @ misses**2
        return errors.T

    def residuals(self, basis: Array, alphas: Array) -> tuple[Array, Array]:
        """What each target's alpha adds to the residuals and to 1 − leverage, for rows of U."""
        unfitted = replace(self, alphas=alphas)._unfitted
        return basis @ (unfitted * self.projections), basis**2 @ unfitted

    def generalized(
        self, n_rows: int, n_unpenalized: int, residual_sum: Array | float = 0.0
    ) -> Array:
        """Like ``leave_one_out`` with every leverage replaced by their mean, and so without U.

        ``residual_sum`` is each target's squared error at α = 0.
        """
        unfitted = self._unfitted
        errors = unfitted.T**2 @ self.projections**2 + np.maximum(residual_sum, 0)
        freedom = max(n_rows - n_unpenalized - len(unfitted), 0) + unfitted.sum(axis=0)
        return errors * (n_rows / np.where(freedom == 0, np.inf, freedom))[:, None] ** 2

    def validation(self, features: Array, targets: Array) -> Array:
        """The squared error on other rows, whose prediction is ``features`` @ (Uᵀy / (s + α))."""
        inverse = 1 / (self.eigenvalues[:, None] + self.alphas)
        pairs = zip(self.projections.T, targets.T, strict=True)
        misses = (features @ (inverse * p[:, None]) - target[:, None] for p, target in pairs)
        return np.column_stack([(each**2).sum(axis=0) for each in misses])

    def best(self, errors: Array) -> float:
        """The alpha of least total error. Ties, to within rounding, go to the smoother fit."""
        refuse_if_all_overflow(totals := errors.sum(axis=1))
        return float(self.alphas[totals <= np.nanmin(totals) * (1 + 1e-9)][-1])

    def best_for_each(self, errors: Array) -> Array:
        """An alpha for each target. Each distinct one costs a solve, so like targets share."""
        refuse_if_all_overflow(errors.sum(axis=1))
        suits = errors <= _PRICE_OF_SHARING * np.nanmin(errors, axis=0)
        alphas, is_left = np.empty(errors.shape[1]), np.ones(errors.shape[1], bool)
        while is_left.any():
            served = is_left & suits[suits[:, is_left].sum(axis=1).argmax()]
            suits_all = suits[:, served].all(axis=1, keepdims=True)
            alphas[served] = self.best(np.where(suits_all, errors[:, served], np.inf))
            is_left &= ~served
        return alphas
