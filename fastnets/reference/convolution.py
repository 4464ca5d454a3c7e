"""Convolution without padding, then max pooling. Images are [row, column, channel]."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Array = np.ndarray
Shape = tuple[int, ...]


def _windows(X: Array, image: Shape, kernel: Shape, pool: Shape) -> Array:
    """[example, pool, window within the pool, tap]."""
    views = sliding_window_view(X.reshape(-1, *image), (*kernel, image[2]), axis=(1, 2, 3))
    rows, columns = views.shape[1] // pool[0], views.shape[2] // pool[1]
    whole = views[:, : rows * pool[0], : columns * pool[1]]
    pools = whole.reshape(len(X), rows, pool[0], columns, pool[1], -1).swapaxes(2, 3)
    return pools.reshape(len(X), rows * columns, pool[0] * pool[1], -1)


def convolve(
    X: Array, filters: Array, biases: Array, image: Shape, kernel: Shape, pool: Shape
) -> Array:
    return ((_windows(X, image, kernel, pool) @ filters).max(axis=2) + biases).reshape(len(X), -1)


def filter_gradient(
    X: Array, filters: Array, deltas: Array, image: Shape, kernel: Shape, pool: Shape
) -> tuple[Array, Array]:
    """The gradients of the filters and of their biases."""
    windows = _windows(X, image, kernel, pool)
    best = np.take_along_axis(windows, (windows @ filters).argmax(axis=2)[..., None], axis=2)
    deltas = deltas.reshape(best.shape[:3])
    return np.einsum("npft,npf->tf", best, deltas), deltas.sum(axis=(0, 1))
