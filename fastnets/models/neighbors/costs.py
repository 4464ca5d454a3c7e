"""What each way to find neighbours costs, roughly. Every choice between them is made from here.

The ways give the same bits, so a wrong estimate loses only time. Costs are in cycles of one core
with AVX-512. The constants are empirical: ``python -m bench.comparison.search_costs`` times
the four main costs against them. On Zen 5 they hold within a factor of 2, but a direct scan takes
under half.
"""

import math
from typing import NamedTuple

import numpy as np

from fastnets.kernels.neighbors.grid_codes import COARSE
from fastnets.kernels.neighbors.tree_build import LEAF
from fastnets.runtime import Array

TRIAL_POINTS, TRIAL_QUERIES, TRIAL_K = 4096, 32, 8
"""The sample on which a way is tried, where its cost depends on how the data lie."""
TRIAL_CYCLES = 2e7
"""Some milliseconds. Less work than this would not repay a trial."""
COARSE_QUERIES = 1000
"""Enough to repay encoding the points a second time, in bytes."""
FIRST_GUESS = 32
"""Of the number of points within a radius: one leaf."""

_CONTRAST_POINTS = 512


class Costs(NamedTuple):
    """For n points of d features, each of ``size`` bytes."""

    n: int
    d: int
    size: int

    @property
    def tree_always_wins(self) -> bool:
        """Even uniform points, the worst case, leave a query some 2ᵈ leaves to read."""
        return self.d <= 4

    @property
    def tree_usually_wins(self) -> bool:
        return self.d <= 8

    def scan(self, k: int, is_on_grid: bool) -> float:
        """One query against every point."""
        # The tile takes 25 bytes of features a cycle. On the grid, a feature counts as one byte.
        measuring = self.n * (self.d + 6 if is_on_grid else (self.d + 1) * self.size) / 25
        # A list is sorted and cut each time that the points seen so far double.
        return measuring + 70 * (k + 8) * math.log2(2 * self.n / k)

    def tree_build(self) -> float:
        """Each level of splits moves every feature and id once, at 0.6 cycles a byte."""
        return 0.6 * self.n * (self.d + 1) * self.size * math.log2(1 + self.n / LEAF)

    def tree_query(self, k: int, trial_leaves: float) -> float:
        """One query, if a query for ``TRIAL_K`` neighbours reads that many leaves."""
        n_leaves = min(trial_leaves * (k / TRIAL_K) ** 0.35, self.n / LEAF)
        # A leaf is fetched for one query alone, at 15 bytes a cycle, after its box is measured.
        return n_leaves * (2.2 * self.d * self.size + 30)

    def leaves_read(self, sample_size: int, in_sample: float) -> float:
        """From a tree of a sample. The more of that is read, the faster the count grows."""
        share = in_sample / math.ceil(sample_size / LEAF)
        return in_sample * (self.n / sample_size) ** (0.1 + 0.8 * share)

    def fine_shortlist(self, k: int, is_first_try: bool) -> int:
        """Its length, or 0 if that would not pay. Ranking a listed point costs some 30 sums."""
        length = k + 4 + k // 8 if is_first_try else 3 * k + 64
        return length if self.d >= 4 and 64 * length < self.n else 0

    def longest_coarse_shortlist(self) -> int:
        """The cycles that bytes save on a scan, over those that one more listed point costs."""
        return int(self.n * (self.d / 22 - COARSE.n_words(self.d) / 10) / (2 * self.d + 1000))

    def scan_beats_guessing(self, n_queries: int) -> bool:
        """For a radius: so few points are scanned sooner than a trial finds how many it holds."""
        return n_queries > TRIAL_QUERIES and self.n <= 2048

    def scan_beats_radius_search(self, n_inside: int) -> bool:
        """A scan keeps no sorted list, and a tree prunes less with each further feature."""
        return n_inside > max(self.n * (0.2 / min(self.d, 32)), 4 * FIRST_GUESS)

    def scan_beats_local_search(self, n_members: float) -> bool:
        """For a local fit, whose own scan needs no order: 8 points cost as much as a neighbour."""
        return self.n <= max(8 * n_members, 512)


def lacks_contrast(points: Array) -> bool:
    """Whether a point's nearest is over half as far as most are. No tree can prune then."""
    if len(points) < _CONTRAST_POINTS:
        return False
    sample = points[np.random.default_rng(0).choice(len(points), _CONTRAST_POINTS, replace=False)]
    with np.errstate(all="ignore"):
        gaps = (sample[9:] - point for point in sample[:9])
        squares = np.sort([np.einsum("ij,ij->i", gap, gap) for gap in gaps])
        return bool(np.median(squares[:, 0] / squares[:, _CONTRAST_POINTS // 2]) > 0.55**2)
