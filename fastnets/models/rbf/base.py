"""The parameters that RBF networks and RBF features share, and the hidden layer they ask for."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fastnets.kernels.examples import Chunk
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.kernels.rbf.shapes import SHAPES
from fastnets.models.data.arrays import compute_dtype, row_slices
from fastnets.models.data.inputs import (
    as_matrix,
    check_choice,
    check_integer,
    check_real,
    finite,
    is_auto,
    refuse_non_finite,
)
from fastnets.models.data.scaling import Moments, Scaling, scales_features
from fastnets.models.estimator.base import Estimator
from fastnets.models.rbf.centers import (
    dmax_sigma,
    kmeans_centers,
    random_centers,
    shaped_by_clusters,
)
from fastnets.models.rbf.layer import HiddenLayer, PackedNetwork
from fastnets.models.rbf.sampling import refuse_unsquarable
from fastnets.models.training.chunks import head
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads, refuse_oversized

_KMEANS_ROWS_PER_CENTER, _FEWEST_KMEANS_ROWS = 12, 4096


class HasHiddenLayer(Estimator):
    n_centers: int | str
    centers: Any
    kernel: str
    sigma: float | str
    covariance: str
    standardize: bool | str
    n_jobs: int | None

    _layer_: HiddenLayer
    _output_: Array | None
    _input_scaling_: Scaling
    _dtype_: str

    def _check_layer_parameters(self) -> None:
        check_choice(self.kernel, "kernel", RADIAL_FUNCTIONS)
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

    def _x_scaling(self, moments: Moments) -> Scaling:
        """Distances do not depend on the origin, so it always moves to the mean."""
        if "_layer_" in vars(self):
            return self._input_scaling_  # The centres are in these units.
        if scales_features(self.standardize, not isinstance(self.sigma, str)):
            return Scaling.standard(moments)
        return Scaling(moments.mean, np.ones_like(moments.mean))

    def _count_centers(self, n_rows: int, automatic: int) -> int:
        if not isinstance(self.centers, str):
            count = len(as_matrix(self.centers, "centers"))
            if self.n_centers not in ("auto", count):
                raise ValueError(f"n_centers={self.n_centers}, but centers has {count} rows.")
        elif self.n_centers == "auto":
            count = min(automatic, n_rows)
        elif (count := int(self.n_centers)) > n_rows:
            raise ValueError(f"n_centers={count} is more than the rows: n_samples={n_rows}.")
        if self.covariance == "full":
            work = f"Full covariances for {count} centres in {self.n_features_in_} dimensions"
            n_bytes = 80 * count * self.n_features_in_**2
            refuse_oversized(n_bytes, work, "Use covariance='diagonal', or fewer centres.")
        return count

    def _place(
        self, count: int, sample: Chunk, scaling: Scaling, seed: int, fits_shapes: bool
    ) -> HiddenLayer:
        """Centres in standard units, with σ = 1."""
        rng = np.random.default_rng(seed + 1)
        if not isinstance(self.centers, str):
            given = finite(as_matrix(self.centers, "centers"), "centers", np.float64)
            if given.shape[1] != self.n_features_in_:
                raise ValueError(
                    f"centers has {given.shape[1]} features, but X has {self.n_features_in_}."
                )
            centers = scaling.apply(given, sample.X.dtype)
            refuse_unsquarable(
                max(float(abs(centers).max()), 1), "The spread of centers", centers.dtype
            )
        elif self.centers == "random":
            centers = random_centers(sample.X, sample.weights, count, rng)
        else:
            rows = head(sample, max(_KMEANS_ROWS_PER_CENTER * count, _FEWEST_KMEANS_ROWS))
            centers = kmeans_centers(rows.X, rows.weights, count, rng, self.n_jobs)
        layer = HiddenLayer.round(self.kernel, self.covariance, centers)
        if not fits_shapes or self.covariance == "spherical":
            return layer
        with blas_threads(1):
            return shaped_by_clusters(layer, sample.X, sample.weights, self.n_jobs)

    def _given_sigma(self, layer: HiddenLayer) -> float | None:
        if self.sigma == "auto":
            return None
        sigma = dmax_sigma(layer.centers) if self.sigma == "dmax" else float(self.sigma)
        refuse_unsquarable(sigma, "sigma", layer.centers.dtype)
        return sigma

    def _publish_layer(self, layer: HiddenLayer, output: Array | None, scaling: Scaling) -> None:
        self._layer_, self._output_, self._input_scaling_ = layer, output, scaling
        self._dtype_, self._networks = layer.centers.dtype.name, {}
        self.n_centers_, self.sigmas_ = len(layer), layer.sigmas()
        self.centers_ = scaling.undo(layer.centers)
        if np.shape(self.centers) == layer.centers.shape:  # Those that have not moved stay exact.
            given = np.asarray(self.centers, np.float64)
            is_still = scaling.apply(given, self._dtype_) == layer.centers
            self.centers_ = np.where(is_still, given, self.centers_)

    @property
    def precisions_(self) -> Array:
        """Inverse covariances in the units of X, of shape (centres, features, features)."""
        self._check_fitted()
        layer, scale = self._layer_, self._input_scaling_.scale
        shape = len(layer), len(scale), len(scale)
        if (layer.shapes == layer.shapes[0]).all():
            layer = layer.first(1)  # One matrix stands for all.
        metrics = layer.metrics()
        if layer.covariance == "spherical":
            metrics /= layer.sigmas()[:, None] ** 2
        if metrics.ndim == 2:
            metrics = metrics[:, None] * np.eye(len(scale))
        return np.broadcast_to(metrics / scale / scale[:, None], shape)

    @cached_property
    def _networks(self) -> dict[np.dtype, PackedNetwork]:
        return {}

    def _network_for(self, X: Array) -> PackedNetwork:
        dtype = compute_dtype(self._dtype_, X)
        if dtype not in self._networks:
            self._networks[dtype] = self._layer_.packed(dtype, self._output_)
        return self._networks[dtype]

    def _map_rows(
        self,
        compute: Callable[[PackedNetwork, Array], Array],
        X: Any,
        shape: tuple[int, ...],
        spare: int = 0,
    ) -> Array:
        """Streams over X. ``compute`` takes standard rows, and needs ``spare`` numbers for each."""
        network = self._network_for(X)
        dtype = network.state.dtype
        out = np.empty((len(X), *shape), dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            for rows in row_slices(len(X), 8 * (X.shape[1] + math.prod(shape) + spare)):
                block = self._input_scaling_.apply(X[rows], dtype, self.n_jobs)
                if not np.isfinite(block).all():
                    refuse_non_finite(X[rows], "X", rows.start)
                out[rows] = compute(network, block)
                if not np.isfinite(out[rows]).all():
                    raise ValueError(
                        f"The result overflows {dtype}: some rows of X are too far from the "
                        "centres, or the targets are too large."
                    )
        return out
