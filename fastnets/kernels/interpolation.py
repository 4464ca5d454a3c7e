"""Interpolates each query from its own k sites, by Gaussian elimination with partial pivoting.

A system has a row for each site and then for each monomial, with the targets as extra columns:

    [ G + diag(smoothing)   Q │ d ]
    [ Qᵀ                    0 │ 0 ]

Q is the monomials made orthogonal, so that those which the sites cannot tell apart show up, and get
a coefficient of zero. Monomial m is monomial ``tail[m, 0]`` times coordinate ``tail[m, 1]``, and
the first is 1. Queries in a row that have the same sites share one solution.

The loops are short, so they are kept rolled: unrolling them would only lengthen compilation.
"""

from typing import NamedTuple

import numpy as np

from fastnets.kernels.distances import squared_euclidean
from fastnets.kernels.radial import RadialFunction
from fastnets.runtime import Array, compiled, inlined, run_tasks, thread_count
from fastnets.simd import (
    Panel,
    Rows,
    accumulate,
    aligned_zeros,
    fma,
    keep_rolled,
    lane_count,
    lane_sum,
    lanewise,
    load,
    sqrt,
    store,
    width,
    zeros,
)

_EPSILON = float(np.finfo(np.float64).eps)
_DEPENDENT, _NEGLIGIBLE = 1e-10, 1e-7


class Sites(NamedTuple):
    """All arrays but ``tail`` are float64. ``extents`` is the size of the sites along each axis."""

    points: Array
    targets: Array
    smoothing: Array
    extents: Array
    tail: Array
    sigma: float


class LocalResults(NamedTuple):
    values: Array
    """Of shape (queries, targets, 1), or (queries, targets, features) for gradients."""
    misfits: Array
    """What the jitter costs each query's system at its sites."""
    noises: Array
    """What rounding may cost it."""
    is_undetermined: Array
    """Whether the result needs a monomial that the sites cannot tell from others."""


class _Queries(NamedTuple):
    points: Array
    neighbors: Array
    jitter: float
    differentiate: bool
    per_task: int


class _Scratch(NamedTuple):
    """One of each for every thread. Rows are whole vectors long, and zero past their ends."""

    system: Array
    columns: Array
    basis: Array
    triangle: Array
    solution: Array
    probes: Array
    scales: Array


def interpolate_locally(
    radial: RadialFunction,
    sites: Sites,
    queries: Array,
    neighbors: Array,
    jitter: float,
    differentiate: bool,
    n_jobs: int | None,
) -> LocalResults:
    """``jitter`` is extra smoothing, as a share of the size of each system's entries."""
    (n, d), k = queries.shape, neighbors.shape[1]
    n_terms, n_targets, lanes = len(sites.tail), sites.targets.shape[1], lane_count(np.float64)
    size, threads = k + n_terms, thread_count(n_jobs)
    values = np.empty((n, n_targets, d if differentiate else 1))
    results = LocalResults(values, np.empty(n), np.empty(n), np.zeros(n, bool))

    def rows(count: int, length: int) -> Array:
        # The spare row keeps threads off each other's cache lines.
        return aligned_zeros((threads, count + 1, max(-(-length // lanes) * lanes, 8)), np.float64)

    scratch = _Scratch(
        system=rows(size, size + n_targets),
        columns=rows(d, k),
        basis=rows(n_terms, k),
        triangle=rows(n_terms, n_terms),
        solution=rows(n_targets, size),
        probes=rows(3, size),
        scales=rows(2, d),
    )
    per_task = max(2**23 // (size**2 * (size + n_targets + d)), 1)
    job = radial, sites, _Queries(queries, neighbors, jitter, differentiate, per_task)
    run_tasks(_interpolate, -(-n // per_task), *job, scratch, results, n_jobs=n_jobs)
    return results


@compiled
def _interpolate(
    task: int,
    thread: int,
    radial: RadialFunction,
    sites: Sites,
    asked: _Queries,
    scratch: _Scratch,
    results: LocalResults,
) -> None:
    queries, neighbors, jitter, differentiate, per_task = asked
    system, columns, basis = scratch.system[thread], scratch.columns[thread], scratch.basis[thread]
    triangle, solution = scratch.triangle[thread], scratch.solution[thread]
    probes, scales = scratch.probes[thread], scratch.scales[thread, 0]
    k, first, size, largest = neighbors.shape[1], task * per_task, 0.0, 0.0
    for query in range(first, min(first + per_task, len(queries))):
        chosen, is_new = neighbors[query], query == first
        for j in range(k):
            is_new = is_new or chosen[j] != neighbors[query - 1, j]
            keep_rolled()
        if is_new:
            _gather(sites, chosen, columns, scales)
            _orthogonalize(sites.tail, columns, scales, k, basis, triangle)
            for i in range(k):
                _apply(radial.value, sites.sigma, sites.points[chosen[i]], columns, system[i])
            size = _complete(sites, chosen, radial.sign * jitter, basis, triangle, system)
            _eliminate(system, probes[0])
            largest = _substitute(system, solution, k)
        results.misfits[query] = jitter * size * largest
        results.noises[query] = _EPSILON * size * largest
        x, probe, monomials = queries[query], probes[0], probes[1]
        if differentiate:
            _apply(radial.slope, sites.sigma, x, columns, probes[2])
        for axis in range(results.values.shape[2]):
            if differentiate:
                for j in range(k):
                    probe[j] = 2 * probes[2, j] * (x[axis] - columns[axis, j])
                    keep_rolled()
            else:
                _apply(radial.value, sites.sigma, x, columns, probe)
            along = axis if differentiate else -1
            _place_monomials(sites.tail, x, columns, scales, along, monomials, probe, k)
            results.is_undetermined[query] |= _change_basis(triangle, size, probe, k)
            for target in range(results.values.shape[1]):
                results.values[query, target, axis] = _dot(probe, solution[target])


@compiled
def _gather(sites: Sites, chosen: Array, columns: Array, scales: Array) -> None:
    """Copies the sites, a row for each axis. Offsets from the first, times ``scales``, reach 1."""
    reach = 0.0
    for axis in range(len(sites.extents)):
        for j in range(columns.shape[1]):
            columns[axis, j] = sites.points[chosen[min(j, len(chosen) - 1)], axis]
            keep_rolled()
        scales[axis] = 1 / sites.extents[axis]
        for j in range(len(chosen)):
            reach = max(reach, abs(columns[axis, j] - columns[axis, 0]) * scales[axis])
            keep_rolled()
    for axis in range(len(sites.extents)):
        scales[axis] /= reach if reach > 0 else 1.0
        keep_rolled()


@compiled
def _apply(formula: lanewise, sigma: float, x: Array, columns: Array, out: Array) -> None:
    like, length = zeros(out), columns.shape[1]
    for j in range(0, min(length, len(out)), width(like)):
        point, others = Rows(x, 0, 0, 1, 1), Panel(columns, j, length)
        store(out, j, formula(accumulate(squared_euclidean, like, point, others, len(x)), sigma))


@inlined
def _dot(a: Array, b: Array) -> float:
    total = zeros(b)
    for j in range(0, len(b), width(total)):
        total = fma(load(a, j, total), load(b, j, total), total)
        keep_rolled()
    return lane_sum(total)


@compiled
def _orthogonalize(
    tail: Array, columns: Array, scales: Array, k: int, basis: Array, triangle: Array
) -> None:
    """monomials = triangle · basis, by Gram and Schmidt. A dependent one leaves a row of zeros."""
    for m in range(len(tail)):
        parent, axis = tail[m, 0], tail[m, 1]
        for j in range(k):
            offset = (columns[axis, j] - columns[axis, 0]) * scales[axis]
            basis[m, j] = basis[parent, j] * offset if m else 1.0
            keep_rolled()
    for m in range(len(tail)):
        for earlier in range(m):
            triangle[m, earlier] = share = _dot(basis[m], basis[earlier])
            for j in range(k):
                basis[m, j] -= share * basis[earlier, j]
                keep_rolled()
        length = sqrt(_dot(basis[m], basis[m]))
        triangle[m, m], factor = (length, 1 / length) if length > _DEPENDENT else (0.0, 0.0)
        for j in range(k):
            basis[m, j] *= factor
            keep_rolled()


@compiled
def _complete(
    sites: Sites, chosen: Array, jitter: float, basis: Array, triangle: Array, system: Array
) -> float:
    """Fills in all but G, and returns the size of G's entries, which Q is given too."""
    k, n, size = len(chosen), len(system) - 1, 0.0
    for j in range(k):
        size = max(size, abs(system[0, j]))
        keep_rolled()
    size = size if size > 0 else 1.0
    for i in range(n):
        for j in range(k, system.shape[1]):
            system[i, j] = 0.0
            keep_rolled()
    for i in range(k):
        system[i, i] += sites.smoothing[chosen[i]] + jitter * size
        for m in range(n - k):
            system[i, k + m] = system[k + m, i] = size * basis[m, i]
            keep_rolled()
        for target in range(sites.targets.shape[1]):
            system[i, n + target] = sites.targets[chosen[i], target]
            keep_rolled()
    for m in range(n - k):
        system[k + m, k + m] = size if triangle[m, m] == 0 else 0.0
        keep_rolled()
    return size


@compiled
def _eliminate(system: Array, factors: Array) -> None:
    """Leaves an upper triangle. What lies below it is not read again."""
    n, length, like = len(system) - 1, system.shape[1], zeros(system)
    for step in range(n):
        pivot, largest = step, 0.0
        for i in range(step, n):
            factors[i] = system[i, step]
            if abs(factors[i]) > largest:
                pivot, largest = i, abs(factors[i])
        per_pivot, factors[pivot] = -1 / factors[pivot], factors[step]
        for j in range(step - step % width(like), length, width(like)):
            top = load(system, pivot * length + j, like)
            store(system, pivot * length + j, load(system, step * length + j, like))
            store(system, step * length + j, top)
            top *= per_pivot
            for i in range(step + 1, n):
                at = i * length + j
                store(system, at, fma(top, factors[i], load(system, at, like)))
                keep_rolled()


@compiled
def _substitute(system: Array, solution: Array, k: int) -> float:
    """Solves the triangle for each target, and returns the largest norm of the sites' weights."""
    n, largest = len(system) - 1, 0.0
    for target in range(len(solution) - 1):
        unknowns, squares = solution[target], 0.0
        for i in range(n - 1, -1, -1):
            rest = system[i, n + target]
            for j in range(n - 1, i, -1):
                rest -= system[i, j] * unknowns[j]
                keep_rolled()
            unknowns[i] = rest / system[i, i]
            squares += unknowns[i] * unknowns[i] if i < k else 0.0
        largest = max(largest, sqrt(squares) if squares < np.inf else np.inf)
    return largest


@compiled
def _place_monomials(
    tail: Array,
    x: Array,
    columns: Array,
    scales: Array,
    along: int,
    values: Array,
    out: Array,
    k: int,
) -> None:
    """Puts the monomials at x, or their slopes ``along`` an axis, after the k sites' entries."""
    for j in range(k, len(out)):
        out[j] = 0.0
        keep_rolled()
    for m in range(len(tail)):
        parent, axis = tail[m, 0], tail[m, 1]
        offset = (x[axis] - columns[axis, 0]) * scales[axis]
        values[m] = values[parent] * offset if m else 1.0
        if along < 0:
            out[k + m] = values[m]
        elif m:
            out[k + m] = out[k + parent] * offset + (axis == along) * values[parent] * scales[axis]


@compiled
def _change_basis(triangle: Array, size: float, probe: Array, k: int) -> bool:
    """From monomials to the columns of Q. True if something is left that those cannot express."""
    is_undetermined, largest = False, 0.0
    for m in range(len(triangle) - 1):
        rest, largest = size * probe[k + m], max(largest, size * abs(probe[k + m]))
        for earlier in range(m):
            rest -= triangle[m, earlier] * probe[k + earlier]
            keep_rolled()
        is_undetermined |= triangle[m, m] == 0 and abs(rest) > _NEGLIGIBLE * largest
        probe[k + m] = rest / triangle[m, m] if triangle[m, m] else 0.0
    return is_undetermined
