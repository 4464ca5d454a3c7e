"""The three shapes of an RBF unit: its squared distance, and that distance's derivatives.

    spherical   r² = ‖x − t‖², with a width σ
    diagonal    r² = Σₐ (cₐ (xₐ − tₐ))², with σ = 1
    full        r² = ‖C (x − t)‖², with σ = 1 and C upper triangular, stored row by row

Lanes run across the units of one panel. A row's pull on a unit is 2 ∂loss/∂(r²).
"""

from typing import NamedTuple

from fastnets.kernels.distances import squared_euclidean
from fastnets.kernels.optimizer import GRADIENT
from fastnets.runtime import Array, inlined
from fastnets.simd import (
    TILE_COLUMNS,
    TILE_ROWS,
    Lanes,
    Panel,
    Rows,
    Tile,
    accumulate,
    add_product,
    fma,
    keep_rolled,
    lane_numbers,
    lanewise,
    load,
    load_column,
    load_tile,
    register_tile,
    store,
    store_tile,
    where,
    width,
    zeros,
)


class Units(NamedTuple):
    """A panel of units: where their numbers start in a row of ``state``. Rows are a panel wide."""

    state: Array
    weights_at: int
    centers_at: int
    shapes_at: int
    n_real: int
    """Lanes past this hold zeros."""


class Shape(NamedTuple):
    squared: inlined
    """``(units, X, row)``: r² for a tile of rows."""
    sigma: inlined
    """``(units)``"""
    pull_back: inlined
    """``(units, X, pulls, widening, spare)``: adds to the gradient of centres and shapes.
    ``widening`` is ∂loss/∂(ln σ), and ``spare`` is as large as ``pulls``."""


@inlined
def unit_row(like: Array) -> Tile:
    return zeros(like, 1, TILE_COLUMNS)


@inlined
def only_real(units: Units, values: Tile, otherwise: float) -> Tile:
    return where(lane_numbers(values) < units.n_real, values, otherwise)


@inlined
def add_gradient(state: Array, at: int, gradient: Tile, n_rows: int) -> None:
    at, step = GRADIENT * state.shape[1] + at, width(gradient)
    total = load_tile(state, at, step, gradient, n_rows, step) + gradient
    store_tile(state, at, step, total, n_rows, step)


@inlined
def weighted_sums(table: Array, n_rows: int, n_columns: int, column: int, weights: Array) -> Tile:
    """Σᵢ table[i, c] · weights[i], for a tile of columns c. Each ``weights[i]`` is a panel wide."""
    like = register_tile(weights)
    columns = Rows(table, column, 1, n_columns, n_columns - column)
    return accumulate(add_product, like, columns, Panel(weights, 0, width(like)), n_rows)


@inlined
def _total(pulls: Array, n_rows: int) -> Tile:
    total = unit_row(pulls)
    for i in range(n_rows):
        total += load(pulls, i * width(total), total)
    return total


@inlined
def _add_offsets(
    units: Units, X: Array, first: int, pulls: Array, total: Tile, sign: float, at: int
) -> None:
    """Adds sign · Σᵢ pullᵢ (xᵢ − t) to the gradient, for the features from ``first`` on."""
    like, d = register_tile(X), X.shape[1]
    step = width(like)
    for a in range(first, d, TILE_ROWS):
        t = load_tile(units.state, units.centers_at + a * step, step, like, d - a, step)
        offsets = fma(t, -total, weighted_sums(X, len(X), d, a, pulls))
        add_gradient(units.state, at + (a - first) * step, offsets * sign, d - a)


@inlined
def spherical_squared(units: Units, X: Array, row: int) -> Tile:
    like, d = register_tile(X), X.shape[1]
    centers = Panel(units.state, units.centers_at, width(like))
    return accumulate(squared_euclidean, like, Rows(X, row * d, d, 1, len(X) - row), centers, d)


@inlined
def own_sigma(units: Units) -> Tile:
    """1 where there is no width, so that a state of zeros is a network too."""
    sigma = load(units.state, units.shapes_at, unit_row(units.state))
    return only_real(units, where(sigma == 0.0, 1.0, sigma), 1.0)


@inlined
def _spherical_pull_back(
    units: Units, X: Array, pulls: Array, widening: Tile, spare: Array
) -> None:
    _add_offsets(units, X, 0, pulls, _total(pulls, len(X)), -1.0, units.centers_at)
    add_gradient(units.state, units.shapes_at, widening / own_sigma(units), 1)


@inlined
def _unit_sigma(units: Units) -> Tile:
    return unit_row(units.state) + 1.0


@lanewise
def _add_scaled_square(total: Lanes, x: Lanes, t: Lanes, c: Lanes) -> Lanes:
    scaled = (x - t) * c
    return fma(scaled, scaled, total)


@inlined
def _diagonal_squared(units: Units, X: Array, row: int) -> Tile:
    total, d = register_tile(X), X.shape[1]
    for a in range(d):
        t = load(units.state, units.centers_at + a * width(total), total)
        c = load(units.state, units.shapes_at + a * width(total), total)
        total = _add_scaled_square(total, load_column(X, row * d + a, d, total, len(X) - row), t, c)
        keep_rolled()
    return total


@inlined
def _diagonal_pull_back(units: Units, X: Array, pulls: Array, widening: Tile, spare: Array) -> None:
    like, state = unit_row(X), units.state
    for a in range(X.shape[1]):
        center_at, shape_at = units.centers_at + a * width(like), units.shapes_at + a * width(like)
        t, c, first, second = load(state, center_at, like), load(state, shape_at, like), like, like
        for i in range(len(X)):
            offset = X[i, a] - t
            pulled = load(pulls, i * width(like), like) * offset
            first, second = first + pulled, fma(pulled, offset, second)
        add_gradient(state, center_at, -c * c * first, 1)
        add_gradient(state, shape_at, c * second, 1)


@lanewise
def _add_scaled_offset(total: Lanes, x: Lanes, t: Lanes, c: Lanes) -> Lanes:
    return fma(x - t, c, total)


@inlined
def _project(units: Units, X: Array, row: int, a: int, at: int) -> Tile:
    """Component a of C (x − t). Row a of C is at ``at``."""
    total, d = register_tile(X), X.shape[1]
    for b in range(a, d):
        t = load(units.state, units.centers_at + b * width(total), total)
        c = load(units.state, at + (b - a) * width(total), total)
        total = _add_scaled_offset(total, load_column(X, row * d + b, d, total, len(X) - row), t, c)
        keep_rolled()
    return total


@inlined
def _full_squared(units: Units, X: Array, row: int) -> Tile:
    total, d, at = register_tile(X), X.shape[1], units.shapes_at
    for a in range(d):
        component = _project(units, X, row, a, at)
        total = fma(component, component, total)
        at += (d - a) * width(total)
    return total


@inlined
def _full_pull_back(units: Units, X: Array, pulls: Array, widening: Tile, spare: Array) -> None:
    like, (n, d), at = register_tile(X), X.shape, units.shapes_at
    step = width(like)
    for a in range(d):
        for i in range(0, n, TILE_ROWS):
            pull = load_tile(pulls, i * step, step, like, TILE_ROWS, step)
            store_tile(spare, i * step, step, pull * _project(units, X, i, a, at), TILE_ROWS, step)
        total = _total(spare, n)
        _add_offsets(units, X, a, spare, total, 1.0, at)
        for b in range(a, d):
            center_at = GRADIENT * units.state.shape[1] + units.centers_at + b * step
            c = load(units.state, at + (b - a) * step, total)
            store(units.state, center_at, fma(c, -total, load(units.state, center_at, total)))
        at += (d - a) * step


SHAPES = {
    "spherical": Shape(spherical_squared, own_sigma, _spherical_pull_back),
    "diagonal": Shape(_diagonal_squared, _unit_sigma, _diagonal_pull_back),
    "full": Shape(_full_squared, _unit_sigma, _full_pull_back),
}
