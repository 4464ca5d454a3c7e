"""All that least squares needs to know of a table A with row weights W, streamed in blocks.

The products AᵀWA are quickest. A root R, with RᵀR = AᵀWA, does not square the condition number.
Both can be found for parts of the rows, on any machine, and merged.
"""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import lapack

from fastnets.kernels.gram import Gram
from fastnets.runtime import Array

Blocks = Iterable[tuple[Array, Array]]
"""Rows in float64, and their weights."""


def products_of(blocks: Blocks, n_jobs: int | None) -> Array:
    """Those of several parts merge by ``np.add``."""
    earlier: Array | float = 0.0
    gram, capacity = None, 0
    for rows, weights in blocks:
        if gram is None or len(rows) > capacity:
            earlier = earlier + gram.total() if gram else earlier
            gram, capacity = Gram(rows.shape[1], len(rows)), len(rows)
        gram.add(rows, weights, n_jobs)
    assert gram
    return gram.total() + earlier


def root_of(blocks: Blocks) -> Array:
    """An upper triangle, cut short while the rows are fewer than the columns."""
    root = None
    for rows, weights in blocks:
        weighted = np.multiply(rows, np.sqrt(weights, dtype=np.float64)[:, None], order="F")
        root = merge_roots(weighted[:0] if root is None else root, weighted)
    assert root is not None
    return root


def merge_roots(upper: Array, lower: Array) -> Array:
    """The root of both. ``lower`` may be any rows."""
    m = upper.shape[1]
    if len(upper) == m and len(lower) < 32 * m:  # Else the triangle's zeros are not worth skipping.
        return lapack.dtpqrt(0, min(m, 32), upper, lower)[0]
    stack = np.concatenate([upper.T, lower.T], axis=1, out=np.empty((m, len(upper) + len(lower)))).T
    return np.triu(lapack.dgeqrt(min(*stack.shape, 16), stack, overwrite_a=True)[0][:m])
