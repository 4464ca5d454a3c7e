"""What ``lowess`` and ``LocallyWeightedRegressor`` share: exact units, and robustness weights."""

import numpy as np

from fastnets.models.scaling import Scaling
from fastnets.runtime import Array


def binary_scaling(values: Array) -> Scaling:
    """Brings columns within ±2, by a power of two and a shift that costs no value any digits."""
    low, high = (np.asarray(end, np.float64) for end in (values.min(axis=0), values.max(axis=0)))
    shift = np.clip(0.0, low, high)
    return Scaling(shift, np.ldexp(0.5, np.frexp(np.maximum(high - shift, shift - low))[1]))


def robustness_weights(residuals: Array) -> Array:
    """Tukey's biweight of the residuals of values near 1, in units of six times their median."""
    sizes = np.abs(residuals)
    middle = len(sizes) // 2
    ranked = np.partition(sizes, middle)
    median = ranked[middle] if len(sizes) % 2 else (ranked[:middle].max() + ranked[middle]) / 2
    # When most points are fitted exactly, the median says nothing about the size of the others.
    mean = sizes.mean()
    limit = 6 * median if 6 * median > 1e-7 * mean else 6 * mean
    if mean < 1e-14:  # All that is left is rounding.
        return np.ones(len(sizes))
    weights = np.square(np.divide(sizes, limit, out=ranked), out=ranked)
    np.square(np.subtract(1, weights, out=weights), out=weights)
    weights[sizes <= 0.001 * limit] = 1
    weights[sizes > 0.999 * limit] = 0
    return weights
