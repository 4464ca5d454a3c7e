"""Cover's theorem on the separability of patterns."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc

from fastnets.models.data.inputs import as_numeric
from fastnets.runtime import Array


def separability_probability(n_patterns: ArrayLike, n_features: ArrayLike) -> float | Array:
    """The chance that a hyperplane through the origin separates a random labelling of points.

    For N points in general position in m dimensions, it is 2¹⁻ᴺ Σ C(N − 1, k) over k < m: one up to
    N = m, and one half at N = 2m. A bias counts as one more feature.

    Parameters
    ----------
    n_patterns, n_features : int or array-like of int
        N and m, at least 1. Arrays broadcast.

    Returns
    -------
    float or ndarray
    """
    N, m = _as_counts(n_patterns, "n_patterns"), _as_counts(n_features, "n_features")
    # The sum is a binomial distribution function, which is an incomplete beta function.
    probability = np.where(m < N, betainc(np.maximum(N - m, 1), m, 0.5), 1.0)
    return probability if probability.ndim else float(probability)


def _as_counts(values: ArrayLike, name: str) -> Array:
    counts = as_numeric(values, name).astype(np.float64)
    is_count = np.isfinite(counts) & (counts >= 1) & (counts == np.floor(counts))
    if not is_count.all():
        raise ValueError(f"{name} must be an integer of at least 1, got {counts[~is_count][0]:g}.")
    return counts
