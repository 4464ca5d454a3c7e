"""Prediction intervals, from the errors on held rows.

Two small networks learn the size of the error from the features, each on half of those rows.
Errors in units of the other half's size are then ranked, in a few groups by the prediction.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
from scipy.special import ndtri

from fastnets.kernels.examples import Order
from fastnets.kernels.lookup.predict import PackedVotes
from fastnets.kernels.lookup.training import Factors
from fastnets.kernels.randomness import mix
from fastnets.models.data.records import Record, require_table
from fastnets.models.data.scaling import Scaling
from fastnets.models.tables.folds import part_of
from fastnets.models.tables.goal import Goal
from fastnets.models.tables.member import Member, Recipe, Wiring, train_member
from fastnets.models.tables.selection import Jury
from fastnets.models.tables.workshop import Job, Workshop
from fastnets.models.training.examples import Examples, Targets
from fastnets.models.tuning.groups import bounded_weights
from fastnets.runtime import Array

_RECIPE = Recipe(
    (64, 64), "silu", 0.015, 1.0, Factors(1.5, 2.0, 4.0), (0.5, 0.5, 0.5), 0.3, 20_000, 0.0, True
)
_TRUSTED_GAIN = 0.2  # The power at which intervals covered what they should, on real tables.
_FEWEST_ROWS_TO_LEARN, _ROWS_PER_GROUP, _MOST_GROUPS = 100, 250, 10
_FEWEST_ROWS_FOR_SKEW = 20
_LEAST_SIZE, _LARGEST_SIZE = 0.02, 20.0  # Beside the mean size.


@dataclass(frozen=True)
class Intervals(Record, stored_as="table_intervals"):
    """In the goal's standard units."""

    sizers: tuple[Member, ...]
    centers: Array
    """Shape (targets, groups): each group's median prediction."""
    errors: Array
    """Shape (targets, groups, rows), in increasing order."""

    def check(self) -> None:
        shape = require_table(self.centers, "the intervals", None, None)
        require_table(self.errors, "the intervals", *shape, None)

    @classmethod
    def of(
        cls,
        wiring: Wiring,
        members: list[Member],
        juries: list[Jury],
        workshop: Workshop,
        seed: int,
    ) -> Self:
        predictions = np.concatenate([jury.outputs for jury in juries])
        places, targets, weights = (np.concatenate([j.rows[k] for j in juries]) for k in range(3))
        # A light row takes part with a chance in proportion to its weight.
        chances = weights / np.mean(bounded_weights(weights))
        kept = np.flatnonzero(np.random.default_rng(0).random(len(weights)) < chances)
        predictions, places, targets = predictions[kept], places[kept], targets[kept]
        errors = targets - predictions
        sizers: list[Member] = []
        whole = PackedVotes(wiring.lookup.firsts, [member.vote for member in members])
        gain = _gain(errors, targets - whole.outputs(places, 1))
        if len(errors) >= _FEWEST_ROWS_TO_LEARN:
            sizers, sizes = _learn_sizes(wiring, places, abs(errors), workshop, seed)
            errors = errors / sizes
        if len(errors) < _FEWEST_ROWS_FOR_SKEW:
            predictions, errors = np.tile(predictions, (2, 1)), np.vstack([errors, -errors])
        n_groups = min(max(len(errors) // _ROWS_PER_GROUP, 1), _MOST_GROUPS)
        ranked = predictions[len(errors) % n_groups :].argsort(axis=0) + len(errors) % n_groups
        predictions, errors = (
            np.take_along_axis(each, ranked, 0).T.reshape(targets.shape[1], n_groups, -1)
            for each in (predictions, errors)
        )
        return cls(
            tuple(sizers), np.median(predictions, axis=2), np.sort(errors) * gain[:, None, None]
        )

    def around(self, predictions: Array, sizes: Array | None, confidence: float) -> list[Array]:
        """The two ends. ``sizes`` are the outputs of the sizers, if there are any."""
        tail, rarest = (1 - confidence) / 2, 1 / (self.errors.shape[2] + 2)
        # Beyond the errors that were seen, the tails are taken to be normal.
        stretch = max(ndtri(tail) / ndtri(rarest), 1)
        ends = []
        for quantiles in np.quantile(self.errors, [tail, 1 - tail], axis=2, method="weibull"):
            each = map(np.interp, predictions.T, self.centers, quantiles * stretch)
            offsets = np.column_stack([*each])
            ends.append(predictions + (offsets if sizes is None else offsets * _bounded(sizes)))
        return ends


def _gain(held: Array, whole: Array) -> Array:
    """The whole committee's errors on new rows, over those of the few members that held a row out.

    On the held rows it does too well, since most of its members trained on them. The truth lies
    between that ratio and 1.
    """
    ratio = (abs(whole).mean(axis=0) + 1e-30) / (abs(held).mean(axis=0) + 1e-30)
    return ratio.clip(0.3, 1) ** _TRUSTED_GAIN


def _bounded(sizes: Array) -> Array:
    return sizes.clip(_LEAST_SIZE, _LARGEST_SIZE)


def _learn_sizes(
    wiring: Wiring, places: Array, errors: Array, workshop: Workshop, seed: int
) -> tuple[list[Member], Array]:
    """The networks, and for each row the size from the one that did not train on it."""
    typical = np.minimum(errors, _LARGEST_SIZE * np.quantile(errors, 0.9, axis=0)).mean(axis=0)
    targets = Targets(_bounded(errors / (typical + 1e-30)))
    units = Scaling.identity(places.shape[1]), Scaling.identity(len(typical))
    rows = Examples(places, targets, None, *units, places.dtype, 1, Order(len(places)))
    goal, middle = Goal("huber", units[1], np.ones(len(typical)), True), len(places) // 2
    halves = [part_of(rows, 0, middle), part_of(rows, middle, len(rows))]
    train = partial(train_member, wiring, goal, _RECIPE)
    jobs = [
        Job(partial(train, halves[1 - k], halves[k], abs(mix(seed, -2 - k))), 1) for k in range(2)
    ]
    sizers = workshop.run(jobs, is_last=True)
    sizes = [
        PackedVotes(wiring.lookup.firsts, [sizer.vote]).outputs(half.X, 1)
        for sizer, half in zip(sizers, halves, strict=True)
    ]
    return [replace(sizer, weight=0.5) for sizer in sizers], _bounded(np.concatenate(sizes))
