"""Regression and classification by a weighted average over the k nearest rows."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from fastnets.models.data.arrays import row_slices
from fastnets.models.data.inputs import as_numeric, as_sample_weight, check_choice, finite
from fastnets.models.estimator.base import Regressor, as_labels, as_targets, require_targets
from fastnets.models.estimator.state import all_or_nothing
from fastnets.models.neighbors.nearest import NeighborsEstimator
from fastnets.models.neighbors.search import empty_result
from fastnets.runtime import Array


class _NeighborAverage(NeighborsEstimator):
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str | Callable[[Array], ArrayLike] = "uniform",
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

    def _store_weighted(self, X: Array, sample_weight: ArrayLike | None) -> None:
        self._check_weights()
        self._row_weights_ = copies = as_sample_weight(sample_weight, len(X))
        if copies is not None:
            # Otherwise the weights' unit could make a neighbourhood one row, or all of them.
            positive, heaviest = copies[copies > 0], copies.max()
            self._row_weights_ = copies / np.clip(
                1, positive.min(), heaviest * np.mean(positive / heaviest)
            )
        self._store(X)

    def _check_weights(self) -> None:
        if not callable(self.weights):
            check_choice(self.weights, "weights", ("uniform", "distance"))

    def _neighborhoods(
        self, queries: Array, dtype: np.dtype[Any], leaves_self_out: bool, n_outputs: int
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Blocks of query numbers, with their neighbours' indices and shares, which sum to 1."""
        self._check_weights()
        k, n = self._check_k(None, leaves_self_out), self.n_samples_fit_ - leaves_self_out
        row_bytes = 4 * (k + n_outputs) + queries.shape[1] * dtype.itemsize
        for block_rows in row_slices(len(queries), row_bytes):
            block = finite(queries[block_rows], "X", dtype, block_rows.start)
            # Light rows leave a neighbourhood short of k copies; it is then searched further.
            pending = [(np.arange(block_rows.start, block_rows.stop), block, k)]
            while pending:
                rows, block, length = pending.pop()
                distances, indices = found = empty_result(block, length)
                self._find(block, rows if leaves_self_out else None, found)
                if self._row_weights_ is None:
                    yield rows, indices, self._shares(distances, np.ones(indices.shape))
                    continue
                counted = np.minimum(
                    np.cumsum(np.minimum(self._row_weights_[indices], k), axis=1), k
                )
                is_done = (counted[:, -1] == k) | (length == n)
                copies = np.diff(counted[is_done], axis=1, prepend=0)
                yield rows[is_done], indices[is_done], self._shares(distances[is_done], copies)
                rows, block, length = rows[~is_done], block[~is_done], min(3 * length, n)
                parts = row_slices(len(rows), 8 * length)
                pending += [(rows[part], block[part], length) for part in parts]

    def _shares(self, distances: Array, copies: Array) -> Array:
        if callable(self.weights):
            weights = as_numeric(self.weights(distances), "The result of weights")
            if weights.shape != distances.shape or not (weights >= 0).all():
                raise ValueError("weights must return one non-negative number for each distance.")
            weights = np.where(copies > 0, weights, 0.0)
            largest = weights.max(axis=1, keepdims=True)
            copies *= np.divide(weights, largest, np.sign(weights), where=weights < largest)
        elif self.weights == "distance":
            # Relative to the nearest, so nothing overflows and an exact match takes all.
            nearest = distances[np.arange(len(copies)), (copies > 0).argmax(axis=1), None]
            copies *= np.divide(
                nearest, distances, np.ones(copies.shape), where=distances > nearest
            )
        totals = np.einsum("ij->i", copies)[:, None]
        if not totals.all():
            raise ValueError("All the neighbours of some query have a weight of zero.")
        return np.divide(copies, totals, copies)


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
        self.targets_ = as_targets(y, len(X)).astype(np.float64, order="C")
        self._store_weighted(X, sample_weight)
        return self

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
        queries, dtype = self._check_queries(X)
        targets = self.targets_
        predictions = np.empty((len(queries), *targets.shape[1:]), dtype)
        n_gathered = self._check_k(None, X is None) * targets[0].size
        for rows, indices, shares in self._neighborhoods(queries, dtype, X is None, n_gathered):
            means = np.einsum("ij,ij...->i...", shares, targets.take(indices, axis=0))
            predictions[rows] = finite(means, "The prediction", dtype)
        return predictions


class KNeighborsClassifier(ClassifierMixin, _NeighborAverage):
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = tags.classifier_tags.multi_label = True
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
        self.classes_: Any = list(classes) if len(columns) > 1 else classes[0]
        self.codes_ = np.column_stack(codes) if len(columns) > 1 else codes[0]
        self._store_weighted(X, sample_weight)
        return self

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
        queries, dtype = self._check_queries(X)
        tables = [np.empty((len(queries), len(names)), dtype) for names in self._class_lists()]
        for rows, output, votes in self._votes(queries, dtype, X is None):
            tables[output][rows] = votes
        return tables if len(tables) > 1 else tables[0]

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
        queries, dtype = self._check_queries(X)
        classes = self._class_lists()
        labels = np.empty((len(queries), len(classes)), classes[0].dtype)
        for rows, output, votes in self._votes(queries, dtype, X is None):
            labels[rows, output] = classes[output][votes.argmax(axis=1)]
        return labels if len(classes) > 1 else labels[:, 0]

    def _class_lists(self) -> list[Array]:
        return self.classes_ if self.codes_.ndim == 2 else [self.classes_]

    def _votes(
        self, queries: Array, dtype: np.dtype[Any], leaves_self_out: bool
    ) -> Iterator[tuple[Array, int, Array]]:
        """Blocks of query numbers, with a column of y and its classes' shares."""
        sizes = [len(names) for names in self._class_lists()]
        columns = self.codes_.reshape(self.n_samples_fit_, -1).T
        blocks = self._neighborhoods(queries, dtype, leaves_self_out, max(sizes))
        for rows, indices, shares in blocks:
            for output, (codes, n_classes) in enumerate(zip(columns, sizes, strict=True)):
                cells = codes[indices] + n_classes * np.arange(len(rows))[:, None]
                votes = np.bincount(cells.ravel(), shares.ravel(), len(rows) * n_classes)
                yield rows, output, votes.reshape(-1, n_classes).astype(dtype, copy=False)
