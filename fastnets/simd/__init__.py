"""Explicit vectors for Numba, in generic LLVM IR, as wide as the target CPU's."""

from fastnets.simd.elementary import exp, log, tanh
from fastnets.simd.formula import copysign, fma, lanewise, maximum, minimum, sqrt, where
from fastnets.simd.lanes import Lanes
from fastnets.simd.memory import load, load_column, load_tile, prefetch, store, store_tile
from fastnets.simd.microkernel import (
    TILE_COLUMNS,
    TILE_ROWS,
    Panel,
    Rows,
    accumulate,
    add_product,
    aligned_zeros,
    panel_width,
    register_tile,
)
from fastnets.simd.reductions import any_lane, lane_max, lane_min, lane_sum
from fastnets.simd.tile import (
    Tile,
    astype,
    height,
    lane_count,
    lane_numbers,
    width,
    zeros,
    zeros_like,
)

__all__ = [
    "TILE_COLUMNS",
    "TILE_ROWS",
    "Lanes",
    "Panel",
    "Rows",
    "Tile",
    "accumulate",
    "add_product",
    "aligned_zeros",
    "any_lane",
    "astype",
    "copysign",
    "exp",
    "fma",
    "height",
    "lane_count",
    "lane_max",
    "lane_min",
    "lane_numbers",
    "lane_sum",
    "lanewise",
    "load",
    "load_column",
    "load_tile",
    "log",
    "maximum",
    "minimum",
    "panel_width",
    "prefetch",
    "register_tile",
    "sqrt",
    "store",
    "store_tile",
    "tanh",
    "where",
    "width",
    "zeros",
    "zeros_like",
]
