"""What the fit of an RBF network learned, and of its hidden layer alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastnets.kernels.norm import map_rows
from fastnets.kernels.rbf.losses import LOSSES
from fastnets.models.data.arrays import compute_dtype
from fastnets.models.data.blocks import in_blocks
from fastnets.models.data.inputs import check_choice
from fastnets.models.data.norm import Coordinates, squared_up
from fastnets.models.data.records import FLOAT, Fit, Record, require, require_table
from fastnets.models.data.scaling import Scaling
from fastnets.models.estimator.outputs import Outputs
from fastnets.models.rbf.layer import HiddenLayer, PackedNetwork
from fastnets.models.rbf.rates import Sizes
from fastnets.models.rbf.witnesses import Network, NetworkBars, Witnesses
from fastnets.models.solvers.posterior import NoErrorBarsError
from fastnets.models.training.progress import TrainingState
from fastnets.models.tuning.groups import usual_deviations
from fastnets.runtime import Array
from fastnets.runtime.resources import blas_threads

LINEAR_SOLVERS = "direct", "svd", "cg"


def layer_points(
    X: Array, scaling: Scaling, square: Array | None, dtype: DTypeLike, n_jobs: int | None
) -> Array:
    """The user's rows as a hidden layer takes them: standard, and then mapped by the norm."""
    points = scaling.apply(X, dtype, n_jobs)
    return points if square is None else map_rows(points, square.astype(dtype), n_jobs)


@dataclass(frozen=True)
class FeaturesFit(Fit, stored_as="rbf_features_fit"):
    layer: HiddenLayer
    scaling: Scaling
    """From the user's units to standard ones."""
    centers: Array
    """In the user's units, so that given centres which have not moved stay exact."""
    matrix: Array | None = None
    """The norm's, from standard units to the layer's."""

    def check(self) -> None:
        require_table(self.centers, "centers_", len(self.layer), len(self.scaling))
        require(self.layer.centers.shape == self.centers.shape, "the centres")
        Coordinates(self.scaling, self.matrix).check()

    @cached_property
    def square(self) -> Array | None:
        return None if self.matrix is None else squared_up(self.matrix)

    @property
    def norm(self) -> Array:
        return Coordinates(self.scaling, self.matrix).norm

    @property
    def spreads(self) -> Array:
        return usual_deviations(self.centers)

    def points(self, X: Array, dtype: DTypeLike, n_jobs: int | None) -> Array:
        return layer_points(X, self.scaling, self.square, dtype, n_jobs)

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
        if self.square is not None:
            metrics = self.square.T @ metrics @ self.square
        return np.broadcast_to(metrics / scale / scale[:, None], shape)

    def transform(self, X: Array, n_jobs: int | None) -> Array:
        dtype = compute_dtype(self.layer.centers, X)
        network = self.keep(dtype, lambda: self.layer.packed(dtype))

        def values(rows: Array) -> Array:
            return network.design(self.points(rows, dtype, n_jobs), n_jobs)

        return in_blocks(values, X, (len(self.layer),), dtype)


@dataclass(frozen=True)
class Penalty(Record, stored_as="rbf_penalty"):
    alpha: Any = 0.0
    """A number, or one for each target."""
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
    witnesses: Witnesses | None = None
    loss: str = "squared_error"

    def check(self) -> None:
        layer, k = self.hidden.layer, self.outputs.n_outputs
        require_table(self.weights, "the weights", len(layer) + 1, k, dtypes=FLOAT)
        self.training.require_sizes(len(self.hidden.scaling), k, len(layer.flat(self.weights)))
        check_choice(self.loss, "The loss", LOSSES)
        require(np.shape(self.penalty.alpha) in ((), (k,)), "alpha_")
        if seen := self.witnesses:
            sizes = seen.X.shape[1], seen.y.shape[1]
            require(sizes == (len(self.hidden.scaling), k), "the rows for error bars")

    @property
    def typical_row(self) -> Array:
        return self.hidden.typical_row

    @property
    def spreads(self) -> Array:
        return usual_deviations(self.witnesses.X) if self.witnesses else self.hidden.spreads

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
            return y.undo(network.predict(self.hidden.points(rows, dtype, n_jobs), n_jobs))

        return in_blocks(values, X, self.outputs.shape, dtype)

    def gradient(self, X: Array, n_jobs: int | None) -> Array:
        (network, dtype), x, layer = self._network_for(X), self.hidden.scaling, self.hidden.layer
        factors = self.training.y_units.scaling.scale[:, None] / x.scale

        def slopes(rows: Array) -> Array:
            found = network.input_gradient(self.hidden.points(rows, dtype, n_jobs), n_jobs)
            return (found if self.hidden.square is None else found @ self.hidden.square) * factors

        spare = len(layer) + 2 * layer.shapes.shape[1]
        return in_blocks(slopes, X, (*self.outputs.shape, len(x)), dtype, spare)

    def deviations(self, X: Array, adds_noise: bool, n_jobs: int | None) -> Array:
        """Of the function, or of a new observation."""
        bars, dtype = self.bars(n_jobs), compute_dtype(self.hidden.layer.centers, X)

        def deviations(rows: Array) -> Array:
            values = self.predict(rows, n_jobs).reshape(len(rows), -1)
            return bars.deviations(rows, values, adds_noise)

        with blas_threads(n_jobs):
            return in_blocks(deviations, X, self.outputs.shape, dtype, bars.numbers_per_query)

    def bars(self, n_jobs: int | None) -> NetworkBars:
        if (witnesses := self.witnesses) is None:
            raise NoErrorBarsError(
                "This network kept no rows from which to work out error bars, because an earlier "
                "release stored it. Fit it again."
            )
        network = Network(
            self.hidden.layer,
            lambda X: self.hidden.points(X, np.float64, n_jobs),
            lambda X: self.predict(X, n_jobs),
            self.training.y_units.scaling,
            np.broadcast_to(self.penalty.alpha, self.outputs.n_outputs),
            is_solved=self.solver in LINEAR_SOLVERS,
        )
        with blas_threads(n_jobs, len(network.layer)):
            return self.keep("bars", lambda: NetworkBars(witnesses, network, n_jobs))

    def _network_for(self, X: Array) -> tuple[PackedNetwork, np.dtype]:
        layer = self.hidden.layer
        dtype = compute_dtype(layer.centers, X)
        return self.keep(dtype, lambda: layer.packed(dtype, self.weights)), dtype
