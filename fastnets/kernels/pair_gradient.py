"""The gradient of Σ_{i<j} W[i, j] φ(‖zᵢ − zⱼ‖) in the points z, at a width of 1.

Any function of a kernel matrix has a gradient of this form, with W its derivative in the entries.
Each pair is met once, and pulls its two points equally and oppositely. The pulls on a panel's
points are summed in a panel of the same layout, so that only a row's own sum crosses lanes.
"""

import numpy as np

from fastnets.kernels.distances import distance_tile, pack_panels, squared_euclidean
from fastnets.kernels.radial import RadialFunction
from fastnets.runtime import Array, compiled
from fastnets.simd import (
    TILE_COLUMNS,
    aligned_zeros,
    keep_rolled,
    lane_numbers,
    lane_sum,
    lanewise,
    load,
    store,
    where,
    width,
    zeros,
)


def pair_gradient(radial: RadialFunction, points: Array, weights: Array) -> Array:
    """For a few hundred points. Arrays are C-ordered float64, and only W's upper part counts."""
    panels = pack_panels(points, 1)
    on_rows, on_panels = np.zeros_like(points), aligned_zeros(panels.shape, panels.dtype)
    _add_pulls(radial.slope, points, panels, weights, on_rows, on_panels)
    return 2 * (on_rows + on_panels.mT.reshape(-1, points.shape[1])[: len(points)])


@compiled
def _add_pulls(
    slope: lanewise, points: Array, panels: Array, weights: Array, on_rows: Array, on_panels: Array
) -> None:
    (n, d), like = points.shape, zeros(points, 1, TILE_COLUMNS)
    for panel in range(len(panels)):
        first = panel * width(like)
        for i in range(min(first + width(like), n)):
            squared = distance_tile(squared_euclidean, like, points, i, panels, panel)
            strength = load(weights, i * n + first, like, n - first) * slope(squared, 1.0)
            strength = where(lane_numbers(like) > float(i - first), strength, 0.0)
            for feature in range(d):
                at = (panel * d + feature) * width(like)
                pull = strength * (points[i, feature] - load(panels, at, like))
                store(on_panels, at, load(on_panels, at, like) - pull)
                on_rows[i, feature] += lane_sum(pull)
                keep_rolled()
