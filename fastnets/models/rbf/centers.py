"""Places centres among a sample of the rows, and measures the distances that suggest widths."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csc_array
from scipy.spatial.distance import cdist

from fastnets.models.data.arrays import row_slices
from fastnets.models.neighbors.search import scan_nearest
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.runtime import Array

_SEEDING_ROUNDS, _MOST_LLOYD_STEPS, _LEAST_GAIN = 6, 20, 0.01


def nearest(centers: Array, X: Array, n_jobs: int | None, rank: int = 1) -> tuple[Array, Array]:
    """Each row's float64 distance to its nearest centre of that rank, and that centre's index."""
    distances, indices = scan_nearest(centers, X, rank, n_jobs)
    return distances[:, -1].astype(np.float64), indices[:, -1]


def _draw(X: Array, odds: Array, count: int, rng: np.random.Generator) -> Array:
    """Up to ``count`` distinct rows, in the order of drawing without replacement."""
    candidates = np.flatnonzero(odds)
    waits = np.log(rng.exponential(size=len(candidates))) - np.log(odds[candidates])
    distinct: dict[bytes, int] = {}
    for row in candidates[np.argsort(waits)]:
        distinct.setdefault((X[row] + 0).tobytes(), row)  # Adding zero makes −0 into 0.
        if len(distinct) == count:
            break
    return X[list(distinct.values())]


def random_centers(X: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Fewer than ``count`` only if there are fewer distinct rows."""
    return _draw(X, weights, count, rng)


def kmeans_centers(
    X: Array, weights: Array, count: int, rng: np.random.Generator, n_jobs: int | None
) -> Array:
    """Lloyd's steps, in random order, from seeds drawn as in k-means++ but many at a time."""
    if count >= len(X):
        return random_centers(X, weights, count, rng)
    per_round = -(-count // _SEEDING_ROUNDS)
    centers, odds = X[:0], weights
    distances, members = np.full(len(X), np.inf), np.zeros(len(X), np.intp)
    while len(centers) < count and odds.any():
        seeds = _draw(X, odds, min(per_round, count - len(centers)), rng)
        to_seed, seed = nearest(seeds, X, n_jobs)
        members = np.where(to_seed < distances, len(centers) + seed, members)
        centers, distances = np.vstack([centers, seeds]), np.minimum(distances, to_seed)
        odds = weights * (distances / (distances.max() or 1.0)) ** 2
    for _ in range(_MOST_LLOYD_STEPS):
        if not distances.any():
            break
        before, centers = (
            _root_mean_square(distances, weights),
            _means(X, weights, members, centers),
        )
        distances, members = nearest(centers, X, n_jobs)
        if _root_mean_square(distances, weights) > (1 - _LEAST_GAIN) * before:
            break
    return rng.permutation(_means(X, weights, members, centers) if distances.any() else centers)


def _root_mean_square(distances: Array, weights: Array) -> float:
    unit = distances.max() or 1.0
    return float(unit * np.sqrt(np.average((distances / unit) ** 2, weights=weights)))


def _means(X: Array, weights: Array, members: Array, centers: Array) -> Array:
    """A centre without members stays where it is."""
    totals = np.bincount(members, weights, len(centers))
    shares = (weights / totals[members]).astype(X.dtype)
    averaging = csc_array((shares, members, np.arange(len(X) + 1)), (len(centers), len(X)))
    return np.where(totals[:, None] > 0, averaging @ X, centers)


def spacing(centers: Array, X: Array, n_jobs: int | None) -> float:
    """The typical distance from a row to its second nearest centre, which no centre makes zero."""
    distances, _ = nearest(centers, X, n_jobs, min(2, len(centers)))
    return float(np.median(distances[distances > 0])) if distances.any() else 1.0


def dmax_sigma(centers: Array) -> float:
    """The greatest distance between centres, over √(2m)."""
    blocks = row_slices(len(centers), 8 * len(centers))
    diameter = max(cdist(centers[rows], centers[rows.start :]).max() for rows in blocks)
    if diameter == 0:
        raise ValueError(
            "sigma='dmax' needs two distinct centres, but there is one (1 sample, or equal rows)."
        )
    return float(diameter / np.sqrt(2 * len(centers)))


def shaped_by_clusters(
    layer: HiddenLayer, X: Array, weights: Array, n_jobs: int | None
) -> HiddenLayer:
    """Units with the proportions of the rows nearest to them, and the volume of a unit ball.

    Each scatter is blended with a ball, which counts for as many rows as there are features.
    """
    d, shapes = X.shape[1], layer.shapes.copy()
    distances, members = nearest(layer.centers, X, n_jobs)
    for unit in np.unique(members[distances > 0]):
        rows = np.flatnonzero(members == unit)
        offsets = (X[rows] - layer.centers[unit]) * np.sqrt(weights[rows, None], dtype=np.float64)
        offsets *= np.sqrt(len(rows)) / np.hypot.reduce(offsets, axis=None)
        if layer.covariance == "diagonal":
            factor = diagonal = (np.sum(offsets**2, axis=0) + 1) ** -0.5
        else:
            upper = np.linalg.cholesky(np.linalg.inv(offsets.T @ offsets + np.eye(d)), upper=True)
            factor, diagonal = upper[np.triu_indices(d)], upper.diagonal()
        shapes[unit] = factor / np.exp(np.log(diagonal).mean())
    return replace(layer, shapes=shapes)
