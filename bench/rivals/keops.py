"""KeOps, which compiles each formula with the machine's C++ compiler."""

import numpy as np
from pykeops.numpy import LazyTensor


def kernel_matvec(X, Y, weights, sigma):
    scale = 0.5**0.5 / sigma
    x, y = LazyTensor(scale * X[:, np.newaxis]), LazyTensor(scale * Y[np.newaxis])
    return (-x.sqdist(y)).exp() @ weights
