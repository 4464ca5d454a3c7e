"""Regression and classification by a weighted average over the k nearest rows."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from fastnets.models.data.frames import naming_columns
from fastnets.models.data.scaling import result_dtype
from fastnets.models.estimator.base import (
    Classifier,
    Regressor,
    as_labels,
    as_targets,
    require_targets,
)
from fastnets.models.estimator.state import all_or_nothing, learned
from fastnets.models.neighbors.nearest import NeighborsEstimator
from fastnets.models.neighbors.weighting import (
    Rule,
    Weights,
    as_copies,
    check_weights,
    class_shares,
    mean_targets,
    winning_classes,
)
from fastnets.runtime import Array


class _NeighborAverage(NeighborsEstimator):
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: Weights = "uniform",
        algorithm: str = "auto",
        metric: str = "euclidean",
        norm: ArrayLike | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.metric = metric
        self.norm = norm
        self.n_jobs = n_jobs

    def _store_weighted(self, X: Array, sample_weight: ArrayLike | None, **rest: Any) -> None:
        check_weights(self.weights)
        self._store(X, row_weights=as_copies(sample_weight, len(X)), **rest)

    def _rule(self) -> Rule:
        return Rule(self.n_neighbors, self.weights, self._fitted.row_weights)


class KNeighborsRegressor(Regressor, _NeighborAverage):
    """Predicts the mean target of the k nearest rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        The k.
    weights : {"uniform", "distance"} or callable, default="uniform"
        "distance" weighs by 1 / distance, and a query that equals some rows gets their mean. A
        callable maps an array of distances to non-negative weights.
    algorithm, metric, norm, n_jobs
        As in ``NearestNeighbors``. Features are not rescaled.

    Attributes
    ----------
    points_, targets_ : ndarray
        Copies of the fitted X and y.
    """

    targets_ = learned()

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Store and index the data.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets.
        sample_weight : array-like of shape (n_samples,), optional
            How many of the k places each row fills, as if it were repeated. The positive weights
            are first rescaled, if need be, so that the least is at most 1 and the mean at least 1.
        """
        X = self._start_fit(X)
        y = as_targets(y, len(X))
        targets = y.astype(np.float64, order="C")
        self._store_weighted(X, sample_weight, dtype=result_dtype(X, y), targets=targets)
        return self

    @naming_columns
    def predict(self, X: ArrayLike | None) -> Array:
        """Predict targets.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), or None
            None predicts each fitted row from the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_targets)
        """
        return mean_targets(self._search(X), self._rule(), self._fitted)


class KNeighborsClassifier(Classifier, _NeighborAverage):
    """Predicts the commonest class among the k nearest rows. A tied vote goes to the first class.

    Parameters
    ----------
    n_neighbors, weights, algorithm, metric, norm, n_jobs
        As in ``KNeighborsRegressor``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or a list of them
        The labels, sorted. It is a list if y has several columns.
    """

    classes_ = learned("labels")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    @all_or_nothing
    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Store and index the data.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The rows.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Their labels. Each column has a vote of its own.
        sample_weight : array-like of shape (n_samples,), optional
            As in ``KNeighborsRegressor.fit``.
        """
        X = self._start_fit(X)
        y = require_targets(y, len(X))
        columns = list(y.T) if y.size > len(y) else [y]
        coded = [np.unique(as_labels(labels, len(X)), return_inverse=True) for labels in columns]
        classes, codes = zip(*coded, strict=True)
        targets = np.column_stack(codes) if len(columns) > 1 else codes[0]
        self._store_weighted(X, sample_weight, targets=targets, classes=list(classes))
        return self

    @naming_columns
    def predict_proba(self, X: ArrayLike | None) -> Array | list[Array]:
        """Each class's share of the vote.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), or None
            None predicts each fitted row from the others.

        Returns
        -------
        ndarray of shape (n_queries, n_classes), or a list with one for each column of y
        """
        tables = class_shares(self._search(X), self._rule(), self._fitted)
        return tables if len(tables) > 1 else tables[0]

    @naming_columns
    def predict(self, X: ArrayLike | None) -> Array:
        """Predict labels.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features), or None
            None predicts each fitted row from the others.

        Returns
        -------
        ndarray of shape (n_queries,) or (n_queries, n_outputs)
        """
        labels = winning_classes(self._search(X), self._rule(), self._fitted)
        return labels if labels.shape[1] > 1 else labels[:, 0]
