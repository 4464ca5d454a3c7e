"""Σⱼ wⱼ exp(−‖x − yⱼ‖²/2σ²) in up to three dimensions, in time linear in the number of points.

A Gaussian is the convolution of two narrower ones. On each axis, with nodes g that are h apart,

    exp(−(x − y)²/2σ²) = h √(2/π) / σ · Σ exp(−(x − g)²/σ²) exp(−(y − g)²/σ²)

to a relative error of 2 exp(−π²σ²/2h²), whatever x and y. So the weights are spread onto a grid,
and the sums gathered from it. Every factor is positive, so nothing cancels that the plain sum would
not cancel. All arithmetic is float64, and values of the Gaussian below 1e-100 may be lost.

The grid is ``values[a, b, c]``. Its longest axis is the last, and missing axes have one node.
"""

import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from fastnets.kernels.kernel_matrix import fill_kernel_matrix, pack_centers
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.runtime import Array, compiled, run_tasks
from fastnets.simd import (
    TILE_ROWS,
    Lanes,
    Panel,
    Rows,
    accumulate,
    add_product,
    aligned_zeros,
    decay,
    fma,
    keep_rolled,
    lanewise,
    load,
    load_column,
    load_tile,
    panel_width,
    register_tile,
    store_tile,
    where,
    width,
)

MOST_FEATURES, FEWEST_PAIRS = 3, 2**21
_MOST_NODES = 2**22
_STEP_BITS = 8  # So few that the step's multiples are exact, even far from the origin.
_ROWS_PER_SUM, _ROWS_PER_TASK, _LINES_PER_TASK = 128, 16 * TILE_ROWS, 8 * TILE_ROWS
# Costs, in multiplications of the grid's own loops.
_FACTOR_COST, _STARTING_COST, _PAIR_COSTS = 40, 2**24, {"float32": 6, "float64": 18}


@lanewise
def _factor(squared: Lanes, sigma: Lanes) -> Lanes:
    """Cut off so that no product of three is denormal, which would be very slow."""
    value = decay(squared, sigma**2)
    return where(value < 1e-100, 0.0, value)


_FACTOR = RADIAL_FUNCTIONS["gaussian"]._replace(value=_factor)


class GaussianGrid:
    """Points are float64, and come in blocks, each with the slice of its rows."""

    def __init__(self, firsts: Array, counts: Array, step: float, sigma: float) -> None:
        self._axes = np.argsort(counts, kind="stable")
        lengths, lanes = [int(count) for count in counts[self._axes]], panel_width(np.float64)
        lengths[-1] = lanes * -(-lengths[-1] // lanes)
        self.shape = (1,) * (MOST_FEATURES - len(lengths)) + tuple(lengths)
        self._nodes = [
            pack_centers(_FACTOR, step * (first + np.arange(length))[:, None], sigma, 1)
            for first, length in zip(firsts[self._axes], lengths, strict=True)
        ]
        self._volume = (step / sigma * math.sqrt(2 / math.pi)) ** len(lengths)

    @classmethod
    def covering(cls, low: Array, high: Array, sigma: float, dtype: Any) -> Self | None:
        """For pairs whose midpoints lie in this box, as exact as ``dtype``. None if too large."""
        exponent = math.log(8 / float(np.finfo(dtype).eps))
        fraction, power = math.frexp(math.pi * sigma / math.sqrt(2 * exponent))
        step = math.ldexp(math.floor(fraction * 2**_STEP_BITS), power - _STEP_BITS)
        margin = sigma * math.sqrt(exponent / 2)
        if max(-low.min(), high.max()) > step * 2 ** (52 - _STEP_BITS):
            return None
        firsts = np.ceil((low - margin) / step)
        counts = np.floor((high + margin) / step) - firsts + 1
        return cls(firsts, counts, step, sigma) if counts.prod() <= _MOST_NODES else None

    def pays(self, n: int, m: int, n_targets: int, dtype: Any) -> bool:
        """Whether it is quicker than visiting all pairs in ``dtype``."""
        per_point = math.prod(self.shape) + _FACTOR_COST * sum(self.shape)
        per_pair = _PAIR_COSTS[np.dtype(dtype).name] * (1 + (n_targets - 1) / 16)
        return n_targets * (_STARTING_COST + (n + m) * per_point) < n * m * per_pair

    def spread(
        self, blocks: Iterable[tuple[slice, Array]], weights: Array, n_jobs: int | None
    ) -> Array:
        """The grid's values for one column of weights."""
        values = aligned_zeros(self.shape, np.float64)
        n_tasks = self.shape[0] * -(-self.shape[1] // _LINES_PER_TASK)
        for rows, points in blocks:
            A, B, C = self._factors(points, n_jobs)
            weighted = np.multiply(A.T, weights[rows], order="C")
            run_tasks(_spread, n_tasks, weighted, B, C, values, n_jobs=n_jobs)
        values *= self._volume
        return values

    def gather(self, points: Array, values: Array, n_jobs: int | None) -> Array:
        """The sum at each point."""
        A, B, C = self._factors(points, n_jobs)
        lines = aligned_zeros(C.shape, np.float64)
        run_tasks(_gather, -(-len(A) // _ROWS_PER_TASK), A, B, values, lines, n_jobs=n_jobs)
        return np.einsum("ic,ic->i", lines, C)

    def _factors(self, points: Array, n_jobs: int | None) -> list[Array]:
        """For each of the three axes, a table of points by nodes."""
        tables = [np.ones((len(points), 1))] * (MOST_FEATURES - len(self._axes))
        for axis, nodes in zip(self._axes, self._nodes, strict=True):
            tables.append(np.empty((len(points), nodes.n_points)))
            fill_kernel_matrix(points[:, axis, None].copy(), nodes, tables[-1], n_jobs)
        return tables


@compiled
def _spread(task: int, thread: int, A: Array, B: Array, C: Array, values: Array) -> None:
    """``values[a, b, c] += Σⱼ A[a, j] B[j, b] C[j, c]``, for one a and some b."""
    like, (_, n_b, n_c) = register_tile(values), values.shape
    a, group = divmod(task, -(-n_b // _LINES_PER_TASK))
    for first in range(0, len(B), _ROWS_PER_SUM):
        for b in range(group * _LINES_PER_TASK, min((group + 1) * _LINES_PER_TASK, n_b), TILE_ROWS):
            for c in range(0, n_c, width(like)):
                total = like
                for j in range(first, min(first + _ROWS_PER_SUM, len(B))):
                    line = load(C, j * n_c + c, like) * A[a, j]
                    total = fma(load_column(B, j * n_b + b, 1, like, n_b - b), line, total)
                    keep_rolled()
                total += load_tile(values[a], b * n_c + c, n_c, like, n_b - b, width(like))
                store_tile(values[a], b * n_c + c, n_c, total, n_b - b, width(like))


@compiled
def _gather(task: int, thread: int, A: Array, B: Array, values: Array, lines: Array) -> None:
    """``lines[i, c] += Σ A[i, a] B[i, b] values[a, b, c]``, over a and b."""
    like, (n_a, n_b, n_c), n = register_tile(values), values.shape, len(A)
    for a in range(n_a):
        for c in range(0, n_c, width(like)):
            for i in range(task * _ROWS_PER_TASK, min((task + 1) * _ROWS_PER_TASK, n), TILE_ROWS):
                left, right = Rows(B, i * n_b, n_b, 1, n - i), Panel(values[a], c, n_c)
                total = accumulate(add_product, like, left, right, n_b)
                before = load_tile(lines, i * n_c + c, n_c, like, n - i, width(like))
                total = fma(total, load_column(A, i * n_a + a, n_a, like, n - i), before)
                store_tile(lines, i * n_c + c, n_c, total, n - i, width(like))
