"""The register tile: the inner loop of every matrix product and every table of distances."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba import types

from fastnets.runtime import VECTOR_REGISTERS, Array, inlined, primitive
from fastnets.runtime.routine import Emitter
from fastnets.simd.formula import fma, lanewise
from fastnets.simd.lanes import Lanes
from fastnets.simd.memory import load, load_column, prefetch
from fastnets.simd.tile import Tile, lane_count, zeros

# The sums fill three quarters of the registers, which leaves room for a step's operands.
TILE_ROWS = 6
TILE_COLUMNS = VECTOR_REGISTERS // 8


class Rows(NamedTuple):
    """A left operand: ``a[i, k]`` is at ``offset + i * row_stride + k * step``, for i < n_rows."""

    array: Array
    offset: int
    row_stride: int
    step: int
    n_rows: int


class Panel(NamedTuple):
    """A right operand: ``b[k, j]`` is at ``offset + k * step + j``, for a tile's whole width."""

    array: Array
    offset: int
    step: int


@inlined
def register_tile(like: Any) -> Tile:
    """Zeros in the tile that suits this CPU."""
    return zeros(like, TILE_ROWS, TILE_COLUMNS)


@inlined
def accumulate(
    term: lanewise, total: Tile, left: Rows, right: Panel, depth: int, coming: Panel | None = None
) -> Tile:
    """``total[i, j] = term(total[i, j], a[i, k], b[k, j])`` for k = 0 … depth − 1, in that order.

    ``total`` may have any shape. Rows past ``left.n_rows`` repeat the last. Each step also
    prefetches from ``coming``, which hides the wait for what another core has written.
    """
    for k in range(depth):
        if coming is not None:
            prefetch(coming.array, coming.offset + k * coming.step)
        b = load(right.array, right.offset + k * right.step, total)
        a = load_column(
            left.array, left.offset + k * left.step, left.row_stride, total, left.n_rows
        )
        total = term(total, a, b)
        keep_rolled()
    return total


@primitive
def keep_rolled() -> tuple[Any, Emitter]:
    """Stops LLVM from unrolling the loop around it, which spills tiles and slows compilation."""

    def emit(context: Any, builder: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)

    return types.void, emit


@primitive
def opaque(number: Any) -> tuple[Any, Emitter]:
    """The same integer. LLVM then works out addresses on the spot, and keeps none on the stack."""

    def emit(context: Any, builder: Any, value: Any) -> Any:
        identity = ir.FunctionType(value.type, [value.type])
        return builder.asm(identity, "", "=r,0", [value], side_effect=True)

    return types.intp, emit


@lanewise
def add_product(total: Lanes, a: Lanes, b: Lanes) -> Lanes:
    return fma(a, b, total)


def panel_width(dtype: Any) -> int:
    """For Python: how many numbers a row of the register tile holds."""
    return TILE_COLUMNS * lane_count(dtype)
