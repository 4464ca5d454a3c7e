"""What the plots read from the user's data and models."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from fastnets.models.data.inputs import (
    as_matrix,
    as_numeric,
    check_integer,
    refuse_non_finite,
)
from fastnets.models.estimator.base import as_targets
from fastnets.runtime import Array

_MOST_POINTS = 5000


class Rows:
    """The user's X: its names, its extent, and the sample of it that is drawn."""

    def __init__(self, X: Any, n_features: int) -> None:
        values = as_numeric(X, "X")
        values = as_matrix(values[:, None] if values.ndim == 1 else values, "X")
        if values.shape[1] != n_features:
            needed = "1 feature" if n_features == 1 else f"{n_features} features"
            raise ValueError(f"This plot needs {needed}, but X has {values.shape[1]}.")
        refuse_non_finite(values, "X")
        self.names, self.count = names_of(X), len(values)
        self._frame = X.to_frame() if hasattr(X, "to_frame") else X
        self._extent = np.array([values.min(axis=0), values.max(axis=0)], np.float64)
        size = min(self.count, _MOST_POINTS)
        self.sample = np.sort(np.random.default_rng(0).choice(self.count, size, replace=False))
        self.shown, self.dot_size = values[self.sample], min(350 / size**0.5, 24)

    def targets(self, y: ArrayLike) -> Array:
        """Those of the sample, a row for each target."""
        return as_targets(y, self.count)[self.sample].reshape(len(self.sample), -1).T

    def grid(self, model: Any, resolution: int, margin: float) -> tuple[tuple[Array, ...], Any]:
        """A mesh over the rows, and its points in the form in which the model was given X."""
        low, high = self._extent
        room = np.where(high > low, margin * (high - low), 0.05 * abs(low) + (low == 0))
        ticks = np.linspace(low - room, high + room, check_integer(resolution, "resolution", 2))
        mesh = np.meshgrid(*ticks.T)
        columns = [coordinate.ravel() for coordinate in mesh]
        if self.names and hasattr(model, "feature_names_in_"):
            return mesh, type(self._frame)(dict(zip(self._frame.columns, columns, strict=True)))
        return mesh, np.column_stack(columns)

    def scatter(self, ax: Axes, **colors: Any) -> None:
        x, y = self.shown.T
        ax.scatter(x, y, self.dot_size, edgecolors="white", lw=0.4, **colors)


def learned(model: Any, attribute: str, remedy: str) -> Any:
    check_is_fitted(model)
    values = getattr(model, attribute, [])
    if not len(values):
        raise ValueError(f"This {type(model).__name__} has no {attribute}, which needs {remedy}.")
    return values


def classifies(model: Any) -> bool:
    return hasattr(model, "fit") and is_classifier(model)


def predict(model: Any, queries: Any) -> Array:
    return model(queries) if callable(model) else model.predict(queries)


def names_of(table: Any) -> list[str]:
    """The names of a frame's columns, or of a series."""
    names = list(getattr(table, "columns", [getattr(table, "name", None)]))
    return names if all(isinstance(name, str) for name in names) else []
