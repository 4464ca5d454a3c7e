"""Codes for real values in which near values have near codes."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin

from fastnets.models.data.arrays import compute_dtype
from fastnets.models.data.inputs import (
    as_matrix,
    check_integer,
    finite,
    finite_blocks,
    refuse_non_finite,
)
from fastnets.models.estimator.base import Transformer
from fastnets.models.estimator.state import all_or_nothing
from fastnets.runtime import Array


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

    def __init__(self, n_bits: int = 10, value_range: Any = None) -> None:
        self.n_bits = n_bits
        self.value_range = value_range

    @all_or_nothing
    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Learn each feature's range."""
        X, n_bits = self._start_fit(X), check_integer(self.n_bits, "n_bits")
        refuse_non_finite(X, "X")
        ends = np.array([X.min(axis=0), X.max(axis=0)], np.float64)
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
        self.low_, self.high_ = ends
        self._fractions_ = (np.arange(n_bits) + 0.5) / n_bits
        return self

    def transform(self, X: ArrayLike) -> Array:
        """The features' codes, side by side."""
        X = self._check_X(X)
        codes = np.empty((*X.shape, self._fractions_.size), compute_dtype(X))
        thresholds = self._between(self._fractions_[:, None]).T
        thresholds[self.low_ == self.high_] = np.inf
        for rows, block in finite_blocks(X, "X", codes.dtype):
            np.greater_equal(block[:, :, None], thresholds, out=codes[rows])
        return codes.reshape(len(X), -1)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """The values that codes stand for. Bits between 0 and 1 count in part."""
        self._check_fitted()
        X, n_bits = as_matrix(X, "X"), self._fractions_.size
        if X.shape[1] != self.n_features_in_ * n_bits:
            raise ValueError(
                f"X has {X.shape[1]} bits, but codes have {self.n_features_in_ * n_bits}."
            )
        bits = finite(X, "X", compute_dtype(X)).reshape(len(X), -1, n_bits)
        return self._between(bits.clip(0, 1).mean(axis=2, dtype=np.float64)).astype(bits.dtype)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Names such as ``price_0`` for the bits."""
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        bits = range(self._fractions_.size)
        return np.array([f"{name}_{bit}" for name in names for bit in bits], object)

    def _between(self, fractions: Array) -> Array:
        return self.low_ * (1 - fractions) + self.high_ * fractions
