"""Moves columns between the user's units and standard ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from fastnets.kernels.scaling import chunk_moments
from fastnets.kernels.tables import copy_table
from fastnets.models.data.arrays import compute_dtype, contiguous, is_large_table, row_slices
from fastnets.models.data.inputs import refuse_non_finite
from fastnets.runtime import Array

_MOST_WEIGHT = 1e300  # Leaves room for weighted sums of squares.


@dataclass(frozen=True)
class Moments:
    """The total weight of some rows, and their columns' means and standard deviations."""

    weight: float
    mean: Array
    deviation: Array

    @classmethod
    def of(cls, X: Array, name: str, weights: Array | None, n_jobs: int | None) -> "Moments":
        """Streams over X, and refuses NaN and infinity on the way."""
        with np.errstate(over="ignore"):
            if weights is not None and weights.sum() > _MOST_WEIGHT:
                raise ValueError(f"sample_weight sums to over {_MOST_WEIGHT}. Scale it down.")
        parts = []
        for rows in row_slices(len(X), 2 * X.shape[1] + 8):
            block = contiguous(X[rows], compute_dtype(X), n_jobs)
            shares = np.ones(len(block)) if weights is None else weights[rows]
            if not shares.all():  # Rows without weight may hold placeholders of any size.
                refuse_non_finite(block, name, rows.start)
                block = np.where(shares[:, None] > 0, block, block[shares.argmax()])
            totals, means, deviations = chunk_moments(block, shares, n_jobs)
            if not (np.isfinite(means).all() and np.isfinite(deviations).all()):
                refuse_non_finite(block, name, rows.start)
                raise ValueError(f"{name} has values too far apart to subtract in float64.")
            parts.append(_pool(totals, means, deviations))
        return cls.merge(parts)

    @property
    def varies(self) -> Array:
        """Which columns differ by more than rounding."""
        return self.deviation > 4 * np.finfo(np.float64).eps * np.abs(self.mean)

    @staticmethod
    def merge(parts: list["Moments"]) -> "Moments":
        """The moments of all the parts' rows together."""
        columns = zip(*((part.weight, part.mean, part.deviation) for part in parts), strict=True)
        return _pool(*map(np.array, columns))


def _pool(weights: Array, means: Array, deviations: Array) -> Moments:
    total, origin = weights.sum(), means[weights.argmax()]
    if len(weights) == 1 or total == 0:
        return Moments(float(total), origin, deviations[0])
    shares = (weights / total)[:, None]
    mean = origin + (shares * (means - origin)).sum(axis=0)
    spreads = np.sqrt(shares) * np.hypot(deviations, means - mean)
    return Moments(float(total), mean, np.hypot.reduce(spreads, axis=0))


@dataclass(frozen=True)
class Scaling:
    """``standard = (raw − shift) / scale``, with both in float64."""

    shift: Array
    scale: Array

    @classmethod
    def identity(cls, n_columns: int) -> Self:
        return cls(np.zeros(n_columns), np.ones(n_columns))

    @classmethod
    def standard(cls, moments: Moments, centered: bool = True) -> Self:
        """Mean 0 and standard deviation 1. A column that only rounding moves is just shifted.

        Unless ``centered``, zero stays zero, and the root mean square becomes 1.
        """
        if not centered:
            size = np.hypot(moments.mean, moments.deviation)
            return cls(np.zeros_like(size), np.where(size > 0, size, 1.0))
        # Even rounding is wide in a large constant, and must not pass for a signal.
        quiet = np.where(moments.deviation > 0, np.maximum(abs(moments.mean), 1), 1.0)
        return cls(moments.mean, np.where(moments.varies, moments.deviation, quiet))

    def apply(self, raw: Array, dtype: DTypeLike, n_jobs: int | None = 1) -> Array:
        if is_large_table(raw) and raw.shape[1:] == self.shift.shape == self.scale.shape:
            copy_table(raw, out := np.empty(raw.shape, dtype), n_jobs, (self.shift, self.scale))
            return out
        standard = np.subtract(raw, self.shift, order="C")
        standard /= self.scale
        return contiguous(standard, dtype)

    def undo(self, standard: Array) -> Array:
        return standard * self.scale + self.shift


def scales_features(standardize: bool | str, has_length: bool) -> bool:
    """What ``standardize`` means, given whether the user gave a length in their own units."""
    return not has_length if standardize == "auto" else bool(standardize)
