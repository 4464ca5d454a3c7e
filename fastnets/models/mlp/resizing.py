"""Adds hidden units to a trained network, or removes them."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from fastnets.models.data.arrays import row_slices
from fastnets.models.data.frames import naming_columns
from fastnets.models.data.inputs import check_integer
from fastnets.models.mlp.architecture import Weights, flatten
from fastnets.models.mlp.base import SupervisedMultilayer
from fastnets.models.mlp.initialization import random_weights
from fastnets.models.solvers.least_squares import products_of
from fastnets.runtime import Array

Model = TypeVar("Model", bound=SupervisedMultilayer)

# Keeps the regression of one unit on the others finite when some are dead or alike.
_RIDGE = 1e-10


def grow(mlp: Model, n_units: int, layer: int = 0) -> Model:
    """A copy with more hidden units, and the same predictions.

    The new units have random weights in and zero weights out. The copy has ``warm_start=True``, so
    ``fit`` trains on from there.

    Parameters
    ----------
    mlp : fitted MLPRegressor or MLPClassifier
    n_units : int
    layer : int, default=0
        An index into ``hidden_layer_sizes``.

    Returns
    -------
    A fitted model of the same class.
    """
    index, n_units = _place_of(mlp, layer), check_integer(n_units, "n_units", 0)
    coefs, intercepts = mlp._fitted.architecture.split(mlp._fitted.training.progress.chosen)
    a, n_old = mlp._fitted.architecture, len(intercepts[index])
    rng = np.random.default_rng([mlp._fitted.training.seed, index, n_old, mlp.n_iter_])
    sizes = list(a.hidden)
    sizes[layer] += n_units
    weights, biases = random_weights("auto", replace(a, hidden=tuple(sizes)), index, rng)
    weights[:, :n_old], biases[:n_old] = coefs[index], intercepts[index]
    weights[~coefs[index].any(axis=1) & coefs[index].any()] = 0  # Inputs that never varied.
    coefs[index], intercepts[index] = weights, biases
    coefs[index + 1] = np.insert(coefs[index + 1], [n_old] * n_units, 0, axis=0)
    return _rebuilt(mlp, (coefs, intercepts))


@naming_columns
def prune(mlp: Model, X: ArrayLike, n_units: int, layer: int = 0) -> Model:
    """A copy without the hidden units that matter least on X.

    One at a time, it drops the unit whose loss changes the next layer's net inputs least, once the
    remaining units and the bias have taken over what they can of its work. The copy has
    ``warm_start=True``, so ``fit`` trains on from there.

    Parameters
    ----------
    mlp : fitted MLPRegressor or MLPClassifier
    X : array-like of shape (n_samples, n_features)
    n_units : int
    layer : int, default=0
        An index into ``hidden_layer_sizes``.

    Returns
    -------
    A fitted model of the same class.
    """
    index, n_units = _place_of(mlp, layer), check_integer(n_units, "n_units", 0)
    coefs, intercepts = mlp._fitted.architecture.split(
        mlp._fitted.training.progress.chosen.astype(np.float64)
    )
    n_old = len(intercepts[index])
    if n_units >= n_old:
        raise ValueError(f"n_units must leave one of the layer's {n_old} units, got {n_units}.")
    mean, covariance = _unit_moments(mlp, mlp._check_X(X), index)
    floor = _RIDGE * (covariance.diagonal().max() or 1)
    precision = np.linalg.inv(covariance + floor * np.eye(n_old))
    outgoing, kept = coefs[index + 1][:n_old].copy(), np.arange(n_old)
    for _ in range(n_units):
        # 1 / precision[u, u] is the variance of unit u that the others cannot explain.
        worst = np.argmin((outgoing**2).sum(axis=1) / precision.diagonal())
        shares = precision[:, worst] / precision[worst, worst]
        others = np.arange(len(kept)) != worst
        intercepts[index + 1] += shares @ mean[kept] * outgoing[worst]
        outgoing = (outgoing - np.outer(shares, outgoing[worst]))[others]
        precision = (precision - np.outer(shares, precision[worst]))[np.ix_(others, others)]
        kept = kept[others]
    coefs[index], intercepts[index] = coefs[index][:, kept], intercepts[index][kept]
    coefs[index + 1] = np.vstack([outgoing, coefs[index + 1][n_old:]])
    return _rebuilt(mlp, (coefs, intercepts))


def _place_of(mlp: Any, layer: int) -> int:
    """The layer's index among the weights, where filters come first."""
    if not isinstance(mlp, SupervisedMultilayer):
        raise TypeError(f"mlp must be an MLPRegressor or MLPClassifier, got {type(mlp).__name__}.")
    n_layers = len(mlp._fitted.architecture.hidden)
    if check_integer(layer, "layer", -n_layers) >= n_layers:
        raise ValueError(f"layer is {layer}, but the network has {n_layers} dense hidden layers.")
    return layer % n_layers + (mlp._fitted.architecture.filters is not None)


def _unit_moments(mlp: SupervisedMultilayer, X: Array, index: int) -> tuple[Array, Array]:
    network = mlp._fitted.network.layers(0, index + 1)
    n = network.architecture.n_outputs
    origin = network.predict(X[:1], 1).astype(np.float64)
    offsets = (network.predict(X[rows], mlp.n_jobs) - origin for rows in row_slices(len(X), 8 * n))
    blocks = ((np.column_stack([each, np.ones(len(each))]), np.ones(len(each))) for each in offsets)
    products = products_of(blocks, mlp.n_jobs) / len(X)
    mean = products[n, :n]
    return origin[0] + mean, products[:n, :n] - np.outer(mean, mean)


def _rebuilt(mlp: Model, weights: Weights) -> Model:
    a = mlp._fitted.architecture
    hidden = tuple(len(biases) for biases in weights[1][a.filters is not None : -1])
    model = deepcopy(mlp).set_params(hidden_layer_sizes=hidden, warm_start=True)
    if not isinstance(mlp.init, str):
        model.init = "auto"  # The given weights no longer fit.
    model._fitted = model._fitted.resized(replace(a, hidden=hidden), flatten(*weights))
    return model
