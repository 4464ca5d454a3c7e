"""How much worse held rows are predicted when one column is shuffled."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from fastnets.kernels.lookup.predict import PackedVotes, Vote
from fastnets.models.tables.encoding import Encoding
from fastnets.models.tables.goal import Goal
from fastnets.models.tables.selection import Jury
from fastnets.runtime import Array

_ROWS_IN_ALL, _FEWEST_ROWS = 20_000, 200
_COLUMNS_AT_ONCE = 32


def importances(encoding: Encoding, goal: Goal, juries: list[Jury], n_jobs: int | None) -> Array:
    """They sum to 1, unless no column matters."""
    owners = np.array([feature.column for feature in encoding.features])
    rises = np.zeros(len(encoding.schema.columns))
    n_left = max(_ROWS_IN_ALL // len(np.unique(owners)), _FEWEST_ROWS)
    for jury in juries:
        places, targets, weights = (part[:n_left] for part in jury.rows[:3])
        if not weights.any():
            continue
        n_left -= len(places)
        shuffle = np.random.default_rng(0).permutation(len(places))
        whole = [member.vote for member in jury.members]
        for group, votes, own in _groups(owners, encoding.knots.firsts, whole, places):
            before, others = (
                goal.mean_loss(votes.outputs(own, n_jobs), targets, weights),
                own[shuffle],
            )
            for column in np.unique(group[:-1]):
                outputs = votes.outputs(np.where(group == column, others, own), n_jobs)
                rises[column] += len(places) * (goal.mean_loss(outputs, targets, weights) - before)
    rises = rises.clip(0)
    return rises / (np.sort(rises).sum() or 1)


def _groups(
    owners: Array, firsts: Array, votes: list[Vote], places: Array
) -> Iterator[tuple[Array, PackedVotes, Array]]:
    """For a few columns at a time: their features' owners, networks of those, and their places.

    The first layer is a sum, so all the other features fold into a last one, which has a level for
    each row. A shuffle then costs the same however wide the table is.
    """
    totals = [_first_layer(firsts, vote.layers[0], places) for vote in votes]
    starts = np.flatnonzero(np.diff(owners, prepend=-1))[::_COLUMNS_AT_ONCE]
    bounds = np.append(firsts, len(votes[0].layers[0]) - 1)
    for start, stop in pairwise([*starts, len(owners)]):
        own, own_firsts = places[:, start:stop].copy(), bounds[start : stop + 1] - bounds[start]
        narrow = []
        for vote, total in zip(votes, totals, strict=True):
            table = vote.layers[0][np.r_[0, 1 + bounds[start] : 1 + bounds[stop]]]
            table = np.vstack([table, total - _first_layer(own_firsts[:-1], table, own)])
            narrow.append(vote._replace(layers=[table, *vote.layers[1:]]))
        own = np.column_stack([own, np.arange(len(own), dtype=np.float32)])
        yield np.append(owners[start:stop], -1), PackedVotes(own_firsts, narrow), own


def _first_layer(firsts: Array, table: Array, places: Array) -> Array:
    return PackedVotes(firsts, [Vote([table], "identity", False, 1.0)]).outputs(places, 1)
