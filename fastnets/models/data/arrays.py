"""Brings arrays into the dtype and layout that kernels read, a block at a time."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastnets.kernels.tables import copy_table
from fastnets.runtime import Array

BLOCK_BYTES = 2**23
_MANY_VALUES = 2**16
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


def compute_dtype(*arrays: Array | DTypeLike) -> np.dtype[Any]:
    """float32 if that holds every input exactly, else float64."""
    return _SINGLE if np.result_type(*arrays, _SINGLE) == _SINGLE else _DOUBLE


def row_slices(n_rows: int, row_bytes: int) -> Iterator[slice]:
    """Cuts rows into blocks of a few megabytes, whatever the number of threads."""
    step = max(BLOCK_BYTES // max(row_bytes, 1), 64)
    for start in range(0, n_rows, step):
        yield slice(start, min(start + step, n_rows))


def has_plain_floats(array: Array) -> bool:
    """Whether a kernel that takes any layout can use the array where it is."""
    return array.dtype in (_DOUBLE, _SINGLE) and array.flags.aligned


def is_large_table(array: Array) -> bool:
    """Whether a kernel of ``kernels.tables`` can read the array, and would repay its start."""
    return array.size >= _MANY_VALUES and array.ndim == 2 and has_plain_floats(array)


def contiguous(array: Array, dtype: DTypeLike, n_jobs: int | None = 1) -> Array:
    """The array as kernels read it, copied only if it must be."""
    if type(array) is np.ndarray and array.dtype == dtype and array.flags.carray:
        return array
    if is_large_table(array) and not array.flags.c_contiguous:
        copy_table(array, copy := np.empty(array.shape, dtype), n_jobs)
        return copy
    with np.errstate(over="ignore"):
        array = np.asarray(array, dtype, order="C")
    return array if array.flags.aligned else array.copy()


def is_native(array: Array) -> bool:
    """Whether kernels can read the array where it is."""
    is_number = array.dtype.kind in "iu" or array.dtype.char in "fd"
    return is_number and array.dtype.isnative and array.flags.c_contiguous and array.flags.aligned


def for_random_access(array: Array, n_jobs: int | None = 1) -> Array:
    """Rows of a frame are scattered, so it pays to copy one. A file may not fit in memory."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if is_native(array) or isinstance(owner, mmap.mmap):
        return array
    return contiguous(array, np.uint8 if array.dtype == bool else compute_dtype(array), n_jobs)


def as_weights(weights: Array, dtype: DTypeLike) -> Array:
    """A solver's result in the dtype in which a model keeps it. A fit must fail if it cannot."""
    with np.errstate(over="ignore"):
        kept = weights.astype(dtype)
    if not np.isfinite(kept).all():
        raise ValueError(f"The weights overflow {kept.dtype}. Rescale X or y, or raise alpha.")
    return kept
