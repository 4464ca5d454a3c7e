"""scikit-learn, set to do the same arithmetic."""

from functools import partial

import numpy as np
from sklearn import neighbors, neural_network
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, Ridge, SGDRegressor
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline

from bench.rivals._weights import fan_in_weights

NearestNeighbors = partial(neighbors.NearestNeighbors, n_jobs=-1)
KNeighborsRegressor = neighbors.KNeighborsRegressor
KNeighborsClassifier = neighbors.KNeighborsClassifier


def kernel_matrix(X, Y, sigma):
    return rbf_kernel(X, Y, gamma=0.5 / sigma**2)


def LinearRegressor(solver="exact", **rule):
    if solver == "exact":
        return LinearRegression()
    same = {
        key: rule[key] for key in ("max_iter", "tol", "learning_rate", "shuffle", "random_state")
    }
    return SGDRegressor(penalty=None, eta0=rule["learning_rate_init"], **same)


def _network(model, batch_size, tol, init=None, **settings):
    # It clips a batch to the data, and stops early only after `n_iter_no_change` epochs.
    rows = 10**9 if batch_size == "full" else batch_size
    network = model(batch_size=rows, n_iter_no_change=10**9, **settings)
    if init == "fan_in":  # It has no setting for this.
        network._init_coef = partial(fan_in_weights, np.random.default_rng(0))
    return network


MLPRegressor = partial(_network, neural_network.MLPRegressor)
MLPClassifier = partial(_network, neural_network.MLPClassifier)


def RegularizationNetwork(sigma, alpha, fit_intercept, standardize):
    return KernelRidge(alpha=alpha, kernel="rbf", gamma=0.5 / sigma**2)


def RBFNetworkRegressor(centers, sigma, alpha, standardize, solver="direct"):
    """Ridge regression on Nyström features solves (GᵀG + αG₀)w = Gᵀd."""
    features = Nystroem(gamma=0.5 / sigma**2, n_components=len(centers)).fit(centers)
    return make_pipeline(FrozenEstimator(features), Ridge(alpha, copy_X=False))
