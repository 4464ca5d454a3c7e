"""Where numbers lie among their knots. Beyond the ends they stay there; NaN goes one further."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from fastnets.runtime import Array, compiled, launcher, run_tasks

_NUMBERS_PER_TASK = 2**14


class Knots(NamedTuple):
    """Input j is row ``sources[j]`` of the values, and its knots start at ``firsts[j]``."""

    sources: Array
    firsts: Array
    counts: Array
    knots: Array
    """Increasing for each input, and less than the largest float apart."""


def find_places(knots: Knots, values: Array, n_jobs: int | None) -> Array:
    """From float64 values of shape (sources, examples) to float32 of shape (examples, inputs)."""
    places = np.empty((values.shape[1], len(knots.sources)), np.float32)
    n_rows = max(_NUMBERS_PER_TASK // places.shape[1], 16)
    arguments = knots, np.ascontiguousarray(values, np.float64), places, n_rows
    run_tasks(_place_rows, -(-len(places) // n_rows), *arguments, n_jobs=n_jobs, launch=_launch())
    return places


@cache
def _launch() -> Callable[..., None]:
    """The types never vary, and looking them up takes longer than placing a row."""
    indices = np.empty(0, np.intp)
    knots = Knots(indices, indices, indices, np.empty(0))
    return launcher(_place_rows, knots, np.empty((0, 0)), np.empty((0, 0), np.float32), 0)


@compiled
def _place_rows(
    task: int, thread: int, knots: Knots, values: Array, places: Array, n_rows: int
) -> None:
    for j in range(len(knots.sources)):
        own = knots.knots[knots.firsts[j] : knots.firsts[j] + knots.counts[j]]
        for row in range(task * n_rows, min((task + 1) * n_rows, len(places))):
            places[row, j] = _place(own, values[knots.sources[j], row])


@compiled
def _place(knots: Array, value: float) -> float:
    if np.isnan(value):
        return len(knots)
    if not knots[0] < value < knots[-1]:
        return (len(knots) - 1) * (value > knots[0])
    low, count = 0, len(knots) - 1
    while count > 1:
        half = count // 2
        low += half * (knots[low + half] <= value)  # A branch would be mispredicted.
        count -= half
    return low + (value - knots[low]) / (knots[low + 1] - knots[low])
