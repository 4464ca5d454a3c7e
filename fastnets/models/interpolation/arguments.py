"""Checks the interpolator's arguments, with SciPy's messages."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.data.inputs import (
    as_matrix,
    as_numeric,
    check_integer,
    check_real,
    finite,
    refuse_hidden_values,
)
from fastnets.runtime import Array


def as_points(points: ArrayLike, name: str, may_be_empty: bool = False) -> Array:
    array = as_numeric(points, name)
    if array.ndim != 2:
        raise ValueError(f"`{name}` must be a 2-dimensional array. Its shape is {array.shape}.")
    return array if may_be_empty else as_matrix(array, name)


def as_kernel(kernel: Any) -> str:
    if not isinstance(kernel, str) or kernel.lower() not in RADIAL_FUNCTIONS:
        raise ValueError(f"`kernel` must be one of {list(RADIAL_FUNCTIONS)}, got {kernel!r}.")
    return kernel.lower()


def as_values(d: ArrayLike, n_sites: int) -> tuple[Array, tuple[int, ...], bool]:
    """Real columns, two for each complex one; the shape of a value; whether it is complex."""
    refuse_hidden_values(d, "d")
    is_complex = np.iscomplexobj(d)
    values = np.asarray(d) if is_complex else as_numeric(d, "d")
    if values.shape[:1] != (n_sites,) or values.size == 0:
        raise ValueError(
            f"Expected the first axis of `d` to have length {n_sites}, and no axis to be empty. "
            f"Its shape is {values.shape}."
        )
    columns = np.array(values, complex if is_complex else float, order="C").reshape(n_sites, -1)
    return finite(columns.view(float), "d", np.float64), values.shape[1:], is_complex


def as_smoothing(smoothing: Any, n_sites: int) -> Array:
    if isinstance(smoothing, str):
        raise ValueError(f"`smoothing` must be 'auto' or numbers, got {smoothing!r}.")
    amounts = finite(as_numeric(smoothing, "smoothing"), "smoothing", np.float64)
    if amounts.shape not in ((), (n_sites,)) or amounts.min() < 0:
        raise ValueError(
            f"Expected `smoothing` to be 'auto', a number or {n_sites} numbers, and not negative."
        )
    return np.full(n_sites, amounts)


def as_epsilon(epsilon: Any, kernel: str) -> float:
    if epsilon is not None:
        return check_real(np.asarray(epsilon)[()], "epsilon, if not 'auto',", "(0, inf)")
    if not RADIAL_FUNCTIONS[kernel].is_polyharmonic:
        raise ValueError(f"`epsilon` must be specified for {kernel!r}: give a number, or 'auto'.")
    return 1.0


def _whole(number: Any) -> Any:
    return int(number) if isinstance(number, float) and number.is_integer() else number


def as_count(neighbors: Any, n_sites: int) -> int:
    return (
        n_sites
        if neighbors == math.inf
        else min(check_integer(_whole(neighbors), "neighbors"), n_sites)
    )


def as_degree(degree: Any, kernel: str) -> int:
    least = RADIAL_FUNCTIONS[kernel].min_degree
    degree = max(least, 0) if degree is None else check_integer(_whole(degree), "`degree`", -1)
    if -1 < degree < least:
        message = (
            f"`degree` should not be below {least} for {kernel!r}: the system may be singular."
        )
        warnings.warn(message, UserWarning, stacklevel=4)
    return degree
