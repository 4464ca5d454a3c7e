"""Codes for real values in which near values have near codes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin

from fastnets.models.data.arrays import compute_dtype
from fastnets.models.data.blocks import in_blocks
from fastnets.models.data.frames import naming_columns
from fastnets.models.data.inputs import as_matrix, check_integer, finite, refuse_non_finite
from fastnets.models.data.records import Fit, require_table
from fastnets.models.data.scaling import spans_more_than_rounding
from fastnets.models.estimator.base import Transformer
from fastnets.models.estimator.state import all_or_nothing, learned
from fastnets.runtime import Array


@dataclass(frozen=True)
class ThermometerFit(Fit, stored_as="thermometer_fit"):
    low: Array
    high: Array
    n_bits: int

    def check(self) -> None:
        require_table(self.high, "high_", *require_table(self.low, "low_", None))
        check_integer(self.n_bits, "n_bits")

    @property
    def typical_row(self) -> Array:
        return self.low

    def encode(self, X: Array) -> Array:
        thresholds = self._between((np.arange(self.n_bits)[:, None] + 0.5) / self.n_bits).T
        thresholds[self.low == self.high] = np.inf
        shape = (thresholds.size,)
        return in_blocks(lambda rows: rows[:, :, None] >= thresholds, X, shape, compute_dtype(X))

    def decode(self, codes: Array) -> Array:
        n_columns = len(self.low) * self.n_bits
        if codes.shape[1] != n_columns:
            raise ValueError(f"X has {codes.shape[1]} bits, but codes have {n_columns}.")
        bits = finite(codes, "X", compute_dtype(codes)).reshape(len(codes), -1, self.n_bits)
        return self._between(bits.clip(0, 1).mean(axis=2, dtype=np.float64)).astype(bits.dtype)

    def _between(self, fractions: Array) -> Array:
        return self.low * (1 - fractions) + self.high * fractions


class ThermometerEncoder(Transformer):
    """Turns each feature into ``n_bits`` bits, of which the first few are 1.

    The range is cut into ``n_bits`` equal parts, and a value lights as many bits as it covers
    parts, rounded. So the Hamming distance of two codes tracks the distance of their values.

    Parameters
    ----------
    n_bits : int, default=10
    value_range : (low, high), optional
        Numbers, or one for each feature. By default, each feature's range in ``fit``. Values beyond
        it get the code of its end.

    Attributes
    ----------
    low_, high_ : ndarray of shape (n_features,)
    """

    _fitted: ThermometerFit

    low_ = learned()
    high_ = learned()

    def __init__(self, n_bits: int = 10, value_range: Any = None) -> None:
        self.n_bits = n_bits
        self.value_range = value_range

    @all_or_nothing
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn each feature's range."""
        X, n_bits = self._start_fit(X), check_integer(self.n_bits, "n_bits")
        refuse_non_finite(X, "X")
        ends = np.array([X.min(axis=0), X.max(axis=0)], np.float64)
        ends[1] = np.where(spans_more_than_rounding(X, *ends), ends[1], ends[0])
        if self.value_range is not None:
            try:
                ends[0], ends[1] = self.value_range
            except (TypeError, ValueError):
                ends[:] = np.nan
            if not (np.isfinite(ends).all() and (ends[0] < ends[1]).all()):
                raise ValueError(
                    "value_range must be a finite (low, high) with low < high, each a number or "
                    f"one for each feature, got {self.value_range!r}."
                )
        self._fitted = ThermometerFit(ends[0], ends[1], n_bits)
        return self

    @naming_columns
    def transform(self, X: ArrayLike) -> Array:
        """The features' codes, side by side."""
        return self._fitted.encode(self._check_X(X))

    @naming_columns
    def inverse_transform(self, X: ArrayLike) -> Array:
        """The values that codes stand for. Bits between 0 and 1 count in part."""
        return self._fitted.decode(as_matrix(X, "X"))

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Names such as ``price_0`` for the bits."""
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        bits = range(self._fitted.n_bits)
        return np.array([f"{name}_{bit}" for name in names for bit in bits], object)
