"""scikit-learn's Gaussian process as a surrogate: Matérn 5/2, with a length for each input."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern


class RegularizationNetwork:
    def fit(self, X, y):
        kernel = ConstantKernel() * Matern(np.ones(X.shape[1]), nu=2.5)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return GaussianProcessRegressor(kernel, alpha=1e-8, normalize_y=True).fit(X, y)
