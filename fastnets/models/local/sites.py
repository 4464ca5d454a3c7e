"""The training data of a local regression, with equal rows of X merged into *sites*.

A site's mean target and total weight give the same fits as its rows. Merging makes every tied row
count, and makes repeated rows cost nothing.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fastnets.models.data.copies import totals_by
from fastnets.models.data.records import INDEX, Record, require, require_table
from fastnets.runtime import Array


@dataclass(frozen=True)
class Sites(Record, stored_as="local_sites"):
    points: Array
    counts: Array  # How many neighbours each site counts as.
    of_row: Array

    def check(self) -> None:
        n_sites, _ = require_table(self.points, "the sites", None, None)
        [n] = require_table(self.of_row, "the sites", None, dtypes=INDEX)
        require(0 <= self.of_row.min() <= self.of_row.max() < n_sites, "the sites")
        require_table(self.counts, "the sites", n_sites)
        require(self.counts.min() >= 1 and self.counts.sum() <= n, "the sites")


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
        totals = totals_by(sites.of_row, weights)
        shares = weights / np.where(totals > 0, totals, 1)[sites.of_row]
        means = totals_by(sites.of_row, shares[:, None] * y)
        return cls(means, totals, totals_by(sites.of_row, shares**2 * variances))
