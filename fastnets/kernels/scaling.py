"""Weighted means and standard deviations of columns, in a form that neither cancels nor overflows.

A task finds the mean of a few rows, then their spread about it in units of their range.
"""

import numpy as np

from fastnets.runtime import Array, compiled, run_tasks
from fastnets.simd import keep_rolled, load, maximum, sqrt, store, where, width, zeros

_MEAN, _DEVIATION, _LOW, _HIGH = range(4)


def chunk_moments(X: Array, weights: Array, n_jobs: int | None) -> tuple[Array, ...]:
    """Each chunk's total weight, and its means, standard deviations, minima and maxima."""
    chunk = max(2**14 // X.shape[1], 128)
    n_chunks = -(-len(X) // chunk)
    totals, moments = np.empty(n_chunks), np.zeros((4, n_chunks, X.shape[1]))
    run_tasks(_summarize, n_chunks, X, weights, chunk, totals, moments, n_jobs=n_jobs)
    return totals, *moments


@compiled
def _summarize(
    task: int, thread: int, X: Array, weights: Array, chunk: int, totals: Array, moments: Array
) -> None:
    n, d = X.shape
    start, stop = task * chunk, min((task + 1) * chunk, n)
    total, heaviest = 0.0, start
    for i in range(start, stop):
        total += weights[i]
        heaviest = i if weights[i] > weights[heaviest] else heaviest
        keep_rolled()
    totals[task] = total
    share, like = 1 / total if total > 0 else 0.0, zeros(moments)
    for j in range(0, d, width(like)):
        # Offsets from one of the rows make a constant column exactly constant.
        origin = load(X, heaviest * d + j, like, d - j)
        mean = below = above = squares = like
        for i in range(start, stop):
            offset = load(X, i * d + j, like, d - j) - origin
            mean += offset * (weights[i] * share)
            below, above = maximum(below, -offset), maximum(above, offset)
            keep_rolled()
        reach = maximum(below, above)
        per_reach = where(reach > 1e-300, 1 / reach, 0.0)
        for i in range(start, stop):
            relative = (load(X, i * d + j, like, d - j) - origin - mean) * per_reach
            squares += relative * relative * (weights[i] * share)
            keep_rolled()
        store(moments[_MEAN], task * d + j, origin + mean, d - j)
        store(moments[_DEVIATION], task * d + j, sqrt(squares) * reach, d - j)
        store(moments[_LOW], task * d + j, origin - below, d - j)
        store(moments[_HIGH], task * d + j, origin + above, d - j)
