"""The units in which local fits are made."""

import math

import numpy as np

from fastnets.kernels.norm import map_rows
from fastnets.models.data.norm import Coordinates
from fastnets.models.data.scaling import Scaling, spans_more_than_rounding
from fastnets.runtime import Array

_LARGEST = 1e50  # Fourth powers of lengths, and of their reciprocals, stay within float64.


def standard_points(X: Array, coordinates: Coordinates, n_jobs: int | None) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        standard = coordinates.scaling.apply(X, np.float64)
    if coordinates.matrix is not None:
        standard = map_rows(standard, coordinates.matrix, n_jobs)
    if not np.abs(standard).max() <= _LARGEST:
        raise ValueError(f"X has values beyond ±{_LARGEST} after scaling, which is too far out.")
    return standard


def refuse_tiny(points: Array) -> Array:
    if 0 < np.abs(points).max() < 1 / _LARGEST:
        raise ValueError(f"X is smaller than {1 / _LARGEST} in size. Use standardize=True.")
    return points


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
    for part in (ranked, ranked[:, cut:-cut]):
        if part.shape[1] > 1:
            varies = spans_more_than_rounding(part.T, part[:, 0], part[:, -1])
            standard = (part[varies] - rough.shift[varies, None]) / rough.scale[varies, None]
            scales[varies] = np.std(standard, axis=1, ddof=1)
    return Scaling(rough.shift, scales * rough.scale)
