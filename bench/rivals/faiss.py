"""FAISS's exact, flat index."""

import numpy as np
from faiss import IndexFlatL2

from bench.rivals._index import Index


class NearestNeighbors(Index):
    def build(self, X):
        index = IndexFlatL2(X.shape[1])
        index.add(X)
        return index

    def kneighbors(self, Q):
        squared, indices = self.index.search(Q, self.k)
        return np.sqrt(squared, out=squared), indices
