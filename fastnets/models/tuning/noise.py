"""How the size of a model's errors varies from place to place, learned from held-out errors.

The size is a product of a few curves, each in one feature or in the prediction itself. A curve
joins only if it clearly helps, so errors of one size stay so.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from fastnets.models.data.records import INDEX, Record, require, require_table
from fastnets.runtime import Array

_MOST_CURVES, _FEWEST_ROWS_PER_BIN, _MOST_BINS = 4, 20, 24
_PRIOR_ROWS = 1.0  # A bin starts with this many errors of the usual size.
_COST_OF_A_BIN = 1.5  # In log likelihood.
_LARGEST_ERROR = 8.0  # In deviations. A wilder error says no more.
_ROWS_BEYOND_A_QUANTILE, _STORED_QUANTILES = 20, 500


@dataclass(frozen=True)
class NoiseModel(Record, stored_as="noise_model"):
    """For one target. The covariates are the features, and then the prediction."""

    scale: float
    columns: Array
    """Each curve's covariate."""
    knots: Array
    """A row of ascending places for each curve."""
    log_factors: Array
    quantiles: Array
    """Of an error's size, in deviations, at even steps of probability."""
    n_errors: int

    def check(self) -> None:
        (n_curves,) = require_table(self.columns, "the noise model", len(self.knots), dtypes=INDEX)
        shape = require_table(self.knots, "the noise model", n_curves, None)
        require_table(self.log_factors, "the noise model", *shape)
        require_table(self.quantiles, "the noise model", None)
        require(self.scale >= 0 and self.n_errors > 0 and all(self.columns >= 0), "the noise model")

    @classmethod
    def constant(cls, scale: float, n_errors: int) -> Self:
        none = np.empty((0, 1))
        return cls(float(scale), np.empty(0, np.intp), none, none, np.zeros(1), n_errors)

    @classmethod
    def of(cls, points: Array, predictions: Array, errors: Array) -> Self:
        """From some thousands of rows at most, each predicted without its own target.

        The errors may have been divided by what the model expects of them. ``deviations`` is then
        the factor on that.
        """
        sizes, covariates = abs(errors), np.column_stack([points, predictions])
        if not sizes.any():
            return cls.constant(0.0, len(sizes))
        n_bins = min(round(1.2 * len(sizes) ** (1 / 3)), len(sizes) // _FEWEST_ROWS_PER_BIN)
        n_bins = max(min(n_bins, _MOST_BINS), 1)
        bins = np.column_stack([_bins(column, n_bins) for column in covariates.T])
        columns: list[int] = []
        knots, curves = [], []
        while len(columns) < _MOST_CURVES and (best := _best_curve(bins, sizes, n_bins)):
            column, curve = best
            places, curve = _knots(covariates[:, column], bins[:, column], curve)
            sizes = sizes / np.exp(np.interp(covariates[:, column], places, curve))
            columns.append(column)
            knots.append(places)
            curves.append(curve)
        mean = sizes.mean()
        scale = mean * np.sqrt(np.mean(np.minimum(sizes / mean, _LARGEST_ERROR) ** 2))
        quantiles = np.quantile(
            sizes / scale, np.linspace(0, 1, min(len(sizes), _STORED_QUANTILES))
        )
        places, logs = (np.array(rows, np.float64).reshape(-1, n_bins) for rows in (knots, curves))
        return cls(float(scale), np.array(columns, np.intp), places, logs, quantiles, len(sizes))

    def deviations(self, points: Array, predictions: Array) -> Array:
        """The root mean square error to expect at each row."""
        logs = np.zeros(len(points))
        for column, knots, curve in zip(self.columns, self.knots, self.log_factors, strict=True):
            covariate = points[:, column] if column < points.shape[1] else predictions
            logs += np.interp(covariate, knots, curve)
        return self.scale * np.exp(logs)

    def reach(self, confidence: float) -> float:
        """How many deviations hold this share of the errors.

        As far out as there were errors to count, they decide. Beyond, the tail is Student's.
        """
        counted = min(confidence, 1 - _ROWS_BEYOND_A_QUANTILE / min(self.n_errors, 10_000))
        wanted = student_reach(confidence, self.n_errors - 1)
        if counted < min(confidence, 0.8) or len(self.quantiles) == 1:
            return wanted
        found = np.interp(counted, np.linspace(0, 1, len(self.quantiles)), self.quantiles)
        return float(found * wanted / student_reach(counted, self.n_errors - 1))


def student_reach(confidence: float, freedom: float) -> float:
    return float(stdtrit(max(freedom, 1), (1 + confidence) / 2))


def _bins(covariate: Array, n_bins: int) -> Array:
    """Of about equal counts. Equal values share a bin."""
    ranked = np.sort(covariate)
    ranks = np.searchsorted(ranked, covariate) + np.searchsorted(ranked, covariate, "right") - 1
    return ranks * n_bins // (2 * len(covariate))


def _best_curve(bins: Array, sizes: Array, n_bins: int) -> tuple[int, Array] | None:
    """By Laplace's likelihood, which heavy tails sway less than Gauss's would."""
    sizes = np.minimum(sizes / sizes.mean(), _LARGEST_ERROR)
    counts = np.array([np.bincount(column, minlength=n_bins) for column in bins.T])
    sums = np.array([np.bincount(column, sizes / sizes.mean(), n_bins) for column in bins.T])
    factors = (sums + _PRIOR_ROWS) / (counts + _PRIOR_ROWS)
    gains = (sums - sums / factors - counts * np.log(factors)).sum(axis=1)
    gains -= _COST_OF_A_BIN * (np.count_nonzero(counts, axis=1) - 1) / 2 + np.log(len(gains)) + 1
    best = int(gains.argmax())
    return (best, np.log(factors[best])) if gains[best] > 0 else None


def _knots(covariate: Array, bins: Array, curve: Array) -> tuple[Array, Array]:
    """Each bin's median and its value on the curve. The last stands in for the empty bins."""
    used = np.unique(bins)
    used = np.pad(used, (0, len(curve) - len(used)), "edge")
    return np.array([np.median(covariate[bins == each]) for each in used]), curve[used]
