"""An interpolant in the user's units: what was given, what was chosen and what was solved."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from fastnets.models.data.blocks import in_blocks, overflow
from fastnets.models.data.frames import BadCell
from fastnets.models.data.inputs import check_integer
from fastnets.models.data.records import Fit, require, require_table
from fastnets.models.data.scaling import Scaling
from fastnets.models.interpolation.interpolants import (
    MOST_FOR_ELIMINATION,
    GlobalInterpolant,
    LocalInterpolant,
    Problem,
    warn_of_interpolant,
)
from fastnets.models.interpolation.polynomial_tail import monomial_powers
from fastnets.models.solvers.kernel_system import Solution
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads


@dataclass(frozen=True)
class InterpolationFit(Fit, stored_as="interpolation_fit"):
    """The fields up to ``neighbors`` are the interpolator's attributes of those names."""

    y: Array
    d: Array
    d_shape: tuple[int, ...]
    smoothing: Array
    epsilon: float
    neighbors: int | None
    columns: list[str]
    is_complex: bool
    unit: float
    """The length that is 1 in ``problem``."""
    values: Scaling
    problem: Problem
    solution: Solution | None
    """None if each query is fitted from its nearest sites."""

    def check(self) -> None:
        (n, n_features), k = self.problem.points.shape, self.problem.targets.shape[1]
        n_sites, _ = require_table(self.y, "y", None, n_features)
        require_table(self.d, "d", n_sites, k)
        require(len(self.values) == k, "the values")
        n_terms = len(self.problem.tail.table)
        if self.solution is None:
            require(max(n_terms, 1) <= check_integer(self.neighbors, "neighbors") < n, "neighbors")
        else:
            require_table(self.solution.weights, "the weights", n, k)
            require_table(self.solution.coefficients, "the coefficients", n_terms, k)

    @property
    def typical_row(self) -> Array:
        return self.y[0]

    @property
    def powers(self) -> Array:
        return monomial_powers(self.y.shape[1], self.problem.degree)

    def evaluate(self, x: Array, differentiate: bool, n_jobs: int | None) -> Array:
        """With a last axis for the features, or of length 1. A query with a NaN gets NaN."""
        shape = *self.d_shape, x.shape[1] if differentiate else 1
        try:
            out = self._columns_at(x, differentiate, n_jobs)
        except BadCell:
            is_known = ~np.isnan(x).any(axis=1)
            stand_ins = np.where(np.c_[is_known], x, self.typical_row)
            out = self._columns_at(stand_ins, differentiate, n_jobs)
            out[~is_known] = np.nan
        return (out[:, ::2] + 1j * out[:, 1::2] if self.is_complex else out).reshape(len(x), *shape)

    def _columns_at(self, x: Array, differentiate: bool, n_jobs: int | None) -> Array:
        k, misfit, n_undetermined = 0 if self.solution else self.neighbors or 0, 0.0, 0
        interpolant = self.keep("interpolant", lambda: self._interpolant(k, n_jobs))

        def compute(block: Array) -> Array:
            nonlocal misfit, n_undetermined
            queries = np.divide(block, self.unit, dtype=np.float64, order="C")
            if self.unit < 1 and not np.isfinite(queries).all():
                raise overflow(queries.dtype)
            found = interpolant.evaluate(queries, differentiate, n_jobs)
            if not isinstance(found, np.ndarray):
                misfit = max(misfit, found.misfits.max(), found.noises.max())
                n_undetermined += int(found.is_undetermined.sum())
                found = found.values
            found *= self.values.scale[:, None] / (self.unit if differentiate else 1)
            return found if differentiate else found + self.values.shift[:, None]

        shape = self.d.shape[1], x.shape[1] if differentiate else 1
        with blas_threads(1) if k > MOST_FOR_ELIMINATION else nullcontext():
            out = in_blocks(compute, x, shape, np.float64, len(self.problem.tail.table) + k, "x")
        if k:
            warn_of_interpolant(misfit, self.values, n_undetermined)
        return out

    def _interpolant(self, k: int, n_jobs: int | None) -> GlobalInterpolant | LocalInterpolant:
        if self.solution is None:
            return LocalInterpolant(self.problem, k, n_jobs)
        return GlobalInterpolant(self.problem, self.solution, n_jobs)
