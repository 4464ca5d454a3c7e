"""The NumPy twins of `fastnets.reference`, under the names and arguments that the cases use."""

from bench.rivals._index import Index
from fastnets.reference.kernel_matrix import kernel_matrix, kernel_matvec
from fastnets.reference.lowess import lowess
from fastnets.reference.neighbors import kneighbors

__all__ = ["NearestNeighbors", "kernel_matrix", "kernel_matvec", "lowess"]


class NearestNeighbors(Index):
    def build(self, X):
        return X

    def kneighbors(self, Q):
        return kneighbors(self.index, Q, self.k)
