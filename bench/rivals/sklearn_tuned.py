"""scikit-learn as a careful user applies it to raw data: scaled, stopped early or grid-searched."""

from functools import partial

import numpy as np
from sklearn import neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import RidgeClassifierCV, RidgeCV
from sklearn.model_selection import GridSearchCV, ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

# One split and leave-one-out ridge are the cheapest sound search.
HOLD_OUT = ShuffleSplit(1, test_size=0.2, random_state=0)


def _scaled(*steps):
    # Left alone, scikit-learn would widen 8-bit pixels to float64.
    narrow = FunctionTransformer(lambda X: X.astype(np.result_type(X, np.float32), copy=False))
    return make_pipeline(narrow, StandardScaler(), *steps)


def MLPClassifier(random_state):
    return _scaled(neural_network.MLPClassifier(early_stopping=True, random_state=random_state))


def MLPRegressor(random_state):
    network = neural_network.MLPRegressor(early_stopping=True, random_state=random_state)
    return _scaled(TransformedTargetRegressor(network, transformer=StandardScaler()))


def LocallyWeightedRegressor():
    grid = {"n_neighbors": [3, 5, 10, 20, 40], "weights": ["uniform", "distance"]}
    return _scaled(GridSearchCV(KNeighborsRegressor(), grid, cv=HOLD_OUT))


class _Nystroem:
    """The grid of widths depends on the number of features, so it waits for `fit`."""

    def __init__(self, ridge, random_state):
        features = Nystroem(n_components=500, random_state=random_state)
        self.steps = make_pipeline(features, ridge(alphas=np.logspace(-6, 1, 8)))

    def fit(self, X, y):
        grid = {"nystroem__gamma": np.array([0.03, 0.1, 0.3, 1, 3]) / X.shape[1]}
        return _scaled(GridSearchCV(self.steps, grid, cv=HOLD_OUT)).fit(X, y)


RBFNetworkRegressor = partial(_Nystroem, RidgeCV)
RBFNetworkClassifier = partial(_Nystroem, RidgeClassifierCV)
