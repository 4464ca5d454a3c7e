"""Sites to predict without their own targets, at the distances at which queries will fall."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fastnets.kernels.local.neighborhoods import Candidates
from fastnets.kernels.local.regression import Fits
from fastnets.models.data.copies import Copies, totals_by
from fastnets.models.local.observations import Observations
from fastnets.models.local.smoother import LocalSettings, Smoother
from fastnets.models.tuning.groups import MOST_NEAR_COPIES, copy_radii, query_gap
from fastnets.runtime import Array

_CHANCE_COPIES = 8
_GAPS_ACROSS = 5  # A typical gap is a quarter of the way to the next line. This reaches past it.


class Replicates:
    """How much of each site to leave out, and the scatter of its rows about their mean.

    One row goes, so that a replicated design is judged at its own sites. But a few rows that agree
    in y too are copies of one observation, and go together.
    """

    def __init__(self, smoother: Smoother, of_row: Array, y: Array, weights: Array) -> None:
        targets, n_rows = smoother.targets, np.bincount(of_row)
        squares = np.square(y - targets.means.take(of_row, axis=0))
        self.scatter = totals_by(of_row, weights[:, None] * squares)
        is_even = self.scatter.sum(axis=1) <= 1e-28 * targets.weights
        are_copies = is_even & (n_rows <= _CHANCE_COPIES)
        self.kept_shares = 1 - 1 / np.where(are_copies, smoother.geometry.counts, n_rows)


def blind_spot(smoother: Smoother, n_jobs: int | None) -> tuple[float, int]:
    """The radius to leave out around a site on a survey line, and how many others it holds."""
    geometry = smoother.geometry
    radius = _GAPS_ACROSS * query_gap(geometry.points, n_jobs)
    if not radius:
        return 0.0, 0
    probes = np.ascontiguousarray(geometry.points[:: len(geometry.points) // 20])
    offsets = geometry.index.query_radius(probes, radius, n_jobs)[0]
    return radius, int(np.median(np.diff(offsets))) - 1


@dataclass(frozen=True)
class HeldOut:
    sites: Array
    candidates: Candidates | None = None
    """Their neighbours, with those that go out too at a distance of 0. None finds them anew."""

    @classmethod
    def drawn(cls, smoothers: list[Smoother], size: int) -> Self:
        weighted = np.flatnonzero(sum(smoother.targets.weights for smoother in smoothers))
        return cls(np.random.default_rng(0).choice(weighted, min(size, len(weighted)), False))

    def in_groups(
        self, rows: Observations, longest: int, radius: float, n_jobs: int | None
    ) -> Self:
        """Each site takes its near copies with it, and all sites within the radius."""
        smoother = rows.smoothers(n_jobs)[0]
        points, y = rows.sites.points, smoother.targets.means
        found = smoother.geometry.nearest(points[self.sites], longest + 1, n_jobs)
        distances, indices = (each.reshape(len(self.sites), -1) for each in found[1:3])
        if (n_near := min(MOST_NEAR_COPIES, len(y) // 4, longest) + 1) >= 3:
            # Not under the norm: rows that differ only in useless features are no copies.
            near = points[indices[:, :n_near].ravel()]
            x = rows.without_norm(near, n_jobs).reshape(len(indices), n_near, -1)
            joint = np.sqrt(_standard_squares(x) + _standard_squares(y[indices[:, :n_near]]))
            distances[:, :n_near][joint <= copy_radii(np.sort(joint))[:, None]] = 0
            distances[:, :n_near][_are_echoes(y, indices[:, :n_near])] = 0
        distances[distances <= radius] = 0
        return replace(self, candidates=found)

    def fit(
        self,
        smoother: Smoother,
        settings: LocalSettings,
        ridges: Array,
        n_jobs: int | None,
        count: int | None = None,
        extra: str = "leverages",
    ) -> Fits:
        """At the first ``count`` sites."""
        if settings.n_neighbors:  # The site that is left out takes up a place.
            settings = replace(settings, n_neighbors=settings.n_neighbors + 1)
        centers = smoother.geometry.points[self.sites[:count]]
        return smoother.fit_without(centers, self.candidates, settings, ridges, extra, n_jobs)


def _are_echoes(y: Array, neighbors: Array) -> Array:
    """Which neighbours repeat the first one's targets, if no farther site does: no chance tie."""
    is_same = (y[neighbors] == y[neighbors[:, :1]]).all(axis=2)
    if not is_same[:, 1:].any():
        return is_same
    values = Copies.among(y).groups
    return is_same & (is_same.sum(axis=1) == np.bincount(values)[values[neighbors[:, 0]]])[:, None]


def _standard_squares(table: Array) -> Array:
    """Each ``table[site, neighbour]``'s squared distance from the first, over their variance."""
    offsets = table - table[:, :1]
    return np.vecdot(offsets, offsets) / (table[:, 0].var(axis=0).sum() or 1.0)
