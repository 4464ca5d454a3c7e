"""Hands Dask collections to a model's own ``fit``."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from fastnets.dask import training  # noqa: F401  It registers the cluster's trainer.
from fastnets.dask.arrays import (
    as_points,
    blocks_of,
    compute,
    cut_like,
    named_like,
    rows_from,
    task,
)
from fastnets.dask.blocks import Block, Blocks
from fastnets.dask.examples import ClusterExamples
from fastnets.dask.shuffles import in_step
from fastnets.models.data.arrays import for_random_access
from fastnets.models.data.frames import column_labels
from fastnets.models.data.inputs import as_matrix, as_numeric, as_sample_weight, check_integer
from fastnets.models.data.pairing import unsteady_steps
from fastnets.models.data.scaling import Moments
from fastnets.models.estimator.base import as_labels, as_targets
from fastnets.models.estimator.outputs import Classes, Outputs, Values
from fastnets.models.training.examples import Targets
from fastnets.models.training.reading import Reading, Survey, TrainingData, moments_of
from fastnets.models.training.trainable import Trainable
from fastnets.runtime import Array

Model = TypeVar("Model")


def fit(
    model: Model,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    rows_per_round: int | None = None,
    **fit_params: Any,
) -> Model:
    """Fit a linear model, multilayer network or RBF network where the data lies.

    Linear solves merge the blocks' statistics, and give the single-machine result. Gradient steps
    run in shards that are averaged after each round, as with ``n_shards``.

    Parameters
    ----------
    model : LinearRegressor, MLPRegressor, MLPClassifier, Autoencoder or an RBF network
        Its ``n_shards``, if above 1, is the number of tasks in a round. Otherwise that is the
        number of blocks, up to 8, and at most one for each 2,048 rows.
    X : Dask array, Dask frame or array-like of shape (n_samples, n_features)
    y, sample_weight : Dask arrays, Dask series or array-likes, as for the model's ``fit``
    rows_per_round : int, optional
        How many rows a shard trains on between averages. By default an epoch has four rounds,
        within limits of about 4,096 and 65,536 rows.
    **fit_params
        ``X_val``, ``y_val``, ``callback`` and ``augment``. This process holds the first two.

    Returns
    -------
    The same model, fitted.
    """
    if not isinstance(model, Trainable):
        raise TypeError(
            f"{type(model).__name__} cannot be fitted block by block. Call its own fit; "
            "fastnets.dask.predict then takes any model."
        )
    if fit_params.get("hints") is not None:
        raise ValueError("hints are not supported on Dask.")
    if isinstance(model.batch_size, str) and model.batch_size == "full" and model.solver != "lbfgs":
        raise ValueError("Shards need batches. Give batch_size as a number, or use solver='lbfgs'.")
    if rows_per_round is not None:
        check_integer(rows_per_round, "rows_per_round")
    if dask.is_dask_collection(X_val := fit_params.get("X_val")):
        pair = {name: fit_params[name] for name in ("X_val", "y_val") if name in fit_params}
        fit_params.update(zip(pair, compute(in_step(**pair)), strict=True))
        fit_params["X_val"] = named_like(X_val, fit_params["X_val"])
    return model.fit(ClusterData(X, y, sample_weight, rows_per_round), None, **fit_params)


class ClusterData(TrainingData):
    def __init__(self, X: Any, y: Any, weights: Any, rows_per_round: int | None) -> None:
        rows, y, weights = in_step(X=X, y=y, sample_weight=weights)
        self._X = points = as_points(rows, "X")
        if np.isscalar(weights):
            weights = da.full(len(points), weights, chunks=points.chunks[:1])
        self._y = None if y is None else cut_like(points, y, "y")
        self._weights = None if weights is None else cut_like(points, weights, "sample_weight")
        self._rows_per_round, self._columns = rows_per_round, column_labels(X)
        self._firsts = np.cumsum([0, *points.chunks[0][:-1]]).tolist()
        self.outline = named_like(X, np.zeros((1, points.shape[1]), points.dtype))

    def values(self) -> Values:
        return Values.of(self._y if self._y is None else np.zeros((1, *self._y.shape[1:])), 1)

    def classes(self, known: Any = None) -> Classes:
        if self._y is None:
            return Classes.of(None, 0)
        # Twice, since scikit-learn takes labels that are mostly distinct for a mistake.
        typical = np.concatenate(compute(self._map(_typical_targets, self._y))).repeat(2, axis=0)
        return Classes.of(typical, len(typical), known)

    def survey(self, reading: Reading, n_jobs: int | None) -> Survey:
        def totals(n_classes: int) -> Array:
            tally = partial(_class_totals, reading.outputs)
            return np.sum(compute(self._map(tally, self._y, self._weights)), axis=0)

        read = partial(_checked, reading.outputs, reading.class_factors(totals))
        parts = self._map(read, self._X, self._y, self._weights)
        found = compute(self._map(_summary, parts))
        x_moments, y_moments, no_targets = map(list, zip(*found, strict=True))
        x_merged, y_merged = Moments.merge(x_moments), Moments.merge(y_moments)
        as_sample_weight(x_merged.weight, 1)  # Some blocks may have no weight, but not all.
        examples = partial(
            ClusterExamples,
            self._X,
            no_targets[0],
            self._weights,
            source=Blocks(parts, list(self._X.chunks[0])),
            is_unordered=bool(unsteady_steps(self._X)),
            rows_per_round=self._rows_per_round,
        )
        return Survey(self._X, no_targets[0], x_merged, y_merged, examples)

    def _map(self, function: Callable[..., Any], *arrays: Any) -> list[Delayed]:
        """A task for each block of the arrays, any of which may be None."""
        blocks = (
            blocks_of(each) if isinstance(each, da.Array) else each or [None] * len(self._firsts)
            for each in arrays
        )
        return [
            task(_located, function, first, self._columns)(*own)
            for first, *own in zip(self._firsts, *blocks, strict=True)
        ]


def _located(function: Callable[..., Any], first: int, columns: Any, *blocks: Any) -> Any:
    with rows_from(first, columns):
        return function(*blocks)


def _checked_weights(weights: Array | None, n_rows: int) -> Array | None:
    if weights is not None and weights.ndim == 1 and not as_numeric(weights, "sample_weight").any():
        return np.zeros(n_rows)
    return as_sample_weight(weights, n_rows)


def _typical_targets(y: Array) -> Array:
    """A block's distinct labels. Of a table, the row least like 0s and 1s."""
    if y.ndim == 1 or y.shape[1] == 1:
        return np.unique(as_labels(y, len(y)))
    table = as_targets(y, len(y))
    return table[[((table != 0) & (table != 1)).any(axis=1).argmax()]]


def _class_totals(classes: Any, y: Array, weights: Array | None) -> Array:
    numbers = classes.numbers(y, len(y), "y")
    return np.bincount(numbers, _checked_weights(weights, len(y)), len(classes.names))


def _checked(
    outputs: Outputs, factors: Array | None, X: Array, y: Any, weights: Array | None
) -> Block:
    X = for_random_access(as_matrix(X, "X"))
    targets, weights = outputs.targets(X, y, "y"), _checked_weights(weights, len(X))
    return Block(X, targets, weights if factors is None else targets.weighted(factors, weights))


def _summary(block: Block) -> tuple[Moments, Moments, Targets]:
    """The moments, and targets without rows, which tell their number and dtype."""
    return *moments_of(block.X, block.y, block.weights, 1), deepcopy(block.y.on(slice(0)))
