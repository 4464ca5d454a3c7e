"""Pictures of fitted models. They need Matplotlib, which the ``plot`` extra installs.

Each function draws on ``ax``, or else on a new figure, and returns the axes.
"""

from fastnets.plot.curves import alpha_curve, fitted_curve, training_curves
from fastnets.plot.maps import centers, decision_regions, surface
from fastnets.plot.relevance import relevance

__all__ = [
    "alpha_curve",
    "centers",
    "decision_regions",
    "fitted_curve",
    "relevance",
    "surface",
    "training_curves",
]
