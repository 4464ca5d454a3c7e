"""Users' collections as Dask arrays that are cut only into rows, and work on their blocks."""

import math
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.blockwise import Blockwise
from dask.delayed import Delayed

from fastnets.models.data.frames import (
    BadCell,
    column_labels,
    refuse_bad_dtypes,
    refuse_first_bad_column,
    refuse_time_objects,
)
from fastnets.models.data.inputs import as_numeric, refuse_hidden_values
from fastnets.runtime.resources import blas_threads

_BLOCK_BYTES, _MERGED_AT_ONCE = 2**25, 8


def as_rows(values: Any, name: str, needs_sizes: bool = True) -> da.Array:
    """Counting the rows of a frame's partitions takes a pass over it."""
    if hasattr(values, "to_dask_array"):
        values = _array_of(values, name)
    elif not isinstance(values, da.Array):
        refuse_hidden_values(values, name)
        if column_labels(values) and not _may_hold_labels(values, name):
            values = as_numeric(values, name)
        # A lazy result must not see later edits, but a file may not fit in memory.
        values = _in_blocks(np.array(values, ndmin=1, copy=not isinstance(values, np.memmap)))
    if values.ndim not in (1, 2):
        raise ValueError(f"{name} must have 1 or 2 dimensions, but its shape is {values.shape}.")
    if math.isnan(values.shape[-1] if values.ndim == 2 else 0) or (
        needs_sizes and math.isnan(values.shape[0])
    ):
        values = values.copy().compute_chunk_sizes()
    return values.rechunk({1: -1}) if values.ndim == 2 else values


def _array_of(frame: Any, name: str) -> da.Array:
    """Dask's own conversion would make objects of nullable integers."""
    if frame.ndim == 1:
        return frame.map_partitions(np.asarray)
    dtypes = list(frame.dtypes)
    if _may_hold_labels(frame, name) and dtypes[0].kind != "f":
        return frame.map_partitions(lambda partition: np.asarray(partition.iloc[:, 0])[:, None])
    refuse_bad_dtypes(frame, name)
    for column, dtype in zip(frame.columns, dtypes, strict=True):
        if dtype.name in ("str", "string"):
            raise ValueError(f"Column {column!r} of {name} holds text. Encode it, or drop it.")
    is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
    like = np.empty((0, len(dtypes)), np.result_type(*dtypes) if dtypes and is_plain else float)
    read = partial(_numbers_of, name, like.dtype)
    return frame.map_partitions(read, meta=like, enforce_metadata=False)


def _numbers_of(name: str, dtype: np.dtype, partition: Any) -> np.ndarray:
    refuse_time_objects(partition, name)
    try:
        return partition.astype(dtype).to_numpy()
    except (TypeError, ValueError, NotImplementedError):
        refuse_first_bad_column(partition, name)
        raise


def _may_hold_labels(frame: Any, name: str) -> bool:
    return name.startswith("y") and len(frame.columns) == 1


def _in_blocks(array: np.ndarray) -> da.Array:
    """As views. ``da.from_array`` would copy the array whole."""
    size, name = max(_BLOCK_BYTES // max(array[:1].nbytes, 1), 1), uuid.uuid4().hex
    blocks = np.split(array, range(size, len(array), size))
    graph = {(name, i, *[0] * (array.ndim - 1)): block for i, block in enumerate(blocks)}
    chunks = tuple(map(len, blocks)), *array.shape[1:]
    return da.Array(graph, name, chunks, array.dtype, shape=array.shape)


def as_points(values: Any, name: str, needs_sizes: bool = True) -> da.Array:
    points = as_rows(values, name, needs_sizes)
    if points.ndim != 2 or 0 in points.shape:
        raise ValueError(f"{name} must be 2-D and not empty, but its shape is {points.shape}.")
    if 0 in points.chunks[0]:
        return points.blocks[np.flatnonzero(points.chunks[0]).tolist()]
    return points


def cut_like(points: da.Array, values: Any, name: str) -> da.Array:
    """An array with a row for each point, in the same blocks."""
    rows = as_rows(values, name)
    if len(rows) != len(points):
        raise ValueError(f"There are {len(points)} points, but {name} has {len(rows)} rows.")
    return rows.rechunk({0: points.chunks[0]})


def named_like(X: Any, rows: Any) -> Any:
    """Rows under the column names of X, for a model to learn or to check."""
    if not hasattr(X, "columns"):
        return rows
    import pandas as pd

    return pd.DataFrame(rows, columns=list(column_labels(X)))


def blocks_of(array: da.Array) -> list[Delayed]:
    """A frame's tasks are left as they are: fused, X and y would each run their own copy."""
    has_array_steps = any(isinstance(layer, Blockwise) for layer in array.dask.layers.values())
    return array.to_delayed(optimize_graph=has_array_steps).ravel().tolist()


def task(function: Callable[..., Any], *constants: Any) -> Callable[..., Delayed]:
    """A delayed function with its first arguments bound, which Dask then does not look into."""
    return dask.delayed(partial(function, *constants), traverse=False)


def merged(parts: list[Delayed], merge: Callable[[Any, Any], Any]) -> Delayed:
    """Merges in a fixed tree, so that the result does not depend on the cluster."""
    while len(parts) > 1:
        starts = range(0, len(parts), _MERGED_AT_ONCE)
        parts = [task(reduce, merge)(parts[at : at + _MERGED_AT_ONCE]) for at in starts]
    return parts[0]


def compute(work: Any) -> Any:
    with blas_threads(1):  # For the threaded scheduler. Dask's workers set this limit themselves.
        return dask.compute(work)[0]


@contextmanager
def rows_from(first: int, columns: tuple[Any, ...] = ()) -> Iterator[None]:
    """Errors in a block name the row of the whole, and the column of X."""
    try:
        yield
    except BadCell as error:
        name, cause, row, column = error.args
        raise BadCell(name, cause, first + row, column).in_words(columns * (name == "X")) from None
    except ValueError as error:
        if not first or "in row" not in str(error):
            raise
        raise ValueError(f"{error} Its block starts at row {first}.") from error
