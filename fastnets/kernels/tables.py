"""Passes over a user's whole table, which NumPy makes on one thread and a short row at a time.

Data frames hold their columns apart, so nearly every large one comes through ``copy_table``.
"""

from typing import Any

import numpy as np

from fastnets.runtime import Array, compiled, inlined, run_tasks
from fastnets.simd import keep_rolled, lane_max, lane_sum, load, long_vector, maximum, width

_NUMBERS_PER_TASK, _NUMBERS_PER_BLOCK = 2**16, 2**12
_FEWEST_ROWS_PER_BLOCK = 64


def copy_table(
    source: Array, out: Array, n_jobs: int | None, units: tuple[Array, Array] | None = None
) -> bool:
    """``out[:] = source``, from any layout to C order. Returns whether the copy is finite.

    With ``units``, a shift and a scale for each column, it copies ``(source − shift) / scale``.
    """
    block = max(_NUMBERS_PER_BLOCK // out.shape[1], _FEWEST_ROWS_PER_BLOCK)
    n_rows = block * max(_NUMBERS_PER_TASK // (block * out.shape[1]), 1)
    sizes = np.empty(-(-len(out) // n_rows))
    run_tasks(_copy_rows, len(sizes), source, units, out, block, n_rows, sizes, n_jobs=n_jobs)
    return not np.isnan(sizes).any()


def largest_size(values: Array, n_jobs: int | None) -> float:
    """The greatest absolute value in a contiguous vector of floats. NaN unless all are finite."""
    sizes = np.empty(-(-len(values) // _NUMBERS_PER_TASK))
    run_tasks(_measure, len(sizes), values, sizes, n_jobs=n_jobs)
    return float(sizes.max())


@compiled
def _copy_rows(
    task: int,
    thread: int,
    source: Array,
    units: Any,
    out: Array,
    block: int,
    n_rows: int,
    sizes: Array,
) -> None:
    d, first, last = out.shape[1], task * n_rows, min((task + 1) * n_rows, len(out))
    for start in range(first, last, block):
        rows = range(np.uintp(start), np.uintp(min(start + block, last)))
        if source.strides[0] < source.strides[1]:
            for j in range(d):
                for i in rows:
                    out[i, j] = _in_units(source[i, j], units, j)
        else:
            for i in rows:
                for j in range(d):
                    out[i, j] = _in_units(source[i, j], units, j)
    sizes[task] = _largest(out, first * d, last * d)


@inlined
def _in_units(value: float, units: Any, column: int) -> float:
    if units is None:
        return value
    return (value - units[0][column]) / units[1][column]


@compiled
def _measure(task: int, thread: int, values: Array, sizes: Array) -> None:
    start = task * _NUMBERS_PER_TASK
    sizes[task] = _largest(values, start, min(start + _NUMBERS_PER_TASK, len(values)))


@compiled
def _largest(values: Array, start: int, stop: int) -> float:
    largest = poison = long_vector(values, 2)
    for at in range(start, stop, width(largest)):
        x = load(values, at, largest, stop - at)
        largest, poison = maximum(largest, abs(x)), poison + x * 0
        keep_rolled()
    return lane_max(largest) + lane_sum(poison)
