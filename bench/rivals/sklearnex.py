"""Intel's extension for scikit-learn."""

from sklearnex.neighbors import NearestNeighbors

__all__ = ["NearestNeighbors"]
