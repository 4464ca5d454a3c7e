"""Calls SciPy's BLAS and LAPACK on parts of a matrix in place. Its wrappers would copy them."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address

from fastnets.runtime.compiler import Array

INTEGER = np.intc
_REALS = {np.dtype("f"): ("s", ctypes.c_float), np.dtype("d"): ("d", ctypes.c_double)}


def call_blas(name: str, *arguments: str | int | float | Array) -> None:
    """As ``call_lapack``."""
    _call("blas", name, arguments)


def call_lapack(name: str, *arguments: str | int | float | Array) -> int:
    """Calls a routine such as "potrf" in the type of its matrices, and returns its status.

    A matrix, whose columns must be contiguous, stands for itself and for its leading dimension.
    """
    status = np.zeros(1, INTEGER)
    _call("lapack", name, (*arguments, status))  # A routine without a status never looks at it.
    return int(status[0])


def _call(library: str, name: str, arguments: tuple[Any, ...]) -> None:
    [dtype] = {each.dtype for each in arguments if getattr(each, "ndim", 0) == 2}
    letter, real = _REALS[dtype]
    scalars: dict[type, Any] = {int: ctypes.c_int, float: real}
    pointers: list[Any] = []
    for argument in arguments:
        if isinstance(argument, str):
            pointers.append(argument.encode())
        elif not isinstance(argument, np.ndarray):
            pointers.append(ctypes.byref(scalars[type(argument)](argument)))
        else:
            if len(argument) > 1 and argument.strides[0] != argument.itemsize:
                raise ValueError(f"{name} needs arrays in Fortran's order.")
            pointers.append(argument.ctypes.data)
            if argument.ndim == 2:
                leading = max(argument.strides[1] // argument.itemsize, len(argument), 1)
                pointers.append(ctypes.byref(ctypes.c_int(leading)))
    _routine(library, letter + name, len(pointers))(*pointers)


@cache
def _routine(library: str, name: str, n_arguments: int) -> Any:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)
