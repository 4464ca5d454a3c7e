"""What a model makes of each input."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from fastnets.models.data.inputs import check_integer
from fastnets.plot.axes import VERBATIM, axes_or_new
from fastnets.runtime import Array


def relevance(model: Any, *, most: int = 25, ax: Axes | None = None) -> Axes:
    """A bar for each input, with the longest at the top.

    A tabular model shows its ``feature_importances_``. A model with a ``norm_`` shows how far a
    typical step along each input moves a point in that norm, as a share of all such steps.

    Parameters
    ----------
    model : a fitted tabular model, kernel model or ``LocallyWeightedRegressor``
    most : int, default=25
        The most inputs to show.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    check_is_fitted(model)
    shares, label = _shares(model)
    order = np.argsort(-shares, kind="stable")[: check_integer(most, "most")]
    names = getattr(model, "feature_names_in_", [f"x{j}" for j in range(len(shares))])
    ax = axes_or_new(ax)
    ax.barh(range(len(order)), shares[order])
    ax.set_yticks(range(len(order)), [str(names[j]) for j in order], **VERBATIM)
    ax.set_ylim(len(order) - 0.4, -0.6)
    is_cut = len(order) < len(shares)
    ax.set_xlabel(f"{label} (the first {len(order)} of {len(shares)} inputs)" if is_cut else label)
    return ax


def _shares(model: Any) -> tuple[Array, str]:
    if hasattr(model, "feature_importances_"):
        return model.feature_importances_, "importance"
    if not hasattr(model, "norm_"):
        raise ValueError(
            f"{type(model).__name__} has neither a norm_ nor feature_importances_ to show."
        )
    steps = np.linalg.norm(model.norm_, axis=0) * model._fitted.spreads
    return steps / (steps.sum() or 1), "share of the norm"
