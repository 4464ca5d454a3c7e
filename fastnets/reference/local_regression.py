"""Locally weighted polynomials, one pseudoinverse for each query."""

from itertools import combinations_with_replacement

import numpy as np

KERNELS = {
    "tricube": lambda u: np.maximum(1 - u**3, 0) ** 3,
    "epanechnikov": lambda u: np.maximum(1 - u**2, 0),
    "uniform": lambda u: 1.0 * (u <= 1),
    "gaussian": lambda u: np.exp(-(u**2) / 2),
    "inverse_distance": lambda u: 1 / np.maximum(u, 1e-12),
}


def terms(offsets: np.ndarray, degree: int) -> np.ndarray:
    """1, the features, and their products."""
    features = range(offsets.shape[1])
    picks = [
        c for power in range(degree + 1) for c in combinations_with_replacement(features, power)
    ]
    return np.column_stack([offsets[:, list(pick)].prod(axis=1) for pick in picks])


def operator(
    X: np.ndarray,
    query: np.ndarray,
    weights: np.ndarray,
    n_neighbors: int | None = None,
    bandwidth: float | None = None,
    kernel: str = "tricube",
    degree: int = 1,
    alpha: float = 0.0,
    span: float = 1.0,
) -> tuple[np.ndarray, np.ndarray]:
    """The neighbours, and the matrix that turns their y into the polynomial's coefficients."""
    distances = np.linalg.norm(X - query, axis=1)
    k = n_neighbors or len(X)
    radius = np.partition(distances, k - 1)[k - 1]
    near = np.flatnonzero(distances <= radius)
    u = distances[near] / (bandwidth or radius * np.sqrt(max(span, 1)) or 1)
    roots = np.sqrt(weights[near] * KERNELS[kernel](u))
    design = terms(X[near] - query, degree) * roots[:, None]
    design = np.vstack([design, np.sqrt(alpha) * np.eye(design.shape[1])[1:]])
    lengths = np.linalg.norm(design, axis=0)
    lengths[lengths == 0] = 1
    inverse = np.linalg.pinv(design / lengths, rcond=100 * np.finfo(float).eps) / lengths[:, None]
    return near, inverse[:, : len(near)] * roots


def coefficients(
    X: np.ndarray, y: np.ndarray, queries: np.ndarray, weights: np.ndarray, **settings: object
) -> np.ndarray:
    """For each query, its value and then its slopes. Each neighbourhood must have some weight."""
    operators = (operator(X, query, weights, **settings) for query in queries)  # type: ignore[arg-type]
    return np.array([matrix @ y[near] for near, matrix in operators])
