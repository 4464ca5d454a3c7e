"""nanoflann, through napf."""

import numpy as np
from napf import KDT

from bench.rivals._index import Index


class NearestNeighbors(Index):
    def build(self, X):
        return KDT(X, leaf_size=self.leaf_size(X), nthread=self.threads(X))

    def kneighbors(self, Q):
        squared, indices = self.index.knn_search(Q, self.k, nthread=self.threads(Q))
        return np.sqrt(squared, out=squared), indices
