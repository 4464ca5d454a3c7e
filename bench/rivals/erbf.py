"""erbf: one width for each centre and feature, learned by L-BFGS."""

from erbf import ERBFRegressor


def RBFNetworkRegressor(n_centers, covariance, solver, random_state):
    return ERBFRegressor(n_rbf=n_centers, random_state=random_state)
