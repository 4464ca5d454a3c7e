"""scikit-learn's Gaussian process, which has the standard deviations that KernelRidge lacks."""

from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF


def RegularizationNetwork(sigma, alpha, fit_intercept, standardize):
    return GaussianProcessRegressor(RBF(sigma), alpha=alpha, optimizer=None)
