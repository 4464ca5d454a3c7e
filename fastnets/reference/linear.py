"""Weighted ridge regression. The delta rule's twin is a network without hidden layers."""

import numpy as np


def least_squares(
    X: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    alpha: float = 0.0,
    fit_intercept: bool = True,
) -> tuple[np.ndarray, np.ndarray]:
    """The shortest coefficients, of shape (features, targets), and the intercepts."""
    X, weights = X.astype(np.float64), np.ones(len(X)) if weights is None else weights
    x_mean, y_mean = (np.average(a, axis=0, weights=weights) * fit_intercept for a in (X, y))
    roots = np.sqrt(weights)[:, None]
    design = np.vstack([roots * (X - x_mean), alpha**0.5 * np.eye(X.shape[1])])
    targets = np.vstack([roots * (y - y_mean), np.zeros((X.shape[1], y.shape[1]))])
    coef = np.linalg.lstsq(design, targets, rcond=1e-12)[0]
    return coef, y_mean - x_mean @ coef
