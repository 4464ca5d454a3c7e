"""From a table and its targets to a committee."""

from contextlib import closing
from typing import NamedTuple

import numpy as np

from fastnets.kernels.randomness import mix
from fastnets.models.estimator.outputs import Outputs
from fastnets.models.tables.committee import Committee
from fastnets.models.tables.folds import Folds
from fastnets.models.tables.goal import Goal
from fastnets.models.tables.importance import importances
from fastnets.models.tables.intervals import Intervals
from fastnets.models.tables.member import Wiring
from fastnets.models.tables.sampling import telling_sample
from fastnets.models.tables.selection import Selection
from fastnets.models.tables.survey import survey
from fastnets.models.tables.table import Table
from fastnets.models.tables.workshop import Workshop
from fastnets.models.training.examples import Targets
from fastnets.runtime import Array

# What a second of a time limit pays for. One core reads about ten times as many.
_CELLS_PER_SECOND, _FEWEST_ROWS = 1e6, 10_000
_FAINTEST_WEIGHT = 1e-18


class Labelled(NamedTuple):
    table: Table
    y: Targets
    weights: Array | None


class Options(NamedTuple):
    n_members: int | None = None
    time_limit: float = np.inf
    seed: int = 0
    n_jobs: int | None = None
    verbose: bool = False


def fit_committee(
    data: Labelled, validation: Labelled | None, outputs: Outputs, options: Options
) -> Committee:
    n_members, time_limit, seed, n_jobs, verbose = options
    with closing(Workshop(n_jobs, time_limit, verbose)) as workshop:
        data = _affordable(_with_relative_weights(data), time_limit, seed)
        found = survey(*data, seed)
        weights = None if data.weights is None else data.weights[found.rows]
        encoding, goal = found.encoding, Goal.of(outputs, data.y.on(found.rows), weights)
        folds = Folds.of(data.table, found, data.y, data.weights, goal, n_jobs)
        if validation is not None:
            folds = folds.validated_on(encoding, *validation, goal)
        wiring = Wiring.of(encoding)
        members, juries = Selection(wiring, goal, folds, workshop, seed).choose(n_members)
        intervals = (
            Intervals.of(wiring, members, juries, workshop, seed) if goal.is_regression else None
        )
    seen = folds.stored.y.table
    limits = np.array([seen.min(axis=0), seen.max(axis=0)], np.float64)
    ranking = importances(encoding, goal, juries, n_jobs)
    return Committee(encoding, tuple(members), outputs, goal.scaling, limits, intervals, ranking)


def _with_relative_weights(data: Labelled) -> Labelled:
    """The greatest is 1. Those whose squares would vanish in float32 are 0."""
    if data.weights is None:
        return data
    weights = data.weights / data.weights.max()
    return data._replace(weights=np.where(weights > _FAINTEST_WEIGHT, weights, 0))


def _affordable(data: Labelled, time_limit: float, seed: int) -> Labelled:
    """A random part of the rows, if reading them all would leave no time to train."""
    table, y, weights = data
    n_rows = max(time_limit * _CELLS_PER_SECOND / table.shape[1], _FEWEST_ROWS)
    if len(table) <= n_rows:
        return data
    rows = np.arange(len(table)) if weights is None else np.flatnonzero(weights)
    rng = np.random.default_rng(abs(mix(seed, -1)))
    rows = telling_sample(table, rows, int(n_rows), rng)
    return Labelled(table.on(rows), y.on(rows), None if weights is None else weights[rows])
