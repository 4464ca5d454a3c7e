"""The features that a table's columns give: numbers with their scale, and levels."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastnets.models.data.records import Record, require, require_table
from fastnets.models.tables.columns import FEW_LEVELS
from fastnets.runtime import Array

_MOST_LEVELS, _FEWEST_ROWS_FOR_LEVEL, _FEWEST_ROWS_IN_TAIL = 100, 3, 4
_LINEAR_REACH, _WILDEST = 3.0, 8.0
_LARGEST = 1e300  # Differences stay finite.


@dataclass(frozen=True)
class Feature(Record):
    column: int
    part: str
    """What it tells of that column, such as "weekday". Empty for the value itself."""
    source: int
    """Its row in ``Encoding.expand``."""
    n_missing: int

    def check(self) -> None:
        numbers = self.column, self.source, self.n_missing
        require(all(type(each) is int and each >= 0 for each in numbers), "a feature")


@dataclass(frozen=True)
class Number(Feature, stored_as="table_number"):
    knots: Array
    """Quantiles, the median among them. They crowd into the tails."""
    anchor: int
    """Which is the median."""
    scale: float

    def check(self) -> None:
        super().check()
        require_table(self.knots, "the knots", None)
        require((np.diff(self.knots) > 0).all() and abs(self.knots).max() <= _LARGEST, "the knots")
        require(self.anchor in range(len(self.knots)) and self.scale > 0, "the knots")

    @classmethod
    def of(cls, column: int, part: str, source: int, values: Array, n_bins: int) -> Self:
        ranked = np.sort(values[np.isfinite(values)].clip(-_LARGEST, _LARGEST))
        ranked = ranked if len(ranked) else np.zeros(1)

        def quantiles(shares: Array | list[float]) -> Array:
            return ranked[np.rint(np.multiply(shares, len(ranked) - 1)).astype(np.intp)]

        low, median, high = quantiles([0.25, 0.5, 0.75])
        knots = np.unique(ranked)
        if len(knots) > n_bins:
            tails = 0.25 ** np.arange(1, 9) / n_bins
            tails = tails[tails * len(ranked) >= _FEWEST_ROWS_IN_TAIL]
            knots = np.unique(quantiles([*np.linspace(0, 1, n_bins + 1), 0.5, *tails, *1 - tails]))
        others = abs(ranked[ranked != median] - median)
        scale = float(high - low or (np.median(others) if len(others) else 1))
        anchor, n_missing = int(knots.searchsorted(median)), int(np.isnan(values).sum())
        return cls(column, part, source, n_missing, knots, anchor, scale)

    @property
    def varies(self) -> bool:
        return len(self.knots) > 1 or self.n_missing > 0

    def standard(self, values: Array) -> Array:
        """In interquartile ranges from the median. Far out they grow slowly, and then no more."""
        with np.errstate(over="ignore"):
            plain = (values - self.knots[self.anchor]) / self.scale
        near = plain.clip(-_LINEAR_REACH, _LINEAR_REACH)
        return (near + np.copysign(np.log1p(abs(plain - near)), plain)).clip(-_WILDEST, _WILDEST)


@dataclass(frozen=True)
class Levels(Feature, stored_as="table_levels"):
    counts: Array
    """The rows of each level that has a code of its own. Later levels count as unseen."""
    n_others: int

    def check(self) -> None:
        super().check()
        require_table(np.append(self.counts, 1), "the levels", len(self.counts) + 1)

    @classmethod
    def of(cls, column: int, part: str, source: int, values: Array, n_levels: int) -> Self:
        counts = np.bincount(values[np.isfinite(values)].astype(np.intp), minlength=n_levels)
        if n_levels > FEW_LEVELS:
            counts = counts[counts >= _FEWEST_ROWS_FOR_LEVEL][:_MOST_LEVELS]
        n_missing = int(np.isnan(values).sum())
        n_others = len(values) - n_missing - int(counts.sum())
        return cls(column, part, source, n_missing, counts.astype(np.float64), n_others)

    @property
    def varies(self) -> bool:
        return sum(map(bool, [*self.counts, self.n_others, self.n_missing])) > 1

    @property
    def knots(self) -> Array:
        """The levels' numbers, and one for all the others."""
        return np.arange(len(self.counts) + 1.0)

    @property
    def anchor(self) -> int:
        return len(self.counts)
