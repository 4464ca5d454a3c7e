"""The NumPy twins of `fastnets.reference`, under the names and arguments that the cases use."""

import numpy as np

from bench.rivals._index import Index
from fastnets.reference.kernel_matrix import kernel_matrix, kernel_matvec
from fastnets.reference.local_regression import coefficients
from fastnets.reference.lowess import lowess
from fastnets.reference.neighbors import kneighbors

__all__ = [
    "LocallyWeightedRegressor",
    "NearestNeighbors",
    "kernel_matrix",
    "kernel_matvec",
    "lowess",
]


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
