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
    return biweights(sizes, limit)


def biweights(sizes: Array, limit: Array | float) -> Array:
    weights = sizes / limit
    np.square(weights, out=weights)
    np.square(np.subtract(1, weights, out=weights), out=weights)
    weights[sizes <= 0.001 * limit] = 1
    weights[sizes > 0.999 * limit] = 0
    return weights


def spikes(departures: Array, window: int) -> Array:
    """Which of a series of departures, from values near 1, are outliers and not a feature.

    Outliers dwarf most of their window, and come with a jump. A peak builds up over many points.
    """
    from scipy.ndimage import median_filter  # Few fits come here, and the import is slow.

    sizes = np.abs(departures)
    typical = median_filter(sizes, min(window, len(sizes) - 1) | 1, mode="mirror")
    is_large = sizes > np.maximum(6 * typical, 1e-10)
    steps = np.abs(np.diff(departures, prepend=departures[0], append=departures[-1]))
    starts = np.flatnonzero(np.diff(is_large, prepend=~is_large[0]))
    heights = np.maximum.reduceat(sizes, starts)
    jumps = np.maximum.reduceat(np.maximum(steps[:-1], steps[1:]), starts)
    return is_large & np.repeat(jumps > heights / 2, np.diff(starts, append=len(sizes)))
