"""Tables of a radial function over all pairs of points."""

import numpy as np
from numpy.typing import ArrayLike

from fastnets.kernels.kernel_matrix import fill_kernel_matrix, pack_centers
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.inputs import as_matrix, check_choice, check_real, compute_dtype, finite
from fastnets.runtime import Array


def kernel_matrix(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    kernel: str = "gaussian",
    sigma: float = 1.0,
    n_jobs: int | None = None,
) -> Array:
    """φ(‖x − y‖) for every row x of X and y of Y."""
    check_choice(kernel, "kernel", RADIAL_FUNCTIONS)
    sigma = check_real(sigma, "sigma", "(0, inf)")
    X = as_matrix(X, "X")
    Y = X if Y is None else as_matrix(Y, "Y")
    if X.shape[1] != Y.shape[1]:
        raise ValueError(f"X has {X.shape[1]} features, but Y has {Y.shape[1]}.")
    dtype = compute_dtype(X, Y)
    X, Y = finite(X, "X", dtype), finite(Y, "Y", dtype)
    out = np.empty((len(X), len(Y)), dtype)
    fill_kernel_matrix(RADIAL_FUNCTIONS[kernel], X, pack_centers(Y, sigma, n_jobs), out, n_jobs)
    return out
