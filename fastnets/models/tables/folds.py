"""A table's places, stored once, and the examples that each member trains on and holds out."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastnets.kernels.examples import Order
from fastnets.models.data.scaling import Scaling
from fastnets.models.tables.encoding import Encoding
from fastnets.models.tables.goal import Goal
from fastnets.models.tables.survey import Survey
from fastnets.models.tables.table import Table
from fastnets.models.tables.tails import without_wild
from fastnets.models.training.examples import Examples, Targets
from fastnets.runtime import Array

MOST_FOLDS = 8
_MOST_HELD, _LEAST_SHARE_HELD = 2000, 1 / 1000


@dataclass(frozen=True)
class Folds:
    """Fold k is the k-th ``size`` rows. The folds are stored again after the last row, so all the
    rows outside a fold lie in one stretch, and no member needs a copy.
    """

    stored: Examples
    n_rows: int
    size: int
    given: Examples | None = None
    """The user's validation rows, which then take the place of every fold."""

    @classmethod
    def of(
        cls,
        table: Table,
        found: Survey,
        y: Targets,
        weights: Array | None,
        goal: Goal,
        n_jobs: int | None,
    ) -> Self:
        is_other = np.ones(len(table), bool) if weights is None else weights > 0
        is_other[found.rows] = False
        n_rows = len(found.rows) + int(is_other.sum())
        size = max(min(n_rows // MOST_FOLDS, _MOST_HELD), int(n_rows * _LEAST_SHARE_HELD), 1)
        again = found.rows[: MOST_FOLDS * size]
        rows, encoding = (
            np.concatenate([found.rows, np.flatnonzero(is_other), again]),
            found.encoding,
        )
        places, end = np.empty((len(rows), len(encoding.features)), np.uint16), len(found.rows)
        places[:end] = _compact(encoding, found.values, n_jobs)
        for block, values in encoding.blocks(table) if end < n_rows else ():
            part = _compact(encoding, values, n_jobs)[is_other[block]]
            places[end : end + len(part)], end = part, end + len(part)
        places[n_rows:] = places[: len(again)]
        targets = y.on(rows)
        if goal.is_regression:
            clean = without_wild(targets.table[:n_rows])
            targets = Targets(np.concatenate([clean, clean[: len(again)]]))
        shares = None if weights is None else weights[rows] / weights.max()
        mean = 1.0 if shares is None else float(shares[:n_rows].mean())
        units = Scaling(np.zeros(places.shape[1]), _fineness(encoding)), goal.scaling
        stored = Examples(
            places, targets, shares, *units, np.dtype(np.float32), 1, Order(len(rows)), mean
        )
        return cls(stored, n_rows, size)

    def validated_on(
        self, encoding: Encoding, table: Table, y: Targets, weights: Array | None, goal: Goal
    ) -> Self:
        """Of very many rows, it takes as many as the folds would hold."""
        rows = np.arange(len(table)) if weights is None else np.flatnonzero(weights)
        rows = np.random.default_rng(len(table)).permutation(rows)[: MOST_FOLDS * _MOST_HELD]
        places = _compact(encoding, encoding.expand(encoding.schema.read(table, rows)), 1)
        targets = Targets(without_wild(y.table[rows])) if goal.is_regression else y.on(rows)
        shares = None if weights is None else weights[rows] / weights[rows].mean()
        given = self.stored.with_rows(places, targets, shares)
        return replace(self, given=replace(given, mean_weight=1.0))

    def __len__(self) -> int:
        return 1 if self.given else min(self.n_rows // self.size, MOST_FOLDS)

    def training(self, fold: int) -> Examples:
        if self.given or self.n_rows == 1:
            return part_of(self.stored, 0, self.n_rows)
        return part_of(self.stored, (fold + 1) * self.size, fold * self.size + self.n_rows)

    def held(self, fold: int) -> Examples:
        return self.given or part_of(self.stored, fold * self.size, (fold + 1) * self.size)


def part_of(examples: Examples, start: int, stop: int) -> Examples:
    """Some consecutive rows, without a copy."""
    rows = slice(start, stop)
    weights = None if examples.weights is None else examples.weights[rows]
    return examples.with_rows(examples.X[rows], examples.y.on(rows), weights)


def _fineness(encoding: Encoding) -> Array:
    """Each feature's power of two at which its places fill 16 bits, as exact whole numbers."""
    return 2.0 ** (16 - np.frexp(encoding.knots.counts)[1])


def _compact(encoding: Encoding, values: Array, n_jobs: int | None) -> Array:
    places = encoding.places(values, n_jobs)
    places *= _fineness(encoding).astype(np.float32)
    return np.rint(places, places).astype(np.uint16)
