"""Checks on users' arrays and parameters. Nothing here imports scikit-learn, or copies X whole."""

import math
import numbers
import sys
from collections.abc import Collection
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastnets.kernels.tables import copy_table
from fastnets.models.data.arrays import contiguous, is_large_table, row_slices
from fastnets.models.data.frames import (
    BadCell,
    is_frame,
    refuse_bad_dtypes,
    refuse_first_bad_column,
    refuse_time_objects,
)
from fastnets.models.data.pairing import refuse_unsteady
from fastnets.runtime import Array

_FEW_VALUES = 2**12  # Cutting these into blocks would cost more than reading them.
_HANDFUL = 32  # Python sums these sooner than NumPy starts.


def refuse_hidden_values(values: Any, name: str) -> None:
    """Refuses containers that NumPy would silently read as something else."""
    sparse = sys.modules.get("scipy.sparse")  # Not loaded means not sparse, and it loads slowly.
    if sparse and sparse.issparse(values):
        raise TypeError(f"{name} is sparse, but dense data is required. Use {name}.toarray().")
    has_rows = isinstance(values, list | tuple) and values and isinstance(values[0], np.ndarray)
    for part in values if has_rows else [values]:
        if isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part):
            raise ValueError(f"{name} has masked entries. Fill or drop them first.")


def as_numeric(values: ArrayLike, name: str) -> Array:
    """An array of real numbers in any layout and dtype. Its values are not read."""
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return values
    refuse_hidden_values(values, name)
    refuse_unsteady(values, name)
    if is_frame(values):
        refuse_bad_dtypes(values, name)
    try:
        return _real_array(values, name)
    except ValueError:
        refuse_time_objects(values, name)
        refuse_first_bad_column(values, name)
        raise


def _real_array(values: ArrayLike, name: str) -> Array:
    try:
        given = np.asarray(values)
        array = _floats_of_objects(given) if given.dtype == object else given
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a regular array of numbers: {error}") from error
    refuse_time_objects(given, name)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must hold real numbers.")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, but its dtype is {array.dtype}.")
    return array


def _floats_of_objects(objects: Array) -> Array:
    """pandas' NA becomes NaN, as None does."""
    try:
        return objects.astype(np.float64)
    except TypeError:
        if "pandas" not in sys.modules:
            raise
        return np.where(sys.modules["pandas"].isna(objects), np.nan, objects).astype(np.float64)


def as_matrix(values: ArrayLike, name: str) -> Array:
    """Like ``as_numeric``, with at least one row and one column."""
    array = as_numeric(values, name)
    if array.ndim != 2:
        raise ValueError(
            f"{name} must be 2-D, one row for each point, but its shape is {array.shape}. "
            f"Reshape your data: {name}.reshape(-1, 1) makes one feature."
        )
    if array.size == 0:
        raise ValueError(f"{name} is empty: it has no {'columns' if len(array) else 'rows'}.")
    return array


def refuse_non_finite(array: Array, name: str, first_row: int = 0) -> None:
    if array.dtype.kind != "f":
        return
    if array.size <= _HANDFUL and math.isfinite(sum(array.ravel().tolist())):
        return
    if array.size <= _FEW_VALUES and np.count_nonzero(np.isfinite(array)) == array.size:
        return
    array = np.atleast_1d(array)
    for rows in row_slices(len(array), array[:1].nbytes):
        is_finite = np.isfinite(array[rows])
        if not is_finite.all():
            place = tuple(np.argwhere(~is_finite)[0].tolist())
            cause = "NaN" if np.isnan(array[rows][place]) else f"infinity (as {array.dtype})"
            column = place[1] if array.ndim == 2 and (array.shape[1] > 1 or "X" in name) else None
            raise BadCell(name, cause, first_row + rows.start + place[0], column)


def finite(array: Array, name: str, dtype: DTypeLike, first_row: int = 0) -> Array:
    """Like ``contiguous``, and refuses NaN and infinity."""
    array = contiguous(array, dtype)
    refuse_non_finite(array, name, first_row)
    return array


def finite_copy(array: Array, name: str, dtype: DTypeLike, n_jobs: int | None) -> Array:
    """Like ``finite``, but shares no memory with the array."""
    if is_large_table(array) and copy_table(array, copy := np.empty(array.shape, dtype), n_jobs):
        return copy
    checked = finite(array, name, dtype)
    return checked.copy() if np.may_share_memory(checked, array) else checked


def as_sample_weight(sample_weight: ArrayLike | None, n_rows: int) -> Array | None:
    """One float64 weight for each row, or None for equal weights."""
    if sample_weight is None:
        return None
    weights = as_numeric(sample_weight, "sample_weight")
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {n_rows} rows.")
    weights = finite(weights, "sample_weight", np.float64)
    if weights.min() < 0:
        raise ValueError(
            f"Negative values in sample_weight, first in row {np.argmax(weights < 0)}."
        )
    if not weights.any():
        raise ValueError("sample_weight is zero for every row; some weight must be positive.")
    return weights


def is_auto(setting: Any) -> bool:
    """A plain comparison would go element by element if the setting is an array."""
    return isinstance(setting, str) and setting == "auto"


def check_choice(value: Any, name: str, choices: Collection[Any]) -> None:
    if not (
        isinstance(value, str | int | np.integer | np.bool_ | None) and value in tuple(choices)
    ):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}.")


def check_integer(value: Any, name: str, minimum: int = 1) -> int:
    if not isinstance(value, (int, np.integer)) or isinstance(value, bool) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")
    return int(value)


@cache
def _interval(bounds: str) -> tuple[float, float, list[float]]:
    """The two ends, and those of them that belong to the interval."""
    low, high = map(float, bounds[1:-1].split(","))
    ends = [end for end, bracket in ((low, bounds[0]), (high, bounds[-1])) if bracket in "[]"]
    return low, high, ends


def check_real(value: Any, name: str, bounds: str = "[0, inf)") -> float:
    """A finite number within ``bounds``, an interval such as "(0, 1]"."""
    low, high, ends = _interval(bounds)
    number = float(value) if isinstance(value, (float, numbers.Real)) else math.nan
    if not (low < number < high or number in ends):
        raise ValueError(f"{name} must be a number in {bounds}, got {value!r}.")
    return number
