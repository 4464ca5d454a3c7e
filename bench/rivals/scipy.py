"""SciPy."""

from scipy.interpolate import RBFInterpolator
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

from bench.rivals._index import Index

__all__ = ["NearestNeighbors", "RBFInterpolator", "kernel_matrix"]


def kernel_matrix(X, Y, kernel):
    assert kernel == "linear"
    return cdist(X, Y)


class NearestNeighbors(Index):
    def build(self, X):
        # Sliding midpoints build twice as fast as medians, and in few dimensions search as fast.
        careful = X.shape[1] > 4
        return cKDTree(X, self.leaf_size(X), balanced_tree=careful, compact_nodes=careful)

    def kneighbors(self, Q):
        return self.index.query(Q, self.k, workers=self.threads(Q))

    def radius_neighbors(self, Q, radius, return_distance):
        return self.index.query_ball_point(Q, radius, workers=self.threads(Q))
