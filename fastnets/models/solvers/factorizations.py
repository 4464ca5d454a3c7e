"""LAPACK's dense factorisations, in steps of a fraction of a second.

Handed a whole large matrix, OpenBLAS's threaded Cholesky, LU and rank-k update overrun a buffer and
end the process. Here they only ever see blocks. Between steps Python sees Ctrl-C, the progress bar
moves, and BLAS's threads follow the machine's load.

Each function overwrites a square matrix in Fortran's order. Of a symmetric one it reads the lower
triangle.
"""

from collections.abc import Callable, Iterator
from contextlib import nullcontext

import numpy as np
from scipy import linalg
from tqdm.auto import tqdm

from fastnets.runtime import Array
from fastnets.runtime.fortran import INTEGER, call_blas, call_lapack
from fastnets.runtime.resources import blas_threads

Solver = Callable[[Array], Array]
_Steps = Iterator[float]
"""Work that pauses after each step, and tells the share of the whole that the step did."""

BLOCK = 4096
"""The most columns that LAPACK gets at once."""
_CHOLESKY_PANEL, _LU_PANEL, _PIVOT_PANEL, _REFLECTOR_PANEL = 768, 384, 64, 32
_WIDEST_TRIANGLE = 96
_SINGULAR = "The matrix is singular to working precision."


def cholesky(matrix: Array, n_jobs: int | None = None, verbose: bool = False) -> Array:
    """``matrix``, with L of LLᵀ in its lower triangle. The upper one is left as it was."""
    _run(_cholesky_steps(matrix), len(matrix), n_jobs, verbose)
    return matrix


def definite_solver(matrix: Array, n_jobs: int | None = None, verbose: bool = False) -> Solver:
    """A function from B to A⁻¹B, for a positive definite A."""
    factor, potrs = cholesky(matrix, n_jobs, verbose), linalg.get_lapack_funcs("potrs", [matrix])
    return lambda right: potrs(factor, right, lower=1)[0]


def symmetric_solver(matrix: Array, n_jobs: int | None = None, verbose: bool = False) -> Solver:
    """The same for any symmetric A in float64, by Bunch and Kaufman's LDLᵀ."""
    pivots = np.empty(len(matrix), INTEGER)
    _run(_ldl_steps(matrix, pivots), len(matrix), n_jobs, verbose)
    return lambda right: linalg.lapack.dsytrs(matrix, pivots, right, lower=1)[0]


def general_solver(matrix: Array, n_jobs: int | None = None, verbose: bool = False) -> Solver:
    """The same for any A, by LU."""
    pivots = np.empty(len(matrix), INTEGER)
    _run(_lu_steps(matrix, pivots), len(matrix), n_jobs, verbose)
    return lambda right: linalg.lu_solve((matrix, pivots - 1), right, check_finite=False)


def eigh(matrix: Array, n_jobs: int | None = None, verbose: bool = False) -> tuple[Array, Array]:
    """Rising eigenvalues, and their vectors in columns. It needs room for two more matrices."""
    if (n := len(matrix)) <= BLOCK // 4:
        with blas_threads(n_jobs, n):
            return linalg.eigh(matrix, overwrite_a=True, check_finite=False, driver="evd")
    values, vectors = np.empty(n, matrix.dtype), np.empty_like(matrix)
    _run(_eigh_steps(matrix, values, vectors), n, n_jobs, verbose)
    return values, vectors


def _run(steps: _Steps, order: int, n_jobs: int | None, verbose: bool) -> None:
    layout, done = "{l_bar}{bar}| {elapsed}<{remaining}", 0.0
    with (
        tqdm(desc="factorising", total=1.0, bar_format=layout) if verbose else nullcontext() as bar
    ):
        while True:
            with blas_threads(n_jobs, order):
                share = next(steps, None)
            if bar is not None:
                done = 1.0 if share is None else min(done + share, 1.0)
                bar.update(done - bar.n)
            if share is None:
                return


def _blocks(start: int, stop: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def _subtract_product(target: Array, left: Array, right: Array, form: str) -> None:
    """``form`` is "T" to transpose ``right``, or else "N"."""
    call_blas("gemm", "N", form, *target.shape, left.shape[1], -1.0, left, right, 1.0, target)


def _cholesky_steps(a: Array) -> _Steps:
    n = len(a)
    for k in _blocks(0, n, BLOCK if n <= BLOCK else _CHOLESKY_PANEL):
        width = k.stop - k.start
        if call_lapack("potrf", "L", width, a[k, k]):
            raise np.linalg.LinAlgError("The matrix is not positive definite to working precision.")
        if k.stop == n:
            return
        _divide_by_transpose(a[k.stop :, k], a[k, k])
        yield 3 * (n - k.stop) * width**2 / n**3
        for j in _blocks(k.stop, n, BLOCK):
            call_blas("syrk", "L", "N", *a[j, k].shape, -1.0, a[j, k], 1.0, a[j, j])
            yield 3 * a[j, j].size * width / n**3
            for i in _blocks(j.stop, n, BLOCK):
                _subtract_product(a[i, j], a[i, k], a[j, k], "T")
                yield 6 * a[i, j].size * width / n**3


def _divide_by_transpose(rows: Array, lower: Array) -> None:
    """Halving leaves most of the work to products, at which BLAS is quicker than at triangles."""
    if len(lower) <= _WIDEST_TRIANGLE:
        return call_blas("trsm", "R", "L", "T", "N", *rows.shape, 1.0, lower, rows)
    first, second = slice(len(lower) // 2), slice(len(lower) // 2, None)
    _divide_by_transpose(rows[:, first], lower[first, first])
    _subtract_product(rows[:, second], rows[:, first], lower[second, first], "T")
    _divide_by_transpose(rows[:, second], lower[second, second])


def _ldl_steps(a: Array, pivots: Array) -> _Steps:
    n, k = len(a), 0
    work, width = np.empty((n, _PIVOT_PANEL), a.dtype, "F"), np.zeros(1, INTEGER)
    while k < n:
        if call_lapack("lasyf", "L", n - k, _PIVOT_PANEL, width, a[k:, k:], pivots[k:], work):
            raise np.linalg.LinAlgError(_SINGULAR)
        done = k + width.item()
        pivots[k:done] += k * np.sign(pivots[k:done])  # A negative one marks a 2 × 2 block.
        yield (1 - k / n) ** 3 - (1 - done / n) ** 3
        k = done


def _lu_steps(a: Array, pivots: Array) -> _Steps:
    n = len(a)
    panels = _blocks(0, n, BLOCK if n <= BLOCK else _LU_PANEL)
    for k in panels:
        panel, rest = a[k.start :, k], slice(k.stop, n)
        if call_lapack("getrf", *panel.shape, panel, pivots[k]):
            raise np.linalg.LinAlgError(_SINGULAR)
        pivots[k] += k.start
        for j in _blocks(k.stop, n, BLOCK):
            call_lapack("laswp", j.stop - j.start, a[:, j], k.start + 1, k.stop, pivots, 1)
            call_blas("trsm", "L", "L", "N", "U", *a[k, j].shape, 1.0, a[k, k], a[k, j])
            _subtract_product(a[rest, j], a[rest, k], a[k, j], "N")
            yield 3 * a[rest, j].size * _LU_PANEL / n**3
    for k in panels[:-1]:  # L's rows follow the swaps that came after them.
        call_lapack("laswp", _LU_PANEL, a[:, k], k.stop + 1, n, pivots, 1)
        yield 0.0


def _eigh_steps(a: Array, values: Array, vectors: Array) -> _Steps:
    """Reflects to a tridiagonal matrix, solves that, and reflects its vectors back."""
    n, width = len(a), _REFLECTOR_PANEL
    below, factors = np.empty((2, n), a.dtype)
    images, work = np.empty((n, width), a.dtype, "F"), np.empty(n * n + 64 * n + 8192, a.dtype)
    room = min(len(work), np.iinfo(INTEGER).max)
    for k in range(0, n - width, width):
        done, rest = k + width, a[k + width :, k + width :]
        call_lapack("latrd", "L", n - k, width, a[k:, k:], below[k:], factors[k:], images)
        update = -1.0, a[done:, k:done], images[width:], 1.0, rest
        call_blas("syr2k", "L", "N", len(rest), width, *update)
        yield 0.6 * ((1 - k / n) ** 3 - (1 - done / n) ** 3)
    call_lapack("sytd2", "L", len(rest), rest, values[done:], below[done:], factors[done:])
    values[:done], integers = a.diagonal()[:done], np.empty(5 * n + 3, INTEGER)
    if call_lapack("stedc", "I", n, values, below, vectors, work, room, integers, len(integers)):
        raise np.linalg.LinAlgError("The eigenvalues did not converge.")
    yield 0.1
    for k in reversed(_blocks(0, n - 1, 8 * width)):
        reflectors, rows = a[k.start + 1 :, k], vectors[k.start + 1 :]
        count = k.stop - k.start
        call_lapack("ormqr", "L", "N", *rows.shape, count, reflectors, factors[k], rows, work, room)
        yield 0.6 * count * len(rows) / n**2
