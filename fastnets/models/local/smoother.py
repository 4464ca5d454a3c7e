"""Runs local fits in standard units: finds the neighbourhoods, a block of queries at a time."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastnets.kernels.distances import pack_panels
from fastnets.kernels.local.neighborhoods import INVERSE_DISTANCE_PEAK, KERNELS, Candidates, Scan
from fastnets.kernels.local.regression import Fits, Rule, fit_locally
from fastnets.models.data.inputs import check_choice, check_integer, check_real
from fastnets.models.data.records import Record
from fastnets.models.local.sites import Sites, SiteTargets
from fastnets.models.neighbors.costs import Costs
from fastnets.models.neighbors.search import SearchIndex
from fastnets.runtime import Array

_NEIGHBORS_PER_BLOCK = 2**19
_GAUSSIAN_REACH = 13.0  # In bandwidths. A weight from farther away is lost in rounding.
_QUERIES_PER_PROBE = 128
_WELL_INSIDE = 0.1  # Up to here a fit is trusted fully.

Block = tuple[Array, Candidates | Scan]
"""The numbers of some queries, and where their neighbours come from."""

Report = Callable[[int], object]
"""Is told how many more fits are done."""


@dataclass(frozen=True)
class LocalSettings(Record, stored_as="local_settings"):
    """All that defines the local fits, in standard units."""

    kernel: str
    degree: int
    by_gradient: bool
    n_neighbors: int | None
    bandwidth: float | None
    stretch: float  # The squared bandwidth over the squared distance to the last neighbour.
    ridge: float
    gaussian_gap: float = 6.0  # In bandwidths.
    shuns_scan: bool = False  # After a search, compiling a scan costs more than it would save.
    caution: float = 0.0  # How soon a fit falls back to its neighbours' mean: see ``trust``.
    is_tuned: bool = False  # Held-out errors chose the neighbourhood, and size the intervals.

    def check(self) -> None:
        check_choice(self.degree, "degree", (0, 1, 2))
        if self.n_neighbors is not None:
            check_integer(self.n_neighbors, "n_neighbors")
        if self.n_neighbors is None or self.bandwidth is not None:
            check_real(self.bandwidth, "bandwidth", "(0, inf]")

    @property
    def is_open(self) -> bool:
        """Whether the neighbourhood is still to be chosen."""
        return self.n_neighbors is None and self.bandwidth is None

    @property
    def peak(self) -> float:
        """The kernel's weight at distance 0."""
        return INVERSE_DISTANCE_PEAK if self.kernel == "inverse_distance" else 1.0

    @property
    def reach(self) -> float:
        """The distance beyond which no point has weight."""
        if self.bandwidth is None or self.kernel == "inverse_distance":
            return math.inf
        return self.bandwidth * (_GAUSSIAN_REACH if self.kernel == "gaussian" else 1.0)

    @property
    def gap(self) -> float:
        """How far a query may be from its nearest point, and still have a fit of its own."""
        return self.reach * (
            self.gaussian_gap / _GAUSSIAN_REACH if self.kernel == "gaussian" else 1.0
        )

    def n_terms(self, n_features: int) -> int:
        return math.comb(n_features + self.degree, self.degree)


def remoteness(fits: Fits) -> Array:
    """Each query's squared distance from its neighbours' mean, in their spread that way."""
    return np.clip(fits.leverages * fits.totals[:, None] - 1, 0, 1e100)


def trust(remoteness: Array, caution: Array | float) -> Array:
    """The share of a polynomial's departure from the neighbours' mean that a fit keeps."""
    return 1 / (1 + np.maximum(caution * remoteness - _WELL_INSIDE, 0) ** 2)


def temper(fits: Fits, caution: float) -> None:
    """Moves the fits, which have one ridge, towards their neighbours' means."""
    kept, means = trust(distances := remoteness(fits), caution), fits.means[:, None]
    fits.values[...] = means + kept[..., None] * (fits.values - means)
    if fits.slopes.size:
        fits.slopes[...] *= kept[..., None]
    if fits.variances.size:  # What is dropped of the polynomial is no less uncertain than that.
        fits.variances[...] *= (1 + kept * distances) / (1 + distances)


class Geometry:
    """What is derived from the sites' positions, and shared by every smoother on them."""

    def __init__(self, sites: Sites, n_jobs: int | None) -> None:
        self.points, self.counts, self.n_jobs = sites.points, sites.counts, n_jobs
        self.n_rows = int(sites.counts.sum())
        self._repeats = self.counts if self.n_rows > len(self.points) else np.empty(0)

    @cached_property
    def index(self) -> SearchIndex:
        return SearchIndex(self.points, n_jobs=self.n_jobs)

    @cached_property
    def _scan(self) -> Scan:
        panels, n_points = pack_panels(self.points, self.n_jobs), len(self.points)
        counts = np.pad(self.counts, (0, panels[:, 0].size - n_points))
        return Scan(panels, counts, n_points, self.n_rows, 0.0)

    def is_scan_quicker(self, n_members: float) -> bool:
        return Costs(len(self.points), self.points.shape[1], 8).scan_beats_local_search(n_members)

    def nearest(self, centers: Array, k: int, n_jobs: int | None) -> Candidates:
        k = min(k, len(self.points))
        distances, indices = self.index.query(centers, k, n_jobs)
        offsets = np.arange(0, distances.size + 1, k)
        return Candidates(offsets, distances.ravel(), indices.ravel(), self._repeats, k)

    def blocks(
        self, centers: Array, settings: LocalSettings, n_jobs: int | None
    ) -> Iterator[Block]:
        """Never holds more than a few megabytes of candidates."""
        k, reach, order = settings.n_neighbors, settings.reach, np.arange(len(centers))
        size = k or (len(self.points) if math.isinf(reach) else 0)
        may_scan = not settings.shuns_scan
        if len(centers) > 256 and not (may_scan and self.is_scan_quicker(size)):
            order = self.index.locality_order(centers, n_jobs).astype(np.intp, copy=False)
        for group in _pieces(order, len(order) if size else 64 * _QUERIES_PER_PROBE):
            crowd = size or self._crowd(centers[group[::_QUERIES_PER_PROBE]], reach, n_jobs)
            if may_scan and self.is_scan_quicker(crowd):
                scan = self._scan._replace(squared_reach=reach**2)
                yield from ((part, scan) for part in _pieces(group, 2**25 // len(self.points)))
                continue
            for part in _pieces(group, _NEIGHBORS_PER_BLOCK // crowd):
                block = centers.take(part, axis=0)
                if k:
                    yield part, self.nearest(block, k, n_jobs)
                else:
                    found = self.index.query_radius(block, reach, n_jobs)
                    yield part, Candidates(*found, self._repeats, int(np.diff(found[0]).max()))

    def _crowd(self, probes: Array, reach: float, n_jobs: int | None) -> int:
        """A bound on the points within reach of each probe, or a number that calls for a scan."""
        k = 32
        while not self.is_scan_quicker(k):
            if self.index.query(probes, k, n_jobs)[0][:, -1].min() > reach:
                break
            k *= 3
        return k


def _pieces(numbers: Array, size: int) -> Iterator[Array]:
    size = max(size, 16)
    return (numbers[start : start + size] for start in range(0, len(numbers), size))


class Smoother:
    """Local fits to one set of targets and weights."""

    def __init__(self, geometry: Geometry, targets: SiteTargets) -> None:
        self.geometry, self.targets = geometry, targets
        self.table = np.column_stack(
            [geometry.points, targets.means, targets.weights, targets.variances]
        )

    def fit(
        self,
        queries: Array,
        settings: LocalSettings,
        n_jobs: int | None,
        extras: Collection[str],
        report: Report,
    ) -> Fits:
        """The values, and the ``extras`` among the other fields of ``Fits``.

        A query whose neighbourhood has no weight continues the fit at the nearest weighted site.
        """
        fits = self._allocate(len(queries), 1, [*extras, *["leverages"] * bool(settings.caution)])
        problem = self.table, self._rule(settings, [settings.ridge], False), settings.by_gradient
        for block in self.geometry.blocks(queries, settings, n_jobs):
            fit_locally(*problem, queries, queries, *block, fits, n_jobs)
            report(len(block[0]))
        if settings.caution:
            temper(fits, settings.caution)
        lost = np.isnan(fits.values[:, 0, 0]).nonzero()[0]
        if len(lost):
            centers = queries.copy()
            centers[lost] = self._footholds(queries[lost], settings, n_jobs)
            for which, source in self.geometry.blocks(centers[lost], settings, n_jobs):
                fit_locally(*problem, centers, queries, lost[which], source, fits, n_jobs)
        return fits

    def fit_without(
        self,
        centers: Array,
        candidates: Candidates | None,
        settings: LocalSettings,
        ridges: Array,
        extra: str,
        n_jobs: int | None,
    ) -> Fits:
        """Fits, for each ridge, that leave out the site at the centre."""
        fits = self._allocate(len(centers), len(ridges), [extra])
        rule = self._rule(settings, ridges, True)
        if candidates is None:
            blocks = self.geometry.blocks(centers, settings, n_jobs)
        else:
            blocks = iter([(np.arange(len(centers)), candidates)])
        for block in blocks:
            fit_locally(self.table, rule, False, centers, centers, *block, fits, n_jobs)
        return fits

    def _allocate(self, n_queries: int, n_ridges: int, extras: Collection[str]) -> Fits:
        (n_sites, n_features), n_outputs = self.geometry.points.shape, self.targets.means.shape[1]
        return Fits(
            np.zeros((n_queries, n_ridges, n_outputs)),
            np.zeros((n_queries, n_ridges * ("leverages" in extras or "variances" in extras))),
            np.empty(n_queries),
            np.empty(n_queries),
            np.empty((n_queries, n_outputs)),
            np.zeros((n_queries, n_outputs, n_features * ("slopes" in extras))),
            np.empty((n_queries, int("variances" in extras))),
            np.zeros((n_queries, n_sites * ("rows" in extras))),
        )

    def _rule(self, settings: LocalSettings, ridges: Array | list[float], leave_out: bool) -> Rule:
        n_rows = self.geometry.n_rows
        return Rule(
            KERNELS.index(settings.kernel),
            settings.n_terms(self.geometry.points.shape[1]),
            min(settings.n_neighbors or n_rows, n_rows),
            (settings.bandwidth or 0.0) ** 2,
            settings.stretch,
            settings.gap**2,
            leave_out,
            1e-9 if leave_out else 1e-4,  # Errors need only be compared, to a few digits.
            np.asarray(ridges, np.float64),
        )

    @cached_property
    def _weighted_sites(self) -> tuple[Array, SearchIndex]:
        geometry, has_weight = self.geometry, self.targets.weights > 1e-200
        if has_weight.all():
            return geometry.points, geometry.index
        points = geometry.points[has_weight]
        return points, SearchIndex(points, n_jobs=geometry.n_jobs)

    def _footholds(self, queries: Array, settings: LocalSettings, n_jobs: int | None) -> Array:
        points, index = self._weighted_sites
        distances, indices = index.query(queries, 1, n_jobs)
        nearest = points[indices[:, 0]]
        if settings.degree or settings.kernel != "gaussian" or settings.n_neighbors:
            return nearest
        # A Gaussian mean tends to the nearest value, and is all but there at the gap.
        return nearest + (queries - nearest) * (0.99 * settings.gap / distances)
