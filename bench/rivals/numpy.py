"""NumPy, with one matrix product and no temporary of the result's size."""

import numpy as np


def kernel_matrix(X, Y, sigma):
    # The squared norms ride along as two more columns, which saves two passes over the result.
    def half_norms(A):
        return -0.5 * np.einsum("ij,ij->i", A, A)

    left = np.column_stack([X, half_norms(X), np.ones_like(X[:, 0])]) / sigma**2
    right = np.column_stack([Y, np.ones_like(Y[:, 0]), half_norms(Y)])
    K = left @ right.T
    return np.exp(K, out=K)
