"""The weights with which a robust pass plays down large residuals."""

import numpy as np

from fastnets.runtime import Array


def robustness_weights(residuals: Array, previous: Array, y_range: float) -> Array:
    """Tukey's biweight of the residuals of values near 1, in units of six times their median.

    Returns ``previous`` itself once the points that have weight are fitted exactly.
    """
    sizes = np.abs(residuals)
    ranked, middle = sizes.copy(), len(sizes) // 2
    ranked.partition(middle)
    median = ranked[middle] if len(sizes) % 2 else (ranked[:middle].max() + ranked[middle]) / 2
    limit, negligible = 6 * median, max(1e-7 * sizes.sum() / len(sizes), 1e-10 * y_range, 1e-14)
    if limit < negligible:  # Most points are fitted exactly, which says nothing of the others.
        limit = 6 * np.average(sizes, weights=previous)
    if limit < negligible:
        return previous
    weights = np.square(np.divide(sizes, limit, out=ranked), out=ranked)
    np.square(np.subtract(1, weights, out=weights), out=weights)
    weights[sizes <= 0.001 * limit] = 1
    weights[sizes > 0.999 * limit] = 0
    return weights
