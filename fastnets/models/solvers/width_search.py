"""Looks for the width of a kernel with the least error, when each trial is costly."""

from collections.abc import Callable, Iterable
from functools import cache, partial

import numpy as np

from fastnets.runtime import Array

Error = Callable[[float], float]

_LEAST_GAIN = 1e-4  # A smaller gain may be rounding, which should not steer the search.
_MOST_DOUBLINGS = 6


def search_width(
    error: Callable[[int, float], float], typical: float, points: Array, rows: tuple[int, int]
) -> float:
    """Scans widely on ``rows[0]`` rows, and then walks downhill on ``rows[1]``.

    ``error`` takes a number of rows and a width. The scan runs from 8 times ``typical`` down to a
    256th of it. Stray points and distant clusters inflate that, so the widths just above the gaps
    between ``points``, which are in random order, are tried too.
    """
    coarse, fine = typical * 2.0 ** np.arange(3, -9, -1), _gap(points) * 2.0 ** np.arange(10, 0, -1)
    start = _best(partial(error, rows[0]), [*coarse, *fine[fine < coarse[-1]]])
    return walk_downhill(partial(error, rows[1]), start, (-0.5, 0.5))


def _gap(points: Array) -> float:
    """The median distance to the nearest other point, in a sample."""
    distances = np.array([np.linalg.norm(points[:256] - point, axis=1) for point in points[:15]])
    return float(np.median(distances.min(axis=1, initial=np.inf, where=distances > 0)))


def walk_downhill(
    error: Error, start: float, steps: Iterable[float], least_gain: float = _LEAST_GAIN
) -> float:
    """Takes each of the steps, in doublings of the width, for as long as it gains enough."""
    error_at, place = cache(lambda doublings: error(start * 2**doublings)), 0.0
    for step in steps:
        while abs(place) < _MOST_DOUBLINGS:
            if not error_at(place + step) < (1 - least_gain) * error_at(place):
                break
            place += step
    return start * 2**place


def _best(error: Error, candidates: Iterable[float]) -> float:
    best, *others = map(float, candidates)
    least = error(best)
    for candidate in others:
        if (trial := error(candidate)) < (1 - _LEAST_GAIN) * least:
            best, least = candidate, trial
    return best
