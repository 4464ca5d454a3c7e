"""Tables of a radial function over all pairs of points, and their products with vectors."""

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from fastnets.kernels.gaussian_grid import FEWEST_PAIRS, MOST_FEATURES, GaussianGrid
from fastnets.kernels.kernel_matrix import Centers, Expansion, fill_kernel_matrix, pack_centers
from fastnets.kernels.kernel_rows import MOST_ROWS, fill_kernel_rows
from fastnets.kernels.radial import RADIAL_FUNCTIONS, RadialFunction
from fastnets.kernels.tables import largest_size
from fastnets.models.data.arrays import (
    compute_dtype,
    contiguous,
    has_plain_floats,
    is_large_table,
    row_slices,
)
from fastnets.models.data.frames import column_names, naming_columns, refuse_other_columns
from fastnets.models.data.inputs import (
    as_matrix,
    as_numeric,
    check_choice,
    check_real,
    finite,
    refuse_non_finite,
)
from fastnets.models.data.norm import Coordinates, as_norm, middle_of
from fastnets.models.data.scaling import Scaling
from fastnets.runtime import Array
from fastnets.runtime.resources import refuse_oversized

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

# No formula overflows while σ, 1/σ and r/σ are all below these.
_SAFE_IN_FLOAT32, _SAFE_IN_FLOAT64 = 1e6, 1e50
# Scaled points are rounded, which in float32 blurs those that lie more widths out than this.
_SHARP_IN_FLOAT32 = 16


@naming_columns
def kernel_matrix(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    kernel: str = "gaussian",
    sigma: ArrayLike = 1.0,
    norm: ArrayLike | None = None,
    out: Array | None = None,
    n_jobs: int | None = None,
) -> Array:
    """φ(‖x − y‖) for every row x of X and y of Y.

    Parameters
    ----------
    X : array-like of shape (n, n_features)
    Y : array-like of shape (m, n_features), optional
        X itself by default.
    kernel : str, default="gaussian"
        "gaussian", "multiquadric", "inverse_multiquadric", "inverse_quadratic", "exponential",
        "matern32", "matern52", "wendland", "linear", "cubic", "quintic" or "thin_plate_spline".
    sigma : float or array-like of shape (n_features,), default=1.0
        The width, or one for each feature.
    norm : array-like of shape (k, n_features), optional
        The matrix C of the distance ‖C(x − y)‖.
    out : ndarray of shape (n, m), optional
        A float32 or float64 array to fill, which may be a memory map.
    n_jobs : int, optional
        Threads; all cores by default.

    Returns
    -------
    ndarray of shape (n, m)
        ``out`` if given. Otherwise float32 if that holds X and Y exactly, else float64.
    """
    pairs = _Pairs(X, Y, kernel, sigma, norm, n_jobs)
    if out is None:
        n_bytes = math.prod(pairs.shape) * pairs.dtype.itemsize
        advice = "Use kernel_matvec or kernel_operator, or pass a memory map as out."
        refuse_oversized(n_bytes, "A {:,} × {:,} kernel matrix".format(*pairs.shape), advice)
        out = np.empty(pairs.shape, pairs.dtype)
    else:
        _check_out(out, pairs)
    pairs.fill(np.asarray(out))
    return out


@naming_columns
def kernel_matvec(
    X: ArrayLike,
    Y: ArrayLike | None,
    weights: ArrayLike,
    *,
    kernel: str = "gaussian",
    sigma: ArrayLike = 1.0,
    norm: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> Array:
    """``kernel_matrix(X, Y) @ weights``, without storing the matrix.

    Parameters
    ----------
    X, Y, kernel, sigma, norm, n_jobs
        As for `kernel_matrix`.
    weights : array-like of shape (m,) or (m, n_columns)

    Returns
    -------
    ndarray of shape (n,) or (n, n_columns)
        float32 if that holds X, Y and the weights exactly, else float64.
    """
    return _Pairs(X, Y, kernel, sigma, norm, n_jobs).multiply(weights)


@naming_columns
def kernel_operator(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    kernel: str = "gaussian",
    sigma: ArrayLike = 1.0,
    norm: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> "LinearOperator":
    """``kernel_matrix(X, Y)`` as an operator for SciPy's iterative solvers, in linear memory.

    Parameters
    ----------
    X, Y, kernel, sigma, norm, n_jobs
        As for `kernel_matrix`. The operator keeps copies of X and Y.

    Returns
    -------
    scipy.sparse.linalg.LinearOperator of shape (n, m)
    """
    from scipy.sparse.linalg import LinearOperator

    refuse_other_columns(column_names(X), "X", column_names(Y), "Y")
    X = as_matrix(X, "X").copy()
    Y = X if Y is None else as_matrix(Y, "Y").copy()
    pairs = _Pairs(X, Y, kernel, sigma, norm, n_jobs)
    forward = pairs.multiply
    backward = forward if Y is X else _Pairs(Y, X, kernel, sigma, norm, n_jobs).multiply
    return LinearOperator(pairs.shape, forward, backward, forward, pairs.dtype, backward)


def _check_out(out: Any, pairs: "_Pairs") -> None:
    if not isinstance(out, np.ndarray) or out.dtype not in (np.float32, np.float64):
        given = getattr(out, "dtype", type(out).__name__)
        raise TypeError(f"out must be a float32 or float64 NumPy array, got {given}.")
    if out.shape != pairs.shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {pairs.shape}.")
    if not out.flags.writeable:
        raise ValueError("out is read-only.")
    if np.may_share_memory(out, pairs.X) or np.may_share_memory(out, pairs.Y):
        raise ValueError("out overlaps X or Y, which would be overwritten.")


def _largest_size(points: Array, name: str, n_jobs: int | None) -> float:
    if is_large_table(points) and points.flags.forc:
        largest = largest_size(points.ravel("K"), n_jobs)
    else:
        largest = max(-float(points.min()), float(points.max()))
    if not math.isfinite(largest):
        refuse_non_finite(points, name)
    return largest


class _Pairs:
    """Checked arguments, and the coordinates and precision in which the kernels can take them."""

    def __init__(
        self, X: Any, Y: Any, kernel: str, sigma: Any, norm: Any, n_jobs: int | None
    ) -> None:
        check_choice(kernel, "kernel", RADIAL_FUNCTIONS)
        self.kernel, self.n_jobs = kernel, n_jobs
        self._packed: dict[np.dtype, Centers] = {}
        refuse_other_columns(column_names(X), "X", column_names(Y), "Y")
        self.X = X = as_matrix(X, "X")
        self.Y = Y = X if Y is None else as_matrix(Y, "Y")
        if X.shape[1] != Y.shape[1]:
            raise ValueError(f"X has {X.shape[1]} features, but Y has {Y.shape[1]}.")
        self.shape, self.dtype = (len(X), len(Y)), compute_dtype(X, Y)
        largest = max(_largest_size(X, "X", n_jobs), 0 if Y is X else _largest_size(Y, "Y", n_jobs))
        self._choose_coordinates(sigma, as_norm(norm, X.shape[1]))
        if self.coordinates:
            largest = max(float(abs(block).max()) for Z in (X, Y) for _, block in self._blocks(Z))
        stress = max(2 * math.sqrt(X.shape[1]) * largest / self.sigma, self.sigma, 1 / self.sigma)
        self._may_overflow = stress > _SAFE_IN_FLOAT32
        is_blurred = self.coordinates and largest > _SHARP_IN_FLOAT32 * self.sigma
        self._precision = np.dtype(np.float64) if self._may_overflow or is_blurred else self.dtype

    @property
    def radial(self) -> RadialFunction:
        return RADIAL_FUNCTIONS[self.kernel]

    def _choose_coordinates(self, sigma: Any, matrix: Array | None) -> None:
        """Leaves the points as they are if it can, because then their differences are exact."""
        n_features, widths = self.X.shape[1], as_numeric(sigma, "sigma")
        if widths.shape not in ((), (n_features,)):
            raise ValueError(
                f"sigma must be a number, or one for each of the {n_features} features, "
                f"but has shape {widths.shape}."
            )
        each = [check_real(width, "sigma", "(0, inf)") for width in widths.ravel().tolist()]
        least, most = min(each), max(each)
        self.sigma, self.coordinates, self._factor = most, None, 1.0
        if least == most and matrix is None and max(most, 1 / most) < _SAFE_IN_FLOAT64:
            return
        widths = np.full(n_features, widths, np.float64)
        typical = most if least == most else float(np.exp(np.log(widths).mean()))
        # A power of two keeps the division exact when all widths are equal.
        unit = 2.0 ** (math.frexp(typical)[1] - 1)
        self.sigma, self._factor = typical / unit, np.float_power(unit, self.radial.sigma_power)
        origin = np.zeros(n_features) if least == most and matrix is None else middle_of(self.Y)
        self.coordinates = Coordinates(Scaling(origin, widths / typical * unit), matrix)

    def _placed(self, points: Array, precision: Any) -> Array:
        placed = self.coordinates.of(points, self.n_jobs) if self.coordinates else points
        return contiguous(placed, precision, self.n_jobs)

    def _blocks(
        self, points: Array, precision: Any = np.float64, n_results: int = 0
    ) -> Iterator[tuple[slice, Array]]:
        for rows in row_slices(len(points), 8 * (points.shape[1] + n_results)):
            yield rows, self._placed(points[rows], precision)

    def _centers(self, points: Array, precision: Any) -> Centers:
        return pack_centers(self.radial, self._placed(points, precision), self.sigma, self.n_jobs)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_packed": {}}  # An operator may travel to another CPU.

    def fill(self, out: Array) -> None:
        X, Y, precision = self.X, self.Y, np.promote_types(self._precision, out.dtype)
        is_final = self._factor == 1 and not self._may_overflow
        if min(self.shape) <= MOST_ROWS and is_final and not self.coordinates:
            few, many, table = (X, Y, out) if len(X) <= len(Y) else (Y, X, out.T)
            if has_plain_floats(many) and has_plain_floats(out):
                job = self.radial.value, self.sigma, contiguous(few, precision), many, table
                return fill_kernel_rows(*job, self.n_jobs)
        if 4 * len(X) < min(X.shape[1], len(Y) / 100):  # Packing Y would cost more than the table.
            X, Y, out = Y, X, out.T
        centers = self._centers(Y, precision)
        is_direct = out.flags.carray and is_final
        for rows, block in self._blocks(X, precision, 0 if is_direct else len(Y)):
            values = out[rows] if is_direct else np.empty(out[rows].shape, precision)
            fill_kernel_matrix(block, centers, values, self.n_jobs)
            if not is_direct:
                self._deliver(values, out[rows])

    def multiply(self, given: ArrayLike) -> Array:
        if np.iscomplexobj(given):
            return self.multiply(np.real(given)) + 1j * self.multiply(np.imag(given))
        weights = as_numeric(given, "weights")
        if weights.ndim not in (1, 2) or len(weights) != len(self.Y) or weights.size == 0:
            raise ValueError(
                f"weights must be 1-D or 2-D, with a row for each of the {len(self.Y)} rows "
                f"of Y, but has shape {weights.shape}."
            )
        precision = compute_dtype(self._precision, weights)
        columns = finite(weights, "weights", precision).reshape(len(weights), -1)
        out = np.empty((len(self.X), columns.shape[1]), compute_dtype(self.dtype, weights))
        if grid := self._quicker_grid(columns.shape[1], precision):
            self._sum_on_grid(grid, columns, out)
        else:
            self._sum_over_pairs(columns, out)
        return out.reshape(len(out), *weights.shape[1:])

    def _sum_over_pairs(self, columns: Array, out: Array) -> None:
        precision = columns.dtype
        if precision not in self._packed:  # An operator packs its centres only once.
            self._packed[precision] = self._centers(self.Y, precision)
        expansion = Expansion(self._packed[precision], columns)
        for rows, block in self._blocks(self.X, precision, out.shape[1]):
            self._deliver(expansion.values(block, self.n_jobs), out[rows])

    def _sum_on_grid(self, grid: GaussianGrid, columns: Array, out: Array) -> None:
        blocks = partial(self._blocks, n_results=sum(grid.shape))
        for weights, sums in zip(columns.T, out.T, strict=True):
            values = grid.spread(blocks(self.Y), weights, self.n_jobs)
            for rows, block in blocks(self.X):
                self._deliver(grid.gather(block, values, self.n_jobs), sums[rows])

    def _quicker_grid(self, n_targets: int, precision: Any) -> GaussianGrid | None:
        if self.kernel != "gaussian" or math.prod(self.shape) < FEWEST_PAIRS:
            return None
        if self._placed(self.Y[:1], np.float64).size > MOST_FEATURES:
            return None
        low, high = self._box(self.X) / 2 + self._box(self.Y) / 2
        grid = GaussianGrid.covering(low, high, self.sigma, precision)
        return grid if grid and grid.pays(*self.shape, n_targets, precision) else None

    def _box(self, points: Array) -> Array:
        """A row of the least coordinates, and a row of the greatest."""
        ends = np.array([[(x.min(), x.max()) for x in each.T] for _, each in self._blocks(points)])
        return np.array([ends.min(axis=(0, 2)), ends.max(axis=(0, 2))])

    def _deliver(self, values: Array, out: Array) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            np.multiply(values, np.float64(self._factor), out=out)
        if not np.isfinite(out).all():
            raise ValueError(
                f"The result, or a squared distance, overflows {out.dtype}. "
                "Rescale the data, or use a larger sigma."
            )
