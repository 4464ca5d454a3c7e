"""Moves columns between the user's units and standard ones."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from fastnets.kernels.scaling import chunk_moments
from fastnets.kernels.tables import copy_table
from fastnets.models.data.arrays import compute_dtype, contiguous, is_large_table, row_slices
from fastnets.models.data.inputs import check_choice, refuse_non_finite
from fastnets.models.data.records import FLOAT, Record, require, require_table
from fastnets.runtime import Array

_MOST_WEIGHT = 1e300  # Leaves room for weighted sums of squares.
_SINGLE, _DOUBLE = (float(np.finfo(dtype).eps) for dtype in (np.float32, np.float64))
# In machine epsilons: how far rounding moves a column's values as a rule, and at most.
_USUAL_ERROR, _WORST_ERROR = 2, 8
_FINELY_SPACED = 2.0**14  # Larger float32 values may well be exact halves, quarters or eighths.
_VISIBLE_BLUR = 1e-3  # As a share of a target's deviation.


@dataclass(frozen=True)
class Moments(Record, stored_as="moments"):
    """The total weight of some rows, and their columns' means and standard deviations."""

    weight: float
    mean: Array
    deviation: Array
    rounding: Array | float = _DOUBLE
    """The machine epsilon of the coarsest arithmetic that may have made the columns."""
    ends: Array | None = None
    """A row of the least values and a row of the greatest, if they are known."""

    def check(self) -> None:
        Scaling(self.mean, self.deviation).check()
        require(np.shape(self.rounding) in ((), self.mean.shape), "the moments")
        require(self.ends is None or self.ends.shape == (2, len(self.mean)), "the moments")

    @classmethod
    def of(cls, X: Array, name: str, weights: Array | None, n_jobs: int | None) -> "Moments":
        """Streams over X, and refuses NaN and infinity on the way.

        Any table but "X" holds targets, in which every difference counts.
        """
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
            totals, means, deviations, lows, highs = chunk_moments(block, shares, n_jobs)
            if not (np.isfinite(means).all() and np.isfinite(deviations).all()):
                refuse_non_finite(block, name, rows.start)
                raise ValueError(f"{name} has values too far apart to subtract in float64.")
            total, mean, deviation = _pool(totals, means, deviations)
            ends = np.array([lows.min(axis=0), highs.max(axis=0)])
            parts.append(cls(total, mean, deviation, _SINGLE if name == "X" else 0.0, ends))
        return cls.merge(parts)

    @property
    def varies(self) -> Array:
        """Which columns differ by more than rounding."""
        size = _USUAL_ERROR * np.abs(self.mean)
        varies = self.deviation > np.minimum(self.rounding, _DOUBLE) * size
        if self.ends is not None:
            for j in np.flatnonzero(varies & (self.deviation <= self.rounding * size)):
                varies[j] = not _is_float32_noise(self.mean[j], self.deviation[j], self.ends[:, j])
        return varies

    def as_features(self) -> "Moments":
        """For targets that are the features themselves, whose rounding is then no signal."""
        return replace(self, rounding=_SINGLE)

    def with_wide_flags(self) -> "Moments":
        """Measures a column of two values by twice their gap, so that a rare one stays small."""
        if self.ends is None:
            return self
        low, high = self.ends
        # No column has a greater deviation, and only one of two values has this.
        most = np.sqrt(abs(high - self.mean)) * np.sqrt(abs(self.mean - low))
        gap = np.minimum(high / 2 - low / 2, 1e307) * 2
        is_flag = self.varies & (self.deviation > (1 - 1e-6) * most)
        return replace(self, deviation=np.where(is_flag, 2 * gap, self.deviation))

    @staticmethod
    def merge(parts: list["Moments"]) -> "Moments":
        """The moments of all the parts' rows together."""
        if len(parts) == 1:
            return parts[0]
        columns = zip(*((part.weight, part.mean, part.deviation) for part in parts), strict=True)
        rounding = reduce(np.minimum, (part.rounding for part in parts))
        known = [part.ends for part in parts if part.ends is not None and part.weight]
        ends = np.array([np.min(known, (0, 1)), np.max(known, (0, 1))]) if known else None
        return Moments(*_pool(*map(np.array, columns)), rounding, ends)


def _pool(weights: Array, means: Array, deviations: Array) -> tuple[float, Array, Array]:
    total, origin = weights.sum(), means[weights.argmax()]
    if len(weights) == 1 or total == 0:
        return float(total), origin, deviations[0]
    shares = (weights / total)[:, None]
    mean = origin + (shares * (means - origin)).sum(axis=0)
    spreads = np.sqrt(shares) * np.hypot(deviations, means - mean)
    return float(total), mean, np.hypot.reduce(spreads, axis=0)


def _is_float32_noise(mean: float, deviation: float, ends: Array) -> bool:
    """Told from the values, since a frame's float32 column may arrive in a float64 table.

    Real data can fill float32's last digits too, but does not crowd around a round number.
    """
    level = float(f"{mean:.2g}")
    usual, worst = np.hypot(deviation, mean - level), abs(ends - level).max()
    is_crowded = max(usual / _USUAL_ERROR, worst / _WORST_ERROR) <= _SINGLE * abs(level)
    return bool(is_crowded and abs(level) < _FINELY_SPACED and all(ends.astype(np.float32) == ends))


def spans_more_than_rounding(X: Array, low: Array, high: Array) -> Array:
    """``Moments.varies``, at little cost where the least and greatest values settle it."""
    varies = low < high
    is_close = varies & (high / 2 - low / 2 <= _WORST_ERROR * _SINGLE * np.abs(high))
    if is_close.any():
        varies[is_close] = Moments.of(X[:, is_close], "X", None, 1).varies
    return varies


def result_dtype(X: Array, y: Array, moments: Moments | None = None) -> np.dtype[Any]:
    """That of a regression: float32 if X asks for it, and it would not blur the targets y.

    Booleans and small integers ask for nothing, so they leave the choice to y.
    """
    if X.dtype.kind != "f" or compute_dtype(X) == compute_dtype(X, y):
        return compute_dtype(X, y)
    if moments is None:
        sample = y[:: len(y) // 1024 + 1]
        with np.errstate(over="ignore", invalid="ignore"):
            moments = Moments(1.0, sample.mean(axis=0), sample.std(axis=0))
    is_blurred = _SINGLE * np.abs(moments.mean) > _VISIBLE_BLUR * moments.deviation
    return compute_dtype(y if (is_blurred & moments.varies).any() else X)


@dataclass(frozen=True)
class Scaling(Record, stored_as="scaling"):
    """``standard = (raw − shift) / scale``, with both in float64."""

    shift: Array
    scale: Array

    def __len__(self) -> int:
        return len(self.shift)

    def check(self) -> None:
        require_table(self.shift, "a shift", None, dtypes=FLOAT)
        require_table(self.scale, "a scale", len(self), dtypes=FLOAT, may_be_infinite=True)
        require((self.scale >= 0).all(), "a scale")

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
    check_choice(standardize, "standardize", ("auto", True, False))
    return not has_length if standardize == "auto" else bool(standardize)
