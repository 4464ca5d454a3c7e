"""Targets that lie far from all the others.

The fence stands at four times the distance from the median that one value in 200 exceeds. Values
equal to the median do not count, since most of a column may be zero.
"""

import numpy as np

from fastnets.runtime import Array

_TAIL_SHARE, _FENCE = 0.005, 4
_WILD = 25  # In fences.
_FEWEST_VALUES, _MOST_STRAYS = 8, 2


def tamed(targets: Array) -> Array:
    """With everything beyond the fence moved onto it: for statistics."""
    return _pulled_in(targets, 1)


def without_wild(targets: Array) -> Array:
    """For training. A long tail stays, but for a stray or two and what lies far beyond it."""
    return _pulled_in(targets, _WILD)


def _pulled_in(targets: Array, n_fences: float) -> Array:
    result = targets.astype(np.float64)
    for column in result.T:
        median = float(np.partition(column, len(column) // 2)[len(column) // 2])
        halves = abs(column / 2 - median / 2)  # Whole distances may overflow.
        ranked = np.sort(halves[halves > 0])[::-1]
        if len(ranked) > _FEWEST_VALUES:
            fence = _FENCE * float(ranked[_MOST_STRAYS + int(_TAIL_SHARE * len(ranked))])
            is_out = halves > min(n_fences * fence, _FENCE * float(ranked[_MOST_STRAYS]))
            column[is_out] = column[is_out].clip(median - 2 * fence, median + 2 * fence)
    return result
