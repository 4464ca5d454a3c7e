"""The rows on which a model is tuned, and small blocks of them that keep the detail."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastnets.kernels.norm import map_rows
from fastnets.models.data.copies import totals_by
from fastnets.models.neighbors.search import SearchIndex
from fastnets.models.tuning.groups import (
    are_usual,
    bounded_weights,
    exact_copies,
    near_copies,
    standardized,
)
from fastnets.runtime import Array

_MOST_ROWS, _MOST_NUMBERS, _FEWEST_ROWS, _PATCH_ROWS = 2**14, 2**20, 2**12, 256
_MOST_STRAYS = 200  # That join the rows which were drawn.
_CORE_SHARE, _THINNING = 0.6, 8
_GRID, _FARTHEST = 2.0**-32, 1e9


@dataclass(frozen=True)
class Sample:
    """Distinct observations in random order.

    The order and the bits depend on the set of rows alone. So weights act exactly like copies,
    and a change of units changes no choice.
    """

    points: Array
    """Standardised, and without the constant columns."""
    targets: Array
    """Standardised."""
    weights: Array
    """Bounded, with a mean of 1."""
    recurrences: Array
    """Those of ``Copies``."""
    is_stray: Array
    """Whether a target is wild."""
    rows: Array
    """Where each observation is in the caller's arrays."""
    units: Array
    """The unit of each of the caller's features, or 0 for a constant."""
    weight_unit: float
    redundancy: float
    """How many of the caller's rows an observation typically stands for."""
    omits_strays: bool
    """Whether any row was left out for a wild target."""

    @classmethod
    def of(
        cls,
        points: Array,
        targets: Array,
        weights: Array,
        n_jobs: int | None,
        keeps_strays: bool = False,
    ) -> Self:
        """``targets`` has columns. All is finite, and some weight is positive.

        A stray would mislead the norm. But a fit has it, and so must its alpha and its error bars.
        """
        rows = np.flatnonzero(weights)
        copies = exact_copies(points[rows], targets[rows])
        recurrences, totals = (
            copies.recurrences(points[rows]),
            totals_by(copies.groups, weights[rows]),
        )
        rows = rows[copies.firsts]
        kept, strays = _some_rows(points[rows], n_jobs), np.flatnonzero(~are_usual(targets[rows]))
        kept = (
            np.union1d(kept, strays[:_MOST_STRAYS]) if keeps_strays else np.setdiff1d(kept, strays)
        )
        (x, units), (y, _) = standardized(points[rows[kept]]), standardized(targets[rows[kept]])
        x, y = _rounded(x.compress(units > 0, axis=1) if units.any() else x[:, :1]), _rounded(y)
        order = _shuffle_by_value(np.hstack([x, y]))
        near = near_copies(x[order], y[order], n_jobs)
        totals, order = totals_by(near.groups, totals[kept[order]]), order[near.firsts]
        kept, bounded = kept[order], bounded_weights(totals)
        unit, redundancy = float(bounded.mean()), 1 / float(np.mean(weights[rows[kept]] / totals))
        shares = np.maximum(_rounded(bounded / unit), _GRID)
        tables = x[order], y[order], shares, recurrences[kept], np.isin(kept, strays), rows[kept]
        return cls(*tables, units, unit, redundancy, len(strays) > 0 and not keeps_strays)

    def with_strays(
        self, points: Array, targets: Array, weights: Array, n_jobs: int | None
    ) -> Self:
        """The arguments are those from which this sample was made."""
        return self.of(points, targets, weights, n_jobs, True) if self.omits_strays else self

    def __len__(self) -> int:
        return len(self.points)

    def on(self, rows: Array | slice) -> Self:
        names = "points", "targets", "weights", "recurrences", "is_stray", "rows"
        return replace(self, **{name: getattr(self, name)[rows] for name in names})


def draw_blocks(points: Array, count: int, size: int, rng: np.random.Generator) -> list[Array]:
    """Sets of at most ``size`` rows, or the one set of all rows if that is no larger.

    A block has the rows nearest to a random one, and then ever thinner rings of farther rows. It
    shows the finest detail that all the rows show, which a thinned sample hides, and the trend too.
    """
    if (n := len(points)) <= size:
        return [np.arange(n)]
    return blocks_around(points, rng.choice(n, min(count, n), replace=False), size, rng)


def blocks_around(
    points: Array, centers: Array, size: int, rng: np.random.Generator
) -> list[Array]:
    """A block for each of these rows, of more than ``size``."""
    n, anchors = len(points), points[centers]
    n_rings = int(np.log(n / size) / np.log(_THINNING)) + 1
    ring_size = int((1 - _CORE_SHARE) * size / (n_rings + 1))
    parts = [_nearest(points, anchors, size - (n_rings + 1) * ring_size)]
    for ring in range(1, n_rings + 1):
        some = rng.choice(n, max(n // _THINNING**ring, ring_size), replace=False)
        parts.append(some[_nearest(points[some], anchors, ring_size)])
    parts.append(rng.integers(n, size=(len(anchors), ring_size)))
    return [rows[np.sort(np.unique(rows, return_index=True)[1])] for rows in np.hstack(parts)]


def core_of(block: Array, n_rows: int) -> slice:
    """The rows of a block that have their neighbours with them, and so a fair held-out error."""
    return slice(None if len(block) == n_rows else len(block) // 2)


def mapped(points: Array, matrix: Array) -> Array:
    """A matrix with one axis is a diagonal."""
    if matrix.ndim == 1:
        return np.multiply(points, matrix, order="C")
    return map_rows(np.ascontiguousarray(points), np.ascontiguousarray(matrix), 1)


def _nearest(points: Array, anchors: Array, count: int, n_jobs: int | None = 1) -> Array:
    return SearchIndex(points, "brute", n_jobs=n_jobs).query(anchors, count, n_jobs)[1]


def _some_rows(points: Array, n_jobs: int | None) -> Array:
    """Of too many rows, half are drawn at random and half come in patches, at full density."""
    most = min(max(_MOST_NUMBERS // points.shape[1], _FEWEST_ROWS), _MOST_ROWS)
    if (n := len(points)) <= most:
        return np.arange(n)
    drawn = np.random.default_rng(0).choice(n, most // 2, replace=False)
    units = standardized(points[drawn])[1]
    with np.errstate(over="ignore"):
        standard = _rounded((points - points[drawn[0]]) / np.where(units > 0, units, np.inf))
    anchors = standard[drawn[: len(drawn) // _PATCH_ROWS]]
    return np.union1d(drawn, _nearest(standard, anchors, _PATCH_ROWS, n_jobs))


def _rounded(standard: Array) -> Array:
    return np.ascontiguousarray(np.rint(np.clip(standard, -_FARTHEST, _FARTHEST) / _GRID) * _GRID)


def _shuffle_by_value(table: Array) -> Array:
    rng = np.random.default_rng(0)
    keys = mapped(table, rng.normal(size=(1, table.shape[1])))[:, 0]
    return rng.permutation(np.argsort(keys))
