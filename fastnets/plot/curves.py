"""Lines: the loss by epoch, the error by alpha, and a fit to one feature."""

from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from fastnets.models.data.inputs import (
    as_numeric,
    check_real,
)
from fastnets.models.solvers.posterior import NoErrorBarsError
from fastnets.plot.axes import add_to_legend, axes_or_new, name_axes
from fastnets.plot.inputs import Rows, classifies, learned, names_of, predict
from fastnets.runtime import Array

_CRITERIA = {"gcv": "generalised cross-validation", "validation": "validation"}


def training_curves(model: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """The loss in each epoch, on the training rows and on any validation rows.

    Parameters
    ----------
    model : estimator
        Fitted by an iterative solver.
    label : str, optional
        Names the model in the legend, to compare several on the same axes.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    losses = learned(model, "loss_curve_", "an iterative solver, such as 'adam'")
    held_out = getattr(model, "validation_curve_", [])
    ax, epochs = axes_or_new(ax), np.arange(1, len(losses) + 1)
    marker = "." if len(losses) < 10 else None
    (line,) = ax.plot(epochs, losses, marker=marker)
    entries = {line: "training" if label is None else label}
    if len(held_out):
        # After a warm start, the validation rows may have seen only the last epochs.
        color = None if label is None else line.get_color()
        (line,) = ax.plot(epochs[-len(held_out) :], held_out, "--", marker=marker, color=color)
        entries[line] = "validation" if label is None else f"{label}, validation"
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5], min_n_ticks=1))
    ax.set(xlabel="epoch", ylabel="loss")
    _log_scale_if_wide(ax, [*losses, *held_out])
    add_to_legend(ax, entries)
    return ax


def alpha_curve(model: Any, *, ax: Axes | None = None) -> Axes:
    """The error for each penalty that the fit tried, with a mark at each that it chose.

    Parameters
    ----------
    model : RegularizationNetwork, RBFNetworkRegressor or RBFNetworkClassifier
        Fitted with ``alpha="loo"``, ``"gcv"`` or ``"validation"``.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    errors = learned(model, "alpha_errors_", "alpha='loo', 'gcv' or 'validation'")
    ax = axes_or_new(ax)
    (line,) = ax.semilogx(model.alphas_, errors)
    alphas = np.unique(model.alpha_)
    chosen = errors[abs(model.alphas_ - alphas[:, None]).argmin(axis=1)]
    (mark,) = ax.plot(alphas, chosen, "o", color=line.get_color())
    ax.set(xlabel="α", ylabel="mean squared error")
    _log_scale_if_wide(ax, errors)
    criterion = _CRITERIA.get(model.alpha, "leave-one-out")
    add_to_legend(ax, {line: criterion, mark: "α = " + ", ".join(f"{a:.2g}" for a in alphas)})
    return ax


def fitted_curve(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    confidence: float | None = 0.95,
    resolution: int = 400,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A regressor of one feature, with its interval for new observations if it has one.

    Parameters
    ----------
    model : regressor or callable
        Each target gets a curve.
    X : array-like of shape (n_samples,) or (n_samples, 1)
        The curve spans these values.
    y : array-like of shape (n_samples,) or (n_samples, n_targets), optional
        Drawn as points.
    confidence : float or None, default=0.95
        The interval's coverage. None draws no interval.
    resolution : int, default=400
        The number of points on the curve.
    label : str, optional
        Names the model in the legend, to compare several on the same axes.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    if classifies(model):
        raise ValueError("fitted_curve needs a regressor. For a classifier, use decision_regions.")
    rows = Rows(X, 1)
    targets = None if y is None else rows.targets(y)
    (grid,), queries = rows.grid(model, resolution, margin=0)
    curves = as_numeric(predict(model, queries), "The prediction").reshape(len(grid), -1).T
    if targets is not None and len(targets) != len(curves):
        raise ValueError(f"y has {len(targets)} targets, but the model predicts {len(curves)}.")
    band = None if confidence is None else _interval(model, queries, confidence)

    ax, names, entries = axes_or_new(ax), names_of(y), dict[Any, str]()
    for index, curve in enumerate(curves):
        (line,) = ax.plot(grid, curve, linewidth=2, zorder=3)
        color, entries[line] = line.get_color(), "fit" if label is None else label
        if len(curves) > 1:
            name = names[index] if names else f"target {index}"
            entries[line] = name if label is None else f"{label}, {name}"
        if targets is not None:
            dots = "0.35" if len(curves) == 1 else color
            x = rows.shown[:, 0]
            ax.scatter(x, targets[index], rows.dot_size, color=dots, alpha=0.6, lw=0)
        if band is not None:
            low, high = (end.reshape(len(grid), -1)[:, index] for end in band)
            shade = ax.fill_between(grid, low, high, color=color, alpha=0.2, lw=0, zorder=0.5)
            if index == len(curves) - 1:
                entries[shade] = f"{100 * (confidence or 0):g}% prediction interval"
    name_axes(ax, *(rows.names or [""]), *(names if len(names) == 1 else []))
    add_to_legend(ax, entries)
    return ax


def _interval(model: Any, queries: Any, confidence: float) -> tuple[Array, Array] | None:
    confidence = check_real(confidence, "confidence", "(0, 1)")
    if hasattr(model, "predict_interval"):
        with suppress(NoErrorBarsError):
            return model.predict_interval(queries, confidence)
    return None


def _log_scale_if_wide(ax: Axes, values: ArrayLike) -> None:
    if 0 < 20 * np.nanmin(values) < np.nanmax(values):
        ax.set_yscale("log")
