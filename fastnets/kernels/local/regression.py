"""A polynomial fitted around each centre c, and evaluated at a query that is usually c itself.

It minimises Σⱼ wⱼ φ(‖xⱼ − c‖ / h) (yⱼ − β·t(xⱼ − c))² + ridge ‖β[1:]‖², where t(x) holds 1, the
features, and for degree 2 their products. Vectors run across the neighbours, a chunk at a time.

``table[j]`` holds xⱼ, yⱼ, wⱼ and the variance of yⱼ.
"""

import math
from typing import NamedTuple

import numpy as np

from fastnets.kernels.local import least_squares as solver
from fastnets.kernels.local.least_squares import SPARE
from fastnets.kernels.local.neighborhoods import (
    Candidates,
    Scan,
    kernel_weights,
    scan_points,
    take_candidates,
)
from fastnets.runtime import Array, compiled, inlined, run_tasks, thread_count
from fastnets.simd import (
    aligned_zeros,
    gather,
    keep_rolled,
    lane_numbers,
    lane_sum,
    load,
    sqrt,
    store,
    where,
    width,
    zeros,
)

_CHUNK = 256
_WORK_PER_TASK = 2**21


class Rule(NamedTuple):
    kernel: int
    n_terms: int
    n_neighbors: int
    squared_bandwidth: float  # 0 stands for the squared radius times ``stretch``.
    stretch: float
    squared_gap: float  # If the nearest point is farther, the neighbourhood is empty.
    leave_out: bool  # Whether to ignore a point at the centre.
    tolerance: float  # The least pivot for which the normal equations will do.
    ridges: Array


class Fits(NamedTuple):
    """The results, for each query. Those with no columns are not computed.

    A value is Σⱼ lⱼ yⱼ, where l is the query's row of the smoother matrix.
    """

    values: Array  # [query, ridge, output]; NaN for a neighbourhood without weight.
    leverages: Array  # [query, ridge]: l at the centre, for a weight wφ of 1.
    spreads: Array  # [query]: Σⱼ wⱼ φⱼ ‖xⱼ − c‖².
    totals: Array  # [query]: Σⱼ wⱼ φⱼ.
    means: Array  # [query, output]: the fit of degree 0.
    slopes: Array  # [query, output, feature]
    variances: Array  # [query, 0]: Σⱼ lⱼ² times the variance of yⱼ.
    rows: Array  # [query, point]: l itself, which needs ``variances``.


class _Batch(NamedTuple):
    """The fits to make: at ``centers[which]``, each from its place in ``source``."""

    table: Array
    rule: Rule
    centers: Array
    queries: Array
    which: Array
    source: Candidates | Scan
    per_task: int


class _Scratch(NamedTuple):
    squared: Array
    members: Array
    design: Array
    systems: Array  # The Gram matrix and the factor.
    vectors: Array  # The query's terms, the solution, and three for gradient descent.


def fit_cost(n_terms: int, n_outputs: int, n_members: int, n_ridges: int) -> int:
    """Roughly, the multiplications in one local fit."""
    return (n_members + n_ridges * n_terms) * (n_terms * (n_terms // 2 + n_outputs) + 50) + 2000


def fit_locally(
    table: Array,
    rule: Rule,
    by_gradient: bool,
    centers: Array,
    queries: Array,
    which: Array,
    source: Candidates | Scan,
    fits: Fits,
    n_jobs: int | None,
) -> None:
    """Fits at ``centers[which]``, whose candidates are in that order. Arrays are C-ordered."""
    if isinstance(source, Scan):
        find, longest = scan_points, len(source.counts)
    else:
        find, longest = take_candidates, source.longest
    n_outputs = fits.values.shape[2]
    cost = fit_cost(rule.n_terms, n_outputs, longest, len(rule.ridges))
    cost += by_gradient * 1000 * rule.n_terms**2 * n_outputs
    per_task = max(_WORK_PER_TASK // cost, 1)
    n_tasks = -(-len(which) // per_task)
    n_threads = min(thread_count(n_jobs), n_tasks)
    n_columns = (rule.n_terms + n_outputs) // SPARE * SPARE + 2 * SPARE
    scratch = _Scratch(
        np.empty((n_threads, 3 * (longest + 4 * SPARE))),
        np.empty((n_threads, longest + 4 * SPARE), np.intp),
        aligned_zeros((n_threads, n_columns + centers.shape[1], _CHUNK + SPARE), np.float64),
        aligned_zeros((n_threads, 2, rule.n_terms + 1, n_columns), np.float64),
        np.zeros((n_threads, 8, n_columns)),
    )
    descend = solver.descend if by_gradient else None
    smoother_row = _smoother_row if fits.variances.size else None
    batch = _Batch(table, rule, centers, queries, which, source, per_task)
    arguments = find, descend, smoother_row, batch, fits, scratch
    run_tasks(_fit_some, n_tasks, *arguments, n_jobs=n_threads)


class _Neighborhood(NamedTuple):
    table: Array
    center: Array
    squared: Array
    members: Array
    size: int
    kernel: int
    per_squared_bandwidth: float
    least_squared: float


@compiled
def _fill_design(around: _Neighborhood, start: int, n_terms: int, design: Array) -> int:
    """Writes a chunk of √(wφ) [t(x − c), y], and returns its length."""
    table, center, squared, members, size, kernel, scale, least = around
    n_features, stride, like = len(center), design.shape[1], zeros(design, 1, 2)
    n_rows, n_outputs = min(size - start, _CHUNK), table.shape[1] - n_features - 2
    for j in range(0, n_rows, width(like)):
        distance = load(squared, start + j, like)
        weight = gather(table, n_features + n_outputs, members, start + j, like)
        weight *= kernel_weights(kernel, distance * scale)
        is_member = (lane_numbers(like) < n_rows - j) & (distance > least)
        store(design, j, sqrt(where(is_member, weight, 0.0)))
    offsets, product = (len(design) - n_features) * stride, n_features + 1
    for a in range(n_features + n_outputs):
        is_feature = a < n_features
        origin, term = (center[a], 1 + a) if is_feature else (0.0, n_terms + a - n_features)
        if is_feature and n_terms == 1:
            continue
        has_products = is_feature and product < n_terms
        for j in range(0, n_rows, width(like)):
            offset = gather(table, a, members, start + j, like) - origin
            store(design, term * stride + j, offset * load(design, j, like))
            if has_products:
                store(design, offsets + a * stride + j, offset)
        for b in range(a + 1 if has_products else 0):
            for j in range(0, n_rows, width(like)):
                offset = load(design, offsets + b * stride + j, like)
                store(design, product * stride + j, offset * load(design, term * stride + j, like))
                keep_rolled()
            product += 1
    return n_rows


@inlined
def _neighborhood(
    table: Array,
    rule: Rule,
    center: Array,
    squared: Array,
    members: Array,
    size: int,
    squared_radius: float,
) -> _Neighborhood:
    """Also turns the members into offsets in the table, and fills them up to a whole tile."""
    like = zeros(members, 1, 2)
    for j in range(0, size, width(like)):
        store(members, j, load(members, j, like) * table.shape[1])
    store(members, size, like)
    j = 0
    while j < size and squared[j] > rule.squared_gap:
        j += 1
    bandwidth = rule.squared_bandwidth or squared_radius * rule.stretch
    scale, least = 1 / max(bandwidth, 1e-300), 0.0 if rule.leave_out else -1.0
    size = size if j < size else 0
    return _Neighborhood(table, center, squared, members, size, rule.kernel, scale, least)


@compiled
def _factor_carefully(
    around: _Neighborhood,
    n_terms: int,
    n_columns: int,
    ridge: float,
    design: Array,
    factor: Array,
    lengths: Array,
) -> bool:
    """Factors an ill-conditioned problem, and tells whether the factor is triangular."""
    solver.start_reflections(n_terms, ridge, factor)
    for start in range(0, around.size, _CHUNK):
        n_rows = _fill_design(around, start, n_terms, design)
        solver.reflect(design, n_rows, n_terms, n_columns, factor)
    if solver.is_regular(factor, n_terms, 1e-24 if ridge > 0 else 1e-10, lengths):
        return True
    solver.pseudoinvert(factor, n_terms, n_columns, lengths)
    return False


@compiled
def _smoother_row(
    around: _Neighborhood, n_terms: int, z: Array, design: Array, row: Array
) -> float:
    """The variance, from lⱼ = wⱼ φⱼ z·tⱼ. Stores l too, if there is room."""
    stride, like, pitch = design.shape[1], zeros(design, 1, 2), around.table.shape[1]
    variance = like
    for start in range(0, around.size, _CHUNK):
        n_rows = _fill_design(around, start, n_terms, design)
        for j in range(0, n_rows, width(like)):
            share = like
            for a in range(n_terms):
                share += z[a] * load(design, a * stride + j, like)
                keep_rolled()
            share *= load(design, j, like)
            store(design, j, share)
            factor = gather(around.table, pitch - 1, around.members, start + j, like)
            variance += share * factor * share
        for j in range(n_rows if len(row) else 0):
            row[around.members[start + j] // pitch] = design[0, j]
            keep_rolled()
    return lane_sum(variance)


@inlined
def _product(a: Array, b: Array, count: int) -> float:
    total = 0.0
    for j in range(count):
        total += a[j] * b[j]
        keep_rolled()
    return total


@compiled
def _fit_some(
    task: int,
    thread: int,
    find: compiled,
    descend: compiled | None,
    smoother_row: compiled | None,
    batch: _Batch,
    fits: Fits,
    scratch: _Scratch,
) -> None:
    table, rule, centers, queries, which, source, per_task = batch
    squared, members = scratch.squared[thread], scratch.members[thread]
    design, vectors = scratch.design[thread], scratch.vectors[thread]
    gram, factor = scratch.systems[thread, 0], scratch.systems[thread, 1]
    terms, solution = vectors[0], vectors[1]
    n_terms, n_outputs = rule.n_terms, fits.values.shape[2]
    n_columns, n_slopes = n_terms + n_outputs, min(centers.shape[1], n_terms - 1)
    for place in range(task * per_task, min((task + 1) * per_task, len(which))):
        i = which[place]
        size, radius = find(source, centers[i : i + 1], place, rule.n_neighbors, squared, members)
        around = _neighborhood(table, rule, centers[i], squared, members, size, radius)
        solver.clear(gram)
        for start in range(0, around.size, _CHUNK):
            n_rows = _fill_design(around, start, n_terms, design)
            solver.add_to_gram(design, n_rows, n_terms, n_columns, gram)
        terms[0], fits.spreads[i], fits.totals[i] = 1.0, 0.0, gram[0, 0]
        for output in range(n_outputs):
            fits.means[i, output] = gram[0, n_terms + output] / max(gram[0, 0], 1e-250)
            keep_rolled()
        for a in range(n_slopes):
            terms[1 + a] = queries[i, a] - centers[i, a]
            fits.spreads[i] += gram[1 + a, 1 + a]
            keep_rolled()
        for r in range(len(rule.ridges)):
            if not gram[0, 0] > 1e-250:
                fits.values[i, r, 0] = math.nan
                continue
            ridge = rule.ridges[r]
            is_easy = solver.cholesky(gram, n_terms, n_columns, ridge, rule.tolerance, factor)
            is_triangular = is_easy or _factor_carefully(
                around, n_terms, n_columns, ridge, design, factor, solution
            )
            for output in range(n_outputs):
                column, is_solved = n_terms + output, False
                if descend is not None and is_easy:
                    is_solved = descend(gram, n_terms, ridge, column, solution, vectors[2:])
                if not is_solved:
                    solver.solve(factor, n_terms, is_triangular, column, solution)
                fits.values[i, r, output] = _product(terms, solution, 1 + n_slopes)
                for a in range(min(fits.slopes.shape[2], n_slopes)):
                    fits.slopes[i, output, a] = solution[1 + a]
                    keep_rolled()
            if fits.leverages.shape[1]:
                solver.project(factor, n_terms, is_triangular, terms, n_columns)
                solver.solve(factor, n_terms, is_triangular, n_columns, solution)
                fits.leverages[i, r] = solution[0]
            if smoother_row is not None:
                fits.variances[i, 0] = smoother_row(around, n_terms, solution, design, fits.rows[i])
