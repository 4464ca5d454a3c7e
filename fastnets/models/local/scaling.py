"""The units in which local fits are made."""

import math

import numpy as np

from fastnets.models.data.scaling import Scaling
from fastnets.runtime import Array


def binary_scaling(values: Array) -> Scaling:
    """Brings columns within ±2, by a power of two and a shift that costs no value any digits."""
    low, high = (np.asarray(end, np.float64) for end in (values.min(axis=0), values.max(axis=0)))
    shift = np.minimum(np.maximum(low, 0.0), high)
    return Scaling(shift, np.ldexp(0.5, np.frexp(np.maximum(high - shift, shift - low))[1]))


def trimmed_scaling(X: Array) -> Scaling:
    """Divides by the standard deviation of the middle 80% of each column, as R does.

    Where those are equal, as in a rare dummy, all rows count. A constant column is ignored.
    """
    ranked, cut = np.sort(np.ascontiguousarray(X.T)), math.ceil(0.1 * len(X))
    rough = binary_scaling(ranked[:, [0, -1]].T)
    scales = np.full(X.shape[1], np.inf)
    for j, column in enumerate(ranked):
        for values in (column[cut:-cut], column):
            if len(values) > 1 and values[-1] / 2 - values[0] / 2 > 4e-16 * abs(values[0]):
                scales[j] = np.std((values - rough.shift[j]) / rough.scale[j], ddof=1)
                break
    return Scaling(rough.shift, scales * rough.scale)
