"""Learns a table's encoding from its rows, or from a sample if they are very many."""

from typing import NamedTuple

import numpy as np

from fastnets.kernels.randomness import mix
from fastnets.models.data.copies import Copies
from fastnets.models.tables.columns import Schema
from fastnets.models.tables.encoding import Encoding
from fastnets.models.tables.means import N_FOLDS, Evidence
from fastnets.models.tables.sampling import telling_sample
from fastnets.models.tables.table import Table
from fastnets.models.tables.tails import tamed
from fastnets.models.training.examples import Targets
from fastnets.runtime import Array

_ALWAYS_SURVEYED, _SHARE_SURVEYED = 2**18, 1 / 16
_MOST_TARGETS = 8


class Survey(NamedTuple):
    encoding: Encoding
    rows: Array
    """In a random order, any stretch of which can be held out."""
    values: Array
    """For those rows, to train on."""


def survey(table: Table, y: Targets | None, weights: Array | None, seed: int) -> Survey:
    # With the seed alone, a table that was drawn from the same seed would be sorted, not shuffled.
    rng = np.random.default_rng(abs(mix(seed, 0)))
    rows = np.arange(len(table)) if weights is None else np.flatnonzero(weights)
    size = max(_ALWAYS_SURVEYED, int(len(rows) * _SHARE_SURVEYED))
    rows = telling_sample(table, rows, size, rng)
    picked = slice(None) if len(rows) == len(table) else rows
    schema = Schema.of(table, picked)
    cells = schema.read(table, picked)
    y = None if y is None else y.on(rows)
    targets = np.empty((len(rows), 0)) if y is None else _telling_targets(y)
    originals = _originals(cells[schema.order], targets)
    ranks = _ranks(originals, y.labels if y else None, rng)
    shares = np.ones(len(rows)) if weights is None else weights[rows] / weights.max()
    # Not by rank: classes are evenly spaced there, so a row's fold could give its class away.
    folds = rng.integers(N_FOLDS, size=len(rows))[originals]
    evidence = Evidence(targets, shares / shares.mean(), folds)
    encoding, values = Encoding.of(schema, cells, evidence)
    order = ranks.argsort(kind="stable")
    return Survey(encoding, rows[order], values.take(order, axis=1))


def _originals(cells: Array, targets: Array) -> Array:
    """For each row, the first that it is a copy of, or else itself.

    Copies may have row numbers of their own. Rows that recur, as new rows will, are no copies, and
    nor are equal rows that often have different targets.
    """
    telling = [column for column in cells if not _numbers_the_rows(column)]
    if not telling:
        return np.arange(cells.shape[1])
    rows = np.nan_to_num(np.array(telling).T, copy=False, nan=-np.inf)
    copies = Copies.among(rows)
    originals, n_repeats = copies.firsts[copies.groups], len(rows) - len(copies.firsts)
    n_unlike = (targets != targets[originals]).any(axis=1).sum()
    are_copies = n_repeats and n_unlike <= n_repeats / 10 and not copies.recurrences(rows).any()
    return originals if are_copies else np.arange(len(rows))


def _numbers_the_rows(column: Array) -> bool:
    is_whole = np.isfinite(column).all() and (column == np.rint(column)).all()
    return bool(is_whole) and len(np.unique(column)) == len(column)


def _ranks(originals: Array, labels: Array | None, rng: np.random.Generator) -> Array:
    """A shuffle that keeps the copies of a row together, and spreads each class evenly."""
    firsts, groups = np.unique(originals, return_inverse=True)
    classes = np.zeros(len(firsts), np.intp) if labels is None else labels[firsts]
    by_class, counts = np.lexsort([rng.random(len(firsts)), classes]), np.bincount(classes)
    turns, own = np.empty(len(firsts)), classes[by_class]
    within = np.arange(len(firsts)) - (counts.cumsum() - counts)[own]
    turns[by_class] = (within + rng.random(len(counts))[own]) / counts[own]
    turns += counts[classes] == 1  # Last, since a member that held it out could not learn it.
    return turns.argsort().argsort()[groups]


def _telling_targets(y: Targets) -> Array:
    """The first few targets, or the commonest classes."""
    if y.labels is None:
        tame = tamed(y.table[:, :_MOST_TARGETS])
        tame /= np.where(tame.any(axis=0), abs(tame).max(axis=0), 1)
        return tame - tame.mean(axis=0)
    common = np.argsort(-np.bincount(y.labels), kind="stable")
    return 1.0 * (y.labels[:, None] == common[: 1 if len(common) == 2 else _MOST_TARGETS])
