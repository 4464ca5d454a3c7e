"""Kernel matrices, and expansions in radial functions."""

import numpy as np
from scipy.spatial.distance import cdist

from fastnets.reference import radial


def kernel_matrix(
    X: np.ndarray, Y: np.ndarray, kernel: str = "gaussian", sigma: float = 1.0
) -> np.ndarray:
    return radial.value(kernel, cdist(X, Y), sigma)


def kernel_matvec(
    X: np.ndarray,
    Y: np.ndarray,
    weights: np.ndarray,
    kernel: str = "gaussian",
    sigma: float = 1.0,
) -> np.ndarray:
    return kernel_matrix(X, Y, kernel, sigma) @ weights


def expansion_gradient(
    X: np.ndarray,
    Y: np.ndarray,
    weights: np.ndarray,
    kernel: str = "gaussian",
    sigma: float = 1.0,
) -> np.ndarray:
    """The gradient of ``kernel_matvec`` in each row of X. Features are the last axis."""
    slopes = radial.slope(kernel, cdist(X, Y), sigma)
    differences = (np.subtract.outer(x, y, dtype=float) for x, y in zip(X.T, Y.T, strict=True))
    return np.stack([2 * (slopes * each) @ weights for each in differences], axis=-1)
