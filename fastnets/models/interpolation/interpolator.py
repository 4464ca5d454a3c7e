"""Interpolation of scattered data by radial functions, with SciPy's conventions."""

import math
import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from types import GenericAlias
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgWarning

from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.data.arrays import row_slices
from fastnets.models.data.copies import Copies
from fastnets.models.data.inputs import (
    column_names,
    finite,
    finite_copy,
    is_auto,
    refuse_other_columns,
)
from fastnets.models.data.scaling import Scaling
from fastnets.models.estimator.state import Stateful
from fastnets.models.interpolation.arguments import (
    as_count,
    as_degree,
    as_epsilon,
    as_points,
    as_smoothing,
    as_values,
)
from fastnets.models.interpolation.interpolants import (
    MOST_FOR_ELIMINATION,
    GlobalInterpolant,
    LocalInterpolant,
    Problem,
)
from fastnets.models.interpolation.polynomial_tail import PolynomialTail
from fastnets.models.interpolation.tuning import Tuner, without_copies
from fastnets.models.solvers.kernel_system import MISFIT_TOLERANCE, truncated_svd, warn_of_misfit
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads, refuse_oversized

_ADVICE = "Sites may be too close, or epsilon too small. Raise epsilon or smoothing."


class RBFInterpolator(Stateful):
    """Interpolates scattered data in any number of dimensions, as SciPy's class of this name does.

    The interpolant is Σ wⱼ φ(ε‖x − yⱼ‖) plus a polynomial. All arithmetic is float64.

    Parameters
    ----------
    y : array-like of shape (n_sites, n_features)
        The sites. Equal sites without smoothing are merged, and get their mean value.
    d : array-like of shape (n_sites, ...)
        The values there, real or complex.
    neighbors : int, optional
        Interpolate each query from this many nearest sites. By default, from all.
    smoothing : float, array-like of shape (n_sites,) or "auto", default=0.0
        Added to the diagonal of the kernel matrix. "auto" minimises the leave-one-out error.
    kernel : str, default="thin_plate_spline"
        Any kernel of `kernel_matrix`. Those that SciPy has follow its signs and scales.
    epsilon : float or "auto", optional
        The inverse of the kernel's width. "auto" minimises the leave-one-out error. It may be
        omitted for "linear", "thin_plate_spline", "cubic" and "quintic".
    degree : int, optional
        Of the polynomial; −1 for none. By default the least that the kernel needs, or 0.
    n_jobs : int, optional
        Threads; all cores by default.

    Attributes
    ----------
    epsilon : float
    smoothing : ndarray of shape (n_sites,)
        As given, or as chosen.

    Warns
    -----
    scipy.linalg.LinAlgWarning
        If the system is too ill-conditioned to match the values. The message gives the misfit.
    """

    __class_getitem__: Any = classmethod(GenericAlias)

    def __init__(
        self,
        y: ArrayLike,
        d: ArrayLike,
        neighbors: float | None = None,
        smoothing: ArrayLike | str = 0.0,
        kernel: str = "thin_plate_spline",
        epsilon: float | str | None = None,
        degree: int | None = None,
        *,
        n_jobs: int | None = None,
    ) -> None:
        self.y, self.n_jobs = finite_copy(as_points(y, "y"), "y", np.float64, n_jobs), n_jobs
        self._columns = column_names(y)
        self.d, self.d_shape, self._is_complex = as_values(d, len(self.y))
        self.kernel = kernel.lower() if isinstance(kernel, str) else repr(kernel)
        if self.kernel not in RADIAL_FUNCTIONS:
            raise ValueError(f"`kernel` must be one of {list(RADIAL_FUNCTIONS)}, got {kernel!r}.")
        smooths, widens = is_auto(smoothing), is_auto(epsilon)
        self.smoothing = as_smoothing(0.0 if smooths else smoothing, len(self.y))
        self.epsilon = 1.0 if widens else as_epsilon(epsilon, self.kernel)
        self.degree = as_degree(degree, self.kernel)
        self.neighbors = None if neighbors is None else as_count(neighbors, len(self.y))
        widens = widens and not RADIAL_FUNCTIONS[self.kernel].is_polyharmonic
        with blas_threads(n_jobs, len(self.y)):
            base = self._standardize(merges=not smooths)
            if smooths or widens:
                base = self._tune(base, smooths, widens)
            self._problem = self._with_epsilon(base, self.epsilon)
            if self._k is None:
                self._solve(base, may_narrow=widens and not smooths)
                warn_of_misfit(self._solution.misfit, self._values.scale.max(), _ADVICE)

    def __call__(self, x: ArrayLike) -> Array:
        """The interpolant at each row of ``x``, in the shape (n_queries, ...) of ``d``."""
        return self._evaluate(x, differentiate=False)[..., 0]

    def gradient(self, x: ArrayLike) -> Array:
        """The gradient at each row of ``x``, in the shape (n_queries, ..., n_features)."""
        return self._evaluate(x, differentiate=True)

    def _standardize(self, merges: bool) -> Problem:
        """The problem with sites and values of size 1, and still the user's smoothing."""
        (n, n_features), degree = self.y.shape, self.degree
        n_terms, n_used = math.comb(degree + n_features, n_features), self.neighbors or n
        if n_terms > n_used:
            raise ValueError(
                f"At least {n_terms} data points are required when `degree` is {degree} and there "
                f"are {n_features} dimensions, but each fit has {n_used}."
            )
        # A power of two leaves the differences between sites exact.
        half_extent = max(column.max() / 2 - column.min() / 2 for column in self.y.T)
        self._unit = 2.0 ** min(math.frexp(half_extent)[1], 1023)
        shift = self.d.max(axis=0) / 2 + self.d.min(axis=0) / 2 if degree >= 0 else 0 * self.d[0]
        scale = abs(self.d - shift).max(axis=0)
        self._values = Scaling(shift, np.where(scale > 0, scale, scale.max() or 1.0))
        arrays = self.y / self._unit, self._values.apply(self.d, np.float64), self.smoothing
        points, targets, smoothing = _merge_equal_sites(*arrays) if merges else arrays
        self._k = n_used if n_used < len(points) else None
        size = self._k or len(points)
        advice = "Use neighbors=50 or so, which fits each query from its nearest sites."
        refuse_oversized(8 * size * (size + 6 * n_terms), f"Solving for {size:,} sites", advice)
        tail = PolynomialTail.around(points, degree)
        if self._k is None:
            _check_rank(tail.values(points), n_terms, n)
        return Problem(self.kernel, 1.0, points, targets, smoothing, degree, tail)

    def _sigma_and_factor(self, epsilon: float) -> tuple[float, float]:
        """σ, and the factor from SciPy's kernel, and so from its smoothing, to ours."""
        radial = RADIAL_FUNCTIONS[self.kernel]
        with np.errstate(over="ignore", divide="ignore"):
            sigma = (
                1
                / (np.float64(epsilon) * self._unit)
                / (2**0.5 if self.kernel == "gaussian" else 1)
            )
            if radial.is_polyharmonic and self.degree >= radial.min_degree:
                order = {"linear": 1, "thin_plate_spline": 2, "cubic": 3, "quintic": 5}[self.kernel]
                return 1.0, float(np.clip(sigma**order, 1e-250, 1e250))
        if not 1e-100 < sigma < 1e100:
            raise ValueError(f"epsilon={epsilon:g} is out of all proportion to the sites' spread.")
        return float(sigma), float(sigma**radial.sigma_power)

    def _with_epsilon(self, base: Problem, epsilon: float) -> Problem:
        sigma, factor = self._sigma_and_factor(epsilon)
        return replace(base, sigma=sigma, smoothing=base.smoothing * factor)

    def _tune(self, base: Problem, smooths: bool, widens: bool) -> Problem:
        distinct = without_copies(base) if smooths else base
        k = self._k if self._k and self._k < len(distinct.points) else None
        tuner = Tuner(distinct, k, smooths, self.n_jobs)
        if widens:
            width = tuner.width(lambda each: self._with_epsilon(distinct, 1 / (each * self._unit)))
            self.epsilon = 1 / (width * self._unit)
        if smooths:
            ours = tuner.smoothing(self._with_epsilon(distinct, self.epsilon))
            ours *= len(base.points) / len(distinct.points)  # Copies pull harder on the fit.
            self.smoothing = np.full(len(self.y), ours / self._sigma_and_factor(self.epsilon)[1])
            return replace(base, smoothing=self.smoothing)
        return base

    def _solve(self, base: Problem, may_narrow: bool) -> None:
        for n_left in range(8 if may_narrow else 0, -1, -1):
            self._solution = self._problem.system(self.n_jobs).solve(base.targets)
            if self._solution.misfit <= MISFIT_TOLERANCE or not n_left:
                return
            self.epsilon *= 2  # The sample that chose it was sparser than the sites.
            self._problem = self._with_epsilon(base, self.epsilon)

    @cached_property
    def _interpolant(self) -> GlobalInterpolant | LocalInterpolant:
        if self._k is None:
            return GlobalInterpolant(self._problem, self._solution, self.n_jobs)
        return LocalInterpolant(self._problem, self._k, self.n_jobs)

    def _evaluate(self, x: ArrayLike, differentiate: bool) -> Array:
        refuse_other_columns(column_names(x), "`x`", self._columns, "`y`")
        x, n_features, interpolant = as_points(x, "x"), self.y.shape[1], self._interpolant
        if x.shape[1] != n_features:
            raise ValueError(
                f"Expected the second axis of `x` to have length {n_features}, not {x.shape[1]}."
            )
        out = np.empty((len(x), self.d.shape[1], n_features if differentiate else 1))
        row_bytes = 8 * (n_features + out[0].size + len(self._problem.tail.table) + (self._k or 0))
        misfit, n_undetermined = 0.0, 0
        uses_lapack = (self._k or 0) > MOST_FOR_ELIMINATION
        limit = blas_threads(1) if uses_lapack else nullcontext()
        with np.errstate(over="ignore", invalid="ignore"), limit:
            for rows in row_slices(len(x), row_bytes):
                queries = finite(x[rows], "x", np.float64, rows.start) / self._unit
                _refuse_overflow(queries)
                if isinstance(interpolant, GlobalInterpolant):
                    out[rows] = interpolant.evaluate(queries, differentiate, self.n_jobs)
                else:
                    found = interpolant.evaluate(queries, differentiate, self.n_jobs)
                    out[rows] = found.values
                    misfit = max(misfit, found.misfits.max(), found.noises.max())
                    n_undetermined += int(found.is_undetermined.sum())
            out *= self._values.scale[:, None] / (self._unit if differentiate else 1)
            out += 0 if differentiate else self._values.shift[:, None]
        _refuse_overflow(out)
        warn_of_misfit(misfit, self._values.scale.max(), _ADVICE)
        if n_undetermined:
            _warn_of_rank(f"The nearest sites of {n_undetermined} queries")
        if self._is_complex:
            out = out[:, ::2] + 1j * out[:, 1::2]
        return out.reshape(len(x), *self.d_shape, -1)


def _merge_equal_sites(points: Array, targets: Array, smoothing: Array) -> tuple[Array, ...]:
    """One site with the mean value for each set of equal ones that have no smoothing."""
    labels = np.where(smoothing == 0, -1, np.arange(len(points)))
    firsts, groups, counts = Copies.among(points, labels[:, None])
    if len(firsts) == len(points):
        return points, targets, smoothing
    sums = np.zeros((len(firsts), targets.shape[1]))
    np.add.at(sums, groups, targets)
    return points[firsts], sums / counts[:, None], smoothing[firsts]


def _check_rank(terms: Array, n_terms: int, n_sites: int) -> None:
    rank = len(truncated_svd(terms)[1])
    if rank < n_terms == n_sites:
        raise np.linalg.LinAlgError(
            f"The matrix of monomials does not have full column rank ({rank} of {n_terms}), and "
            "there is no site to spare. Add sites, or lower `degree`."
        )
    if rank < terms.shape[1]:
        _warn_of_rank("The sites")


def _warn_of_rank(subject: str) -> None:
    message = (
        f"{subject} lie on a line, plane or other surface that does not determine the polynomial. "
        "Values on it are sound; values away from it, and slopes across it, are arbitrary."
    )
    warnings.warn(message, LinAlgWarning, stacklevel=4)


def _refuse_overflow(array: Array) -> None:
    if not np.isfinite(array).all():
        raise ValueError("The interpolant overflows float64: `x` is too far from the sites.")
