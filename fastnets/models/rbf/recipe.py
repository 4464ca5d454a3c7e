"""The parameters that RBF networks and RBF features share, and the hidden layer they ask for."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from fastnets.kernels.examples import Chunk
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.kernels.rbf.shapes import SHAPES
from fastnets.models.data.inputs import (
    as_matrix,
    check_choice,
    check_integer,
    check_real,
    finite,
    is_auto,
)
from fastnets.models.data.norm import squared_up
from fastnets.models.data.scaling import Moments, Scaling, scales_features
from fastnets.models.rbf.centers import (
    dmax_sigma,
    kmeans_centers,
    random_centers,
    shaped_by_clusters,
)
from fastnets.models.rbf.fitted import FeaturesFit, RBFFit, layer_points
from fastnets.models.rbf.layer import HiddenLayer
from fastnets.models.rbf.sampling import refuse_unsquarable
from fastnets.models.training.chunks import head
from fastnets.models.training.examples import Examples
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads, refuse_oversized

_KMEANS_ROWS_PER_CENTER, _FEWEST_KMEANS_ROWS = 12, 4096


@dataclass(frozen=True)
class LayerRecipe:
    n_centers: int | str
    centers: Any
    kernel: str
    sigma: float | str
    norm: Any
    covariance: str
    standardize: bool | str

    @classmethod
    def of(cls, model: Any) -> Self:
        return cls(*(getattr(model, field.name) for field in fields(cls)))

    def __post_init__(self) -> None:
        check_choice(self.kernel, "kernel", ("auto", *RADIAL_FUNCTIONS))
        check_choice(self.covariance, "covariance", SHAPES)
        check_choice(self.standardize, "standardize", ("auto", True, False))
        if isinstance(self.centers, str):
            check_choice(self.centers, "centers, if not an array,", ("kmeans", "random"))
        else:
            as_matrix(self.centers, "centers")
        if isinstance(self.sigma, str):
            check_choice(self.sigma, "sigma, if not a number,", ("auto", "dmax"))
        else:
            check_real(self.sigma, "sigma", "(0, inf)")
        if not is_auto(self.n_centers):
            check_integer(self.n_centers, "n_centers, if not 'auto',")

    @property
    def asked(self) -> int | str:
        """The number of centres, or "auto"."""
        return self.n_centers if isinstance(self.centers, str) else len(self.centers)

    def refuse_other_than(self, fit: RBFFit) -> None:
        layer = fit.hidden.layer
        had: dict[str, Any] = {"kernel": layer.kernel, "covariance": layer.covariance}
        had["n_centers"] = fit.asked_centers
        kernel = layer.kernel if self.kernel == "auto" else self.kernel
        if [*had.values()] != [kernel, self.covariance, self.asked]:
            raise ValueError(f"Cannot go on from a network with {had}; fit a clone instead.")

    def scaling(self, moments: Moments) -> Scaling:
        """Distances do not depend on the origin, so it always moves to the mean."""
        has_length = not (isinstance(self.sigma, str) and isinstance(self.norm, str | None))
        if scales_features(self.standardize, has_length):
            return Scaling.standard(moments)
        return Scaling(moments.mean, np.ones_like(moments.mean))

    def count(self, n_rows: int, n_features: int, automatic: int) -> int:
        if not isinstance(self.centers, str):
            count = len(as_matrix(self.centers, "centers"))
            if self.n_centers not in ("auto", count):
                raise ValueError(f"n_centers={self.n_centers}, but centers has {count} rows.")
        elif self.n_centers == "auto":
            count = min(automatic, n_rows)
        elif (count := int(self.n_centers)) > n_rows:
            raise ValueError(f"n_centers={count} is more than the rows: n_samples={n_rows}.")
        if self.covariance == "full":
            work = f"Full covariances for {count} centres in {n_features} dimensions"
            n_bytes = 80 * count * n_features**2
            refuse_oversized(n_bytes, work, "Use covariance='diagonal', or fewer centres.")
        return count

    def place(
        self, count: int, sample: Chunk, examples: Examples, fits_shapes: bool
    ) -> HiddenLayer:
        """Centres in standard units, with σ = 1."""
        rng, scaling = np.random.default_rng(examples.order.seed + 1), examples.x_scaling
        if not isinstance(self.centers, str):
            given = finite(as_matrix(self.centers, "centers"), "centers", np.float64)
            if given.shape[1] != len(scaling):
                raise ValueError(
                    f"centers has {given.shape[1]} features, but X has {len(scaling)}."
                )
            centers = layer_points(given, scaling, examples.x_matrix, sample.X.dtype, 1)
            refuse_unsquarable(
                max(float(abs(centers).max()), 1), "The spread of centers", centers.dtype
            )
        elif self.centers == "random":
            centers = random_centers(sample.X, sample.weights, count, rng)
        else:
            rows = head(sample, max(_KMEANS_ROWS_PER_CENTER * count, _FEWEST_KMEANS_ROWS))
            centers = kmeans_centers(rows.X, rows.weights, count, rng, examples.n_jobs)
        layer = HiddenLayer.round(self.kernel, self.covariance, centers)
        if not fits_shapes or self.covariance == "spherical":
            return layer
        with blas_threads(1):
            return shaped_by_clusters(layer, sample.X, sample.weights, examples.n_jobs)

    def given_sigma(self, layer: HiddenLayer) -> float | None:
        if self.sigma == "auto":
            return None
        sigma = dmax_sigma(layer.centers) if self.sigma == "dmax" else float(self.sigma)
        refuse_unsquarable(sigma, "sigma", layer.centers.dtype)
        return sigma

    def in_users_units(
        self, layer: HiddenLayer, scaling: Scaling, matrix: Array | None
    ) -> FeaturesFit:
        """Along a direction that the norm ignores, the centres are put at the mean."""
        standard, dtype = layer.centers, layer.centers.dtype
        if (square := None if matrix is None else squared_up(matrix)) is not None:
            standard = standard @ np.linalg.pinv(square, 30 * np.finfo(dtype).eps).T
        centers = scaling.undo(standard)
        if np.shape(self.centers) == centers.shape:
            given = np.asarray(self.centers, np.float64)
            is_still = layer_points(given, scaling, square, dtype, 1) == layer.centers
            is_still = is_still if matrix is None else is_still.all(axis=1, keepdims=True)
            centers = np.where(is_still, given, centers)
        return FeaturesFit(layer, scaling, centers, matrix)
