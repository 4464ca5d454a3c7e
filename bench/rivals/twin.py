"""The NumPy twins of `fastnets.reference`, under the names and arguments that the cases use."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np

from bench.rivals._index import Index
from bench.rivals._weights import fan_in_weights
from fastnets.reference import mlp, rbf_network
from fastnets.reference.interpolation import interpolant, interpolate_locally
from fastnets.reference.kernel_matrix import kernel_matrix, kernel_matvec
from fastnets.reference.linear import least_squares
from fastnets.reference.local_regression import coefficients
from fastnets.reference.lowess import lowess
from fastnets.reference.neighbors import kneighbors
from fastnets.reference.optimizer import Optimizer

__all__ = [
    "LinearRegressor",
    "LocallyWeightedRegressor",
    "MLPClassifier",
    "MLPRegressor",
    "NearestNeighbors",
    "RBFInterpolator",
    "RBFNetworkRegressor",
    "RegularizationNetwork",
    "kernel_matrix",
    "kernel_matvec",
    "lowess",
]


def RBFInterpolator(sites, values, neighbors=None):
    if neighbors is None:
        return interpolant(sites, values)
    return lambda queries: interpolate_locally(sites, values, queries, neighbors)


class RegularizationNetwork:
    def __init__(self, sigma, alpha, fit_intercept, standardize):
        self.settings = "gaussian", sigma, 0 if fit_intercept else -1, alpha

    def fit(self, X, y):
        self.predict = interpolant(X, y, *self.settings)
        return self


class NearestNeighbors(Index):
    def build(self, X):
        return X

    def kneighbors(self, Q):
        return kneighbors(self.index, Q, self.k)


class LocallyWeightedRegressor:
    def __init__(self, standardize, span=None, **settings):
        self.span, self.settings = span, settings

    def fit(self, X, y):
        self.X, self.y = X, y
        if self.span:
            self.settings["n_neighbors"] = int(self.span * len(X) + 1e-5)
        return self

    def predict(self, X):
        return coefficients(self.X, self.y, X, np.ones(len(self.y)), **self.settings)[:, 0]


class LinearRegressor:
    def fit(self, X, y):
        self.shape, (self.coef, self.intercept) = (
            y.shape[1:],
            least_squares(X, y.reshape(len(y), -1)),
        )
        return self

    def predict(self, X):
        return (X @ self.coef + self.intercept).reshape(-1, *self.shape)


class MLPRegressor:
    loss = "squared_error"

    def __init__(self, **settings):
        self.settings = SimpleNamespace(**settings)

    def fit(self, X, y):
        s, rng, targets = self.settings, np.random.default_rng(0), y.reshape(len(y), -1)
        shapes = list(pairwise([X.shape[1], *s.hidden_layer_sizes, targets.shape[1]]))
        layers = [fan_in_weights(rng, *shape, X.dtype) for shape in shapes]
        names = [s.activation] * len(s.hidden_layer_sizes) + ["identity"]
        self.network = mlp.Network(*map(list, zip(*layers, strict=True)), names, self.loss)
        rule = Optimizer(s.learning_rate_init, s.solver, getattr(s, "momentum", 0.0))
        batch_size = len(X) if s.batch_size == "full" else s.batch_size
        self.network.train(X, targets, rule, s.max_iter, batch_size)
        self.shape = y.shape[1:]
        return self

    def predict(self, X):
        return self.network.outputs(X).reshape(-1, *self.shape)


class MLPClassifier(MLPRegressor):
    loss = "softmax"

    def fit(self, X, y):
        return super().fit(X, np.eye(y.max() + 1, dtype=X.dtype)[y])

    def predict(self, X):
        return super().predict(X).argmax(axis=1)


class RBFNetworkRegressor:
    def __init__(self, **settings):
        self.settings = SimpleNamespace(**settings)

    def fit(self, X, y):
        s, y, weights = self.settings, y[:, None], np.ones(len(X), X.dtype)
        self.network = network = rbf_network.Network.start(s.centers, s.sigma)
        rule = Optimizer(0, s.solver, getattr(s, "momentum", 0.0))
        optimizers = rbf_network.optimizers_for(rule, (s.learning_rate_init,) * 3)
        for epoch in range(s.max_iter):
            order = np.random.default_rng(epoch).permutation(len(X))
            network.train_epoch(X[order], y[order], optimizers, s.batch_size, weights)
        return self

    def predict(self, X):
        return self.network.outputs(X)[:, 0]
