"""Interpolation by radial functions and a polynomial, from the bordered system as it is written."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from fastnets.reference.kernel_matrix import kernel_matrix


def _monomials(X: np.ndarray, degree: int) -> np.ndarray:
    powers = [p for p in product(range(degree + 1), repeat=X.shape[1]) if sum(p) <= degree]
    return np.prod(X[:, None] ** np.reshape(powers, (-1, X.shape[1])), axis=2)


def interpolant(
    sites: np.ndarray,
    values: np.ndarray,
    kernel: str = "thin_plate_spline",
    sigma: float = 1.0,
    degree: int = 1,
    smoothing: float = 0.0,
) -> Callable[[np.ndarray], np.ndarray]:
    P = _monomials(sites, degree)
    G = kernel_matrix(sites, sites, kernel, sigma) + smoothing * np.eye(len(sites))
    system = np.block([[G, P], [P.T, np.zeros((P.shape[1],) * 2)]])
    right = np.concatenate([values, np.zeros((P.shape[1], *values.shape[1:]))])
    weights, coefficients = np.split(np.linalg.solve(system, right), [len(sites)])
    return lambda X: (
        kernel_matrix(X, sites, kernel, sigma) @ weights + _monomials(X, degree) @ coefficients
    )


def interpolate(
    sites: np.ndarray, values: np.ndarray, queries: np.ndarray, *settings: Any
) -> np.ndarray:
    """``settings`` are the rest of ``interpolant``'s arguments."""
    return interpolant(sites, values, *settings)(queries)


def interpolate_locally(
    sites: np.ndarray, values: np.ndarray, queries: np.ndarray, k: int, *settings: Any
) -> np.ndarray:
    """Each query from its k nearest sites."""
    nearest = np.argsort(cdist(queries, sites), axis=1, kind="stable")[:, :k]
    pairs = zip(queries[:, None], nearest, strict=True)
    return np.concatenate([interpolate(sites[i], values[i], x, *settings) for x, i in pairs])
