"""Robust local lines, one window at a time."""

import numpy as np


def biweights(residuals: np.ndarray) -> np.ndarray:
    u = np.abs(residuals) / (6 * np.median(np.abs(residuals)))
    return np.select([u <= 0.001, u <= 0.999], [1, (1 - u**2) ** 2])


def line_at(query: float, x: np.ndarray, y: np.ndarray, weights: np.ndarray, k: int) -> float:
    r = np.abs(x - query)
    h = np.partition(r, k - 1)[k - 1]
    w = weights * np.select([r <= 0.001 * h, r <= 0.999 * h], [1, (1 - (r / (h or 1)) ** 3) ** 3])
    if not w.any():
        return y[r.argmin()]
    w /= w.sum()
    mean = w @ x
    variance = w @ (x - mean) ** 2
    if np.sqrt(variance) > 0.001 * np.ptp(x):
        w *= 1 + (query - mean) * (x - mean) / variance
    return w @ y


def lowess(
    x: np.ndarray,
    y: np.ndarray,
    span: float = 2 / 3,
    robust_iter: int = 3,
    delta: float = 0.0,
    sample_weight: np.ndarray | None = None,
    x_new: np.ndarray | None = None,
) -> np.ndarray:
    """R's curve. It keeps an outlier if most residuals are 0, or if its window has no weight."""
    k = min(max(int(span * len(x) + 1e-7), 2), len(x))

    def curve(at: np.ndarray, weights: np.ndarray) -> np.ndarray:
        distinct, picks = np.unique(at), [0]
        while picks[-1] < len(distinct) - 1:
            within = np.searchsorted(distinct, distinct[picks[-1]] + delta, "right") - 1
            picks.append(max(int(within), picks[-1] + 1))
        fits = [line_at(query, x, y, weights, k) for query in distinct[picks]]
        return np.interp(at, distinct[picks], fits)

    weights = prior = np.ones(len(x)) if sample_weight is None else sample_weight
    for _ in range(robust_iter):
        sizes = np.abs(y - curve(x, weights))
        if 6 * np.median(sizes) < 1e-7 * sizes.mean():
            break
        weights = prior * biweights(sizes)
    return curve(x if x_new is None else x_new, weights)
