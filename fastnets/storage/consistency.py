"""Checks that the parts of a model's state fit together.

Kernels check no bounds, so the sizes, dtypes and indices that reach them from a file are checked.
"""

import math
from functools import singledispatch
from typing import Any

import numpy as np

from fastnets.kernels.distances import METRICS
from fastnets.kernels.mlp.activations import ACTIVATIONS
from fastnets.kernels.mlp.layout import LOSSES
from fastnets.kernels.optimizer import N_KEPT_ROWS
from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.data.inputs import check_choice, check_integer, check_real, refuse_non_finite
from fastnets.models.data.norm import Coordinates
from fastnets.models.data.scaling import Scaling
from fastnets.models.encoders.thermometer import ThermometerEncoder
from fastnets.models.estimator.base import Estimator
from fastnets.models.interpolation.interpolator import RBFInterpolator
from fastnets.models.linear.regressor import LinearRegressor
from fastnets.models.local.regressor import LocallyWeightedRegressor
from fastnets.models.mlp.architecture import Architecture
from fastnets.models.mlp.autoencoder import Autoencoder
from fastnets.models.mlp.base import Multilayer
from fastnets.models.mlp.network import Network
from fastnets.models.neighbors.averages import KNeighborsClassifier, KNeighborsRegressor
from fastnets.models.neighbors.nearest import NeighborsEstimator
from fastnets.models.rbf.base import HasHiddenLayer
from fastnets.models.regularization.network import RegularizationNetwork
from fastnets.models.training.iterative import Iterative

_DOUBLE, _FLOAT, _INDEX = (np.float64,), (np.float32, np.float64), (np.int32, np.int64)


def check_state(model: Any) -> None:
    """Raises ValueError, or whatever a missing part raises, unless the state is consistent."""
    if not isinstance(model, Estimator):
        _check_interpolator(model)
    elif model.__sklearn_is_fitted__():
        _check_fitted(model, check_integer(model.n_features_in_, "n_features_in_"))
    else:  # A warm start would pick these up.
        _require(not any(name.endswith("_") for name in vars(model)), "an unfitted model")


def _require(holds: Any, what: str) -> None:
    if not holds:
        raise ValueError(f"The state of {what} is inconsistent.")


def _table(array: Any, name: str, *shape: int | None, dtypes: Any = _DOUBLE) -> tuple[int, ...]:
    """The shape of an array of finite numbers. None stands for any size but zero."""
    _require(isinstance(array, np.ndarray) and array.dtype in dtypes, name)
    _require(array.ndim == len(shape), name)
    pairs = zip(array.shape, shape, strict=True)
    _require(all(size > 0 if wanted is None else size == wanted for size, wanted in pairs), name)
    refuse_non_finite(array, name)
    return array.shape


def _check_scaling(scaling: Scaling, d: int) -> None:
    _table(scaling.shift, "a shift", d, dtypes=_FLOAT)
    _table(np.isnan(scaling.scale), "a scale", d, dtypes=[bool])  # It may be infinite.
    _require(scaling.scale.dtype in _FLOAT and (scaling.scale >= 0).all(), "a scale")


def _check_coordinates(coordinates: Coordinates, d: int) -> None:
    _check_scaling(coordinates.scaling, d)
    if coordinates.matrix is not None:
        _table(coordinates.matrix, "the norm", None, d)


def _count_parameters(a: Architecture, d: int) -> int:
    _require(type(a) is Architecture and a.n_inputs == d, "the inputs")
    shared = a.filters
    extents = [*shared.image, shared.count, *shared.kernel, *shared.pool] if shared else []
    for size in (
        a.n_inputs,
        *a.hidden,
        a.n_outputs - check_integer(a.n_hints, "hints", 0),
        *extents,
    ):
        check_integer(size, "A layer's size")
    if shared:
        _require([*map(len, (shared.image, shared.kernel, shared.pool))] == [3, 2, 2], "filters")
        _require(math.prod(shared.image) == d and min(shared.grid) > 0, "filters")
    check_choice(a.loss, "The loss", LOSSES)
    check_choice(a.skips, "skip_connections", (False, len(a.shapes) > 1))
    _require(len(a.activations) == len(a.shapes), "the activations")
    _require(set(a.activations) <= set(ACTIVATIONS), "the activations")
    return sum((n_in + 1) * n_out for n_in, n_out in a.shapes)


def _check_network(network: Network, d: int, n_outputs: int) -> int:
    a = network.architecture
    _require(type(network) is Network and (a.n_outputs, a.n_hints) == (n_outputs, 0), "the outputs")
    _check_scaling(network.x_scaling, d)
    _check_scaling(network.y_scaling, n_outputs)
    return _table(network.parameters, "the weights", _count_parameters(a, d), dtypes=_FLOAT)[0]


def _check_training(model: Iterative, d: int, n_outputs: int, n_parameters: int) -> None:
    for units, size in ((model._x_units_, d), (model._y_units_, n_outputs)):
        _check_scaling(units.scaling, size)
        _check_scaling(Scaling(units.moments.mean, units.moments.deviation), size)
    _require(math.prod(vars(model).get("_target_shape_", [n_outputs])) == n_outputs, "the targets")
    _require(check_integer(model._seed_, "The seed", 0) < 2**63, "the seed")
    if progress := vars(model).get("_progress_"):
        _table(progress.state, "the optimiser", N_KEPT_ROWS, n_parameters, dtypes=_FLOAT)
        check_integer(progress.steps, "The number of steps", 0)
        if progress.best is not None:
            _table(progress.best, "the best weights", n_parameters, dtypes=[progress.state.dtype])


@singledispatch
def _check_fitted(model: Any, d: int) -> None:
    raise NotImplementedError(f"{type(model).__name__} has no check of its state.")


@_check_fitted.register
def _(model: LinearRegressor, d: int) -> None:
    k = math.prod(model._target_shape_)
    _check_training(model, d, k, _check_network(model._network_, d, k))


@_check_fitted.register
def _(model: Multilayer, d: int) -> None:
    a = model._architecture_
    _check_training(model, d, a.n_outputs - a.n_hints, _count_parameters(a, d))
    _check_network(model._network_, d, a.n_outputs - a.n_hints)
    if isinstance(model, Autoencoder):
        n_codes = model._encoder_.architecture.n_outputs
        _check_network(model._encoder_, d, n_codes)
        _check_network(model._decoder_, n_codes, d)


@_check_fitted.register
def _(model: HasHiddenLayer, d: int) -> None:
    layer = model._layer_
    m, _ = _table(layer.centers, "the centres", model.n_centers_, d, dtypes=_FLOAT)
    n_shapes = {"spherical": 1, "diagonal": d, "full": d * (d + 1) // 2}[layer.covariance]
    _table(layer.shapes, "the widths", m, n_shapes, dtypes=_FLOAT)
    check_choice(layer.kernel, "kernel", RADIAL_FUNCTIONS)
    _require(m > 0, "the centres")
    _check_scaling(model._input_scaling_, d)
    if isinstance(model, Iterative):
        _, k = _table(model._output_, "the weights", m + 1, None, dtypes=_FLOAT)
        classes = vars(model).get("_classes_")
        _require(
            k == (len(classes.names) if classes else math.prod(vars(model)["_target_shape_"])), "y"
        )
        _check_training(model, d, k, (m + 1) * k + m * (d + n_shapes))
    else:
        _require(model._output_ is None, "the weights")


@_check_fitted.register
def _(model: NeighborsEstimator, d: int) -> None:
    n, state = check_integer(model.n_samples_fit_, "n_samples_fit_"), vars(model)
    _table(model.points_, "points_", n, d, dtypes=_FLOAT)
    check_choice(model.space_.metric, "metric", METRICS)
    if model.space_.coordinates is not None:
        _check_coordinates(model.space_.coordinates, d)
    if isinstance(model, KNeighborsRegressor | KNeighborsClassifier):
        has_targets = "targets_" in state or "codes_" in state
        _require(has_targets and "_row_weights_" in state, "the rows' targets and weights")
    for name, dtypes in (("targets_", _DOUBLE), ("codes_", _INDEX), ("_row_weights_", _DOUBLE)):
        if (column := state.get(name)) is not None:
            _table(column, name, n, *[None] * (column.ndim == 2), dtypes=dtypes)


@_check_fitted.register
def _(model: RegularizationNetwork, d: int) -> None:
    n, _ = _table(model.X_fit_, "X_fit_", None, d, dtypes=_FLOAT)
    _table(model.dual_coef_, "dual_coef_", n, *model._target_shape)
    _table(model._weights, "the sample weights", n)
    _require(model.dual_coef_.size and model._weights.max() > 0, "the weights")
    check_real(model._sigma, "sigma", "(0, inf)")
    _check_coordinates(model._coordinates, d)


@_check_fitted.register
def _(model: LocallyWeightedRegressor, d: int) -> None:
    sites, settings = model._sites, model._settings
    n_sites, _ = _table(sites.points, "the sites", None, d)
    n, k = _table(model._y, "the targets", None, math.prod(model._output_shape))
    _table(sites.of_row, "the sites", n, dtypes=_INDEX)
    _require(0 <= sites.of_row.min() <= sites.of_row.max() < n_sites, "the sites")
    _table(sites.counts, "the sites", n_sites)
    _require(sites.counts.min() >= 1 and sites.counts.sum() <= n, "the sites")
    _table(model._weights, "the sample weights", n)
    _table(model._robust, "the robust weights", n, None)
    _require(k > 0 and model._robust.shape[1] in (1, k), "the robust weights")
    _check_scaling(model._scaling, d)
    _check_scaling(model._y_scaling, k)
    _require(check_integer(settings.degree, "degree", 0) <= 2, "the degree")
    if settings.n_neighbors is not None:
        _require(check_integer(settings.n_neighbors, "k") <= len(model.robust_weights_), "k")
    if settings.n_neighbors is None or settings.bandwidth is not None:
        check_real(settings.bandwidth, "bandwidth", "(0, inf]")


@_check_fitted.register
def _(model: ThermometerEncoder, d: int) -> None:
    _table(model.low_, "low_", d)
    _table(model.high_, "high_", d)


def _check_interpolator(model: RBFInterpolator) -> None:
    problem, (_, d) = model._problem, _table(model.y, "y", None, None)
    tail, (n, _) = problem.tail, _table(problem.points, "the sites", None, d)
    _, k = _table(problem.targets, "the values", n, _table(model.d, "d", None, None)[1])
    _table(np.isnan(problem.smoothing), "smoothing", n, dtypes=[bool])  # It may be infinite.
    _require(problem.smoothing.dtype == np.float64, "smoothing")
    _check_scaling(Scaling(tail.middle, tail.radii), d)
    n_terms, _ = _table(tail.table, "the polynomial", len(tail.table), 2, dtypes=_INDEX)
    limits = np.column_stack([np.arange(n_terms).clip(1), np.full(n_terms, d)])
    _require(((tail.table >= 0) & (tail.table < limits)).all(), "the polynomial")
    if model._k is None:
        _table(model._solution.weights, "the weights", n, k)
        _table(model._solution.coefficients, "the coefficients", n_terms, k)
    else:
        _require(max(n_terms, 1) <= check_integer(model._k, "neighbors") < n, "neighbors")
