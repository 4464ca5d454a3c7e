"""The one distance routine: direct differences, feature by feature, which never cancel.

Points are packed in panels, ``panels[p, c, j] = points[p * width + j, c]``, so that one load
fetches a feature of many points.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastnets.runtime import Array, compiled, inlined, run_tasks
from fastnets.simd import (
    Lanes,
    Panel,
    Rows,
    Tile,
    accumulate,
    aligned_zeros,
    fma,
    keep_rolled,
    lanewise,
    maximum,
    minimum,
    panel_width,
    sqrt,
    where,
    zeros_like,
)

_PANELS_PER_TASK = 64


@lanewise
def squared_euclidean(total: Lanes, a: Lanes, b: Lanes) -> Lanes:
    difference = a - b
    return fma(difference, difference, total)


@lanewise
def manhattan(total: Lanes, a: Lanes, b: Lanes) -> Lanes:
    return total + abs(a - b)


@lanewise
def chebyshev(total: Lanes, a: Lanes, b: Lanes) -> Lanes:
    return maximum(abs(a - b), total)


@lanewise
def unsquared_euclidean(total: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """Several times slower than summing squares, but right where they overflow or underflow."""
    gap = abs(a - b)
    larger, smaller = maximum(gap, total), minimum(gap, total)
    ratio = where(smaller < larger, smaller / larger, 1.0)
    return larger * sqrt(fma(ratio, ratio, 1.0))


@lanewise
def _unchanged(total: Lanes) -> Lanes:
    return total


@inlined
def distance_tile(
    metric: lanewise, like: Tile, X: Array, row: int, panels: Array, panel: int
) -> Tile:
    """Distances from the rows of X that start at ``row`` to the points of one panel."""
    return continued_tile(metric, zeros_like(like), X, row, panels, panel)


@inlined
def continued_tile(
    metric: lanewise, total: Tile, X: Array, row: int, panels: Array, panel: int
) -> Tile:
    """Like ``distance_tile``, but starts from ``total``."""
    _, n_features, n_points = panels.shape
    rows = Rows(X, row * n_features, n_features, 1, len(X) - row)
    points = Panel(panels, panel * n_features * n_points, n_points)
    return accumulate(metric, total, rows, points, n_features)


class Metric(NamedTuple):
    """A distance is ``finish`` of the total that ``term`` builds up over the features."""

    term: lanewise
    finish: lanewise = _unchanged
    tile: inlined = continued_tile


EUCLIDEAN = Metric(squared_euclidean, sqrt)
WIDE_RANGE_EUCLIDEAN = Metric(unsquared_euclidean)
METRICS = {"euclidean": EUCLIDEAN, "manhattan": Metric(manhattan), "chebyshev": Metric(chebyshev)}


def empty_panels(n_points: int, n_features: int, dtype: DTypeLike) -> Array:
    width = panel_width(dtype)
    return aligned_zeros((-(-n_points // width), n_features, width), dtype)


def pack_panels(points: Array, n_jobs: int | None, out: Array | None = None) -> Array:
    """Panels as wide as the register tile. The last is filled up with copies of the last point."""
    panels = empty_panels(len(points), points.shape[1], points.dtype) if out is None else out
    run_tasks(_pack, -(-len(panels) // _PANELS_PER_TASK), points, panels, n_jobs=n_jobs)
    return panels


@compiled
def _pack(task: int, thread: int, points: Array, panels: Array) -> None:
    for panel in range(task * _PANELS_PER_TASK, min((task + 1) * _PANELS_PER_TASK, len(panels))):
        pack_panel(points, panel * panels.shape[2], panels[panel])


@inlined
def pack_panel(points: Array, first: int, panel: Array) -> None:
    n_features, width = panel.shape
    n_points = min(width, len(points) - first)
    if points.strides[0] < points.strides[1] and n_points == width:
        for feature in range(n_features):
            for lane in range(width):
                panel[feature, lane] = points[np.uintp(first + lane), feature]
        return
    for lane in range(width):
        point = np.uintp(first + min(lane, n_points - 1))
        for feature in range(n_features):
            panel[feature, lane] = points[point, feature]
            keep_rolled()
