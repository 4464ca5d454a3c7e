"""The two passes of exact least squares that LAPACK cannot make while streaming.

The gradient Σ w (y − b − x·β) [x, 1] is summed in twice the working precision: at the solution its
terms cancel, and only what is left says how to improve the last digits.
"""

import numpy as np

from fastnets.kernels.examples import Source, standardize
from fastnets.runtime import Array, compiled, inlined
from fastnets.simd import (
    Lanes,
    Tile,
    lane_numbers,
    lane_sum,
    lanewise,
    load,
    one_lane,
    store,
    where,
    width,
    zeros,
)

ROWS_PER_TASK = 512


@compiled
def join_standard(task: int, thread: int, X: Source, y: Source, out: Array) -> None:
    """``out = [X y]``, in standard units."""
    like, d, m = zeros(out), X.values.shape[1], out.shape[1]
    stop = min((task + 1) * ROWS_PER_TASK, len(out))
    for row in range(task * ROWS_PER_TASK, stop):
        room = (stop - row) * m  # Whatever spills over is overwritten next.
        for j in range(0, d, width(like)):
            store(out, row * m + j, standardize(X, row, j, like), room - j)
        for j in range(d, m, width(like)):
            store(out, row * m + j, standardize(y, row, j - d, like), room - j)


@lanewise
def _add_exactly(high: Lanes, low: Lanes, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """high + low + a·b, where ``low`` collects all that rounding takes from ``high``."""
    product = a.llvm("llvm.fma.{}", b, 0)  # A plain product would be fused into the sums below.
    total = high + product
    seen = total - high
    lost = (high - (total - seen)) + (product - seen) + a.llvm("llvm.fma.{}", b, -product)
    return total, low + lost


@inlined
def _residual(X: Array, row: int, target: float, coef: Array, like: Tile) -> float:
    """``coef`` is −β, padded with zeros, and then −b."""
    d, high, low = X.shape[1], like, like
    for j in range(0, d, width(like)):
        high, low = _add_exactly(high, low, load(X, row * d + j, like, d - j), load(coef, j, like))
    total, lost = _add_exactly(one_lane(coef) + target, lane_sum(low), coef[-1], 1.0)
    for lane in range(width(like)):
        total, lost = _add_exactly(
            total, lost, lane_sum(where(lane_numbers(like) == lane, high, like)), 1.0
        )
    return lane_sum(total + lost)


@compiled
def sum_gradient(
    task: int, thread: int, X: Array, y: Array, weights: Array, coefs: Array, sums: Array
) -> None:
    """``sums[task, target]`` has rows for the high and the low parts, laid out like ``coefs``."""
    like, d, last = zeros(np.float64), X.shape[1], coefs.shape[1] - 1
    for k in range(len(coefs)):
        high, low = sums[task, k, 0], sums[task, k, 1]
        for row in range(task * ROWS_PER_TASK, min((task + 1) * ROWS_PER_TASK, len(X))):
            pull = weights[row] * _residual(X, row, y[row, k], coefs[k], like)
            for j in range(0, d, width(like)):
                x = load(X, row * d + j, like, d - j)
                new_high, new_low = _add_exactly(load(high, j, like), load(low, j, like), x, pull)
                store(high, j, new_high)
                store(low, j, new_low)
            high[last], low[last] = _add_exactly(high[last], low[last], pull, 1.0)
