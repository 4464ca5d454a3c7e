"""pykdtree, which searches on OpenMP threads."""

from pykdtree.kdtree import KDTree

from bench.rivals._index import Index


class NearestNeighbors(Index):
    def build(self, X):
        return KDTree(X, self.leaf_size(X))

    def kneighbors(self, Q):
        return self.index.query(Q, self.k)
