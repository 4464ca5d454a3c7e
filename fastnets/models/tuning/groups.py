"""What keeps a held-out error honest: which rows go out together, and how much one row may say."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fastnets.kernels.norm import map_rows
from fastnets.models.data.copies import Copies
from fastnets.models.neighbors.search import SearchIndex
from fastnets.runtime import Array

MOST_NEAR_COPIES, _MOST_SEARCHED_FEATURES, _QUERIES_AT_ONCE = 32, 16, 4096
_CLIFF = 5.0  # How many times farther than a row's near copies all other rows are.
_FARTHEST_COPY = 0.15  # In standard deviations, as a root mean square over the columns.
_MOST_EVEN_COPIES, _MIXED_SHARE = 8, 0.1
_ROUNDING = 1e-5  # Scaling leaves a column this faint only if rounding is all that moves it.
_FEWEST_TIES, _FEWEST_TIED_VALUES, _LASTING = 10, 40, 0.9
_HEAVY_QUANTILE, _MOST_SAY = 0.9, 5.0
_ROWS_PER_STRAY, _FEWEST_ROWS_FOR_STRAYS = 200, 12
_MOST_FEATURES_WITH_GAPS, _LANDMARKS, _PARTNERS, _LEAST_GAP = 3, 200, 6, 1.25
_PATCH, _THIN = 10, 0.25  # So many rows of a line are at most this broad for their length.


def bounded_weights(weights: Array) -> Array:
    """The weights, cut to a few times that of the heavier rows, so that no one row decides."""
    heavy = np.quantile(weights[weights > 0], _HEAVY_QUANTILE, method="lower")
    return np.minimum(weights, _MOST_SAY * heavy)


def fences(table: Array) -> tuple[Array, Array]:
    """For each column, the limits past which a value is a stray, such as a typo or a sentinel."""
    n_outer = (len(table) >= _FEWEST_ROWS_FOR_STRAYS) * (1 + len(table) // _ROWS_PER_STRAY)
    low, high = np.sort(table, axis=0)[[n_outer, -1 - n_outer]]
    reach = np.where(high > low, 2 * (high - low), np.inf)  # A rare 1 among zeros is no stray.
    return low - reach, high + reach


def usual_deviations(table: Array) -> Array:
    """Each column's standard deviation, but for its strays."""
    low, high = fences(table)
    return table.std(axis=0, dtype=np.float64, where=(low <= table) & (table <= high))


def standardized(table: Array) -> tuple[Array, Array]:
    """Columns of mean 0 and deviation 1 but for their strays, and their units: 0 for a constant."""
    offsets = table - table[0].astype(np.float64)
    extents = abs(offsets).max(axis=0)
    offsets /= np.where(extents > _ROUNDING * min(extents.max(), 1), extents, np.inf)
    low, high = fences(offsets)
    is_usual = (low <= offsets) & (offsets <= high)
    deviations = offsets.std(axis=0, where=is_usual)
    offsets -= offsets.mean(axis=0, where=is_usual)
    return offsets / np.where(deviations > 0, deviations, 1.0), deviations * extents


def are_usual(targets: Array) -> Array:
    """Which rows have no stray among their targets."""
    standard = standardized(targets)[0]
    low, high = fences(standard)
    is_usual = ((low <= standard) & (standard <= high)).all(axis=1)
    return is_usual | (is_usual.mean() < 0.9)  # Among many targets, most rows may hold a stray.


def exact_copies(points: Array, targets: Array) -> Copies:
    """Groups of equal rows, but for replicates, which stay apart."""
    equal = Copies.among(points, targets)
    return _apart(equal.groups, _are_replicates(points, targets, equal))


def _are_replicates(points: Array, targets: Array, equal: Copies) -> Array:
    """Which rows are observations of their own, however many others they equal.

    Discrete targets agree by chance at a site that shows several of them. Where such sites are
    common, so do those of a site with many rows that all agree.
    """
    n = len(equal.firsts)
    if n == len(points) or len(Copies.among(targets[equal.firsts]).firsts) > n / 2:
        return np.zeros(len(points), bool)
    sites = Copies.among(points[equal.firsts])
    is_mixed = (sites.counts > 1)[sites.groups][equal.groups]
    is_frequent = (equal.counts > _MOST_EVEN_COPIES)[equal.groups]
    return is_mixed | (is_frequent & (is_mixed.mean() > _MIXED_SHARE))


def _apart(labels: Array, is_alone: Array) -> Copies:
    return Copies.among(np.where(is_alone, -1 - np.arange(len(labels)), labels)[:, None])


def near_copies(points: Array, targets: Array, n_jobs: int | None) -> Copies:
    """Groups of rows that are one observation: equal, or far nearer to each other than to any row.

    Left out alone, such a row is predicted by its twin, and noise passes for signal. Distances
    count the targets, so that true replicates, whose noise differs, stay apart.
    """
    lasting = points[:, _lasting_columns(points, targets)]
    exact = Copies.among(lasting, targets)
    is_replicate = _are_replicates(lasting, targets, exact)
    n_neighbors = min(MOST_NEAR_COPIES, len(exact.firsts) // 4) + 1
    if n_neighbors < 3:
        return _apart(exact.groups, is_replicate)
    joint = np.hstack([_sketch(table[exact.firsts], n_jobs) for table in (points, targets)])
    index, pairs = SearchIndex(joint, n_jobs=n_jobs), []
    for first in range(0, len(joint), _QUERIES_AT_ONCE):
        queries = joint[first : first + _QUERIES_AT_ONCE]
        distances, neighbors = index.query(queries, n_neighbors, n_jobs)
        rows, ranks = np.nonzero(distances <= copy_radii(distances)[:, None])
        pairs.append([first + rows, neighbors[rows, ranks]])
    rows, partners = np.hstack(pairs)
    links = coo_array((np.ones(len(rows)), (rows, partners)), (len(joint),) * 2)
    labels = connected_components(links, directed=False)[1][exact.groups]
    return _apart(labels, is_replicate)


def _lasting_columns(points: Array, targets: Array) -> Array | slice:
    """All, unless observations recur with only some columns changed, as after a join.

    Equal targets betray that: such rows are few to a value, and nearly all agree in other columns.
    """
    ties = Copies.among(targets)
    leaders = ties.firsts[ties.groups]
    followers = np.flatnonzero(leaders != np.arange(len(points)))
    if len(followers) < _FEWEST_TIES or len(ties.firsts) < _FEWEST_TIED_VALUES:
        return slice(None)
    lasts = np.mean(points[followers] == points[leaders[followers]], axis=0) > _LASTING
    tells_apart = lasts.any() and len(Copies.among(points[:, lasts]).firsts) > len(ties.firsts) / 2
    return lasts if tells_apart else slice(None)


def copy_radii(distances: Array) -> Array:
    """How far each row's near copies lie, from its sorted distances, the first to itself."""
    near, beyond = distances[:, 1:-1], distances[:, 2:]
    is_cliff = (near < _FARTHEST_COPY) & (_CLIFF * near < beyond)
    return np.max(near, axis=1, where=is_cliff, initial=0.0)


def _sketch(table: Array, n_jobs: int | None) -> Array:
    """A few columns, whose distances are about the root mean square of the standard ones."""
    standard, units = standardized(table)
    if units.any():
        standard = np.clip(standard.compress(units > 0, axis=1), -1e9, 1e9)
    if (d := standard.shape[1]) > _MOST_SEARCHED_FEATURES:
        mixing = np.random.default_rng(0).normal(size=(_MOST_SEARCHED_FEATURES, d))
        standard = map_rows(standard, mixing / _MOST_SEARCHED_FEATURES**0.5, n_jobs)
    return np.ascontiguousarray(standard / d**0.5)


def query_gap(points: Array, n_jobs: int | None) -> float:
    """How far from any row a query typically falls, if rows are far nearer to each other. Else 0.

    Rows along survey lines or drill holes are used to map the space between them, so a held-out
    row should be predicted without the rows within this distance. The points are distinct, and the
    queries are taken to lie between them. That holds for a plane or a volume, and is not assumed of
    a series, or of more features, where new rows keep to the same curves as the old.
    """
    points = np.ascontiguousarray(points, np.float64)
    n_varying = int(np.count_nonzero(np.ptp(points, axis=0)))
    if len(points) < _LANDMARKS or not 1 < n_varying <= _MOST_FEATURES_WITH_GAPS:
        return 0.0
    rng, index = np.random.default_rng(0), SearchIndex(points, n_jobs=n_jobs)
    landmarks = points[rng.choice(len(points), _LANDMARKS, replace=False)]
    distances, neighbors = index.query(landmarks, _PATCH, n_jobs)
    patches = points[neighbors] - points[neighbors].mean(axis=1, keepdims=True)
    extents = np.linalg.svd(patches, compute_uv=False)[:, [0, n_varying - 1]]
    if np.median(extents[:, 1] / extents[:, 0].clip(1e-300)) > _THIN:
        return 0.0  # Clusters, such as towns, have gaps too, but new rows fall among the old.
    # Partners of every rank, since the nearest landmarks lie along the same line.
    ranked = SearchIndex(landmarks, n_jobs=n_jobs).query(landmarks, _LANDMARKS // 5, n_jobs)[1]
    partners = landmarks[ranked[:, rng.integers(1, ranked.shape[1], _PARTNERS)]]
    probes = partners + rng.random((_LANDMARKS, _PARTNERS, 1)) * (landmarks[:, None] - partners)
    gap = np.median(index.query(probes.reshape(-1, points.shape[1]), 1, n_jobs)[0])
    spacing = np.median(distances[:, 1])
    return float(gap) if gap > _LEAST_GAP * spacing else 0.0
