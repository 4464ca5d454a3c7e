"""Looks for the width of a kernel with the least error, when each trial is costly."""

from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from fastnets.runtime import Array

Error = Callable[[float], float]

_WORTHWHILE = 1 - 1e-4  # A smaller gain may be rounding, which should not steer the search.
_MOST_STEPS = 12


def scan_widths(error: Error, typical: float, points: Array) -> float:
    """The best of the widths from 8 times ``typical`` down to a 256th of it.

    Stray points and distant clusters inflate ``typical``, so the widths just above the gaps between
    ``points``, which are in random order, are tried too.
    """
    coarse, fine = typical * 2.0 ** np.arange(3, -9, -1), _gap(points) * 2.0 ** np.arange(10, 0, -1)
    return _best(error, [*coarse, *fine[fine < coarse[-1]]])


def _gap(points: Array) -> float:
    """The median distance to the nearest other point, in a sample."""
    distances = np.array([np.linalg.norm(points[:256] - point, axis=1) for point in points[:15]])
    return float(np.median(distances.min(axis=1, initial=np.inf, where=distances > 0)))


def refine_width(error: Error, start: float) -> float:
    """Walks downhill from ``start`` by factors of √2."""
    error_at, place = cache(lambda step: error(start * 2 ** (step / 2))), 0.0
    for direction in (-1, 1):
        while abs(place) < _MOST_STEPS and _best(error_at, (place, place + direction)) != place:
            place += direction
    return start * 2 ** (place / 2)


def _best(error: Error, candidates: Iterable[float]) -> float:
    best, *others = map(float, candidates)
    least = error(best)
    for candidate in others:
        if (trial := error(candidate)) < _WORTHWHILE * least:
            best, least = candidate, trial
    return best
