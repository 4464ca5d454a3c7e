"""From a user's X and y to examples in standard units, wherever the data lies."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from fastnets.kernels.examples import Order
from fastnets.models.data.arrays import compute_dtype, for_random_access
from fastnets.models.data.inputs import as_sample_weight, refuse_non_finite
from fastnets.models.data.scaling import Moments, Scaling, result_dtype
from fastnets.models.estimator.outputs import Classes, Outputs, Values
from fastnets.models.training.examples import Examples, Targets
from fastnets.models.training.outliers import without_strays
from fastnets.models.training.progress import TrainingState
from fastnets.models.training.units import revised_units
from fastnets.runtime import Array

# Before this, partial_fit has learned less than it would lose by keeping its guess of the units.
_ROWS_WORTH_KEEPING = 32


class Reading(NamedTuple):
    """How a model reads its data."""

    outputs: Outputs
    x_scaling: Callable[[Moments], Scaling]
    y_scaling: Callable[[Moments], Scaling]
    class_weight: Any = None
    ignores_strays: bool = False
    """Whether the targets' units are those of their bulk."""

    def class_factors(self, totals: Callable[[int], Array]) -> Array | None:
        """``totals(n_classes)`` sums the sample weights of each class."""
        if self.class_weight is None:
            return None
        if not isinstance(self.outputs, Classes) or self.outputs.form != "labels":
            raise ValueError("class_weight needs one label for each row; use sample_weight.")
        return self.outputs.factors(self.class_weight, totals(len(self.outputs.names)))

    def rows(self, X: Array, y: Any, name: str, sample_weight: Any) -> tuple[Targets, Array | None]:
        """The targets and weights of rows that this process holds."""
        targets = self.outputs.targets(X, y, name)
        weights = as_sample_weight(sample_weight, len(X))
        factors = self.class_factors(lambda n: np.bincount(np.asarray(targets.labels), weights, n))
        if factors is not None:
            weights = as_sample_weight(targets.weighted(factors, weights), len(X))
        return targets, weights


class Survey(NamedTuple):
    """What the first pass over training data finds."""

    X: Any
    y: Targets
    """These two need only tell the shape and the dtypes."""
    x_moments: Moments
    y_moments: Moments
    examples: Callable[..., Examples]
    """Takes the fields of ``Examples`` that follow the data."""

    def without_strays(self, n_jobs: int | None) -> "Survey":
        x, y = Scaling.standard(self.x_moments), Scaling.identity(len(self.y_moments.mean))
        sample = self.examples(x, y, np.dtype(np.float64), n_jobs, Order(len(self.X))).sample()
        return self._replace(y_moments=without_strays(self.y_moments, sample.y[sample.weights > 0]))


class TrainingData(ABC):
    """X, y and the sample weights. An estimator's ``fit`` also takes this in place of X."""

    outline: Any
    """X, or a row with its dtype and column names."""

    @abstractmethod
    def values(self) -> Values:
        """What y holds, for a regressor."""

    @abstractmethod
    def classes(self, known: Any = None) -> Classes:
        """The same for a classifier."""

    @abstractmethod
    def survey(self, reading: Reading, n_jobs: int | None) -> Survey:
        """Checks all the rows."""


@dataclass(frozen=True)
class LocalData(TrainingData):
    outline: Array
    y: Any
    sample_weight: Any

    def values(self) -> Values:
        return Values.of(self.y, len(self.outline))

    def classes(self, known: Any = None) -> Classes:
        return Classes.of(self.y, len(self.outline), known)

    def survey(self, reading: Reading, n_jobs: int | None) -> Survey:
        X = for_random_access(self.outline, n_jobs)
        targets, weights = reading.rows(X, self.y, "y", self.sample_weight)
        moments = moments_of(X, targets, weights, n_jobs)
        return Survey(self.outline, targets, *moments, partial(Examples, X, targets, weights))


def moments_of(
    X: Array, y: Targets, weights: Array | None, n_jobs: int | None
) -> tuple[Moments, Moments]:
    y_weights = weights if y.labels is None else None
    return Moments.of(X, "X", weights, n_jobs), Moments.of(y.table, "y", y_weights, n_jobs)


class Resumable(Protocol):
    """The fit from which training goes on."""

    @property
    def training(self) -> TrainingState: ...

    def restated(self, x_scaling: Scaling, y_scaling: Scaling) -> Array:
        """Parameters that predict in these units what the fit's own do in the old ones."""


@dataclass(frozen=True)
class TrainingSet:
    examples: Examples
    state: TrainingState
    """With the units of these examples."""
    validation: Examples | None = None

    def validated_on(self, X: Array, y: Any, reading: Reading) -> "TrainingSet":
        X = for_random_access(X)
        refuse_non_finite(X, "X_val")
        targets, weights = reading.rows(X, y, "y_val", None)
        mean_weight = 1.0 if weights is None else float(weights.mean())
        held = replace(self.examples.with_rows(X, targets, weights), mean_weight=mean_weight)
        return replace(self, validation=held)


def first_set(survey: Survey, reading: Reading, seed: int, n_jobs: int | None) -> TrainingSet:
    n, is_regression = len(survey.X), isinstance(reading.outputs, Values)
    x_units = revised_units(None, survey.x_moments, n, reading.x_scaling, False)
    y_units = revised_units(None, survey.y_moments, n, reading.y_scaling, False)
    dtype = compute_dtype(survey.X.dtype)
    if is_regression:
        dtype = result_dtype(survey.X, survey.y.table, survey.y_moments)
    return _training_set(
        survey, TrainingState(seed, x_units, y_units, is_guarded=True), dtype, n_jobs
    )


def further_set(
    survey: Survey, reading: Reading, before: Resumable, adds: bool, n_jobs: int | None
) -> TrainingSet:
    """For rows that add to the earlier ones, or replace them. What was learned is kept."""
    old, n = before.training, len(survey.X)
    x_units = revised_units(old.x_units, survey.x_moments, n, reading.x_scaling, adds)
    y_units = revised_units(old.y_units, survey.y_moments, n, reading.y_scaling, adds)
    state = replace(old, x_units=x_units, y_units=y_units)
    is_new = adds and old.x_units.n_rows < _ROWS_WORTH_KEEPING
    has_moved = not (x_units.scales_like(old.x_units) and y_units.scales_like(old.y_units))
    if has_moved and not is_new and old.x_units.moments.varies.any():
        parameters = before.restated(x_units.scaling, y_units.scaling)
        state = replace(state, progress=old.progress.moved_to(parameters))
    return _training_set(survey, state, old.progress.state.dtype, n_jobs)


def _training_set(
    survey: Survey, state: TrainingState, dtype: np.dtype, n_jobs: int | None
) -> TrainingSet:
    x, order = state.x_units, Order(len(survey.X), seed=state.seed)
    units = x.scaling, state.y_units.scaling, dtype
    return TrainingSet(survey.examples(*units, n_jobs, order, x.moments.weight / x.n_rows), state)
