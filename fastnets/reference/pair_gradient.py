"""The gradient of a weighted sum of a kernel matrix's entries."""

import numpy as np
from scipy.spatial.distance import cdist

from fastnets.reference import radial


def pair_gradient(kernel: str, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The gradient of Σ_{i<j} weights[i, j] φ(‖zᵢ − zⱼ‖) in the points z, at a width of 1."""
    strengths = np.triu(weights, 1) * radial.slope(kernel, cdist(points, points), 1.0)
    return 2 * np.einsum("ij,ijk->ik", strengths + strengths.T, points[:, None] - points)
