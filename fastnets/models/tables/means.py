"""The mean target at each level of a column that has too many to learn one by one.

Whole numbers that repeat, such as the number of a school, are levels too. Their means are taken
after the trend along the column, so that a new number falls back on its neighbours.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastnets.models.data.records import Record, require, require_table
from fastnets.models.tables.columns import FEW_LEVELS
from fastnets.runtime import Array

N_FOLDS = 10
_FEWEST_LEVELS, _TREND_BINS = 12, 32
_SIGNIFICANT = 3.0
_MOST_PER_COLUMN = 3


class Evidence(NamedTuple):
    """For each row: some standardised targets, its weight, and its fold among ``N_FOLDS``."""

    targets: Array
    weights: Array
    folds: Array


@dataclass(frozen=True)
class Means(Record, stored_as="table_means"):
    column: int
    keys: Array
    means: Array

    def check(self) -> None:
        require_table(self.means, "the means", *require_table(self.keys, "the means", None))
        require(isinstance(self.column, int) and self.column >= 0, "the means")

    def at(self, values: Array) -> Array:
        places = self.keys[:-1].searchsorted(values)
        return self.means[places] * (self.keys[places] == values)


def find_means(
    column: int, values: Array, are_levels: bool, evidence: Evidence
) -> list[tuple[Means, Array]]:
    """Those that chance cannot explain, each with what the other folds say of every row.

    A network that trained on means which include a row's own target would trust them too much.
    """
    is_known = np.isfinite(values)
    if not evidence.targets.size or (values[is_known] % 1).any():
        return []
    keys, levels = np.unique(values[is_known], return_inverse=True)
    if not (_FEWEST_LEVELS if are_levels else FEW_LEVELS) < len(keys) < len(levels):
        return []
    targets, weights, folds = (part[is_known] for part in evidence)
    totals = np.bincount(levels, weights)
    bins = np.zeros_like(levels)
    if not are_levels:
        bins = ((totals.cumsum() - totals) * (_TREND_BINS / totals.sum())).astype(np.intp)[levels]
    residuals = [target - _mean_by(bins, target, weights, 0)[bins] for target in targets.T]
    findings = [(*_agreement(levels, each, weights), each) for each in residuals]
    found = []
    for score, prior, residual in sorted(findings, key=lambda each: -each[0])[:_MOST_PER_COLUMN]:
        if score > _SIGNIFICANT:
            crossed = np.zeros(len(values))
            crossed[is_known] = _from_other_folds(levels, folds, residual, weights, prior)
            found.append((Means(column, keys, _mean_by(levels, residual, weights, prior)), crossed))
    return found


def _mean_by(groups: Array, values: Array, weights: Array, prior: float) -> Array:
    """As if each group had ``prior`` more rows, of zeros."""
    return np.bincount(groups, weights * values) / (np.bincount(groups, weights) + prior + 1e-300)


def _agreement(levels: Array, residuals: Array, weights: Array) -> tuple[float, float]:
    """How far pairs of rows with one level agree, in standard errors, and the best prior.

    That prior is the variance within levels over the variance between them.
    """

    def over_pairs(terms: Array) -> float:
        return float((np.bincount(levels, terms) ** 2).sum() - (terms**2).sum()) / 2

    terms = weights * residuals
    products, spread, n_pairs = over_pairs(terms), over_pairs(terms**2), over_pairs(weights)
    if min(products, spread, n_pairs) <= 0:
        return 0.0, 0.0
    ratio = np.average(residuals**2, weights=weights) * n_pairs / products
    return products / spread**0.5, max(ratio - 1, 0.1)


def _from_other_folds(
    levels: Array, folds: Array, residuals: Array, weights: Array, prior: float
) -> Array:
    def elsewhere(terms: Array) -> Array:
        cells = levels * N_FOLDS + folds
        return np.bincount(levels, terms)[levels] - np.bincount(cells, terms)[cells]

    return elsewhere(weights * residuals) / (elsewhere(weights) + prior)
