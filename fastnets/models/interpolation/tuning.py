"""Chooses an interpolant's width and smoothing by their leave-one-out error."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastnets.kernels.interpolation import interpolate_locally
from fastnets.models.data.copies import Copies
from fastnets.models.interpolation.interpolants import MOST_FOR_ELIMINATION, Problem
from fastnets.models.neighbors.search import SearchIndex
from fastnets.models.solvers.kernel_system import MISFIT_TOLERANCE
from fastnets.models.solvers.width_search import search_width
from fastnets.runtime import Array

_ROWS_TO_SCAN, _ROWS_TO_REFINE, _ROWS_TO_SMOOTH = 400, 1000, 3000
_LEAST_SMOOTHING = 1e-12
_UNSTABLE = 1e100  # An error that ranks a width behind every stable one.


def without_copies(problem: Problem) -> Problem:
    """Keeps one of each site with its value, or all of those that recur often."""
    copies = Copies.among(problem.points, problem.targets)
    is_kept = copies.recurrences(problem.points)[copies.groups] > 0
    is_kept[copies.firsts] = True
    return problem.on(np.flatnonzero(is_kept))


class Tuner:
    """Errors are exact on a few hundred sites, and come from a fixed random sample on more."""

    def __init__(self, base: Problem, k: int | None, smooths: bool, n_jobs: int | None) -> None:
        self._smooths, self._n_jobs = smooths, n_jobs
        self._order = np.random.default_rng(0).permutation(len(base.points))
        self._sample = base.points[self._order[:_ROWS_TO_SCAN]]
        self._neighbors: Array | None = None
        self.typical_distance = float(np.linalg.norm(base.points.std(axis=0))) or 1.0
        if k is not None and k <= MOST_FOR_ELIMINATION:
            rows = self._order[: min(_ROWS_TO_REFINE, 2**26 // k**3 + 20)]
            index = SearchIndex(base.points, n_jobs=n_jobs)
            distances, nearest = index.query(base.points[rows], k + 1, n_jobs)
            # Among copies of a site, the site itself need not come first.
            is_itself = nearest == rows[:, None]
            is_itself[~is_itself.any(axis=1), -1] = True
            self._neighbors = nearest[~is_itself].reshape(-1, k)
            self.typical_distance = 8 * float(np.median(distances[:, -1])) or 1.0

    def width(self, problem_at: Callable[[float], Problem]) -> float:
        def error(n_rows: int, sigma: float) -> float:
            return self._try(problem_at(sigma), n_rows)[0]

        rows = _ROWS_TO_SCAN, _ROWS_TO_REFINE
        return search_width(error, self.typical_distance, self._sample, rows)

    def smoothing(self, problem: Problem) -> float:
        return self._try(problem, _ROWS_TO_SMOOTH)[1]

    def _try(self, problem: Problem, n_rows: int) -> tuple[float, float]:
        if self._neighbors is None:
            return self._try_together(problem.on(self._order[:n_rows]))
        return self._try_locally(problem, self._neighbors[:n_rows])

    def _try_together(self, problem: Problem) -> tuple[float, float]:
        system, roots = problem.system(self._n_jobs), np.ones((len(problem.points), 1))
        path, basis = system.ridge_path(roots, problem.targets, _LEAST_SMOOTHING)
        if self._smooths:
            path = system.steady_part(path, roots)
        else:  # As little as the eigenvalues can show, which must then leave no misfit.
            path = replace(path, alphas=path.alphas[:1] / 1000)
            unfitted = path.alphas / (path.eigenvalues[:, None] + path.alphas)
            if abs(basis @ (unfitted * path.projections)).max() > MISFIT_TOLERANCE / 10:
                return _UNSTABLE * (1 + problem.sigma), 0.0
        errors = path.leave_one_out(basis)
        return errors.sum(axis=1).min(), path.best(errors)

    def _try_locally(self, problem: Problem, neighbors: Array) -> tuple[float, float]:
        rows, sites = self._order[: len(neighbors)], problem.sites()
        extras = np.zeros(1)
        if self._smooths:
            size = problem.on(neighbors[0]).system(1).entry_size
            extras = size * np.geomspace(_LEAST_SMOOTHING, 1e3, 31)
        outcomes = []
        for extra in extras:
            smoothing = np.full(len(sites.smoothing), problem.radial.sign * extra)
            job = sites._replace(smoothing=sites.smoothing + smoothing), problem.points[rows]
            found = interpolate_locally(problem.radial, *job, neighbors, 0.0, False, self._n_jobs)
            if found.noises.max() > MISFIT_TOLERANCE / 10:
                outcomes.append((_UNSTABLE * (1 + problem.sigma), extra))
            else:
                outcomes.append(
                    (((found.values[..., 0] - problem.targets[rows]) ** 2).sum(), extra)
                )
        return min(outcomes)
