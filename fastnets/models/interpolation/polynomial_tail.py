"""The polynomial that an interpolant adds to its radial functions."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from fastnets.models.data.records import INDEX, Record, require, require_table
from fastnets.models.data.scaling import spans_more_than_rounding
from fastnets.runtime import Array

_NARROW = 1e-4  # Of the widest coordinate. A wider one shapes the distances, whatever its origin.


def monomial_powers(n_features: int, degree: int) -> Array:
    """A row of exponents for each monomial, in SciPy's order."""
    orders = (combinations_with_replacement(range(n_features), k) for k in range(degree + 1))
    rows = [[*map(factors.count, range(n_features))] for order in orders for factors in order]
    return np.array(rows, np.long).reshape(-1, n_features)


@dataclass(frozen=True)
class PolynomialTail(Record, stored_as="polynomial_tail"):
    """Monomials in coordinates that run from −1 to 1 over the sites."""

    table: Array
    """Monomial m is monomial ``table[m, 0]`` times coordinate ``table[m, 1]``. The first is 1."""
    middle: Array
    radii: Array

    def check(self) -> None:
        [d] = require_table(self.middle, "the polynomial", None)
        require_table(self.radii, "the polynomial", d)
        n_terms, _ = require_table(self.table, "the polynomial", len(self.table), 2, dtypes=INDEX)
        limits = np.column_stack([np.arange(n_terms).clip(1), np.full(n_terms, d)])
        require(((self.table >= 0) & (self.table < limits)).all(), "the polynomial")

    @classmethod
    def around(cls, points: Array, degree: int) -> Self:
        """Leaves out the coordinates in which all points agree, but for rounding."""
        low, high = np.array([(column.min(), column.max()) for column in points.T]).T
        is_wide = high - low > _NARROW * (high - low).max()
        varies = is_wide if is_wide.all() else is_wide | spans_more_than_rounding(points, low, high)
        axes, places = np.flatnonzero(varies).tolist(), {}
        table: list[tuple[int, int]] = []
        for order in range(degree + 1):
            for factors in combinations_with_replacement(axes, order):
                places[factors] = len(table)
                table.append((places[factors[:-1]], factors[-1]) if factors else (0, 0))
        radii = np.where(varies, (high - low) / 2, 1.0)
        return cls(np.array(table, np.intp).reshape(-1, 2), (low + high) / 2, radii)

    def values(self, X: Array) -> Array:
        """Of shape (rows, monomials)."""
        offsets, values = (X - self.middle) / self.radii, np.ones((len(self.table), len(X)))
        for m, (parent, axis) in enumerate(self.table[1:], 1):
            values[m] = values[parent] * offsets[:, axis]
        return values.T

    def gradients(self, X: Array, coefficients: Array) -> Array:
        """Of ``values(X) @ coefficients``, in the shape (rows, targets, features)."""
        offsets, values = (X - self.middle) / self.radii, self.values(X)
        gradients = np.zeros((len(X), coefficients.shape[1], X.shape[1]))
        pulls = np.repeat(coefficients[:, None], len(X), axis=1)
        for m in range(len(self.table) - 1, 0, -1):  # The chain rule, from the last product back.
            parent, axis = self.table[m]
            gradients[:, :, axis] += pulls[m] * values[:, parent, None] / self.radii[axis]
            pulls[parent] += pulls[m] * offsets[:, axis, None]
        return gradients
