"""The NumPy twins of `fastnets.reference`, under the names and arguments that the cases use."""

from scipy.spatial.distance import cdist

from fastnets.reference import radial


def kernel_matrix(X, Y, sigma, kernel="gaussian"):
    return radial.value(kernel, cdist(X, Y), sigma)


def kernel_matvec(X, Y, weights, sigma):
    return kernel_matrix(X, Y, sigma) @ weights
