"""What a committee's outputs are to match, and how its mistakes are scored."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import log_softmax

from fastnets.models.data.scaling import Moments, Scaling
from fastnets.models.estimator.outputs import Classes, Outputs
from fastnets.models.tables.tails import tamed, without_wild
from fastnets.models.training.examples import Targets
from fastnets.runtime import Array

_USUAL_DELTA, _LEAST_DELTA = 10.0, 0.3  # In deviations.
_NEAR_ZERO = 3.0  # In deviations.
_ROWS_TO_BE_REAL = 8
_HEAVY_TAIL = 3.0  # In interquartile ranges.


@dataclass(frozen=True)
class Goal:
    loss: str
    scaling: Scaling
    typical: Array
    """The best constant outputs."""
    is_skewed: bool = False
    """Whether the targets start at or just above zero, with long tails. They are not centred."""
    huber_delta: float = _USUAL_DELTA
    """An error beyond this counts in proportion, and not by its square."""

    @classmethod
    def of(cls, outputs: Outputs, y: Targets, weights: Array | None) -> Self:
        if isinstance(outputs, Classes):
            return cls._of_classes(outputs, y, weights)
        tame = tamed(y.table)
        moments = Moments.of(tame, "y", weights, 1)
        scaling = Scaling.standard(moments)
        standard = (tame - scaling.shift) / scaling.scale
        skews = np.mean(standard**3, axis=0)
        least, reach = tame.min(axis=0) / scaling.scale, _reach(y.table, scaling)
        if least.min() < 0 or least.max() > _NEAR_ZERO or skews.min() < 1:
            return cls("huber", scaling, np.zeros(len(skews)), False, _delta(standard, reach))
        uncentred = Scaling(0 * skews, scaling.scale)
        return cls("huber", uncentred, moments.mean / scaling.scale, True, reach)

    @classmethod
    def _of_classes(cls, classes: Classes, y: Targets, weights: Array | None) -> Self:
        if y.labels is None:
            shares = np.average(y.table, axis=0, weights=weights)
        else:
            shares = np.bincount(y.labels, weights, classes.n_outputs)
            shares = shares / shares.sum()
        shares, units = shares.clip(1e-9, 1 - 1e-9), Scaling.identity(len(shares))
        if classes.form == "multilabel":
            return cls("logistic", units, np.log(shares / (1 - shares)))
        return cls("softmax", units, np.log(shares))

    @property
    def is_regression(self) -> bool:
        return self.loss == "huber"

    @property
    def has_rare_extremes(self) -> bool:
        return self.huber_delta > _USUAL_DELTA

    def mean_loss(self, outputs: Array, targets: Array, weights: Array) -> float:
        if self.is_regression:
            clipped = (outputs - targets).clip(-self.huber_delta, self.huber_delta)
            terms = clipped * (outputs - targets - clipped / 2)
        elif self.loss == "logistic":
            terms = np.logaddexp(0, outputs) - targets * outputs
        else:
            terms = -targets * log_softmax(outputs, axis=1)
        return float((terms.sum(axis=1) * weights).sum() / weights.sum())

    def surprise(self, outputs: Array, targets: Array, weights: Array) -> float:
        """Minus the rows' log-likelihood, but for a constant."""
        loss, n_rows = self.mean_loss(outputs, targets, weights), weights.sum() ** 2
        return (
            n_rows / (weights**2).sum() * (np.log(loss + 1e-12) / 2 if self.is_regression else loss)
        )


def _reach(targets: Array, scaling: Scaling) -> float:
    """A delta that takes in the large targets that recur, since they are part of the mean."""
    sizes = np.sort(abs(without_wild(targets) - scaling.shift) / scaling.scale, axis=0)
    return max(float(sizes[-_ROWS_TO_BE_REAL:][0].max()), _USUAL_DELTA)


def _delta(targets: Array, reach: float) -> float:
    """A low one would bias the mean under skewed noise, so it needs heavy tails on both sides."""
    lowest, low, median, high, highest = np.quantile(targets, [0.005, 0.25, 0.5, 0.75, 0.995], 0)
    tails, ranges = np.minimum(highest - median, median - lowest), high - low
    are_heavy = (tails > _HEAVY_TAIL * ranges) & (ranges > 0)
    return max(float(ranges.max()), _LEAST_DELTA) if are_heavy.all() else reach
