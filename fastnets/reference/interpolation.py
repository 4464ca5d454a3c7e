"""Interpolation by radial functions and a polynomial, from the bordered system as it is written."""

from itertools import product

import numpy as np
from scipy.spatial.distance import cdist

from fastnets.reference.kernel_matrix import kernel_matrix


def _monomials(X: np.ndarray, degree: int) -> np.ndarray:
    powers = [p for p in product(range(degree + 1), repeat=X.shape[1]) if sum(p) <= degree]
    return np.prod(X[:, None] ** np.reshape(powers, (-1, X.shape[1])), axis=2)


def interpolate(
    sites: np.ndarray,
    values: np.ndarray,
    queries: np.ndarray,
    kernel: str = "thin_plate_spline",
    sigma: float = 1.0,
    degree: int = 1,
    smoothing: float = 0.0,
) -> np.ndarray:
    P = _monomials(sites, degree)
    G = kernel_matrix(sites, sites, kernel, sigma) + smoothing * np.eye(len(sites))
    system = np.block([[G, P], [P.T, np.zeros((P.shape[1],) * 2)]])
    right = np.concatenate([values, np.zeros((P.shape[1], *values.shape[1:]))])
    probes = np.hstack([kernel_matrix(queries, sites, kernel, sigma), _monomials(queries, degree)])
    return probes @ np.linalg.solve(system, right)


def interpolate_locally(
    sites: np.ndarray, values: np.ndarray, queries: np.ndarray, k: int, *settings: str | float
) -> np.ndarray:
    """Each query from its k nearest sites. ``settings`` are the rest of ``interpolate``'s."""
    nearest = np.argsort(cdist(queries, sites), axis=1, kind="stable")[:, :k]
    return np.concatenate(
        [
            interpolate(sites[rows], values[rows], query[None], *settings)  # type: ignore[arg-type]
            for query, rows in zip(queries, nearest, strict=True)
        ]
    )
