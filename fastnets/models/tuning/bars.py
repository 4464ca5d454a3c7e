"""Error bars in the shape that a Gaussian process gives them, and of the size that errors had."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fastnets.models.data.inputs import check_choice, check_real
from fastnets.models.data.records import Record, require, require_table
from fastnets.models.tuning.groups import fences
from fastnets.models.tuning.noise import NoiseModel, student_reach
from fastnets.runtime import Array

_ROWS_PER_PARAMETER = 4


@dataclass(frozen=True)
class ErrorBars(Record, stored_as="error_bars"):
    """A deviation is a size times the root of the process's variance, in the kernel's units."""

    sizes: tuple[NoiseModel, ...]
    """One for each target, in the user's units, as their covariates are."""
    noises: Array
    """The variance that a new observation adds."""
    doubts: Array
    """The share of that which may be the fit's own error, such as detail too fine for the rows."""

    def check(self) -> None:
        require_table(self.noises, "the error bars", len(self.sizes))
        require_table(self.doubts, "the error bars", len(self.sizes))
        require(all(isinstance(size, NoiseModel) for size in self.sizes), "the error bars")

    @classmethod
    def of(
        cls, X: Array, predictions: Array, scores: Array, leverages: Array, noises: Array
    ) -> Self:
        """``scores`` are held-out errors, over the roots of the variances that the process gave.

        A fit that spends a parameter on every fourth row cannot tell noise from detail.
        """
        leverage = leverages.mean(axis=0)
        doubts = (_ROWS_PER_PARAMETER * leverage) ** 3 + _share_due_to_strays(scores, leverage)
        pairs = zip(predictions.T, scores.T, strict=True)
        return cls(tuple(NoiseModel.of(X, *pair) for pair in pairs), noises, np.clip(doubts, 0, 1))

    @classmethod
    def constant(cls, scales: ArrayLike, noises: Array, n_rows: int) -> Self:
        sizes = tuple(NoiseModel.constant(scale, n_rows) for scale in np.ravel(scales))
        return cls(sizes, noises, np.zeros_like(noises))

    def deviations(self, X: Array, values: Array, variances: Array, adds_noise: bool) -> Array:
        """The arrays but X have a column for each target."""
        pairs = zip(self.sizes, values.T, strict=True)
        sizes = np.column_stack([size.deviations(X, column) for size, column in pairs])
        return sizes * np.sqrt(variances + (1 if adds_noise else self.doubts) * self.noises)

    def reaches(self, confidence: float, adds_noise: bool) -> Array:
        """In deviations. A fit averages many errors, and so has no heavy tails of its own."""
        if adds_noise:
            return np.array([size.reach(confidence) for size in self.sizes])
        return np.array([student_reach(confidence, size.n_errors - 1) for size in self.sizes])


def _share_due_to_strays(scores: Array, leverage: Array) -> Array:
    """Of the other rows' squared errors, which may be none of their own noise.

    A fit spreads a stray's square by its leverage, and the alpha that damps it costs as much again.
    """
    scores = np.nan_to_num(scores)
    scores = scores / np.maximum(abs(scores).max(axis=0), 1e-300)
    low, high = fences(scores)
    is_usual, squares = (low <= scores) & (scores <= high), scores**2
    wild, usual = (squares.sum(axis=0, where=each) for each in (~is_usual, is_usual))
    return 2 * leverage * wild / np.maximum(usual, 1e-100)


def check_interval(confidence: float, kind: str) -> tuple[float, bool]:
    """The confidence, and whether the interval is for a new observation."""
    check_choice(kind, "kind", ("prediction", "confidence"))
    return check_real(confidence, "confidence", "(0, 1)"), kind == "prediction"


def interval(values: Array, deviations: Array, reaches: Array) -> tuple[Array, Array]:
    margins = deviations * reaches.reshape(values.shape[1:]).astype(values.dtype)
    return values - margins, values + margins
