"""Pictures of the plane of two features."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from fastnets.models.data.inputs import (
    as_numeric,
    check_real,
)
from fastnets.models.estimator.base import as_labels
from fastnets.plot.axes import VERBATIM, add_to_legend, axes_or_new, name_axes
from fastnets.plot.inputs import Rows, classifies, learned, names_of, predict
from fastnets.runtime import Array

_MOST_NAMED_CLASSES, _MARGIN = 20, 0.04


def surface(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    resolution: int = 200,
    cmap: Any = "viridis",
    ax: Axes | None = None,
) -> Axes:
    """A regressor of two features and one target, as filled contours with a colour bar.

    Parameters
    ----------
    model : regressor or callable
    X : array-like of shape (n_samples, 2)
        The picture spans these rows.
    y : array-like of shape (n_samples,), optional
        If given, the rows are drawn as points in the colours of these values.
    resolution : int, default=200
        The number of predictions along each axis.
    cmap : str or Colormap, default="viridis"
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    if classifies(model):
        raise ValueError("surface needs a regressor. For a classifier, use decision_regions.")
    rows = Rows(X, 2)
    targets = np.empty((1, 0)) if y is None else rows.targets(y)
    grid, queries = rows.grid(model, resolution, _MARGIN)
    heights = as_numeric(predict(model, queries), "The prediction")
    if heights.size != grid[0].size or len(targets) != 1:
        raise ValueError("surface shows one target. Pass a function that picks it, and its y.")

    # The data set the colours, since a fit can run off in corners that have none.
    values = heights if y is None else targets
    ends = float(values.min()), float(values.max())
    locator = MaxNLocator(16)
    levels = np.asarray(locator.tick_values(*locator.nonsingular(*ends)))
    overshoots = (heights.min() < levels[0]) + 2 * (heights.max() > levels[-1])
    ax, norm = axes_or_new(ax), Normalize(levels[0], levels[-1])
    filled = ax.contourf(
        *grid,
        heights.reshape(grid[0].shape),
        levels=levels,
        cmap=cmap,
        norm=norm,
        extend=("neither", "min", "max", "both")[overshoots],
    )
    ax.figure.colorbar(filled, ax=ax).set_label("".join(names_of(y)), **VERBATIM)
    if y is not None:
        rows.scatter(ax, c=targets[0], cmap=cmap, norm=norm)
    name_axes(ax, *rows.names)
    return ax


def decision_regions(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    resolution: int = 400,
    ax: Axes | None = None,
) -> Axes:
    """The class that a classifier of two features predicts at each point of the plane.

    Parameters
    ----------
    model : classifier
    X : array-like of shape (n_samples, 2)
        The picture spans these rows.
    y : array-like of shape (n_samples,), optional
        If given, the rows are drawn as points in the colours of these labels.
    resolution : int, default=400
        The number of predictions along each axis.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    if not classifies(model):
        raise ValueError("decision_regions needs a classifier. For a regressor, use surface.")
    rows = Rows(X, 2)
    grid, queries = rows.grid(model, resolution, _MARGIN)
    predicted = model.predict(queries)
    if predicted.ndim != 1:
        raise ValueError("decision_regions needs one class for each row, not multilabel targets.")
    labels = model.classes_ if y is None else as_labels(y, rows.count)[rows.sample]
    classes = np.union1d(model.classes_, labels)
    n = len(classes)
    palette = colormaps["tab10" if n <= 10 else "tab20" if n <= 20 else "turbo"]
    colors = palette(np.arange(n) if n <= 20 else np.linspace(0, 1, n))

    ax, regions = axes_or_new(ax), np.searchsorted(classes, predicted).reshape(grid[0].shape)
    first, last = (np.array([coordinate[i, i] for coordinate in grid]) for i in (0, -1))
    half_cell = (last - first) / (resolution - 1) / 2
    (left, bottom), (right, top) = first - half_cell, last + half_cell
    pale, extent = 0.7 + 0.3 * colors, (left, right, bottom, top)
    ax.imshow(pale[regions], origin="lower", extent=extent, aspect=ax.get_aspect())
    if y is not None:
        rows.scatter(ax, color=colors[np.searchsorted(classes, labels)])
    name_axes(ax, *rows.names)
    if n <= _MOST_NAMED_CLASSES:
        keys = [Line2D([], [], color=color, marker="o", linestyle="") for color in colors]
        add_to_legend(ax, dict(zip(keys, classes, strict=True)))
    return ax


def centers(
    model: Any,
    X: ArrayLike | None = None,
    *,
    n_sigmas: float = 1.0,
    color: Any = "black",
    ax: Axes | None = None,
) -> Axes:
    """The centres of an RBF network of two features, each with the ellipse of its width.

    Parameters
    ----------
    model : RBFNetworkRegressor, RBFNetworkClassifier or RBFFeatures
    X : array-like of shape (n_samples, 2), optional
        Drawn as points.
    n_sigmas : float, default=1.0
        Each ellipse lies this many widths from its centre.
    color : color, default="black"
    ax : Axes, optional
        Those of `surface` or `decision_regions` show the units over the function that they make.

    Returns
    -------
    Axes
    """
    points = learned(model, "centers_", "an RBF network or RBFFeatures")
    if points.shape[1] != 2:
        raise ValueError(f"This plot needs 2 features, but the model has {points.shape[1]}.")
    offsets = check_real(n_sigmas, "n_sigmas", "(0, inf)") * _ellipses(model.precisions_)
    rows = None if X is None else Rows(X, 2)
    ax = axes_or_new(ax)
    if rows is not None:
        rows.scatter(ax, color="0.65")
    outlines = PolyCollection(
        list(points[:, None] + offsets), facecolors="none", edgecolors=color, lw=0.9, alpha=0.7
    )
    # A unit may be far wider than the data, which should still fill the picture.
    ax.add_collection(outlines, autolim=not ax.has_data())
    ax.scatter(*points.T, color=color, marker="+", zorder=3)
    name_axes(ax, *getattr(model, "feature_names_in_", rows.names if rows else []))
    return ax


def _ellipses(precisions: Array) -> Array:
    """For each precision P, points v with vᵀPv = 1, of shape (units, points, 2)."""
    # Features in very different units would cost the smaller eigenvalue its digits.
    scales = np.sqrt(np.maximum(precisions.diagonal(0, 1, 2), np.finfo(float).tiny))[:, None]
    eigenvalues, vectors = np.linalg.eigh(precisions / scales / scales.mT)
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    return circle / np.sqrt(np.maximum(eigenvalues, 1e-12))[:, None] @ vectors.mT / scales
