"""Small least-squares problems, min ‖Aβ − Y‖² + ridge ‖β[1:]‖², whose rows arrive in chunks.

``design[c, j]`` is column c of [A Y] in row j of a chunk, and A has ``n_terms`` columns. Three
routes, each slower and safer than the last, reduce a problem to ``factor`` = [R C], with Rβ = C:

1. ``add_to_gram`` and ``cholesky``, for well-conditioned problems;
2. ``start_reflections`` and ``reflect``, which is Householder's QR;
3. after those, ``pseudoinvert``, for singular problems. It leaves [P C], with β = PᵀC.

Every array has spare rows and columns, so that whole vectors may overhang.
"""

import math

import numpy as np

from fastnets.runtime import Array, compiled, inlined
from fastnets.simd import (
    Panel,
    Rows,
    accumulate,
    add_product,
    fma,
    keep_rolled,
    lane_count,
    lane_numbers,
    lane_sum,
    load,
    load_rows,
    row_sums,
    square_tile,
    store,
    where,
    width,
    zeros,
)

SPARE = 2 * lane_count(np.float64)
_SMALLEST_SINGULAR_VALUE = 100 * float(np.finfo(np.float64).eps)  # R's rule.
_NEGLIGIBLE = 1e-280  # A sum of squares whose reciprocal might overflow.


@compiled
def add_to_gram(design: Array, n_rows: int, n_terms: int, n_columns: int, gram: Array) -> None:
    """Adds the upper triangle of Aᵀ[A Y]. The chunk is filled up with zeros to a whole vector."""
    stride, vector = design.shape[1], zeros(design)
    tile, lanes = square_tile(vector), width(vector)
    for a in range(0, n_terms, 2):
        for b in range(a, n_columns, lanes):
            upper = lower = tile
            for j in range(0, n_rows, lanes):
                right = load_rows(design, b * stride + j, stride, tile, lanes)
                upper = fma(right, load(design, a * stride + j, vector), upper)
                lower = fma(right, load(design, (a + 1) * stride + j, vector), lower)
                keep_rolled()
            at, below = a * gram.shape[1] + b, (a + 1) * gram.shape[1] + b
            store(gram, at, load(gram, at, vector) + row_sums(upper))
            store(gram, below, load(gram, below, vector) + row_sums(lower))


@compiled
def cholesky(
    gram: Array, n_terms: int, n_columns: int, ridge: float, tolerance: float, factor: Array
) -> bool:
    """Gives up if all but a share ``tolerance`` of a column lies along the columns before it."""
    stride, like = factor.shape[1], zeros(factor, 1, 2)
    for a in range(n_terms):
        diagonal = pivot = gram[a, a] + (ridge if a else 0.0)
        for b in range(a):
            pivot -= factor[b, a] ** 2
            keep_rolled()
        if diagonal == 0:
            pivot = 1.0  # An empty column gets the coefficient 0.
        elif not pivot > tolerance * diagonal:
            return False
        factor[a, a] = math.sqrt(pivot)
        scale, above = 1 / factor[a, a], Rows(factor, a, 0, stride, 1)
        for b in range(a + 1, n_columns, width(like)):
            known = accumulate(add_product, like, above, Panel(factor, b, stride), a)
            store(factor, a * stride + b, (load(gram, a * stride + b, like) - known) * scale)
    return True


@compiled
def dot(array: Array, a: int, b: int, count: int) -> float:
    """The product of the first ``count`` entries of rows a and b."""
    stride, total = array.shape[1], zeros(array, 1, 2)
    for j in range(0, count, width(total)):
        product = load(array, a * stride + j, total) * load(array, b * stride + j, total)
        total += where(lane_numbers(total) < count - j, product, 0.0)
        keep_rolled()
    return lane_sum(total)


@inlined
def clear(array: Array) -> None:
    for j in range(0, array.size, width(zeros(array))):
        store(array, j, zeros(array))


@inlined
def start_reflections(n_terms: int, ridge: float, factor: Array) -> None:
    clear(factor)
    for a in range(1, n_terms):
        factor[a, a] = math.sqrt(ridge)
        keep_rolled()


@compiled
def reflect(design: Array, n_rows: int, n_terms: int, n_columns: int, factor: Array) -> None:
    """Folds a chunk into the factor, and destroys it."""
    stride, like = design.shape[1], zeros(design, 1, 2)
    for a in range(n_terms):
        squares = dot(design, a, a, n_rows)
        if squares < _NEGLIGIBLE:
            continue
        diagonal = -math.copysign(math.sqrt(factor[a, a] ** 2 + squares), factor[a, a])
        head = factor[a, a] - diagonal
        factor[a, a] = diagonal
        for b in range(a + 1, n_columns):
            step = (head * factor[a, b] + dot(design, a, b, n_rows)) / (head * diagonal)
            factor[a, b] += step * head
            for j in range(0, n_rows, width(like)):
                moved = load(design, b * stride + j, like)
                store(design, b * stride + j, moved + step * load(design, a * stride + j, like))
                keep_rolled()


@compiled
def is_regular(factor: Array, n_terms: int, tolerance: float, lengths: Array) -> bool:
    """The test of ``cholesky``, after reflections. Also finds the lengths of A's columns."""
    regular = True
    for a in range(n_terms):
        squares = 0.0
        for b in range(a + 1):
            squares += factor[b, a] ** 2
            keep_rolled()
        if squares < _NEGLIGIBLE:
            factor[a, a] = squares = 1.0
        lengths[a] = math.sqrt(squares)
        regular &= factor[a, a] ** 2 > tolerance * squares
    return regular


@compiled
def pseudoinvert(factor: Array, n_terms: int, n_columns: int, lengths: Array) -> None:
    """Scales A's columns to unit length, and rotates pairs of rows until all are orthogonal.

    This is Jacobi's SVD: the rows end as the right singular vectors, times the singular values.
    """
    stride, like = factor.shape[1], zeros(factor)
    for a in range(n_terms):
        _divide_row(factor, a, n_terms, lengths, 1.0)
    for _ in range(40):
        settled = True
        for a in range(n_terms):
            for b in range(a):
                aa, bb = dot(factor, a, a, n_terms), dot(factor, b, b, n_terms)
                ab = dot(factor, a, b, n_terms)
                if min(aa, bb) < 1e-31 or ab * ab < 1e-30 * aa * bb:
                    continue
                settled, gap = False, (bb - aa) / (2 * ab)
                tangent = math.copysign(1 / (abs(gap) + math.sqrt(1 + gap * gap)), gap)
                cosine = 1 / math.sqrt(1 + tangent * tangent)
                for j in range(0, n_columns, width(like)):
                    u, v = load(factor, a * stride + j, like), load(factor, b * stride + j, like)
                    store(factor, a * stride + j, (u - tangent * v) * cosine)
                    store(factor, b * stride + j, (v + tangent * u) * cosine)
                    keep_rolled()
        if settled:
            break
    largest = 0.0
    for a in range(n_terms):
        largest = max(largest, dot(factor, a, a, n_terms))
    for a in range(n_terms):
        squares = dot(factor, a, a, n_terms)
        is_kept = squares > _SMALLEST_SINGULAR_VALUE**2 * largest
        _divide_row(factor, a, n_terms, lengths, squares if is_kept else math.inf)


@inlined
def _divide_row(factor: Array, a: int, n_terms: int, lengths: Array, divisor: float) -> None:
    for b in range(n_terms):
        factor[a, b] /= lengths[b] * divisor
        keep_rolled()


@compiled
def solve(factor: Array, n_terms: int, is_triangular: bool, column: int, solution: Array) -> None:
    """R⁻¹c or Pᵀc, for a column c of the factor."""
    for a in range(n_terms - 1, -1, -1):
        if is_triangular:
            total = factor[a, column]
            for b in range(n_terms - 1, a, -1):
                total -= factor[a, b] * solution[b]
                keep_rolled()
            solution[a] = total * (1 / factor[a, a])
        else:
            solution[a] = 0.0
            for b in range(n_terms):
                solution[a] += factor[b, a] * factor[b, column]
                keep_rolled()


@compiled
def project(factor: Array, n_terms: int, is_triangular: bool, terms: Array, column: int) -> None:
    """Sets a column of the factor to R⁻ᵀt or Pt. Its product with C is the prediction at t."""
    for a in range(n_terms):
        if is_triangular:
            total = terms[a]
            for b in range(a):
                total -= factor[b, a] * factor[b, column]
                keep_rolled()
            factor[a, column] = total * (1 / factor[a, a])
        else:
            factor[a, column] = 0.0
            for b in range(n_terms):
                factor[a, column] += factor[a, b] * terms[b]
                keep_rolled()


@compiled
def descend(
    gram: Array, n_terms: int, ridge: float, column: int, solution: Array, scratch: Array
) -> bool:
    """The batch rule β += η Aᵀ(y − Aβ), with Nesterov's momentum, until only rounding is left.

    Tells whether it got there.
    """
    rates, moves, previous = scratch[0], scratch[1], scratch[2]
    for a in range(n_terms):
        # Gershgorin's bound, on columns of unit length, gives each weight a rate that is safe.
        bound = ridge if a else 0.0
        for b in range(n_terms):
            if gram[b, b] > 0:
                bound += abs(gram[min(a, b), max(a, b)]) * math.sqrt(gram[a, a] / gram[b, b])
        rates[a] = 1 / bound if bound > 0 else 0.0
        solution[a] = previous[a] = 0.0
    streak = 0
    for _ in range(100_000):
        settled, progress = True, 0.0
        for a in range(n_terms):
            slope = gram[a, column] - (ridge * solution[a] if a else 0.0)
            size = abs(gram[a, column])
            for b in range(n_terms):
                part = gram[min(a, b), max(a, b)] * solution[b]
                slope, size = slope - part, size + abs(part)
                keep_rolled()
            moves[a] = rates[a] * slope
            settled &= abs(slope) <= 1e-14 * size
            progress += slope * (solution[a] + moves[a] - previous[a])
        if settled:
            return True
        streak = streak + 1 if progress > 0 else 0  # Momentum starts afresh when it overshoots.
        for a in range(n_terms):
            stepped = solution[a] + moves[a]
            solution[a] = stepped + streak / (streak + 3) * (stepped - previous[a])
            previous[a] = stepped
            keep_rolled()
    return False
