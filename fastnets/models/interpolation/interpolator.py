"""Interpolation of scattered data by radial functions, with SciPy's conventions."""

from types import GenericAlias
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastnets.models.data.frames import column_names, naming_columns, refuse_other_columns
from fastnets.models.data.inputs import finite_copy, is_auto
from fastnets.models.estimator.state import Model, learned
from fastnets.models.interpolation.arguments import (
    as_count,
    as_degree,
    as_epsilon,
    as_kernel,
    as_points,
    as_smoothing,
    as_values,
)
from fastnets.models.interpolation.fitted import InterpolationFit
from fastnets.models.interpolation.fitting import InterpolationRequest, fit_interpolant
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads


class RBFInterpolator(Model):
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
    powers : ndarray of shape (n_monomials, n_features)
        The exponents of the polynomial's terms.

    Warns
    -----
    scipy.linalg.LinAlgWarning
        If the system is too ill-conditioned to match the values. The message gives the misfit.
    """

    __class_getitem__: Any = classmethod(GenericAlias)

    _fitted: InterpolationFit

    y = learned()
    d = learned()
    d_shape = learned()
    neighbors = learned()
    smoothing = learned()
    kernel = learned("problem.kernel")
    epsilon = learned()
    degree = learned("problem.degree")
    powers = learned()

    @naming_columns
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
        sites, kernel = finite_copy(as_points(y, "y"), "y", np.float64, n_jobs), as_kernel(kernel)
        request = InterpolationRequest(
            sites,
            column_names(y),
            *as_values(d, len(sites)),
            kernel,
            None if is_auto(smoothing) else as_smoothing(smoothing, len(sites)),
            None if is_auto(epsilon) else as_epsilon(epsilon, kernel),
            as_degree(degree, kernel),
            None if neighbors is None else as_count(neighbors, len(sites)),
        )
        with blas_threads(n_jobs, len(sites)):
            self.n_jobs, self._fitted = n_jobs, fit_interpolant(request, n_jobs)

    @naming_columns
    def __call__(self, x: ArrayLike) -> Array:
        """The interpolant at each row of ``x``, in the shape (n_queries, ...) of ``d``."""
        return self._fitted.evaluate(self._check(x), False, self.n_jobs)[..., 0]

    @naming_columns
    def gradient(self, x: ArrayLike) -> Array:
        """The gradient at each row of ``x``, in the shape (n_queries, ..., n_features)."""
        return self._fitted.evaluate(self._check(x), True, self.n_jobs)

    def _check(self, x: ArrayLike) -> Array:
        refuse_other_columns(column_names(x), "`x`", self._fitted.columns, "`y`")
        x, n_features = as_points(x, "x", may_be_empty=True), self._fitted.y.shape[1]
        if x.shape[1] != n_features:
            raise ValueError(
                f"Expected the second axis of `x` to have length {n_features}, not {x.shape[1]}."
            )
        return x
