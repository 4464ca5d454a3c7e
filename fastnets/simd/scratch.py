"""Memory for kernels, which cannot allocate: Python makes it, and compiled code carves it up."""

import math
from ctypes import addressof, c_char
from typing import Any, TypeAlias

import numpy as np
from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

from fastnets.runtime import CACHE_LINE_BYTES, VECTOR_BYTES, Array, primitive
from fastnets.runtime.routine import Emitter
from fastnets.simd.tile import lane_count

Part: TypeAlias = Any
"""A field of a scratch layout: a length, until ``carve`` makes it an array of that length."""


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """For Python: zeros that start on a cache line, so that no vector straddles two."""
    alignment = max(VECTOR_BYTES, CACHE_LINE_BYTES)
    size = np.dtype(dtype).itemsize * (shape if isinstance(shape, int) else math.prod(shape))
    raw = np.zeros(size + alignment, np.uint8)
    return np.ndarray(shape, dtype, raw, -addressof(c_char.from_buffer(raw.data)) % alignment)


def padded(values: Array) -> Array:
    """For Python: with zeros after them, so that any of them can start a vector."""
    return np.concatenate([values, np.zeros(lane_count(np.float32))])


@primitive
def carve(scratch: Any, lengths: Any) -> tuple[Any, Emitter]:
    """Turns a named tuple of lengths into one of consecutive parts of ``scratch``.

    Python allocates ``sum(lengths)``, so that tuple is the only statement of the layout.
    """
    if scratch.ndim != 1 or scratch.layout != "C":
        raise TypeError("carve needs a contiguous array of one dimension")
    parts_type = types.NamedUniTuple(scratch, len(lengths), lengths.instance_class)

    def emit(context: Any, builder: Any, array: Any, values: Any) -> Any:
        view = context.make_array(scratch)
        whole, parts, start = view(context, builder, array), [], cgutils.intp_t(0)
        for length in cgutils.unpack_tuple(builder, values):
            part, data = view(context, builder), builder.gep(whole.data, [start])
            populate_array(part, data, [length], whole.strides, whole.itemsize, None)
            parts.append(part._getvalue())
            start = builder.add(start, length)
        if context.enable_boundscheck:
            last = builder.sub(start, cgutils.intp_t(1))
            cgutils.do_boundscheck(context, builder, last, whole.nitems)
        return context.make_tuple(builder, parts_type, parts)

    return parts_type, emit
