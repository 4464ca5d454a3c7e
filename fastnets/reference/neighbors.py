"""Nearest neighbours from the whole table of distances. One twin serves every search."""

import numpy as np
from numpy.typing import NDArray

_POWERS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}


def distances(points: NDArray, queries: NDArray, metric: str = "euclidean") -> NDArray:
    """From each query to each point, in float64."""
    points, queries = points.astype(np.float64), queries.astype(np.float64)
    if metric == "cosine":
        lengths = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(points, axis=1))
        return 1 - queries @ points.T / np.where(lengths > 0, lengths, 1)
    return np.array([np.linalg.norm(points - query, _POWERS[metric], axis=1) for query in queries])


def kneighbors(
    points: NDArray, queries: NDArray, k: int, metric: str = "euclidean"
) -> tuple[NDArray, NDArray]:
    """The distances and indices of the k nearest points. Ties go to the lower index."""
    table = distances(points, queries, metric)
    indices = np.argsort(table, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(table, indices, axis=1), indices


def weights(
    distances: NDArray, k: int, closeness: NDArray | str = "uniform", copies: NDArray | None = None
) -> NDArray:
    """Each neighbour's share. In order of distance, their copies fill the k places."""
    copies = np.ones(distances.shape) if copies is None else copies
    places = np.diff(np.minimum(copies.cumsum(axis=1), k), axis=1, prepend=0)
    if not isinstance(closeness, str):
        places = places * closeness
    elif closeness == "distance":
        matches = places * (distances == 0)
        inverses = places / np.where(distances > 0, distances, 1)
        places = np.where(matches.any(axis=1, keepdims=True), matches, inverses)
    return places / places.sum(axis=1, keepdims=True)


def mean(targets: NDArray, indices: NDArray, shares: NDArray) -> NDArray:
    return np.einsum("qj,qj...->q...", shares, targets[indices])


def vote(codes: NDArray, n_classes: int, indices: NDArray, shares: NDArray) -> NDArray:
    """Each class's share: the mean of one-hot labels."""
    return mean(np.eye(n_classes)[codes], indices, shares)
