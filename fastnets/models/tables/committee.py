"""A fitted committee, and how it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import cast

import numpy as np

from fastnets.kernels.lookup.predict import PackedVotes
from fastnets.models.data.records import Fit, require, require_table
from fastnets.models.data.scaling import Scaling
from fastnets.models.estimator.outputs import Classes, Outputs
from fastnets.models.tables.encoding import Encoding
from fastnets.models.tables.intervals import Intervals
from fastnets.models.tables.member import Member
from fastnets.models.tables.table import Table
from fastnets.runtime import Array


@dataclass(frozen=True)
class Committee(Fit, stored_as="table_committee"):
    encoding: Encoding
    members: tuple[Member, ...]
    outputs: Outputs
    scaling: Scaling
    limits: Array
    """Shape (2, outputs): the lowest and the highest target."""
    intervals: Intervals | None
    feature_importances: Array

    def check(self) -> None:
        n_outputs, sizers = self.outputs.n_outputs, self.intervals.sizers if self.intervals else ()
        require(self.members and len(self.scaling) == n_outputs, "the committee")
        n_intervals = len(self.intervals.centers) if self.intervals else 0
        require(
            n_intervals == (0 if isinstance(self.outputs, Classes) else n_outputs), "the intervals"
        )
        require_table(self.limits, "the committee", 2, n_outputs)
        require_table(self.feature_importances, "the importances", len(self.typical_row))
        for member in (*self.members, *sizers):
            shape = len(member.layers[0]) - 1, member.layers[-1].shape[1]
            require(shape == (len(self.encoding.knots.knots), n_outputs), "the committee")

    @property
    def typical_row(self) -> Array:
        return self.encoding.typical_row

    @property
    def n_members(self) -> int:
        return len(self.members)

    def predict(self, table: Table, n_jobs: int | None) -> Array:
        def answer(places: Array) -> Array:
            values = self.scaling.undo(self._votes.outputs(places, n_jobs))
            return np.minimum(np.maximum(values, self.limits[0]), self.limits[1])

        return self._by_block(answer, table, n_jobs).reshape(-1, *self.outputs.shape)

    def interval(self, table: Table, confidence: float, n_jobs: int | None) -> tuple[Array, Array]:
        intervals = cast(Intervals, self.intervals)
        floor = np.where(self.limits[0] >= 0, 0, -np.inf)

        def answer(places: Array) -> Array:
            sizes = self._sizers.outputs(places, n_jobs) if intervals.sizers else None
            ends = intervals.around(self._votes.outputs(places, n_jobs), sizes, confidence)
            return np.maximum(self.scaling.undo(np.stack(ends, axis=1)), floor)

        ends = self._by_block(answer, table, n_jobs).reshape(-1, 2, *self.outputs.shape)
        return ends[:, 0], ends[:, 1]

    def probabilities(self, table: Table, n_jobs: int | None) -> Array:
        return self._by_block(partial(self._posteriors, n_jobs), table, n_jobs)

    def decisions(self, table: Table, n_jobs: int | None) -> Array:
        decide = partial(cast(Classes, self.outputs).decide, partial(self._posteriors, n_jobs))
        return self._by_block(decide, table, n_jobs)

    def _posteriors(self, n_jobs: int | None, places: Array) -> Array:
        logits = self._votes.outputs(places, n_jobs).astype(np.float64)
        return cast(Classes, self.outputs).posteriors(logits)

    def _by_block(
        self, answer: Callable[[Array], Array], table: Table, n_jobs: int | None
    ) -> Array:
        for rows, values in self.encoding.blocks(table):
            part = answer(self.encoding.places(values, n_jobs))
            if len(part) == len(table):
                return part
            if rows.start == 0:
                result = np.empty((len(table), *part.shape[1:]), part.dtype)
            result[rows] = part
        return result

    @cached_property
    def _votes(self) -> PackedVotes:
        return self._packed(self.members)

    @cached_property
    def _sizers(self) -> PackedVotes:
        return self._packed(self.intervals.sizers if self.intervals else ())

    def _packed(self, members: tuple[Member, ...]) -> PackedVotes:
        return PackedVotes(self.encoding.knots.firsts, [member.vote for member in members])
