"""What the fit of an RBF network learned, and of its hidden layer alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastnets.models.data.arrays import compute_dtype
from fastnets.models.data.blocks import in_blocks
from fastnets.models.data.records import FLOAT, Fit, Record, require, require_table
from fastnets.models.data.scaling import Scaling
from fastnets.models.estimator.outputs import Outputs
from fastnets.models.rbf.layer import HiddenLayer, PackedNetwork
from fastnets.models.rbf.rates import Sizes
from fastnets.models.training.progress import TrainingState
from fastnets.runtime import Array


@dataclass(frozen=True)
class FeaturesFit(Fit, stored_as="rbf_features_fit"):
    layer: HiddenLayer
    scaling: Scaling
    """From the user's units to the layer's."""
    centers: Array
    """In the user's units, so that given centres which have not moved stay exact."""

    def check(self) -> None:
        require_table(self.centers, "centers_", len(self.layer), len(self.scaling))
        require(self.layer.centers.shape == self.centers.shape, "the centres")

    @property
    def typical_row(self) -> Array:
        return self.centers[0]

    @property
    def n_centers(self) -> int:
        return len(self.layer)

    @property
    def sigmas(self) -> Array:
        return self.layer.sigmas()

    @property
    def precisions(self) -> Array:
        layer, scale = self.layer, self.scaling.scale
        shape = len(layer), len(scale), len(scale)
        if (layer.shapes == layer.shapes[0]).all():
            layer = layer.first(1)  # One matrix stands for all.
        metrics = layer.metrics()
        if layer.covariance == "spherical":
            metrics /= layer.sigmas()[:, None] ** 2
        if metrics.ndim == 2:
            metrics = metrics[:, None] * np.eye(len(scale))
        return np.broadcast_to(metrics / scale / scale[:, None], shape)

    def transform(self, X: Array, n_jobs: int | None) -> Array:
        dtype = compute_dtype(self.layer.centers, X)
        network = self.keep(dtype, lambda: self.layer.packed(dtype))

        def values(rows: Array) -> Array:
            return network.design(self.scaling.apply(rows, dtype, n_jobs), n_jobs)

        return in_blocks(values, X, (len(self.layer),), dtype)


@dataclass(frozen=True)
class Penalty(Record, stored_as="rbf_penalty"):
    alpha: float = 0.0
    alphas: Array | None = None
    errors: Array | None = None
    """The curve from which a linear solve chose alpha."""


@dataclass(frozen=True)
class RBFFit(Fit, stored_as="rbf_fit"):
    hidden: FeaturesFit
    weights: Array
    """A row for each unit, and then the biases, in standard units."""
    outputs: Outputs
    training: TrainingState
    """Also after a linear solve: the point from which gradient steps would go on."""
    solver: str
    asked_centers: int | str
    penalty: Penalty
    n_iter: int
    validation_losses: tuple[float, ...] = ()
    sizes: Sizes | None = None

    def check(self) -> None:
        layer, k = self.hidden.layer, self.outputs.n_outputs
        require_table(self.weights, "the weights", len(layer) + 1, k, dtypes=FLOAT)
        self.training.require_sizes(len(self.hidden.scaling), k, len(layer.flat(self.weights)))

    @property
    def typical_row(self) -> Array:
        return self.hidden.typical_row

    @property
    def coef(self) -> Array:
        scaled = self.weights[:-1] * self.training.y_units.scaling.scale
        return scaled.T.reshape(*self.outputs.shape, -1)

    @property
    def intercept(self) -> Any:
        return self.training.y_units.scaling.undo(self.weights[-1]).reshape(self.outputs.shape)[()]

    @property
    def validation_curve(self) -> list[float]:
        return list(self.validation_losses)

    def restated(self, x_scaling: Scaling, y_scaling: Scaling) -> Array:
        """The features keep their units, since a round unit cannot stretch along one of them."""
        layer, weights = self.hidden.layer.unflat(self.training.progress.chosen)
        old = self.training.y_units.scaling
        weights = weights * (old.scale / y_scaling.scale)
        weights[-1] += (old.shift - y_scaling.shift) / y_scaling.scale
        return layer.flat(weights)

    def predict(self, X: Array, n_jobs: int | None) -> Array:
        (network, dtype), y = self._network_for(X), self.training.y_units.scaling

        def values(rows: Array) -> Array:
            return y.undo(network.predict(self.hidden.scaling.apply(rows, dtype, n_jobs), n_jobs))

        return in_blocks(values, X, self.outputs.shape, dtype)

    def gradient(self, X: Array, n_jobs: int | None) -> Array:
        (network, dtype), x, layer = self._network_for(X), self.hidden.scaling, self.hidden.layer
        factors = self.training.y_units.scaling.scale[:, None] / x.scale

        def slopes(rows: Array) -> Array:
            return network.input_gradient(x.apply(rows, dtype, n_jobs), n_jobs) * factors

        spare = len(layer) + 2 * layer.shapes.shape[1]
        return in_blocks(slopes, X, (*self.outputs.shape, len(x)), dtype, spare)

    def _network_for(self, X: Array) -> tuple[PackedNetwork, np.dtype]:
        layer = self.hidden.layer
        dtype = compute_dtype(layer.centers, X)
        return self.keep(dtype, lambda: layer.packed(dtype, self.weights)), dtype
