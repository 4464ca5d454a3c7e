"""Hands Dask collections to a model's own ``fit``."""

from copy import copy
from functools import partial
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from sklearn.base import is_classifier

from fastnets.dask import training  # noqa: F401  It registers the cluster's trainer.
from fastnets.dask.arrays import (
    as_points,
    blocks_of,
    compute,
    cut_like,
    outline_of,
    rows_from,
    task,
)
from fastnets.dask.blocks import Block, Blocks
from fastnets.dask.examples import ClusterExamples
from fastnets.models.data.arrays import for_random_access
from fastnets.models.data.inputs import as_matrix, as_numeric, as_sample_weight, check_integer
from fastnets.models.data.scaling import Moments
from fastnets.models.estimator.base import as_labels, as_targets
from fastnets.models.training.examples import Targets
from fastnets.models.training.iterative import Iterative
from fastnets.models.training.survey import RemoteData, Survey, moments_of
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
    if not isinstance(model, Iterative):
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
    data = _DaskData(X, y, sample_weight, rows_per_round)
    return model.fit(data, None, **fit_params)


class _DaskData(RemoteData):
    def __init__(self, X: Any, y: Any, weights: Any, rows_per_round: int | None) -> None:
        self._X = points = as_points(X, "X")
        if np.isscalar(weights):
            weights = da.full(len(points), weights, chunks=points.chunks[:1])
        self._y = None if y is None else cut_like(points, y, "y")
        self._weights = None if weights is None else cut_like(points, weights, "sample_weight")
        self._rows_per_round = rows_per_round
        self.outline = outline_of(X, np.zeros(points.shape[1], points.dtype))

    def survey(self, model: Iterative) -> Survey:
        sizes = list(self._X.chunks[0])
        firsts = np.cumsum([0, *sizes[:-1]]).tolist()
        X, y, weights = (
            [None] * len(sizes) if array is None else blocks_of(array)
            for array in (self._X, self._y, self._weights)
        )
        targets, factors = self._define_outputs(model, list(zip(firsts, y, weights, strict=True)))
        reader = dask.delayed(copy(model), traverse=False)
        parts = [
            task(_checked, factors, first)(reader, *block)
            for first, *block in zip(firsts, X, y, weights, strict=True)
        ]
        moments = compute([task(_moments, *a)(b) for *a, b in zip(firsts, parts, strict=True)])
        x_moments, y_moments = map(Moments.merge, map(list, zip(*moments, strict=True)))
        as_sample_weight(x_moments.weight, 1)  # Some blocks may have no weight, but not all.
        examples = partial(
            ClusterExamples,
            self._X,
            Targets(np.empty((0, targets.table.shape[1]))),
            self._weights,
            source=Blocks(parts, sizes),
            rows_per_round=self._rows_per_round,
        )
        return Survey(len(self._X), x_moments, y_moments, examples)

    def _define_outputs(self, model: Iterative, blocks: list[Any]) -> tuple[Targets, Array | None]:
        """Shows the model a few targets that stand for all. Also finds each class's weight."""
        y = None if self._y is None else np.zeros((1, *self._y.shape[1:]))
        if y is not None and is_classifier(model):
            tallies = compute([task(_tally, first)(*block) for first, *block in blocks])
            # scikit-learn takes labels that are mostly distinct for a mistake.
            y, totals = (np.concatenate(part).repeat(2, 0) for part in zip(*tallies, strict=True))
        X = np.broadcast_to(0.0, (1 if y is None else len(y), self._X.shape[1]))
        targets = model._targets_for(X, y, "y")
        if getattr(model, "class_weight", None) is None:
            return targets, None
        weighted = model._weights(totals, targets, len(X))
        assert weighted is not None
        assert targets.labels is not None
        before, after = (np.bincount(targets.labels, each) for each in (totals, weighted))
        return targets, after / np.where(before > 0, before, 1)


def _checked_weights(weights: Array | None, n_rows: int) -> Array | None:
    if weights is not None and weights.ndim == 1 and not as_numeric(weights, "sample_weight").any():
        return np.zeros(n_rows)
    return as_sample_weight(weights, n_rows)


def _tally(first: int, y: Array, weights: Array | None) -> tuple[Array, Array]:
    """A block's distinct labels and their weights. Of a table, the row least like 0s and 1s."""
    with rows_from(first):
        if y.ndim == 2 and y.shape[1] > 1:
            table = as_targets(y, len(y))
            return table[[((table != 0) & (table != 1)).any(axis=1).argmax()]], np.ones(1)
        labels, places = np.unique(as_labels(y, len(y)), return_inverse=True)
        return labels, np.bincount(places, _checked_weights(weights, len(y))).astype(np.float64)


def _checked(
    factors: Array | None, first: int, model: Iterative, X: Array, y: Any, weights: Array | None
) -> Block:
    with rows_from(first):
        X = for_random_access(as_matrix(X, "X"))
        targets, weights = model._targets_for(X, y, "y"), _checked_weights(weights, len(X))
    if factors is not None:
        weights = factors[targets.labels] * (1 if weights is None else weights)
    return Block(X, targets, weights)


def _moments(first: int, block: Block) -> tuple[Moments, Moments]:
    with rows_from(first):
        return moments_of(block.X, block.y, block.weights, 1)
