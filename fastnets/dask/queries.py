"""Lazy predictions, neighbours and kernel products."""

import uuid
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from fastnets.dask.arrays import (
    as_points,
    blocks_of,
    cut_like,
    merged,
    named_like,
    rows_from,
    task,
)
from fastnets.dask.shuffles import in_step
from fastnets.kernels.neighbors.candidates import Neighbors
from fastnets.models.data.arrays import compute_dtype
from fastnets.models.data.frames import column_labels
from fastnets.models.data.inputs import check_integer, refuse_non_finite
from fastnets.models.estimator.state import Model
from fastnets.models.neighbors.nearest import NearestNeighbors
from fastnets.models.pairwise import functions
from fastnets.runtime import Array


def predict(model: Any, X: Any, *, method: str | None = None) -> da.Array:
    """Apply a fitted model to each block of rows, lazily.

    Parameters
    ----------
    model : a fitted fastnets model
        Later changes to it do not change the result.
    X : Dask array, Dask frame or array-like of shape (n_samples, n_features)
    method : str, optional
        Such as "predict_proba" or "gradient". By default "predict"; or "transform" for a
        transformer; or the call itself for an interpolator. ``NearestNeighbors`` gives the
        neighbours' indices.

    Returns
    -------
    dask.array.Array
        With a row for each row of X, in the same blocks.
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be a fastnets model, got {type(model).__name__}.")
    names = [method] if method else ["predict", "transform", "kneighbors", "__call__"]
    method = next((name for name in names if hasattr(model, name)), None)
    if method is None:
        raise ValueError(f"{type(model).__name__} has no method {names[0]!r}.")
    points = as_points(X, "X", needs_sizes=False)
    example = _apply(method, model, _typical_row(model, X, points))
    alone = object.__new__(type(model))
    vars(alone).update(vars(model), n_jobs=1, verbose=False)
    vars(alone).pop("feature_names_in_", None)
    return points.map_blocks(
        partial(_apply_to_block, method, example[:0], column_labels(X)),
        dask.delayed(alone, traverse=False),
        chunks=(points.chunks[0], *example.shape[1:]),
        drop_axis=[1] * (example.ndim == 1),
        new_axis=list(range(2, example.ndim)) or None,
        meta=example[:0],
        name=f"{method}-{uuid.uuid4().hex}",
    )


def _typical_row(model: Any, X: Any, points: da.Array) -> Any:
    """Its result has the dtype and shape of all others, and its errors come at once."""
    row, d = model._fitted.typical_row, points.shape[1]
    row = row if len(row) == d else np.zeros(d)
    return named_like(X, row[None].astype(compute_dtype(points.dtype)))


def _apply(method: str, model: Any, X: Any) -> Array:
    keywords = {"return_distance": False} if method == "kneighbors" else {}
    result = getattr(model, method)(X, **keywords)
    if isinstance(result, list | tuple):
        raise ValueError(
            f"{method} gives {len(result)} arrays, but fastnets.dask.predict needs a single one."
        )
    return np.asarray(result)


def _apply_to_block(method: str, nothing: Array, columns: Any, X: Array, model: Any) -> Array:
    try:
        return _apply(method, model, X) if len(X) else nothing
    except ValueError:
        with rows_from(0, columns):  # The model saw no names.
            refuse_non_finite(X, "X")
        raise


def kneighbors(X: Any, Q: Any, n_neighbors: int = 5, **search: Any) -> tuple[da.Array, da.Array]:
    """For each row of Q, the nearest rows of X. Exact and lazy; ties go to the lower index.

    Parameters
    ----------
    X : Dask array, Dask frame or array-like of shape (n_samples, n_features)
    Q : Dask array, Dask frame or array-like of shape (n_queries, n_features)
    n_neighbors : int, default=5
    **search
        ``algorithm``, ``metric`` and ``norm``, as for ``NearestNeighbors``.

    Returns
    -------
    distances, indices : dask.array.Array of shape (n_queries, n_neighbors)
        Pass both to one ``dask.compute``, so that the search runs once.
    """
    _refuse_other_columns(X, Q, "Q")
    k, (points, queries) = check_integer(n_neighbors, "n_neighbors"), _pair(X, Q, "Q")
    if k > len(points):
        raise ValueError(f"n_neighbors = {k} is too many: X has {len(points)} rows.")
    NearestNeighbors(**search, n_jobs=1)  # An unknown keyword fails now, and not in a worker.
    dtype, firsts = compute_dtype(points.dtype, queries.dtype), np.cumsum([0, *points.chunks[0]])
    columns = column_labels(X)
    indexes = [
        (int(first), task(_index, search, int(first), columns)(block))
        for first, block in zip(firsts, blocks_of(points), strict=False)
    ]
    found = [
        merged(
            [task(_search, k, first)(index, block) for first, index in indexes],
            partial(_nearest, k),
        )
        for block in blocks_of(queries)
    ]
    distances = _stacked([pair[0] for pair in found], queries, (k,), dtype)
    return distances, _stacked([pair[1] for pair in found], queries, (k,), np.intp)


def _index(search: dict[str, Any], first: int, columns: Any, points: Array) -> NearestNeighbors:
    with rows_from(first, columns):
        refuse_non_finite(points, "X")
        return NearestNeighbors(**search, n_jobs=1).fit(points)


def _search(k: int, first: int, index: NearestNeighbors, queries: Array) -> Neighbors:
    distances, indices = index.kneighbors(queries, min(k, index.n_samples_fit_))
    return Neighbors(distances, indices + first)


def _nearest(k: int, earlier: Neighbors, later: Neighbors) -> Neighbors:
    distances, indices = map(np.hstack, zip(earlier, later, strict=True))
    order = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return Neighbors(*(np.take_along_axis(each, order, 1) for each in (distances, indices)))


def kernel_matvec(X: Any, Y: Any, weights: Any, **kernel: Any) -> da.Array:
    """``kernel_matrix(X, Y) @ weights``, lazily, with a task for each pair of blocks.

    Parameters
    ----------
    X : Dask array, Dask frame or array-like of shape (n, n_features)
    Y : Dask array, Dask frame or array-like of shape (m, n_features), or None for X itself
    weights : Dask array or array-like of shape (m,) or (m, n_columns)
    **kernel
        ``kernel``, ``sigma`` and ``norm``, as for ``fastnets.kernel_matvec``.

    Returns
    -------
    dask.array.Array of shape (n,) or (n, n_columns)
    """
    _refuse_other_columns(X, Y, "Y")
    sites, weights = in_step(Y=X if Y is None else Y, weights=weights)
    rows, centers = _pair(sites if Y is None else X, sites, "Y")
    weights = cut_like(centers, weights, "weights")
    multiply = partial(functions.kernel_matvec, **kernel, n_jobs=1)
    example = multiply(
        *(np.zeros((1, *each.shape[1:]), each.dtype) for each in (rows, centers, weights))
    )
    terms = list(zip(blocks_of(centers), blocks_of(weights), strict=True))
    sums = [merged([task(multiply)(x, *term) for term in terms], np.add) for x in blocks_of(rows)]
    return _stacked(sums, rows, weights.shape[1:], example.dtype)


def _stacked(blocks: list[Any], like: da.Array, row_shape: tuple[int, ...], dtype: Any) -> da.Array:
    pairs = zip(blocks, like.chunks[0], strict=True)
    return da.concatenate([da.from_delayed(block, (n, *row_shape), dtype) for block, n in pairs])


def _refuse_other_columns(X: Any, other: Any, name: str) -> None:
    columns, others = column_labels(X), column_labels(other)
    if columns and others and columns != others:
        raise ValueError(f"X and {name} must have the same columns, in the same order.")


def _pair(X: Any, other: Any, name: str) -> tuple[da.Array, da.Array]:
    first, second = as_points(X, "X"), as_points(other, name)
    if first.shape[1] != second.shape[1]:
        raise ValueError(f"X has {first.shape[1]} features, but {name} has {second.shape[1]}.")
    return first, second
