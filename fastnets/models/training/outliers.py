"""Keeps a few wild rows, such as typos and sentinels, from steering a whole fit."""

import numpy as np

from fastnets.kernels.examples import Chunk
from fastnets.models.data.scaling import Moments
from fastnets.models.training.examples import Examples
from fastnets.runtime import Array

ROWS_FOR_A_MEDIAN = 16
_STRAY = 30  # In median distances from the median.
_INFLATED = 2


def without_strays(moments: Moments, sample: Array) -> Moments:
    """Those of the bulk of a sample, in the columns where strays have inflated the deviation."""
    mean, deviation = moments.mean.copy(), moments.deviation.copy()
    for j, column in enumerate(sample.T if len(sample) >= ROWS_FOR_A_MEDIAN else ()):
        distances = abs(column - np.median(column))
        if distances.any():
            bulk = column[distances <= _STRAY * np.median(distances[distances > 0])]
            if deviation[j] > _INFLATED * (spread := bulk.std()) > 0:
                mean[j], deviation[j] = bulk.mean(), spread
    return Moments(moments.weight, mean, deviation, moments.rounding)


def tamed(chunk: Chunk) -> Chunk:
    """With less weight on far rows, so that none counts for more than one at the limit would."""
    return chunk._replace(weights=(chunk.weights / _excess(chunk) ** 2).astype(chunk.X.dtype))


def has_wild_rows(examples: Examples) -> bool:
    return examples.reduce(_has_wild_rows, max)


def _has_wild_rows(examples: Examples) -> bool:
    size = 2**18 // examples.X.shape[1] + 1
    return any(_excess(chunk).max() > 1 for chunk in examples.chunks(size))


def _excess(chunk: Chunk) -> Array:
    """Each row's squared length in standard units, over the limit, and at least 1.

    The limit allows three deviations in every column, and ten more in one.
    """
    x, y = (
        np.einsum("ij,ij->i", table, table, dtype=np.float64) / (100 + 9 * table.shape[1])
        for table in (chunk.X, chunk.y)
    )
    return np.maximum(x, y).clip(1, 1e100)
