"""Predicts from the k nearest rows, a block of queries at a time."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastnets.kernels.neighbors.averaging import Averager, Weighting
from fastnets.kernels.neighbors.candidates import Neighbors
from fastnets.models.data.arrays import compute_dtype, row_slices
from fastnets.models.data.inputs import as_numeric, as_sample_weight, check_choice, finite
from fastnets.models.neighbors.fitted import NeighborsFit
from fastnets.models.neighbors.queries import Search
from fastnets.runtime import Array

Weights: TypeAlias = str | Callable[[Array], ArrayLike]


class Rule(NamedTuple):
    n_neighbors: int
    weights: Weights
    copies: Array | None
    """From ``as_copies``."""


def check_weights(weights: Weights) -> None:
    if not callable(weights):
        check_choice(weights, "weights", ("uniform", "distance"))


def as_copies(sample_weight: ArrayLike | None, n_rows: int) -> Array | None:
    """Rescales weights whose unit would make a neighbourhood one row, or all of them."""
    copies = as_sample_weight(sample_weight, n_rows)
    if copies is None:
        return None
    positive, heaviest = copies[copies > 0], copies.max()
    return copies / np.clip(1, positive.min(), heaviest * np.mean(positive / heaviest))


def mean_targets(search: Search, rule: Rule, fit: NeighborsFit) -> Array:
    targets, dtype = np.asarray(fit.targets), compute_dtype(search.points.dtype, fit.dtype)
    means = np.empty((len(search.queries), fit.averager.n_columns), dtype)
    for rows, values in _averages(search, rule, fit.averager):
        means[rows] = finite(values, "The prediction", dtype)
    return means.reshape(-1, *targets.shape[1:])


def class_shares(search: Search, rule: Rule, fit: NeighborsFit) -> list[Array]:
    """A table for each column of y."""
    classes = fit.classes or []
    tables = [np.empty((len(search.queries), len(each)), search.points.dtype) for each in classes]
    for rows, column, shares in _votes(search, rule, fit):
        tables[column][rows] = shares
    return tables


def winning_classes(search: Search, rule: Rule, fit: NeighborsFit) -> Array:
    """Of shape (queries, columns). They agree with ``class_shares``, even in its rounding."""
    classes = fit.classes or []
    labels = np.empty((len(search.queries), len(classes)), classes[0].dtype)
    for rows, column, shares in _votes(search, rule, fit):
        winners = shares.astype(search.points.dtype, copy=False).argmax(axis=1)
        labels[rows, column] = classes[column][winners]
    return labels


def _votes(search: Search, rule: Rule, fit: NeighborsFit) -> Iterator[tuple[Any, int, Array]]:
    for rows, tallies in _averages(search, rule, fit.averager):
        for column, (start, stop) in enumerate(pairwise(fit.class_starts)):
            yield rows, column, tallies[:, start:stop]


def _averages(search: Search, rule: Rule, average: Averager) -> Iterator[tuple[Any, Array]]:
    """Slices or arrays of query numbers, with their averages."""
    check_weights(rule.weights)
    k = search.check_k(rule.n_neighbors)
    weighting = Weighting(k, rule.weights == "distance")
    weighting = weighting if rule.copies is None else weighting._replace(copies=rule.copies)
    for span, block in search.blocks(k + average.n_columns):
        pending: list[tuple[Any, Array, int]] = [(span, block, k)]
        while pending:
            rows, block, length = pending.pop()
            search.fill(block, rows, found := Neighbors.empty(block, length))
            if callable(rule.weights):
                weighting = weighting._replace(closeness=_closeness(rule.weights, found.distances))
            values, n_filled, totals = average(found, weighting, search.n_jobs)
            if rule.copies is not None and length < search.n_candidates:
                # Light rows leave a neighbourhood short of k copies; it is then searched further.
                rows = np.r_[rows]
                short, length = np.flatnonzero(n_filled < k), min(3 * length, search.n_candidates)
                parts = (short[part] for part in row_slices(len(short), 8 * length))
                pending += [(rows[part], block[part], length) for part in parts]
                rows, values, totals = (each[n_filled == k] for each in (rows, values, totals))
            if np.count_nonzero(totals) < len(totals):
                raise ValueError("All the neighbours of some query have a weight of zero.")
            yield rows, values


def _closeness(function: Callable[[Array], ArrayLike], distances: Array) -> Array:
    weights = as_numeric(function(distances), "The result of weights")
    if weights.shape != distances.shape or not (weights >= 0).all():
        raise ValueError("weights must return one non-negative number for each distance.")
    return np.ascontiguousarray(weights, np.float64)
