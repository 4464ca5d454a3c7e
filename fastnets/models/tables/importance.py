"""How much worse held rows are predicted when one column is shuffled."""

import numpy as np

from fastnets.kernels.lookup.predict import PackedVotes
from fastnets.models.tables.encoding import Encoding
from fastnets.models.tables.goal import Goal
from fastnets.models.tables.selection import Jury
from fastnets.runtime import Array

_ROWS_IN_ALL, _FEWEST_ROWS = 20_000, 200


def importances(encoding: Encoding, goal: Goal, juries: list[Jury], n_jobs: int | None) -> Array:
    """They sum to 1, unless no column matters."""
    owners = np.array([feature.column for feature in encoding.features])
    columns, rises = np.unique(owners), np.zeros(len(encoding.schema.columns))
    n_left = max(_ROWS_IN_ALL // len(columns), _FEWEST_ROWS)
    for jury in juries:
        places, targets, weights = (part[:n_left] for part in jury.rows[:3])
        if not weights.any():
            continue
        n_left -= len(places)
        votes = PackedVotes(encoding.knots.firsts, [member.vote for member in jury.members])
        before = goal.mean_loss(votes.outputs(places, n_jobs), targets, weights)
        others = places[np.random.default_rng(0).permutation(len(places))]
        for column in columns:
            outputs = votes.outputs(np.where(owners == column, others, places), n_jobs)
            rises[column] += len(places) * (goal.mean_loss(outputs, targets, weights) - before)
    rises = rises.clip(0)
    return rises / (np.sort(rises).sum() or 1)
