"""Cleveland's robust scatterplot smoother."""

import numpy as np
from numpy.typing import ArrayLike

from fastnets.kernels.local.lowess import LineSmoother, Windows
from fastnets.models.data.arrays import compute_dtype
from fastnets.models.data.inputs import (
    as_numeric,
    as_sample_weight,
    check_integer,
    check_real,
    finite,
)
from fastnets.models.local.robustness import robustness_weights, spikes
from fastnets.models.local.scaling import binary_scaling
from fastnets.runtime import Array

# So few neighbours fit exactly by force, and cannot tell an outlier from the rest.
_FEW = 4


def lowess(
    x: ArrayLike,
    y: ArrayLike,
    *,
    span: float = 2 / 3,
    robust_iter: int = 3,
    delta: float = 0.0,
    sample_weight: ArrayLike | None = None,
    x_new: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> Array:
    """Smooth y against x with robust local lines, as R's ``lowess`` does.

    Parameters
    ----------
    x, y : array-like of shape (n,)
        The points, in any order.
    span : float, default=2/3
        The share of the points in each neighbourhood; R's ``f``.
    robust_iter : int, default=3
        How many times to refit with less weight on large residuals; R's ``iter``.
    delta : float, default=0.0
        Fit only at points about this far apart, and interpolate between them. R's default is 1%
        of the range of x.
    sample_weight : array-like of shape (n,), optional
        Multiplies the tricube weights. Points of weight 0 still count as neighbours.
    x_new : array-like of shape (m,), optional
        Where to evaluate the curve, instead of at x.
    n_jobs : int, optional
        The number of threads. The default is every core.

    Returns
    -------
    ndarray of shape (n,) or (m,)
        The curve, in the order of ``x`` or ``x_new``.

    Examples
    --------
    >>> lowess([3, 0, 1, 2, 4], [7, 1, 3, 5, 9], span=1, x_new=[1.5, 6]).round(6)
    array([ 4., 13.])
    """
    span, delta = check_real(span, "span", "(0, inf)"), check_real(delta, "delta")
    robust_iter = check_integer(robust_iter, "robust_iter", 0)
    x, y = _as_vector(x, "x"), _as_vector(y, "y")
    if len(x) != len(y):
        raise ValueError(f"x has {len(x)} values, but y has {len(y)}.")
    weights = as_sample_weight(sample_weight, len(x))
    new = None if x_new is None else _as_vector(x_new, "x_new")
    dtype = compute_dtype(x, y, x if new is None else new)

    x_units, y_units, order = binary_scaling(x), binary_scaling(y), _sorting(x)
    x, y = x_units.apply(x[order], np.float64), y_units.apply(y[order], np.float64)
    prior = 1.0 if weights is None else weights[order] / weights.max()
    n_neighbors = min(max(int(min(span, 1) * len(x) + 1e-7), 2), len(x))
    delta /= float(x_units.scale)

    smoother = LineSmoother(x, y, n_neighbors, n_jobs)
    x = smoother.x
    windows = smoother.windows(x, delta)
    smoother.weigh(prior)
    robust = np.ones(len(x))
    for _ in range(robust_iter):
        residuals = y - _curve(smoother, windows, x, prior)
        previous, sizes = robust, abs(residuals)
        negligible = max(1e-7 * sizes.mean(), 1e-13)
        if 2 * np.count_nonzero(6 * sizes < negligible) <= len(x):
            robust = robustness_weights(residuals, robust, 1.0)
        elif (outliers := _outliers(smoother, sizes >= negligible, prior) & (robust > 0)).any():
            robust = np.where(outliers, 0, robust)  # Most points fit exactly, where R would stop.
        combined = robust if weights is None else robust * prior
        if robust is previous or not (weights is None or combined.any()):
            break
        smoother.weigh(combined)

    with np.errstate(over="ignore", invalid="ignore"):  # Overflow is reported below.
        if new is None:
            curve = _curve(smoother, windows, x, prior)
        else:
            order = _sorting(new)
            new = x_units.apply(new[order], np.float64)
            if np.isinf(new[[0, -1]]).any():  # The search for its window would never end.
                raise ValueError("x_new is too far from x: their distance overflows float64.")
            curve = _new_curve(smoother, windows, new, prior, delta)
        result = np.empty(len(curve), dtype)
        result[order] = y_units.undo(curve)
    if not np.isfinite(result).all():
        raise ValueError(f"The curve overflows {dtype}: y is too large, or x_new too far from x.")
    return result


def _as_vector(values: ArrayLike, name: str) -> Array:
    array = as_numeric(values, name)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise ValueError(f"{name} must be 1-D or a single column, but its shape is {array.shape}.")
    if array.size == 0:
        raise ValueError(f"{name} is empty.")
    return finite(array.reshape(-1), name, compute_dtype(array))


def _sorting(x: Array) -> Array | slice:
    return slice(None) if (x[:-1] <= x[1:]).all() else np.argsort(x)


def _curve(smoother: LineSmoother, windows: Windows, x: Array, prior: Array | float) -> Array:
    """The fits, interpolated over skipped points.

    In a window without weight the data stand in, as in R, unless they are outliers or have no
    weight of their own. Those are interpolated too.
    """
    queries, (values, _) = windows.queries, smoother.lines(windows)
    lost = np.isnan(values)
    if np.count_nonzero(lost):
        weights = prior * ~_outliers(smoother, smoother.weights == 0, prior)
        sites, means = _site_means(smoother, weights)
        # Beyond the outermost fits there is nothing to interpolate.
        outside = np.logical_and.accumulate(lost) | np.logical_and.accumulate(lost[::-1])[::-1]
        by_data = outside | (lost & np.isin(queries, sites))
        values[by_data] = np.interp(queries[by_data], sites, means)
        queries, values = queries[by_data | ~lost], values[by_data | ~lost]
    is_every_point = x is smoother.x and len(values) == len(x)
    return values if is_every_point else np.interp(x, queries, values)


def _site_means(smoother: LineSmoother, weights: Array) -> tuple[Array, Array]:
    """Each distinct x that has weight, and its mean y."""
    x, y, weights = (values[weights > 0] for values in (smoother.x, smoother.y, weights))
    starts = np.flatnonzero(np.diff(x, prepend=-np.inf))
    return x[starts], np.add.reduceat(weights * y, starts) / np.add.reduceat(weights, starts)


def _outliers(smoother: LineSmoother, is_doubted: Array, prior: Array | float) -> Array:
    """The doubted points that jump away from the line between the trusted ones on either side."""
    x, y, weights = smoother.x, smoother.y, np.broadcast_to(prior, len(smoother.x))
    found, trusted = np.zeros(len(x), bool), weights * ~is_doubted
    if smoother.n_neighbors > _FEW and (is_doubted & (weights > 0)).any():
        baseline = _baseline(smoother, trusted) if trusted.any() else np.median(y)
        order = np.arange(len(x)) if np.diff(x).all() else np.lexsort((y, x))
        order = order[weights[order] > 0]
        found[order] = spikes((is_doubted * (y - baseline))[order], smoother.n_neighbors)
    return found


def _baseline(smoother: LineSmoother, weights: Array) -> Array:
    """Joins the points that have weight, and carries on at the slope of the outermost window."""
    x, (sites, means) = smoother.x, _site_means(smoother, weights)
    line = np.interp(x, sites, means)
    if reach := min(smoother.n_neighbors, len(sites) - 1):
        slopes = (means[reach:] - means[:-reach]) / (sites[reach:] - sites[:-reach])
        line += slopes[0] * np.minimum(x - sites[0], 0) + slopes[-1] * np.maximum(x - sites[-1], 0)
    return line


def _new_curve(
    smoother: LineSmoother, own_windows: Windows, x: Array, prior: Array | float, delta: float
) -> Array:
    """Fits at new points. Where the window gives no line, the points' own curve stands in."""
    windows = smoother.windows(x, delta)
    queries, (values, slopes) = windows.queries, smoother.lines(windows)
    beyond = queries - np.clip(queries, smoother.x[0], smoother.x[-1])
    lost = np.isnan(values) | (np.isnan(slopes) & (beyond != 0))
    if lost.any():
        end_slopes = np.nan_to_num(smoother.lines(own_windows)[1][[0, -1]])
        rises = beyond[lost] * np.where(beyond[lost] < 0, *end_slopes)
        values[lost] = _curve(smoother, own_windows, queries[lost], prior) + rises
    return np.interp(x, queries, values)
