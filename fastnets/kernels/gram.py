"""``gram += AᵀWA`` in float64, for a block of rows A and their weights W.

Rows are cut into layers, and each layer is packed twice: in strips as tall as the register tile,
``[layer, strip, row, column]``, with the weights, and in panels as wide as it. A task keeps a few
panels in the second-level cache while the strips pass. Only the upper triangle is valid.
"""

import numpy as np

from fastnets.runtime import CACHE_LINE_BYTES, Array, Team, compiled, spread, team_of
from fastnets.simd import (
    TILE_ROWS,
    Panel,
    Rows,
    accumulate,
    add_product,
    aligned_zeros,
    lane_count,
    load,
    load_tile,
    panel_width,
    prefetch,
    register_tile,
    store,
    store_tile,
    width,
    zeros,
)

LAYER_ROWS = 256
_CACHED_COLUMNS = 96
_FEWEST_TASKS = 8
_PACK_ROWS = 32
_DOUBLES_PER_LINE = CACHE_LINE_BYTES // 8


class Gram:
    """A running sum over blocks of up to ``block_rows`` rows."""

    def __init__(self, n_columns: int, block_rows: int) -> None:
        lanes, n_layers = panel_width(np.float64), -(-block_rows // LAYER_ROWS)
        n_strips, n_panels = -(-n_columns // TILE_ROWS), -(-n_columns // lanes)
        depth, self._n_columns = min(LAYER_ROWS, block_rows), n_columns
        # Vector stores run past a strip's row, into the next, or into the spare numbers at the end.
        strip_size = depth * TILE_ROWS + lane_count(np.float64)
        self._strips = aligned_zeros((n_layers, n_strips, strip_size), np.float64)
        self._panels = aligned_zeros((n_layers, n_panels, depth * lanes), np.float64)
        self._sums = aligned_zeros((n_panels, n_strips * TILE_ROWS, lanes), np.float64)
        self._group = max(min(_CACHED_COLUMNS // lanes, n_panels // _FEWEST_TASKS), 1)

    def add(self, block: Array, weights: Array, n_jobs: int | None) -> None:
        with team_of(n_jobs) as team:
            _add(team, block, weights, self._strips, self._panels, self._group, self._sums)

    def total(self) -> Array:
        n = self._n_columns
        upper = self._sums.transpose(1, 0, 2).reshape(self._sums.shape[1], -1)[:n, :n]
        return np.where(np.tri(n, dtype=bool), upper.T, upper)


@compiled
def _add(
    team: Team, block: Array, weights: Array, strips: Array, panels: Array, group: int, sums: Array
) -> None:
    spread(team, _pack, -(-len(block) // LAYER_ROWS), (block, weights, strips, panels))
    spread(team, _multiply, -(-len(sums) // group), (strips, panels, len(block), group, sums))


@compiled
def _pack(
    layer: int, thread: int, block: Array, weights: Array, strips: Array, panels: Array
) -> None:
    (n, m), first = block.shape, layer * LAYER_ROWS
    vector, wide, depth = zeros(panels), register_tile(panels), min(LAYER_ROWS, n - first)
    for start in range(0, depth, _PACK_ROWS):
        rows = range(start, min(start + _PACK_ROWS, depth))
        for column in range(0, m, width(wide)):
            panel = panels[layer, column // width(wide)]
            for i in rows:
                store(
                    panel, i * width(wide), load(block, (first + i) * m + column, wide, m - column)
                )
        for column in range(0, m, TILE_ROWS):
            strip = strips[layer, column // TILE_ROWS]
            for i in rows:
                for j in range(0, TILE_ROWS, width(vector)):
                    part = load(block, (first + i) * m + column + j, vector, m - column - j)
                    store(strip, i * TILE_ROWS + j, part * weights[first + i])


@compiled
def _multiply(
    task: int, thread: int, strips: Array, panels: Array, n_rows: int, group: int, sums: Array
) -> None:
    """The first tasks take the last panels, which have the most strips above the diagonal."""
    like, stop = register_tile(sums), len(sums) - task * group
    step = width(like)
    for layer in range(-(-n_rows // LAYER_ROWS)):
        depth = min(LAYER_ROWS, n_rows - layer * LAYER_ROWS)
        for row in range(0, min(stop * step, sums.shape[1]), TILE_ROWS):
            left = Rows(strips[layer, row // TILE_ROWS], 0, 1, TILE_ROWS, TILE_ROWS)
            for panel in range(max(stop - group, row // step), stop):
                for at in range(row * step, (row + TILE_ROWS) * step, _DOUBLES_PER_LINE):
                    prefetch(sums[panel], at)
                total = accumulate(
                    add_product, like, left, Panel(panels[layer, panel], 0, step), depth
                )
                total += load_tile(sums[panel], row * step, step, like, TILE_ROWS, step)
                store_tile(sums[panel], row * step, step, total, TILE_ROWS, step)
