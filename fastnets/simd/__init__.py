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
from fastnets.simd.pairs import add_pair_products
from fastnets.simd.reductions import any_lane, lane_max, lane_min, lane_sum
from fastnets.simd.selection import (
    bit_count,
    column_min,
    highest_bit,
    lane_bits,
    row_bits,
    store_selected,
    zero_row,
)
from fastnets.simd.sorting import sort_vectors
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
    "add_pair_products",
    "add_product",
    "aligned_zeros",
    "any_lane",
    "astype",
    "bit_count",
    "column_min",
    "copysign",
    "exp",
    "fma",
    "height",
    "highest_bit",
    "lane_bits",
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
    "row_bits",
    "sort_vectors",
    "sqrt",
    "store",
    "store_selected",
    "store_tile",
    "tanh",
    "where",
    "width",
    "zero_row",
    "zeros",
    "zeros_like",
]
