"""The hidden layer of an RBF network, as a transformer."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from fastnets.kernels.examples import Order
from fastnets.models.data.arrays import compute_dtype
from fastnets.models.data.frames import naming_columns
from fastnets.models.data.inputs import as_sample_weight
from fastnets.models.data.scaling import Moments, Scaling
from fastnets.models.estimator.base import Transformer, as_targets, seed_from
from fastnets.models.estimator.state import all_or_nothing, learned
from fastnets.models.rbf.design import Design, through
from fastnets.models.rbf.fitted import FeaturesFit
from fastnets.models.rbf.recipe import LayerRecipe
from fastnets.models.training.examples import Examples, Targets
from fastnets.runtime import Array

_AUTOMATIC_CENTERS, _MOST_CLASSES = 100, 20


class RBFFeatures(ClassNamePrefixFeaturesOutMixin, Transformer):
    """Maps a row x to the values φ(‖x − tⱼ‖) of radial units, which are placed among the rows.

    Parameters
    ----------
    n_centers : int or "auto", default="auto"
        "auto" is 100. There are never more centres than distinct rows.
    sigma : float, "auto" or "dmax", default="auto"
        "auto" is the typical distance from a row to its second nearest centre.
    norm : "auto", "diagonal", "full", None or array-like of shape (k, n_features), default="auto"
        As for ``RBFNetworkRegressor``. It is learned only if ``fit`` is given y.
    covariance : {"spherical", "diagonal", "full"}, default="spherical"
        Unless spherical, each unit has the proportions of the rows nearest to it.
    centers, kernel, standardize, random_state, n_jobs
        As for ``RBFNetworkRegressor``.

    Attributes
    ----------
    centers_, sigmas_, precisions_, n_centers_, norm_
        As for ``RBFNetworkRegressor``.
    """

    random_state: Any
    n_jobs: int | None
    _fitted: FeaturesFit

    centers_ = learned()
    sigmas_ = learned()
    precisions_ = learned()
    n_centers_ = learned()
    norm_ = learned()

    def __init__(
        self,
        n_centers: int | str = "auto",
        *,
        centers: ArrayLike | str = "kmeans",
        kernel: str = "gaussian",
        sigma: float | str = "auto",
        norm: ArrayLike | str | None = "auto",
        covariance: str = "spherical",
        standardize: bool | str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._remember(locals())

    @all_or_nothing
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Places the units. y, of values or class labels, serves only to learn the norm."""
        recipe, X = LayerRecipe.of(self), self._start_fit(X)
        weights, seed = as_sample_weight(sample_weight, len(X)), seed_from(self.random_state)
        moments = Moments.of(X, "X", weights, self.n_jobs)
        count, targets = recipe.count(len(X), X.shape[1], _AUTOMATIC_CENTERS), None
        if y is not None and isinstance(recipe.norm, str):
            targets = _values_or_classes(y, len(X))
        elif isinstance(recipe.norm, str) and recipe.norm in ("diagonal", "full"):
            raise ValueError(f"norm={recipe.norm!r} is learned from targets, but y is None.")
        columns = targets or Targets(np.broadcast_to(0.0, (len(X), 1)))
        y_moments = Moments.of(columns.table, "y", None, self.n_jobs)
        units = recipe.scaling(moments), Scaling.standard(y_moments), compute_dtype(X)
        order, mean_weight = Order(len(X), seed=seed), moments.weight / len(X)
        examples = Examples(X, columns, weights, *units, self.n_jobs, order, mean_weight)
        design = Design.of(recipe, examples, targets is not None, solves=False)
        layer, _ = design.layer(count, through(examples, design.matrix), None, fits_shapes=True)
        self._fitted = recipe.in_users_units(layer, examples.x_scaling, design.matrix)
        return self

    @naming_columns
    def transform(self, X: ArrayLike) -> Array:
        """The units' values, of shape (n_samples, n_centers_)."""
        return self._fitted.transform(self._check_X(X), self.n_jobs)

    @property
    def _n_features_out(self) -> int:
        return self.n_centers_


def _values_or_classes(y: ArrayLike, n_rows: int) -> Targets:
    """Text and a few whole numbers are classes. The commonest get a column of 0 and 1 each."""
    column = np.asarray(y)
    if column.shape == (n_rows,):
        is_text = column.dtype.kind in "US" or isinstance(column[0], str)
        values = column.astype(str) if is_text else as_targets(y, n_rows)
        names, labels, counts = np.unique(values, return_inverse=True, return_counts=True)
        if is_text or (len(names) <= min(_MOST_CLASSES, n_rows / 4) and not (names % 1).any()):
            commonest = np.argsort(-counts, kind="stable")[:_MOST_CLASSES]
            return Targets(np.equal.outer(np.arange(len(names)), commonest) * 1.0, labels)
    return Targets(as_targets(y, n_rows).reshape(n_rows, -1))
