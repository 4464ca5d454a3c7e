"""fastloess, solving at every point as we do."""

from fastloess import Loess


class LocallyWeightedRegressor:
    """Its fit is the prediction at the training points, so `predict` takes only those."""

    def __init__(self, degree, alpha, standardize, n_neighbors=None, span=None):
        self.degree, self.n_neighbors, self.span = degree, n_neighbors, span

    def fit(self, X, y):
        self.result = Loess(
            self.span or (self.n_neighbors + 0.5) / len(X),  # It rounds the count down.
            iterations=0,
            degree=("constant", "linear", "quadratic")[self.degree],
            dimensions=X.shape[1],
            distance_metric="euclidean",
            surface_mode="direct",
            boundary_policy="noboundary",
        ).fit(X.ravel(), y)
        return self

    def predict(self, X):
        return self.result.y
