"""Error bars from so few rows that the width and the noise are themselves in doubt.

Any one choice of them is overconfident, so the bars average over all, each by its likelihood.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax

from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.data.inputs import check_choice
from fastnets.models.data.records import Record, require, require_table
from fastnets.models.tuning.noise import student_reach
from fastnets.models.tuning.process import covariances
from fastnets.models.tuning.sample import Sample
from fastnets.runtime import Array

MOST_ROWS = 40
_WIDTHS, _NOISES = 14, np.geomspace(1e-9, 1e3, 25)
_LOG_PRIOR = np.log(_NOISES) / 4 - np.log1p(_NOISES) / 2  # Falls slowly away from a noise of 1.


@dataclass(frozen=True)
class FewRows(Record, stored_as="few_rows"):
    kernel: str
    points: Array
    """In widths of the fitted kernel."""
    targets: Array
    weights: Array
    """Where a new observation has a weight of 1."""

    def check(self) -> None:
        check_choice(self.kernel, "kernel", RADIAL_FUNCTIONS)
        n, _ = require_table(self.points, "the rows for error bars", None, None)
        require_table(self.targets, "the rows for error bars", n, None)
        require_table(self.weights, "the rows for error bars", n)
        require(n <= MOST_ROWS and self.weights.min() > 0, "the rows for error bars")

    @classmethod
    def of(cls, sample: Sample, kernel: str, points: Array, targets: Array) -> Self | None:
        """None if the sample has too many rows. The arrays have all the rows that it came from."""
        if len(sample) > MOST_ROWS:
            return None
        weights = sample.weights * sample.weight_unit / sample.redundancy
        return cls(kernel, points[sample.rows], targets[sample.rows], weights)

    def deviations(self, points: Array, values: Array, adds_noise: bool) -> Array:
        """The root mean square of the truth less ``values``, with a column for each target."""
        origin, spread = self.targets[0], float(np.linalg.norm(self.points.std(axis=0))) or 1.0
        sizes = abs(self.targets - origin).max(axis=0)
        targets, values = (
            (each - origin) / (sizes + (sizes == 0)) for each in (self.targets, values)
        )
        widths = np.geomspace(min(1, spread / 4) / 2, max(1, 4 * spread) * 2, _WIDTHS)
        parts = [self._at(width, targets, points, values, adds_noise) for width in widths]
        log_chances, squares = map(np.concatenate, zip(*parts, strict=True))
        return sizes * np.sqrt((softmax(log_chances, axis=0)[:, None] * squares).sum(axis=0))

    def reaches(self, confidence: float, adds_noise: bool) -> Array:
        """In deviations, which already allow for Student's tails."""
        freedom = max(len(self.points) - 1, 3)
        reach = student_reach(confidence, freedom) * (1 - 2 / freedom) ** 0.5
        return np.full(self.targets.shape[1], reach)

    def _at(
        self, width: float, targets: Array, points: Array, values: Array, adds_noise: bool
    ) -> tuple[Array, Array]:
        """For each noise, the targets' log likelihoods, and the mean squares at the points."""
        n, own, unit = len(targets), self.points / width, self.weights.mean()
        prior = covariances(self.kernel, own, own)
        inverses = np.linalg.inv(prior + _NOISES[:, None, None] * np.diag(unit / self.weights))
        levels = inverses.sum(axis=2, keepdims=True)
        certainties = levels.sum(axis=1, keepdims=True)
        means = levels.mT @ targets / certainties
        duals = inverses @ (targets - means)
        sums = np.maximum(np.sum(duals * (targets - means), axis=1), 1e-30)
        log_volumes = np.linalg.slogdet(inverses)[1][:, None] - np.log(certainties[:, 0])
        log_chances = _LOG_PRIOR[:, None] + (log_volumes - (n - 1) * np.log(sums)) / 2
        cross = covariances(self.kernel, points / width, own)
        variances = prior[0, 0] - np.sum(cross @ inverses * cross, axis=2, keepdims=True)
        variances = np.maximum(variances + (1 - cross @ levels) ** 2 / certainties, 0)
        variances += adds_noise * unit * _NOISES[:, None, None]
        squares = (
            variances * sums[:, None] / max(n - 3, 0.5) + (means + cross @ duals - values) ** 2
        )
        return log_chances, squares

    @property
    def numbers_per_query(self) -> int:
        return len(_NOISES) * (len(self.points) + _WIDTHS * self.targets.shape[1])
