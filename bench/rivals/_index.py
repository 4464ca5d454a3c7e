"""What the neighbour-search rivals share."""

from joblib import cpu_count

CORES = cpu_count()


class Index:
    """Subclasses give `build(X)` and `kneighbors(Q)`."""

    def __init__(self, n_neighbors, algorithm):
        self.k = n_neighbors

    def fit(self, X):
        self.index = self.build(X)
        return self

    @staticmethod
    def leaf_size(X):
        """The better of 16 and 32, for all three trees."""
        return 32 if X.shape[1] <= 4 else 16

    @staticmethod
    def threads(rows):
        """Starting threads costs more than a few queries do."""
        return CORES if len(rows) > 100 else 1
