"""The first pass over training data, which may lie on other machines."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from fastnets.models.data.scaling import Moments
from fastnets.models.training.examples import Examples, Targets
from fastnets.runtime import Array


class Survey(NamedTuple):
    n_rows: int
    x_moments: Moments
    y_moments: Moments
    examples: Callable[..., Examples]
    """Takes the fields of ``Examples`` that follow the data."""


def moments_of(
    X: Array, y: Targets, weights: Array | None, n_jobs: int | None
) -> tuple[Moments, Moments]:
    y_weights = weights if y.labels is None else None
    return Moments.of(X, "X", weights, n_jobs), Moments.of(y.table, "y", y_weights, n_jobs)


class RemoteData(ABC):
    """X, y and the sample weights on a cluster. An iterative model's ``fit`` takes this as X."""

    outline: Any
    """A row with the dtype and the column names of X."""

    @abstractmethod
    def survey(self, model: Any) -> Survey:
        """Checks the data by the model's own rules."""
