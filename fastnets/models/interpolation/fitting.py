"""Brings sites and values to units of size 1, chooses what was left open, and solves."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastnets.kernels.radial import RADIAL_FUNCTIONS
from fastnets.models.data.copies import Copies, totals_by
from fastnets.models.data.scaling import Scaling
from fastnets.models.interpolation.fitted import InterpolationFit
from fastnets.models.interpolation.interpolants import Problem, warn_of_interpolant, warn_of_rank
from fastnets.models.interpolation.polynomial_tail import PolynomialTail
from fastnets.models.interpolation.tuning import Tuner, without_copies
from fastnets.models.solvers.kernel_system import MISFIT_TOLERANCE, truncated_svd
from fastnets.runtime import Array
from fastnets.runtime.resources import refuse_oversized


class InterpolationRequest(NamedTuple):
    """Checked arguments. A ``smoothing`` or an ``epsilon`` of None is to be chosen."""

    y: Array
    columns: list[str]
    d: Array
    d_shape: tuple[int, ...]
    is_complex: bool
    kernel: str
    smoothing: Array | None
    epsilon: float | None
    degree: int
    neighbors: int | None


def fit_interpolant(given: InterpolationRequest, n_jobs: int | None) -> InterpolationFit:
    smoothing = np.zeros(len(given.y)) if given.smoothing is None else given.smoothing
    smooths, epsilon = given.smoothing is None, given.epsilon or 1.0
    widens = given.epsilon is None and not RADIAL_FUNCTIONS[given.kernel].is_polyharmonic
    base, unit, values = _standardized(given, smoothing)
    k = given.neighbors if given.neighbors and given.neighbors < len(base.points) else None
    if smooths or widens:
        distinct = without_copies(base) if smooths else base
        tuner = Tuner(distinct, k if k and k < len(distinct.points) else None, smooths, n_jobs)
        if widens:
            epsilon = 1 / (unit * tuner.width(lambda w: _at(distinct, 1 / (w * unit), unit)))
        if smooths:
            ours = tuner.smoothing(_at(distinct, epsilon, unit))
            ours *= len(base.points) / len(distinct.points)  # Copies pull harder on the fit.
            smoothing = np.full(len(given.y), ours / _sigma_and_factor(base, epsilon, unit)[1])
            base = replace(base, smoothing=smoothing)
    problem, solution = _at(base, epsilon, unit), None
    if k is None:
        for n_left in range(8 if widens and not smooths else 0, -1, -1):
            solution = problem.system(n_jobs).solve(base.targets)
            if solution.misfit <= MISFIT_TOLERANCE or not n_left:
                warn_of_interpolant(solution.misfit, values)
                break
            epsilon *= 2  # The sample that chose it was sparser than the sites.
            problem = _at(base, epsilon, unit)
    shown = given.y, given.d, given.d_shape, smoothing, epsilon, given.neighbors
    return InterpolationFit(
        *shown, given.columns, given.is_complex, unit, values, problem, solution
    )


def _standardized(given: InterpolationRequest, smoothing: Array) -> tuple[Problem, float, Scaling]:
    """The problem, still with the user's smoothing, and the units of its sites and values."""
    (n, n_features), degree, d = given.y.shape, given.degree, given.d
    n_terms, n_used = math.comb(degree + n_features, n_features), given.neighbors or n
    if n_terms > n_used:
        raise ValueError(
            f"At least {n_terms} data points are required when `degree` is {degree} and there "
            f"are {n_features} dimensions, but each fit has {n_used}."
        )
    # A power of two leaves the differences between sites exact.
    half_extent = max(column.max() / 2 - column.min() / 2 for column in given.y.T)
    unit = 2.0 ** min(math.frexp(half_extent)[1], 1023)
    shift = d.max(axis=0) / 2 + d.min(axis=0) / 2 if degree >= 0 else 0 * d[0]
    scale = abs(d - shift).max(axis=0)
    values = Scaling(shift, np.where(scale > 0, scale, scale.max() or 1.0))
    arrays = given.y / unit, values.apply(d, np.float64), smoothing
    points, targets, smoothing = arrays if given.smoothing is None else _merge_equal_sites(*arrays)
    size = min(n_used, len(points))
    advice = "Use neighbors=50 or so, which fits each query from its nearest sites."
    refuse_oversized(8 * size * (size + 6 * n_terms), f"Solving for {size:,} sites", advice)
    tail = PolynomialTail.around(points, degree)
    if size == len(points):
        _check_rank(tail.values(points), n_terms, n)
    return Problem(given.kernel, 1.0, points, targets, smoothing, degree, tail), unit, values


def _sigma_and_factor(base: Problem, epsilon: float, unit: float) -> tuple[float, float]:
    """σ, and the factor from SciPy's kernel, and so from its smoothing, to ours."""
    radial = base.radial
    with np.errstate(over="ignore", divide="ignore"):
        sigma = 1 / (np.float64(epsilon) * unit) / radial.scipy_divisor
        if radial.is_polyharmonic and base.degree >= radial.min_degree:
            return 1.0, float(np.clip(sigma**radial.order, 1e-250, 1e250))
    if not 1e-100 < sigma < 1e100:
        raise ValueError(f"epsilon={epsilon:g} is out of all proportion to the sites' spread.")
    return float(sigma), float(sigma**radial.sigma_power)


def _at(base: Problem, epsilon: float, unit: float) -> Problem:
    sigma, factor = _sigma_and_factor(base, epsilon, unit)
    return replace(base, sigma=sigma, smoothing=base.smoothing * factor)


def _merge_equal_sites(points: Array, targets: Array, smoothing: Array) -> tuple[Array, ...]:
    """One site with the mean value for each set of equal ones that have no smoothing."""
    labels = np.where(smoothing == 0, -1, np.arange(len(points)))
    firsts, groups, counts = Copies.among(points, labels[:, None])
    if len(firsts) == len(points):
        return points, targets, smoothing
    return points[firsts], totals_by(groups, targets) / counts[:, None], smoothing[firsts]


def _check_rank(terms: Array, n_terms: int, n_sites: int) -> None:
    rank = len(truncated_svd(terms)[1])
    if rank < n_terms == n_sites:
        raise np.linalg.LinAlgError(
            f"The matrix of monomials does not have full column rank ({rank} of {n_terms}), and "
            "there is no site to spare. Add sites, or lower `degree`."
        )
    if rank < terms.shape[1]:
        warn_of_rank("The sites")
