"""Prediction in blocks of rows, so that X may be a memory map and temporaries stay small."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from fastnets.models.data.arrays import row_slices
from fastnets.models.data.inputs import refuse_non_finite
from fastnets.runtime import Array


@np.errstate(over="ignore", invalid="ignore")
def in_blocks(
    compute: Callable[[Array], Array],
    X: Array,
    shape: tuple[int, ...],
    dtype: DTypeLike,
    spare: int = 0,
    name: str = "X",
) -> Array:
    """A result of this shape and dtype for each row of X.

    ``compute`` gets finite rows in X's dtype and layout, and may use ``spare`` numbers for each.
    """
    out = np.empty((len(X), *shape), dtype)
    for rows in row_slices(len(X), 8 * (X.shape[1] + math.prod(shape) + spare)):
        given, block = X[rows], out[rows]
        refuse_non_finite(given, name, rows.start)
        block[...] = found = compute(given).reshape(block.shape)
        if found.dtype.kind == "f" and np.count_nonzero(np.isfinite(block)) < block.size:
            raise overflow(out.dtype)
    return out


def overflow(dtype: np.dtype) -> ValueError:
    return ValueError(
        f"The result overflows {dtype}: a query is too far from the training data, or the targets "
        "are too large."
    )
