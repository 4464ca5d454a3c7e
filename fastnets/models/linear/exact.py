"""Least squares from sums over blocks of rows, which may lie in memory, in a file or on a cluster.

The normal equations of the standardised data are quickest, and serve while they are well
conditioned. Otherwise Householder QR takes over. Refinement then restores the last digits.
"""

import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import linalg

from fastnets.kernels.linear import ROWS_PER_TASK, join_standard, sum_gradient
from fastnets.models.data.arrays import as_weights, compute_dtype, contiguous, is_native, row_slices
from fastnets.models.data.scaling import Scaling
from fastnets.models.solvers.least_squares import merge_roots, products_of, root_of
from fastnets.models.training.examples import Examples, source_of
from fastnets.models.training.progress import Progress, TrainingState
from fastnets.models.training.reading import TrainingSet
from fastnets.runtime import Array, run_tasks
from fastnets.runtime.resources import blas_threads
from fastnets.simd import padded

_EPSILON = np.finfo(np.float64).eps
# Condition numbers of the standardised X.
_ACCURATE_AS_IT_IS, _SAFE_TO_SQUARE, _REFINABLE = 10, 1e4, 1e7
_CHEAP_TO_REFINE = 100_000
_WORTH_BLAS_THREADS = 256
_PART_BYTES = 2**20
_MUFFLED = 2.0**40  # Rounding noise that is scaled down by this is below the solver's own.


def solve_exactly(
    rows: TrainingSet, has_intercept: bool, alpha: float, is_standardized: bool
) -> tuple[TrainingState, Array, Array]:
    """The solution as standard parameters, and as slopes and levels in the user's units."""
    examples, moments, (x, y) = rows.examples, rows.state.x_units.moments, rows.state.scalings
    is_noise = has_intercept & ~moments.varies & (moments.deviation > 0)
    scale = np.where(is_noise, np.minimum(x.scale, 1e290) * _MUFFLED, x.scale)
    units = np.where(is_standardized | is_noise, scale, 1.0)
    # A narrow column's penalty would otherwise dwarf the other columns into rounding errors.
    damped = Scaling(x.shift, np.hypot(scale, (alpha / moments.weight) ** 0.5 * units))
    precision = np.finfo(examples.X.dtype if examples.X.dtype.kind == "f" else np.float64).eps
    coef, intercept = LeastSquares(
        examples, moments.weight, damped, has_intercept, alpha, units, float(precision)
    ).solve()
    standard = np.append(coef * x.scale[:, None] / y.scale, np.zeros_like(intercept))
    progress = Progress.start(as_weights(standard, examples.dtype), "exact")
    return replace(rows.state, progress=progress), coef, as_weights(intercept, np.float64)


@dataclass(frozen=True)
class LeastSquares:
    """Minimises Σ w (y − b − x·β)² + α ‖β · units‖². The scalings centre only if b is fitted."""

    examples: Examples
    total_weight: float
    x_scaling: Scaling
    has_intercept: bool
    alpha: float
    units: Array
    """Also the units in which, of several best solutions, the shortest is taken."""
    precision: float
    """The relative rounding error of X's entries."""

    def solve(self) -> tuple[Array, Array]:
        """β with shape (features, targets), and b."""
        # On narrow data BLAS's threads gain nothing, and would spin against ours.
        with blas_threads(1 if len(self.units) < _WORTH_BLAS_THREADS else self.examples.n_jobs):
            return self._solve()

    def _solve(self) -> tuple[Array, Array]:
        x, y, d = self.x_scaling, self.examples.y_scaling, len(self.units)
        if self.alpha and len(self.examples) <= d:
            coef = self._solve_wide_ridge()
            return coef, y.shift - x.shift @ coef
        directions, singular, projected = self._decompose()
        coef = directions @ (projected / singular[:, None]) * y.scale / x.scale[:, None]
        intercept = y.shift - x.shift @ coef
        condition = singular.max(initial=0) / singular.min(initial=np.inf)
        is_cheap = len(self.examples) * coef.size < _CHEAP_TO_REFINE
        if (is_cheap or condition > _ACCURATE_AS_IT_IS) and 0 < condition < _REFINABLE:
            for _ in range(1 if condition < _SAFE_TO_SQUARE else 3):
                coef, intercept = self._refine(coef, intercept, directions, singular)
        if len(singular) < d:
            # Directions are orthogonal in standard units; the shortest β is wanted in ``units``.
            basis = linalg.orth(directions * (x.scale / self.units)[:, None], rcond=0)
            shortest = basis @ (basis.T @ (coef * self.units[:, None])) / self.units[:, None]
            coef, intercept = shortest, intercept + x.shift @ (coef - shortest)
        return coef, intercept

    def _over_blocks(self, function: Callable[..., Any], merge: Callable[[Any, Any], Any]) -> Any:
        """Merges a function of (X, y, weights or None, n_jobs) over all blocks of rows."""
        return self.examples.reduce(partial(_over_slices, function, merge), merge)

    def _root(self) -> Array:
        return self._over_blocks(
            partial(_root, self.x_scaling, self.examples.y_scaling), merge_roots
        )

    def _solve_wide_ridge(self) -> Array:
        """Without the penalty's d × d rows, which would dwarf the data."""
        root, d = self._root(), len(self.units)
        design = root[:, :d] * (self.x_scaling.scale / self.units)
        left, singular, right = linalg.svd(design, full_matrices=False)
        shrunk = (singular / (singular**2 + self.alpha))[:, None] * (left.T @ root[:, d:])
        return right.T @ shrunk * self.examples.y_scaling.scale / self.units[:, None]

    def _decompose(self) -> tuple[Array, Array, Array]:
        """V, the singular values and Uᵀy of the standardised problem, without its null space."""
        x, d = self.x_scaling, len(self.units)
        damping = self.alpha**0.5 * self.units / x.scale
        if len(self.examples) > d:
            gram = self._over_blocks(partial(_gram, x, self.examples.y_scaling), np.add)
            squares, directions = linalg.eigh(gram[:d, :d] + np.diag(damping**2))
            if squares[0] > squares[-1] / _SAFE_TO_SQUARE**2:
                singular = np.sqrt(squares)
                return self._drop_null(
                    directions, singular, directions.T @ gram[:d, d:] / singular[:, None]
                )
        root = self._root()
        if self.alpha:
            root = merge_roots(root, np.eye(d, root.shape[1]) * damping[:, None])
        left, singular, right = linalg.svd(root[:, :d], full_matrices=False)
        return self._drop_null(right.T, singular, left.T @ root[:, d:])

    def _drop_null(
        self, directions: Array, singular: Array, projected: Array
    ) -> tuple[Array, Array, Array]:
        """A direction is null if the rounding of X, or that of the solver, could explain it."""
        # Only a constant column lies further than 1/ε from zero, and it has no rounding.
        offsets = abs(self.x_scaling.shift / self.x_scaling.scale)
        sizes = np.hypot(np.where(offsets < 1 / _EPSILON, offsets, 0), 1)
        rounding = self.precision * np.linalg.norm(directions * sizes[:, None], axis=0)
        solver_error = singular.max() * _EPSILON * (32 + len(sizes))
        keep = singular > self.total_weight**0.5 * rounding / 2 + solver_error
        return directions[:, keep], singular[keep], projected[keep]

    def _refine(
        self, coef: Array, intercept: Array, directions: Array, singular: Array
    ) -> tuple[Array, Array]:
        x = self.x_scaling
        parts = np.concatenate(
            self._over_blocks(partial(_gradient_parts, coef, intercept), operator.add)
        )
        if not np.isfinite(parts).all():  # Products of extreme values overflow.
            return coef, intercept
        gradient = np.apply_along_axis(math.fsum, 0, parts).T
        slopes, level = gradient[: len(coef)], gradient[-1] * self.has_intercept
        slopes = (
            slopes
            - x.shift[:, None] * level
            - self.alpha * self.units[:, None] * (self.units[:, None] * coef)
        )
        along = directions.T @ (slopes / x.scale[:, None]) / singular[:, None] ** 2
        change = directions @ along / x.scale[:, None]
        return coef + change, intercept + level / self.total_weight - x.shift @ change


def _over_slices(
    function: Callable[..., Any], merge: Callable[[Any, Any], Any], examples: Examples
) -> Any:
    X, y, weights = examples.X, examples.y.table, examples.weights
    results = (
        function(X[rows], y[rows], None if weights is None else weights[rows], examples.n_jobs)
        for rows in row_slices(len(X), X.shape[1] + y.shape[1])
    )
    return reduce(merge, results)


def _readable(values: Array) -> Array:
    return values if is_native(values) else contiguous(values, compute_dtype(values))


def _standard_parts(
    x_scaling: Scaling,
    y_scaling: Scaling,
    X: Array,
    y: Array,
    weights: Array | None,
    n_jobs: int | None,
) -> Iterable[tuple[Array, Array]]:
    """[X y] and the weights, in parts that stay in the cache."""
    m = X.shape[1] + y.shape[1]
    buffer = np.empty((min(max(_PART_BYTES // (8 * m), 2 * ROWS_PER_TASK), len(X)), m))
    for start in range(0, len(X), len(buffer)):
        rows, part = slice(start, start + len(buffer)), buffer[: len(X) - start]
        sources = source_of(_readable(X[rows]), x_scaling), source_of(_readable(y[rows]), y_scaling)
        run_tasks(join_standard, -(-len(part) // ROWS_PER_TASK), *sources, part, n_jobs=n_jobs)
        yield part, np.ones(len(part)) if weights is None else contiguous(weights[rows], np.float64)


def _gram(x_scaling: Scaling, y_scaling: Scaling, *block: Any) -> Array:
    return products_of(_standard_parts(x_scaling, y_scaling, *block), block[-1])


def _root(x_scaling: Scaling, y_scaling: Scaling, *block: Any) -> Array:
    X, y, weights, _ = block
    # LAPACK has the threads.
    return root_of(_standard_parts(x_scaling, y_scaling, X, y, weights, 1))


def _gradient_parts(
    coef: Array, intercept: Array, X: Array, y: Array, weights: Array | None, n_jobs: int | None
) -> list[Array]:
    """Terms whose exact sum over the first axis is the gradient."""
    negated = -np.array(
        [np.append(padded(beta), b) for beta, b in zip(coef.T, intercept, strict=True)]
    )
    sums = np.zeros((-(-len(X) // ROWS_PER_TASK), len(negated), 2, negated.shape[1]))
    weights = np.ones(len(X)) if weights is None else contiguous(weights, np.float64)
    arguments = _readable(X), contiguous(y, np.float64), weights, negated, sums
    run_tasks(sum_gradient, len(sums), *arguments, n_jobs=n_jobs)
    return [sums.swapaxes(1, 2).reshape(-1, *negated.shape)]
