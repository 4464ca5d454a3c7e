"""Finds detail along one feature, such as a cycle, that a smooth start would take for noise."""

import numpy as np

from fastnets.runtime import Array

_SIGNIFICANT, _LEAST_CORRELATION = 4.0, 0.1


def detail_lengths(points: Array, targets: Array) -> Array:
    """For each feature alone, the distance over which standard targets lose half their likeness.

    It is infinite where neighbours along the feature are no more alike than any two rows.
    """
    lengths = np.full(points.shape[1], np.inf)
    least = max(_SIGNIFICANT / len(points) ** 0.5, _LEAST_CORRELATION)
    for feature, column in enumerate(points.T):
        order = np.argsort(column)
        places, ranked = column[order], targets[order]
        likeness = np.mean(ranked[1:] * ranked[:-1], axis=0)
        if likeness.max() > least:
            series, lag = ranked[:, likeness.argmax()], 2
            while (
                4 * lag < len(series) and np.mean(series[lag:] * series[:-lag]) > likeness.max() / 2
            ):
                lag *= 2
            lengths[feature] = np.median(places[lag:] - places[:-lag]) or np.inf
    return lengths
