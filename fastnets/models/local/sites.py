"""The training data of a local regression, with equal rows of X merged into *sites*.

A site's mean target and total weight give the same fits as its rows. Merging makes every tied row
count, and makes repeated rows cost nothing.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastnets.runtime import Array


@dataclass(frozen=True)
class Sites:
    points: Array
    counts: Array  # How many neighbours each site counts as.
    of_row: Array

    def totals(self, values: Array) -> Array:
        """Sums the rows' values, of one or more columns, over each site."""
        if len(self.points) == len(self.of_row):
            return values
        if values.ndim == 1:
            return np.bincount(self.of_row, values)
        return np.column_stack([self.totals(column) for column in values.T])


@dataclass(frozen=True)
class SiteTargets:
    """For each site: its mean y, its weight, and the variance of that mean."""

    means: Array
    weights: Array
    variances: Array

    @classmethod
    def of(cls, sites: Sites, y: Array, weights: Array, variances: Array) -> Self:
        """Merges rows. Their variances may be in any unit."""
        if len(sites.points) == len(y):
            return cls(y, weights, variances)
        totals = sites.totals(weights)
        shares = weights / np.where(totals > 0, totals, 1)[sites.of_row]
        return cls(sites.totals(shares[:, None] * y), totals, sites.totals(shares**2 * variances))
