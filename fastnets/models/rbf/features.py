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
from fastnets.models.estimator.base import Transformer, seed_from
from fastnets.models.estimator.state import all_or_nothing, learned
from fastnets.models.rbf.fitted import FeaturesFit
from fastnets.models.rbf.recipe import LayerRecipe
from fastnets.models.rbf.sampling import sample_of, sample_size
from fastnets.models.rbf.tuning import local_sigma
from fastnets.models.training.examples import Examples, Targets
from fastnets.runtime import Array

_AUTOMATIC_CENTERS = 100


class RBFFeatures(ClassNamePrefixFeaturesOutMixin, Transformer):
    """Maps a row x to the values φ(‖x − tⱼ‖) of radial units, which are placed without targets.

    Parameters
    ----------
    n_centers : int or "auto", default="auto"
        "auto" is 100. There are never more centres than distinct rows.
    sigma : float, "auto" or "dmax", default="auto"
        "auto" is the typical distance from a row to its second nearest centre.
    covariance : {"spherical", "diagonal", "full"}, default="spherical"
        Unless spherical, each unit has the proportions of the rows nearest to it.
    centers, kernel, standardize, random_state, n_jobs
        As for ``RBFNetworkRegressor``.

    Attributes
    ----------
    centers_, sigmas_, precisions_, n_centers_
        As for ``RBFNetworkRegressor``.
    """

    random_state: Any
    n_jobs: int | None
    _fitted: FeaturesFit

    centers_ = learned()
    sigmas_ = learned()
    precisions_ = learned()
    n_centers_ = learned()

    def __init__(
        self,
        n_centers: int | str = "auto",
        *,
        centers: ArrayLike | str = "kmeans",
        kernel: str = "gaussian",
        sigma: float | str = "auto",
        covariance: str = "spherical",
        standardize: bool | str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self._remember(locals())

    @all_or_nothing
    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Places the units. y is ignored."""
        recipe, X = LayerRecipe.of(self), self._start_fit(X)
        weights, seed = as_sample_weight(sample_weight, len(X)), seed_from(self.random_state)
        moments = Moments.of(X, "X", weights, self.n_jobs)
        scaling, no_targets = recipe.scaling(moments), Targets(np.broadcast_to(0.0, (len(X), 1)))
        units = scaling, Scaling.identity(1), compute_dtype(X)
        order, mean_weight = Order(len(X), seed=seed), moments.weight / len(X)
        examples = Examples(X, no_targets, weights, *units, self.n_jobs, order, mean_weight)
        count = recipe.count(len(X), X.shape[1], _AUTOMATIC_CENTERS)
        sample = sample_of(examples, sample_size(count))
        layer = recipe.place(count, sample, examples, fits_shapes=True)
        sigma = recipe.given_sigma(layer) or local_sigma(layer, sample.X, self.n_jobs)
        self._fitted = recipe.in_users_units(layer.widened(sigma), scaling)
        return self

    @naming_columns
    def transform(self, X: ArrayLike) -> Array:
        """The units' values, of shape (n_samples, n_centers_)."""
        return self._fitted.transform(self._check_X(X), self.n_jobs)

    @property
    def _n_features_out(self) -> int:
        return self.n_centers_
