"""Equal rows, which would vouch for each other if cross-validation left out only one of them.

So copies are left out together. But where the features are discrete and a row recurs often, most
queries will equal some training row, and so its fit counts for more than its prediction.
"""

from typing import NamedTuple, Self

import numpy as np

from fastnets.runtime import Array

_OFTEN, _MOST_LEVELS, _CHANCE_OF_RECURRING = 5, 32, 0.9


class Copies(NamedTuple):
    """Groups of equal rows."""

    firsts: Array
    """Each group's first row."""
    groups: Array
    """Each row's group."""
    counts: Array

    @classmethod
    def among(cls, *tables: Array) -> Self:
        table = np.ascontiguousarray(np.hstack(tables)) + 0.0  # Adding zero makes −0 into 0.
        rows = table.view(f"V{table[0].nbytes}")[:, 0]
        return cls(*np.unique(rows, return_index=True, return_inverse=True, return_counts=True)[1:])

    def sums(self, weights: Array) -> Array:
        return np.bincount(self.groups, weights)

    def recurrences(self, X: Array) -> Array:
        """For each group, the share of its error that is taken with the group left in."""
        is_frequent = self.counts >= _OFTEN
        applies = is_frequent.any() and all(len(np.unique(x)) <= _MOST_LEVELS for x in X.T)
        return _CHANCE_OF_RECURRING * (is_frequent & applies)
