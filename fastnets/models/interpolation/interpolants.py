"""Interpolation from all the sites, or from the nearest, in units where all is of size 1."""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import LinAlgWarning

from fastnets.kernels.interpolation import LocalResults, Sites, interpolate_locally
from fastnets.kernels.kernel_matrix import Expansion, pack_centers
from fastnets.kernels.radial import RADIAL_FUNCTIONS, RadialFunction
from fastnets.models.data.inputs import check_choice
from fastnets.models.data.records import Record, require_table
from fastnets.models.data.scaling import Scaling
from fastnets.models.interpolation.polynomial_tail import PolynomialTail
from fastnets.models.neighbors.search import SearchIndex
from fastnets.models.solvers.kernel_system import (
    JITTERS,
    MISFIT_TOLERANCE,
    NEGLIGIBLE_NOISE,
    NOISE_WEIGHT,
    KernelSystem,
    Solution,
    warn_of_misfit,
)
from fastnets.runtime import Array

MOST_FOR_ELIMINATION = 300
"""With more neighbours than this, LAPACK's blocked factorisations are faster than our own."""


@dataclass(frozen=True)
class Problem(Record, stored_as="interpolation_problem"):
    """(sign · G + diag(smoothing)) w + P c = targets, with the sign that suits the kernel."""

    kernel: str
    sigma: float
    points: Array
    targets: Array
    smoothing: Array
    degree: int
    tail: PolynomialTail

    def check(self) -> None:
        check_choice(self.kernel, "kernel", RADIAL_FUNCTIONS)
        n, _ = require_table(self.points, "the sites", None, len(self.tail.middle))
        require_table(self.targets, "the values", n, None)
        require_table(self.smoothing, "smoothing", n, may_be_infinite=True)

    @property
    def radial(self) -> RadialFunction:
        return RADIAL_FUNCTIONS[self.kernel]

    def on(self, rows: Array) -> Self:
        points, targets, smoothing = self.points[rows], self.targets[rows], self.smoothing[rows]
        tail = PolynomialTail.around(points, self.degree)
        return replace(self, points=points, targets=targets, smoothing=smoothing, tail=tail)

    def system(self, n_jobs: int | None) -> KernelSystem:
        radial, points = self.radial, self.points
        is_definite = self.degree >= radial.min_degree and points.shape[1] <= radial.max_features
        terms = self.tail.values(points)
        return KernelSystem(
            radial, points, self.sigma, self.smoothing, terms, radial.sign, is_definite, n_jobs
        )

    def sites(self) -> Sites:
        # Negating G negates only the weights, so the sign can move to the smoothing.
        smoothing, tail = self.radial.sign * self.smoothing, self.tail
        return Sites(self.points, self.targets, smoothing, tail.radii, tail.table, self.sigma)


class GlobalInterpolant:
    def __init__(self, problem: Problem, solution: Solution, n_jobs: int | None) -> None:
        centers = pack_centers(problem.radial, problem.points, problem.sigma, n_jobs)
        self._expansion = Expansion(centers, problem.radial.sign * solution.weights)
        self._tail, self._coefficients = problem.tail, solution.coefficients

    def evaluate(self, queries: Array, differentiate: bool, n_jobs: int | None) -> Array:
        """Of shape (queries, targets, 1), or (queries, targets, features) for gradients."""
        if differentiate:
            slopes = self._tail.gradients(queries, self._coefficients)
            return self._expansion.gradients(queries, n_jobs) + slopes
        # Not by BLAS, whose threads would go on spinning beside ours.
        polynomial = np.einsum("im,mt->it", self._tail.values(queries), self._coefficients)
        return (self._expansion.values(queries, n_jobs) + polynomial)[:, :, None]


class LocalInterpolant:
    def __init__(self, problem: Problem, k: int, n_jobs: int | None) -> None:
        self._problem, self._sites, self._k = problem, problem.sites(), k
        self._index = SearchIndex(problem.points, n_jobs=n_jobs)

    def evaluate(self, queries: Array, differentiate: bool, n_jobs: int | None) -> LocalResults:
        """Takes more neighbours for a query whose own do not determine the polynomial there."""
        k, most = self._k, min(MOST_FOR_ELIMINATION, len(self._problem.points))
        results = self._from_nearest(queries, k, differentiate, n_jobs)
        while k < most and len(rows := np.flatnonzero(results.is_undetermined)):
            k = min(2 * k, most)
            wider = self._from_nearest(queries[rows], k, differentiate, n_jobs)
            _overwrite(results, rows, wider, ~wider.is_undetermined)
        return results

    def _from_nearest(
        self, queries: Array, k: int, differentiate: bool, n_jobs: int | None
    ) -> LocalResults:
        neighbors = np.sort(self._index.query(queries, k, n_jobs)[1], axis=1)
        # Equal sets have equal sums, so this order lets them share a solution.
        order = np.argsort(np.einsum("ij,ij->i", neighbors, neighbors))
        solve = self._factorize_each if k > MOST_FOR_ELIMINATION else self._eliminate_each
        results = solve(queries[order], neighbors[order], differentiate, n_jobs)
        _overwrite(results, order, results, np.ones(len(order), bool))
        return results

    def _eliminate_each(
        self, queries: Array, neighbors: Array, differentiate: bool, n_jobs: int | None
    ) -> LocalResults:
        def attempt(rows: Array | slice, jitter: float) -> LocalResults:
            job = self._problem.radial, self._sites, queries[rows], neighbors[rows], jitter
            return interpolate_locally(*job, differentiate, n_jobs)

        results = attempt(slice(None), 0.0)
        for jitter in JITTERS:
            rows = np.flatnonzero(
                results.noises > np.maximum(MISFIT_TOLERANCE, NEGLIGIBLE_NOISE * results.misfits)
            )
            if not len(rows):
                break
            steadier = attempt(rows, jitter)
            errors = steadier.misfits + NOISE_WEIGHT * steadier.noises
            before = np.nan_to_num(results.misfits[rows]) + NOISE_WEIGHT * results.noises[rows]
            _overwrite(results, rows, steadier, errors < before)
        return results

    def _factorize_each(
        self, queries: Array, neighbors: Array, differentiate: bool, n_jobs: int | None
    ) -> LocalResults:
        starts = np.flatnonzero(np.diff(neighbors, axis=0, prepend=-1).any(axis=1))
        values, misfits = [], []
        for rows, group in zip(neighbors[starts], np.split(queries, starts[1:]), strict=True):
            problem = self._problem.on(rows)
            solution = problem.system(n_jobs).solve(problem.targets)
            values.append(GlobalInterpolant(problem, solution, 1).evaluate(group, differentiate, 1))
            misfits += [solution.misfit] * len(group)
        n = len(queries)
        return LocalResults(
            np.concatenate(values), np.array(misfits), np.zeros(n), np.zeros(n, bool)
        )


def _overwrite(results: LocalResults, rows: Array, others: LocalResults, is_taken: Array) -> None:
    for mine, theirs in zip(results, others, strict=True):
        mine[rows[is_taken]] = theirs[is_taken]


def warn_of_interpolant(misfit: float, values: Scaling, n_undetermined: int = 0) -> None:
    advice = "Sites may be too close, or epsilon too small. Raise epsilon or smoothing."
    warn_of_misfit(misfit, values.scale.max(), advice)
    if n_undetermined:
        warn_of_rank(f"The nearest sites of {n_undetermined} queries")


def warn_of_rank(subject: str) -> None:
    message = (
        f"{subject} lie on a line, plane or other surface that does not determine the polynomial. "
        "Values on it are sound; values away from it, and slopes across it, are arbitrary."
    )
    warnings.warn(message, LinAlgWarning, stacklevel=7)
